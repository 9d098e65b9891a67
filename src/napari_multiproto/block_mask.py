"""A pixel mask of a whole slide, kept compressed, a block at a time."""

import zlib
from collections.abc import Iterable

import numpy as np

from .geometry import Block, Box, CellGrid, shape_at
from .mask import NO_TISSUE, PENDING, ArrayMask
from .settings import BLOCK_CELLS, PIXELS_PER_CELL

BLOCK_PX = BLOCK_CELLS * PIXELS_PER_CELL
STORED_STEPS = (1, 8)  # the second spares a zoomed-out view from unpacking hundreds of whole blocks


class BlockMask:
    """Threads may `write` different blocks while others `read`."""

    def __init__(self, grid: CellGrid, pending: Iterable[Block] = ()) -> None:
        self.grid, self.downsample = grid, grid.pixel_downsample
        self.shape = shape_at(grid.slide_shape, self.downsample)
        self._blocks: dict[Block, tuple[bytes, ...]] = {}
        self._pending = set(pending)
        self.confidence = np.zeros(grid.shape, np.uint8)
        self.overview = ArrayMask(np.zeros_like(self.confidence), grid.cell_px, self.confidence)  # by cell
        for block in self._pending:
            self.overview.labels[grid.cells_of(block).slices] = PENDING

    def write(self, block: Block, labels: np.ndarray) -> None:
        whole, cells = np.zeros((BLOCK_PX, BLOCK_PX), np.uint8), self.grid.cells_of(block)
        inside = Box.of_shape(Box.of_tile(*block, BLOCK_PX, BLOCK_PX).clip(Box.of_shape(self.shape)).shape)
        whole[inside.slices] = labels[inside.slices]
        self._blocks[block] = tuple(
            zlib.compress(whole[::step, ::step].tobytes(), 1) for step in STORED_STEPS
        )
        self.overview.labels[cells.slices] = whole[::PIXELS_PER_CELL, ::PIXELS_PER_CELL][cells.within(cells)]
        self._pending.discard(block)

    def read(self, box: Box, step: int = 1) -> np.ndarray:
        """`step` is a power of two."""
        if step >= PIXELS_PER_CELL:
            return self.overview.read(box, step // PIXELS_PER_CELL)
        labels, side = self._from_overview(box, step), BLOCK_PX // step
        level = int(step >= STORED_STEPS[1])
        stored_side, skip = BLOCK_PX // STORED_STEPS[level], step // STORED_STEPS[level]
        for block in box.tile_indices(side, side):
            if stored := self._blocks.get(block):
                tile = Box.of_tile(*block, side, side)
                shared = tile.clip(box)
                whole = np.frombuffer(zlib.decompress(stored[level]), np.uint8).reshape(stored_side, -1)
                labels[shared.within(box)] = whole[::skip, ::skip][shared.within(tile)]
        return labels

    def _from_overview(self, box: Box, step: int) -> np.ndarray:
        """What stands wherever no block was written: no tissue, pending, or a coarser answer."""
        labels, side = np.full(box.shape, NO_TISSUE, np.uint8), PIXELS_PER_CELL // step
        cells = box.scale(1 / side).clip(Box.of_shape(self.grid.shape))
        if cells.area and (coarse := self.overview.read(cells)).any():
            shared = cells.scale(side).clip(box)
            labels[shared.within(box)] = coarse.repeat(side, 1).repeat(side, 0)[
                shared.within(cells.scale(side))
            ]
        return labels

    def take_finished(self, newer: "BlockMask") -> None:
        """Become `newer`, except where that is still pending."""
        pending = set(newer._pending)
        kept = {block: stored for block, stored in self._blocks.items() if block in pending}
        self._blocks = kept | newer._blocks.copy()
        self.overview.take_finished(newer.overview)

    def take_rows(self, other: "BlockMask", cells: slice) -> None:
        """`cells` starts and ends with a block."""
        taken = {
            block: each
            for block, each in other._blocks.items()
            if cells.start <= block[0] * BLOCK_CELLS < cells.stop
        }
        self._blocks |= taken
        self._pending.difference_update(taken)
        self.overview.take_rows(other.overview, cells)
