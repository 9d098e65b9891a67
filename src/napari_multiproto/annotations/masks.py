"""Label images as annotations. Their areas become polygons that give the same pixels back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely

from ..errors import AnnotationError
from ..geometry import Box, halvings
from ..mask import ArrayMask, read_whole
from ..progress import drain
from ..settings import MAX_CLASSES, MAX_IMPORTED_VERTICES, MAX_MASK_PIXELS
from ..slide import Slide
from ..tracing import trace
from .classes import hex_color
from .imported import Annotation, Imported

CHECKED_SIDE_PX = 1024
WHITE = 0xFFFFFF
LARGE_PIXELS = 100_000_000  # above this, detail that no method can use is not read


@dataclass(frozen=True)
class Legend:
    """What a label image's values mean."""

    names: Mapping[int, str] = field(default_factory=dict)
    colors: Mapping[int, str] = field(default_factory=dict)
    background: Sequence[int] = ()


class LabelImage:
    """Arrays of any whole type, or of colours, each half the size of the last, as one mask."""

    downsample, confidence = 1.0, None

    def __init__(self, levels: Sequence[Any], shape: tuple[int, int] | None = None) -> None:
        self.shape = shape or (levels[0].shape[0], levels[0].shape[1])
        self.has_colours, self.shift = len(levels[0].shape) == 3, 0
        self._levels: dict[int, Any] = {}
        for level in levels:
            step = round(levels[0].shape[1] / level.shape[1])
            if step.bit_count() == 1 and abs(levels[0].shape[1] / step - level.shape[1]) <= 1:
                self._levels.setdefault(step, level)

    def read(self, box: Box, step: int = 1) -> np.ndarray:
        stored = max(each for each in self._levels if each <= step)
        level, skip = self._levels[stored], step // stored
        labels = np.zeros(box.shape, np.int32 if self.has_colours or self.shift else level.dtype)
        for piece in box.split(max(4096 // skip, 1)):  # a lazy array may read every pixel to skip some
            part = ArrayMask(level, 1).read(piece, skip)[: piece.shape[0], : piece.shape[1]]
            labels[piece.within(box)][: len(part), : part.shape[1]] = (
                _packed(part) if self.has_colours else part
            )
        return labels + self.shift if self.shift else labels


def _packed(pixels: np.ndarray) -> np.ndarray:
    """A number for each colour. Black, white and transparent are unmarked."""
    packed = pixels[..., :3].astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    return packed * (packed != WHITE) * pixels[..., 3:].all(2)


def mask_annotations(
    image: LabelImage, legend: Legend, to_slide: np.ndarray, slide: Slide, source: str
) -> Imported:
    """`to_slide` is the 2 x 3 matrix from the image's (x, y, 1) to level-0 (x, y)."""
    if (pixels := image.shape[0] * image.shape[1]) > MAX_MASK_PIXELS:
        raise AnnotationError(f"{source} has over {MAX_MASK_PIXELS:,} pixels, the limit for a mask.")
    values = np.unique(read_whole(image, halvings(image.shape, CHECKED_SIDE_PX)[-1]))
    if len(values) > MAX_CLASSES + 2 or (values % 1 if values.dtype.kind == "f" else np.zeros(1)).any():
        raise AnnotationError(
            f"{source} is not a mask of classes: it has fractions, or over {MAX_CLASSES} values. "
            "A mask has one whole number or colour for each class, and is never saved as JPEG."
        )
    image.shift = int(0 in legend.names)  # 0 is unmarked, unless it has a name
    spare = (slide.grid.pixel_downsample if slide.mpp else 1) / np.abs(to_slide[:, :2]).max()
    finest = 2 ** max(int(np.log2(spare)), 0) if pixels > LARGE_PIXELS else 1
    polygons, labels, step = drain(trace(image, MAX_IMPORTED_VERTICES // 3, finest, cut=True))
    polygons = shapely.transform(
        polygons, lambda points: points.clip(0, image.shape[::-1]) @ to_slide[:, :2].T + to_slide[:, 2]
    )
    imported = Imported(source, is_tiling=True)
    if step > 1:
        imported.remarks.append(f"it is large, and was read at every {step} pixels.")
    for polygon, value in zip(polygons, (labels.astype(int) - image.shift).tolist(), strict=True):
        color = hex_color(value.to_bytes(3)) if image.has_colours else legend.colors.get(value)
        name = legend.names.get(value, f"Label {color if image.has_colours else value}")
        imported.annotations.append(Annotation(name, color, polygon, background=value in legend.background))
    return imported


def covering(shape: tuple[int, int], slide: Slide, source: str) -> np.ndarray:
    """The matrix for a mask of the whole slide or, as QuPath exports it, of the scanned area."""
    areas = [((0, 0), slide.shape[::-1]), (slide.source.origin, slide.source.extent or slide.shape[::-1])]
    fits, size = [], np.array(shape[::-1])
    for origin, extent in areas:
        ratios = np.divide(extent, size)
        ratio = ratios[size.argmax()]
        for scale in (2.0 ** round(np.log2(ratio)), max(round(ratio), 1), ratio):
            if (misfit := np.abs(np.divide(extent, scale) - size).max()) <= 1:
                fits.append((scale == ratio and not ratio.is_integer(), misfit, scale, origin))
                break
    if not fits:
        raise AnnotationError(
            f"{source} is {shape[1]} x {shape[0]} px, which is not the shape of {slide.path.name} "
            f"({slide.shape[1]} x {slide.shape[0]}) at any scale. It may belong to another slide."
        )
    _, _, scale, origin = min(fits)
    return placed_at(origin, scale)


def placed_at(origin: Sequence[float], downsample: float) -> np.ndarray:
    return np.column_stack([np.eye(2) * downsample, origin])
