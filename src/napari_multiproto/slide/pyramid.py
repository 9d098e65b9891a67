"""Slides and label images as lazy pyramids whose levels halve exactly."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from PIL import Image

from ..errors import SlideError
from ..geometry import Box, halvings, shape_at
from ..memory import BlockMemory
from ..progress import Progress, Steps
from ..settings import DISPLAY_BYTES
from ..threads import WORKER_COUNT, workers
from .slide import Slide

CHUNK_PX = 512
SMALLEST_SIDE_PX = 1024
KEPT_LEVEL_PIXELS = 40_000_000


class LazyLevel:
    """An array whose windows are made when they are asked for."""

    dtype = np.dtype(np.uint8)

    def __init__(self, shape: tuple[int, ...], read: Callable[[Box], np.ndarray]) -> None:
        self.shape, self.ndim, self.size, self.read = shape, len(shape), int(np.prod(shape)), read

    def __getitem__(self, key: Any) -> np.ndarray:
        key = key if isinstance(key, tuple) else (key,)
        rows, columns, *rest = list(key) + [slice(None)] * (self.ndim - len(key))
        (top, bottom, row_pick), (left, right, column_pick) = map(_span, (rows, columns), self.shape)
        return self.read(Box(top, left, bottom, right))[(row_pick, column_pick, *rest)]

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


class SlidePyramid:
    """The slide at every power of two. With `on_damage`, an unreadable chunk is reported and left blank."""

    def __init__(self, slide: Slide, on_damage: Callable[[SlideError], object] | None = None) -> None:
        self._slide, self._on_damage, self._shapes = slide, on_damage, level_shapes(slide.shape)
        # The coarse levels of a file without a pyramid take a pass over all of it, so they are never dropped.
        self._first_kept = min(each for each, (y, x) in self._shapes.items() if y * x <= KEPT_LEVEL_PIXELS)
        self._fine, self._coarse = BlockMemory(DISPLAY_BYTES), BlockMemory(4 * KEPT_LEVEL_PIXELS + (1 << 24))

    def arrays(self) -> list[da.Array]:
        return [
            da.from_array(
                LazyLevel((*shape, 3), partial(self.read, downsample)),
                chunks=(CHUNK_PX, CHUNK_PX, 3),
                name=f"slide-{self._slide.fingerprint}-{self._slide.revision.replace(' ', '-')}-{downsample}",
                inline_array=True,
                meta=np.empty((0, 0, 0), np.uint8),
            )
            for downsample, shape in self._shapes.items()
        ]

    def read_overview(self) -> Steps[None]:
        """Read the coarsest levels ahead, since napari would do it on the GUI thread."""
        levels = list(self._shapes.items())[-3:]
        for downsample, shape in levels:
            boxes = list(Box.of_shape(shape).split(CHUNK_PX))
            for done in range(0, len(boxes), 4 * WORKER_COUNT):
                yield Progress("Opening the slide", done, len(boxes))
                list(workers().map(partial(self.read, downsample), boxes[done : done + 4 * WORKER_COUNT]))

    def unread(self, view: Box, pixels_per_screen_px: float) -> list[tuple[int, Box]]:
        """The chunks that a view of level-0 pixels needs and that are not in memory, as `read` takes them."""
        downsample = max(each for each in self._shapes if each <= max(pixels_per_screen_px, 1))
        chunks = self._chunks_under(downsample, view.scale(1 / downsample))
        return [(downsample, each) for each in chunks if (downsample, each) not in self._memory(downsample)]

    def forget(self) -> None:
        self._fine.clear()
        self._coarse.clear()

    def read(self, downsample: int, box: Box) -> np.ndarray:
        pixels = np.empty((*box.shape, 3), np.uint8)
        chunks = self._memory(downsample)
        for whole in self._chunks_under(downsample, box):
            if (chunk := chunks.get((downsample, whole))) is None:
                chunks.put((downsample, whole), chunk := self._chunk(downsample, whole))
            shared = whole.clip(box)
            pixels[shared.within(box)] = chunk[shared.within(whole)]
        return pixels

    def _memory(self, downsample: int) -> BlockMemory:
        return self._coarse if downsample >= self._first_kept else self._fine

    def _chunks_under(self, downsample: int, box: Box) -> list[Box]:
        level = Box.of_shape(self._shapes[downsample])
        chunks = (
            Box.of_tile(*each, CHUNK_PX, CHUNK_PX)
            for each in box.clip(level).tile_indices(CHUNK_PX, CHUNK_PX)
        )
        return [inside for each in chunks if (inside := each.clip(level)).area]

    def _chunk(self, downsample: int, box: Box) -> np.ndarray:
        if downsample > max(
            2 * self._slide.downsamples[-1], self._first_kept
        ):  # well beyond the file's levels
            return np.asarray(Image.fromarray(self.read(downsample // 2, box.scale(2))).reduce(2))
        try:
            return self._slide.read(box, downsample)
        except SlideError as error:
            if self._on_damage is None:
                raise
            self._on_damage(error)
            return np.full((*box.shape, 3), self._slide.source.background, np.uint8)


def dask_pyramid(slide: Slide) -> list[da.Array]:
    """The slide as lazy RGB arrays, each half the size of the last, padded with the background."""
    return SlidePyramid(slide).arrays()
