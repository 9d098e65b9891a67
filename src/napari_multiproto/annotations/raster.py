"""The one rasteriser, for the screen, the supports and exports alike.

A pixel belongs to a region if its centre does. A part that is thinner than a pixel also takes
the pixels along its middle, so that a fine stroke stays visible and still gives supports.
"""

from functools import cached_property

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from ..geometry import Box

REMEMBERED_PIXELS = 1 << 14  # a small region keeps its pixels at each downsample


class Region:
    """An area of one class, in level-0 pixels."""

    def __init__(self, class_id: int, shape: BaseGeometry, clicked: bool = False) -> None:
        self.clicked = clicked
        self.class_id, self.shape, self.area, self.bounds = class_id, shape, shape.area, shape.bounds
        self._masks: dict[float, tuple[Box, np.ndarray]] = {}
        self._cells: dict[tuple[Box, float], np.ndarray] = {}

    def paint(self, labels: np.ndarray, box: Box, downsample: float) -> None:
        """Write the class id into `labels`, which holds `box` of the grid at `downsample`."""
        window, mask = self._masks.get(downsample) or self._mask(box, downsample)
        shared = window.clip(box)
        if shared.area:
            np.copyto(labels[shared.within(box)], self.class_id, where=mask[shared.within(window)])

    def pixels(self, box: Box, downsample: float) -> np.ndarray:
        """Flat indices of the region's pixels in `box`."""
        if (box, downsample) not in self._cells:
            window, mask = self._mask(box, downsample)
            shared = window.clip(box)
            rows, columns = np.nonzero(mask[shared.within(window)] if shared.area else np.empty((0, 0)))
            flat = (rows + shared.top - box.top) * box.shape[1] + columns + shared.left - box.left
            self._cells[box, downsample] = flat
        return self._cells[box, downsample]

    def _mask(self, box: Box, downsample: float) -> tuple[Box, np.ndarray]:
        left, top, right, bottom = (int(edge // downsample) for edge in self.bounds)
        whole = Box(top, left, bottom + 1, right + 1)
        window = whole if whole.area <= REMEMBERED_PIXELS else whole.clip(box)
        mask = _centres_inside(self._edges / downsample, window)
        columns, rows = np.floor(self._middle_of_thin_parts(downsample) / downsample).astype(int).T
        inside = window.holds(rows, columns)
        mask[rows[inside] - window.top, columns[inside] - window.left] = True
        if whole.area <= REMEMBERED_PIXELS:
            self._masks[downsample] = window, mask
        return window, mask

    @cached_property
    def _parts(self) -> np.ndarray:
        parts = shapely.get_parts(self.shape)
        return parts[shapely.area(parts) > 0]

    @cached_property
    def _edges(self) -> np.ndarray:
        """One row an edge: x0, y0, x1, y1."""
        points, ring = shapely.get_coordinates(shapely.get_rings(self._parts), return_index=True)
        return np.hstack([points[:-1], points[1:]])[ring[:-1] == ring[1:]]

    @cached_property
    def _thickness(self) -> np.ndarray:
        return 2 * shapely.area(self._parts) / shapely.length(self._parts)

    @cached_property
    def _middles(self) -> np.ndarray:
        middles = shapely.buffer(self._parts, -0.4 * self._thickness, quad_segs=1)
        return np.where(shapely.is_empty(middles), shapely.point_on_surface(self._parts), middles)

    def _middle_of_thin_parts(self, downsample: float) -> np.ndarray:
        thin = self._thickness < downsample
        if not thin.any():
            return np.empty((0, 2))
        return shapely.get_coordinates(shapely.segmentize(self._middles[thin], downsample / 2))


def _centres_inside(edges: np.ndarray, window: Box) -> np.ndarray:
    """Even-odd scan conversion: flip the state at each place where an edge crosses a row's centres."""
    height, width = window.shape
    x0, y0, x1, y1 = edges.T
    first, last = np.ceil(np.sort([y0, y1], axis=0) - 0.5).clip(window.top, window.top + height).astype(int)
    counts = last - first
    edge = np.repeat(np.arange(len(edges)), counts)
    rows = np.arange(len(edge)) - np.repeat(np.cumsum(counts) - counts - first, counts)
    x = x0[edge] + (rows + 0.5 - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    columns = (np.ceil(x - 0.5) - window.left).clip(0, width).astype(int)
    # Each row has an even number of crossings, so the runs alternate through the whole window.
    flips = np.sort((rows - window.top) * width + columns)
    runs = np.diff(flips, prepend=0, append=height * width)
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
