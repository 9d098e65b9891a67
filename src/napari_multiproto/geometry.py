"""Boxes and grids. Level-0 pixel (0, 0) covers [0, 1) x [0, 1), as in QuPath."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .settings import BLOCK_CELLS, CELL_UM, PIXELS_PER_CELL

Block = tuple[int, int]
"""Row and column of a block of cells."""


class Box(NamedTuple):
    """A half-open window on some grid, in that grid's pixels."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of_shape(cls, shape: tuple[int, ...]) -> "Box":
        return cls(0, 0, shape[0], shape[1])

    @classmethod
    def of_tile(cls, row: int, column: int, height: int, width: int) -> "Box":
        return cls(row * height, column * width, (row + 1) * height, (column + 1) * width)

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    @property
    def area(self) -> int:
        return math.prod(self.shape)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """Where this box lies in an array that holds `outer`."""
        return Box(
            self.top - outer.top, self.left - outer.left, self.bottom - outer.top, self.right - outer.left
        ).slices

    def margins(self, outer: "Box") -> tuple[tuple[int, int], tuple[int, int]]:
        """The padding that makes this box into `outer`, as `numpy.pad` takes it."""
        return (
            (self.top - outer.top, outer.bottom - self.bottom),
            (self.left - outer.left, outer.right - self.right),
        )

    def holds(self, row: Any, column: Any) -> Any:
        """Whether a pixel, or each of some arrays of them, is in the box."""
        return (row >= self.top) & (row < self.bottom) & (column >= self.left) & (column < self.right)

    def clip(self, other: "Box") -> "Box":
        return Box(
            max(self.top, other.top),
            max(self.left, other.left),
            min(self.bottom, other.bottom),
            min(self.right, other.right),
        )

    def grow(self, margin: int) -> "Box":
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def scale(self, factor: float) -> "Box":
        """The smallest box that covers this one on a grid `factor` times finer."""
        top, left, bottom, right = (round(edge * factor, 6) for edge in self)
        return Box(math.floor(top), math.floor(left), math.ceil(bottom), math.ceil(right))

    def tile_indices(self, height: int, width: int) -> Iterator[tuple[int, int]]:
        """Row and column of each tile, anchored at (0, 0), that the box touches."""
        for row in range(self.top // height, -(-self.bottom // height)):
            for column in range(self.left // width, -(-self.right // width)):
                yield row, column

    def split(self, side: int) -> Iterator["Box"]:
        """The box cut along a grid of squares anchored at (0, 0), in reading order."""
        for row, column in self.tile_indices(side, side):
            yield Box.of_tile(row, column, side, side).clip(self)


def shape_at(shape: tuple[int, ...], downsample: float) -> tuple[int, int]:
    """The shape of a grid that covers `shape`, rounded up."""
    return Box.of_shape(shape).scale(1 / downsample).shape


def halvings(shape: tuple[int, ...], smallest_side: int) -> list[int]:
    """Downsamples 1, 2, 4, ... until the longer side is at most `smallest_side`."""
    count = max(math.ceil(math.log2(max(shape[:2]) / smallest_side)), 0)
    return [2**level for level in range(count + 1)]


@dataclass(frozen=True)
class CellGrid:
    """The cells of one slide. They are anchored at its corner, so no result depends on the view."""

    slide_shape: tuple[int, int]
    cell_px: int

    @classmethod
    def for_slide(cls, slide_shape: tuple[int, int], mpp: float) -> "CellGrid":
        exact = CELL_UM / mpp
        # Most scanners are within 3% of a power of two, where no pixel needs interpolating.
        power_of_two = 2 ** round(math.log2(exact))
        return cls(slide_shape, power_of_two if abs(power_of_two / exact - 1) <= 0.03 else round(exact))

    @cached_property
    def shape(self) -> tuple[int, int]:
        return shape_at(self.slide_shape, self.cell_px)

    @cached_property
    def box(self) -> Box:
        return Box.of_shape(self.shape)

    @cached_property
    def block_shape(self) -> tuple[int, int]:
        return shape_at(self.shape, BLOCK_CELLS)

    @property
    def pixel_downsample(self) -> float:
        """Level-0 pixels in one pixel of a segmentation."""
        return self.cell_px / PIXELS_PER_CELL

    def cells_of(self, block: Block) -> Box:
        top, left, (height, width) = block[0] * BLOCK_CELLS, block[1] * BLOCK_CELLS, self.shape
        return Box(max(top, 0), max(left, 0), min(top + BLOCK_CELLS, height), min(left + BLOCK_CELLS, width))

    def blocks_under(self, pixels: Box) -> Box:
        return pixels.scale(1 / (self.cell_px * BLOCK_CELLS)).clip(Box.of_shape(self.block_shape))

    def blocks_of(self, cells: np.ndarray) -> tuple[list[Block], np.ndarray]:
        """The blocks that hold some cells, given as flat indices, and each cell's index in that list."""
        rows, columns = np.divmod(cells, self.shape[1])
        across = self.block_shape[1]
        flat, index = np.unique(rows // BLOCK_CELLS * across + columns // BLOCK_CELLS, return_inverse=True)
        return [divmod(each, across) for each in flat.tolist()], index

    def centres(self, cells: np.ndarray) -> np.ndarray:
        """Level-0 (x, y) of cells that are given as flat indices."""
        return (np.column_stack(np.divmod(cells, self.shape[1]))[:, ::-1] + 0.5) * self.cell_px

    def cell_at(self, x: float, y: float) -> int:
        return int(y // self.cell_px) * self.shape[1] + int(x // self.cell_px)

    def pixels_in(self, cells: Box) -> np.ndarray:
        return covered_pixels(cells, self.cell_px, self.slide_shape)


def covered_pixels(box: Box, downsample: float, slide_shape: tuple[int, int]) -> np.ndarray:
    """How many level-0 pixels each place of `box` covers: fewer where it overhangs the slide."""
    heights, widths = (
        np.clip(side - np.arange(span.start, span.stop) * downsample, 0, downsample)
        for side, span in zip(slide_shape, box.slices, strict=True)
    )
    return np.outer(heights, widths)
