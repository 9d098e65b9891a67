"""What can be read off a mask while it is on screen."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from shapely.geometry.base import BaseGeometry

from ..annotations.classes import TissueClass
from ..annotations.raster import Region
from ..export.tables import ClassArea, areas_of
from ..geometry import Box, covered_pixels, shape_at
from ..mask import ArrayMask, Mask, resample
from ..settings import UNSURE_ID
from ..slide import Slide

MEASURED_PIXELS = 2_000_000
SPOT_CELLS = 3
VISITED_CELLS = 12
DOUBTFUL_BELOW = 0.9


def live_areas(
    mask: Mask, slide: Slide, classes: Sequence[TissueClass], within: BaseGeometry | None = None
) -> list[ClassArea]:
    """Exact for a slide's tiles; regions, and pixels by the million, are sampled on a grid."""
    if within is None:
        excess = math.sqrt(math.prod(mask.shape) / MEASURED_PIXELS)
        downsample = mask.downsample * 2 ** max(math.floor(math.log2(excess)), 0)
        box = Box.of_shape(shape_at(slide.shape, downsample))
    else:
        left, top, right, bottom = within.bounds
        downsample = max(math.sqrt((right - left) * (bottom - top) / MEASURED_PIXELS), 1)
        whole = Box(int(top), int(left), math.ceil(bottom), math.ceil(right)).clip(Box.of_shape(slide.shape))
        box = whole.scale(1 / downsample)
    if not box.area:
        return areas_of(np.zeros(256), slide, classes)
    weights = covered_pixels(box, downsample, slide.shape)
    if within is not None:
        Region(1, within).paint(inside := np.zeros(box.shape, np.uint8), box, downsample)
        weights *= inside
    return areas_of(
        np.bincount(resample(mask, box, downsample).ravel(), weights.ravel(), 256), slide, classes
    )


def doubtful_spot(cells: ArrayMask, visited: Sequence[tuple[float, float]]) -> tuple[float, float] | None:
    """Level-0 (x, y) of the least confident patch of tissue that is not near one visited."""
    assert cells.confidence is not None
    doubt = np.where(cells.labels == UNSURE_ID, 1, 1 - cells.confidence / np.float32(255)) * (
        cells.confidence > 0
    )
    doubt = ndimage.uniform_filter(doubt, SPOT_CELLS) * (cells.confidence > 0)
    for x, y in visited:
        near = Box.of_tile(int(y // cells.downsample), int(x // cells.downsample), 1, 1).grow(VISITED_CELLS)
        doubt[near.clip(Box.of_shape(doubt.shape)).slices] = 0
    row, column = divmod(int(doubt.argmax()), doubt.shape[1])
    if doubt[row, column] < 1 - DOUBTFUL_BELOW:
        return None
    return (column + 0.5) * cells.downsample, (row + 0.5) * cells.downsample
