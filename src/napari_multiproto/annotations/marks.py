"""The user's marks: vectors in level-0 pixels, and the only thing that can't be computed again."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from ..geometry import Block, Box, CellGrid
from .raster import Region

ERASER = 0
FEW_COVERS = 16  # more are cut out together, in one pass over the outline beneath


@dataclass(frozen=True, eq=False)
class Mark:
    """Everything within `radius` of `geometry`: a brush stroke's path, or an outline with radius 0."""

    class_id: int
    geometry: BaseGeometry
    radius: float = 0.0
    clicked: bool = False  # a support patch, which teaches its own scanner's profile only
    tiling: int = 0  # marks of one import share a number if they are known not to overlap
    memo: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    """What was derived from this mark, so that a new stroke doesn't redo the work for the old ones."""

    @classmethod
    def stroke(cls, class_id: int, points: Sequence[tuple[float, float]], radius: float) -> "Mark":
        """A brush stroke through (x, y) points."""
        path = np.round(points, 2)
        geometry = shapely.Point(path[0]) if (path == path[0]).all() else shapely.LineString(path)
        return cls(class_id, geometry, round(radius, 2))

    @classmethod
    def patch(cls, class_id: int, x: float, y: float, grid: CellGrid) -> "Mark":
        """The cell at a point. As a support, it stands for the tile around it."""
        left, top = (int(each // grid.cell_px) * grid.cell_px for each in (x, y))
        return cls(class_id, shapely.box(left, top, left + grid.cell_px, top + grid.cell_px), clicked=True)

    @cached_property
    def outline(self) -> BaseGeometry:
        return self.geometry.buffer(self.radius, quad_segs=8) if self.radius else self.geometry

    def region_under(self, covers: tuple["Mark", ...]) -> Region:
        """What later marks leave visible."""
        known, region = self.memo.get("region", (None, None))
        if known != covers:
            visible, fresh = self.outline, covers
            if known is not None and covers[: len(known)] == known:
                visible, fresh = region.shape, covers[len(known) :]
            outlines = [cover.outline for cover in fresh]
            for outline in [shapely.union_all(outlines)] if len(outlines) > FEW_COVERS else outlines:
                if visible.intersects(outline):
                    visible = visible.difference(outline)
            if region is None or not visible.equals_exact(region.shape, 0):
                region = Region(self.class_id, visible, self.clicked)
            self.memo["region"] = covers, region
        return region


_by_last_mark = WeakValueDictionary[Mark, "Painting"]()


class Painting:
    """What a sequence of marks leaves visible: regions that don't overlap, each of one class."""

    def __init__(self, marks: Sequence[Mark]) -> None:
        self._marks = marks = tuple(marks)
        self._covers: dict[int, tuple[Mark, ...]] = {}
        self._visible: dict[int, Region] = {}
        # While the painting before a stroke is in use, that stroke costs only what it touches.
        earlier, first = _by_last_mark.get(marks[-2]) if len(marks) > 1 else None, 0
        if earlier and earlier._marks == marks[:-1]:
            self._covers, self._visible, first = (
                earlier._covers.copy(),
                earlier._visible.copy(),
                len(marks) - 1,
            )
        covered = _covers_from(marks, first)
        for at in (*(each for each in covered if each < first), *range(first, len(marks))):
            self._covers[at] = (*self._covers.get(at, ()), *covered.get(at, ()))
            if marks[at].class_id != ERASER:
                self._visible[at] = marks[at].region_under(self._covers[at])
        self.regions = [region for region in self._visible.values() if region.area > 0]
        if marks:
            _by_last_mark[marks[-1]] = self

    @property
    def visible_marks(self) -> list[Mark]:
        return [self._marks[at] for at, region in self._visible.items() if region.area > 0]

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.array([region.bounds for region in self.regions]).reshape(-1, 4)

    @cached_property
    def class_ids(self) -> set[int]:
        return {region.class_id for region in self.regions}

    def blocks(self, grid: CellGrid) -> set[Block]:
        """Every block that may have paint in it."""
        boxes = (
            Box(int(top), int(left), int(bottom) + 1, int(right) + 1)
            for left, top, right, bottom in self._bounds
        )
        return {block for box in boxes for block in grid.blocks_under(box).tile_indices(1, 1)}

    def class_at(self, x: float, y: float) -> int:
        return region.class_id if (region := self.region_at(x, y)) else ERASER

    def region_at(self, x: float, y: float) -> Region | None:
        near = np.flatnonzero((self._bounds[:, :2] <= (x, y)).all(1) & (self._bounds[:, 2:] >= (x, y)).all(1))
        hit = (self.regions[index] for index in near if shapely.contains_xy(self.regions[index].shape, x, y))
        return next(hit, None)

    def on_cells(self, grid: CellGrid) -> np.ndarray:
        """`rasterise` for a slide's cells, from the lists of them that the supports are drawn from too."""
        labels = np.zeros(grid.shape, np.uint8)
        flat = labels.ravel()
        for region in self.regions:
            flat[region.pixels(grid.box, grid.cell_px)] = region.class_id
        return labels

    def rasterise(self, box: Box, downsample: float) -> np.ndarray:
        """Class ids in a window of the grid at `downsample`; 0 where nothing is marked."""
        labels = np.zeros(box.shape, np.uint8)
        left, top, right, bottom = self._bounds.T / downsample
        in_box = (left <= box.right) & (right >= box.left) & (top <= box.bottom) & (bottom >= box.top)
        for index in np.flatnonzero(in_box):
            self.regions[index].paint(labels, box, downsample)
        return labels


def _covers_from(marks: Sequence[Mark], first: int) -> dict[int, list[Mark]]:
    """By a mark's index, the later ones that may overlap it, of those from `first` on."""
    outlines = np.fromiter((mark.outline for mark in marks), object)
    tilings = np.fromiter((mark.tiling for mark in marks), int)
    below, above = shapely.STRtree(outlines[first:]).query(outlines)
    above += first
    later = (below < above) & ((tilings[below] != tilings[above]) | (tilings[below] == 0))
    covers: dict[int, list[Mark]] = {}
    for under, over in sorted(zip(below[later].tolist(), above[later].tolist(), strict=True)):
        covers.setdefault(under, []).append(marks[over])
    return covers
