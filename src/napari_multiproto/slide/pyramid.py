"""Slides and label images as lazy pyramids whose levels halve exactly."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from ..errors import SlideError
from ..geometry import Box, halvings, shape_at
from .slide import Slide

CHUNK_PX = 512
SMALLEST_SIDE_PX = 1024


class LazyLevel:
    """An array whose windows are made when they are asked for."""

    dtype = np.dtype(np.uint8)

    def __init__(self, shape: tuple[int, ...], read: Callable[[Box], np.ndarray]) -> None:
        self.shape, self.ndim, self.size, self.read = shape, len(shape), int(np.prod(shape)), read

    def __getitem__(self, key: Any) -> np.ndarray:
        key = key if isinstance(key, tuple) else (key,)
        rows, columns, *rest = (*key, *[slice(None)] * (self.ndim - len(key)))
        (top, bottom, row_pick), (left, right, column_pick) = map(_span, (rows, columns), self.shape)
        return self.read(Box(top, left, bottom, right))[row_pick, column_pick, *rest]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> "LazyLevel":
        return self  # read-only, and what it reads from holds open files


def _span(index: slice | int, size: int) -> tuple[int, int, slice | int]:
    """The range that an index touches, and the index within that range."""
    chosen = range(size)[index]
    if isinstance(chosen, int):
        return chosen, chosen + 1, 0
    if not chosen:
        return 0, 0, slice(None)
    return min(chosen[0], chosen[-1]), max(chosen[0], chosen[-1]) + 1, slice(None, None, chosen.step)


def level_shapes(shape: tuple[int, int], smallest_side: int = SMALLEST_SIDE_PX) -> dict[int, tuple[int, int]]:
    """Shapes by downsample, padded: napari stretches each level to the first one's extent."""
    downsamples = halvings(shape, smallest_side)
    rows, columns = shape_at(shape, downsamples[-1])
    return {each: (rows * downsamples[-1] // each, columns * downsamples[-1] // each) for each in downsamples}


def dask_pyramid(slide: Slide, on_damage: Callable[[SlideError], object] | None = None) -> list[da.Array]:
    """The slide as RGB dask arrays. With `on_damage`, an unreadable chunk is reported and left blank."""

    def level(downsample: int, shape: tuple[int, int]) -> da.Array:
        def read(box: Box) -> np.ndarray:
            try:
                return slide.read(box, downsample)
            except SlideError as error:
                if on_damage is None:
                    raise
                on_damage(error)
                return np.full((*box.shape, 3), slide.source.background, np.uint8)

        return da.from_array(
            LazyLevel((*shape, 3), read),
            chunks=(CHUNK_PX, CHUNK_PX, 3),
            name=f"slide-{slide.fingerprint}-{slide.revision}-{downsample}",
            inline_array=True,
            meta=np.empty((0, 0, 0), np.uint8),
        )

    return [level(downsample, shape) for downsample, shape in level_shapes(slide.shape).items()]
