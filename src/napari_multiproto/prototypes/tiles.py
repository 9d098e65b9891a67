"""A tile is a window of cells around a cell, and its embedding is their mean.

A tile on tissue leaves out the glass in its window, or every border would look like fat.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch.nn import functional

from ..embedding.features import SlideFeatures
from ..geometry import Block, Box
from ..settings import BLOCK_CELLS, CELL_UM, Settings
from ..threads import one_core
from .classifier import Answers, Classifier


def tile_kernel(tile_um: float) -> np.ndarray:
    """How much of each cell along one axis lies in a tile centred on the middle one."""
    half = tile_um / CELL_UM / 2
    reach = math.ceil(half - 0.5)
    return np.clip(half + 0.5 - np.abs(np.arange(-reach, reach + 1)), 0, 1).astype(np.float32)


class TileWindows:
    """The cells, with their weights, that make up the tiles centred on some cells."""

    def __init__(self, features: SlideFeatures, centres: np.ndarray, tile_um: float) -> None:
        kernel, (height, width) = tile_kernel(tile_um), features.grid.shape
        steps = np.arange(len(kernel)) - len(kernel) // 2
        row, column = (each[:, None, None] for each in np.divmod(centres, width))
        rows, columns = np.broadcast_arrays(row + steps[:, None], column + steps)
        counted = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        counted[counted] &= (
            features.tissue[rows[counted], columns[counted]]
            | np.broadcast_to(~features.tissue[row, column], counted.shape)[counted]
        )
        weights = counted * np.outer(kernel, kernel)
        weights /= weights.sum((1, 2), keepdims=True)
        self._features, self._count = features, len(centres)
        self._tile, self._weights = np.nonzero(counted)[0], weights[counted]
        self._cells, self._cell = np.unique(rows[counted] * width + columns[counted], return_inverse=True)
        self.pieces, self._piece_of_cell = features.pieces_of(self._cells)

    def vectors(self) -> np.ndarray:
        """The tiles' embeddings, as (tiles, features)."""
        rows, columns = np.divmod(self._cells, self._features.grid.shape[1])
        top, left, _, right = np.array([*map(self._features.cells_of, self.pieces)])[self._piece_of_cell].T
        order = np.argsort(self._piece_of_cell, kind="stable")
        places = ((rows - top) * (right - left) + columns - left)[order]
        in_piece = np.split(places, np.cumsum(np.bincount(self._piece_of_cell))[:-1])
        pooling = sparse.csr_array(
            (self._weights, (self._tile, np.argsort(order)[self._cell])), (self._count, len(order))
        )
        with one_core():
            gathered = [*map(self._features.vectors, self.pieces, in_piece)]
            return pooling @ torch.cat(gathered).numpy()


class TileLabeller:
    """Gives tissue cells the class of the prototype nearest to their tile."""

    def __init__(self, features: SlideFeatures, classifier: Classifier, settings: Settings) -> None:
        self._features, self._classifier, self._settings = features, classifier, settings
        self._kernel = tile_kernel(settings.tile_um).tolist()
        (weights, offsets), self._split = classifier.linear_step, len(classifier.prototypes.offsets)
        self._score_step = weights[:, : self._split].contiguous(), offsets[: self._split]
        # Novelty reads the early features alone. A last output that is always 1 counts each tile's tissue.
        early = weights[: len(classifier.novelty.weights), self._split :]
        self._novelty_step = (
            functional.pad(early, (0, 1)),
            functional.pad(offsets[self._split :], (0, 1), value=1),
        )
        self._first_rows: dict[Block, int] = {}
        # Outputs are packed block after block, so memory follows the tissue and not the slide.
        # Row 0 stays zero and stands for glass, and for blocks that are still to come.
        rows = 1 + len(features.tissue_blocks) * BLOCK_CELLS**2
        self._free_rows = list(range(1, rows, BLOCK_CELLS**2))[::-1]
        self._outputs = torch.from_numpy(np.zeros((rows, len(offsets) + 1), np.float32))
        self._row_of_cell = np.zeros((np.array(features.grid.block_shape) + 2) * BLOCK_CELLS, np.int32)
        self.scored: set[Block] = set()

    def score(self, blocks: Sequence[Block]) -> None:
        """Threads may score different blocks at once."""
        (weights, offsets), (early_weights, early_offsets) = self._score_step, self._novelty_step
        with one_core():
            for block in (each for each in blocks if each not in self.scored):
                cells, first = self._features.cells_of(block), self._free_rows.pop()
                self._first_rows[block] = first
                vectors = self._features.vectors(block)
                scores, others = self._outputs[first : first + len(vectors)].tensor_split([self._split], 1)
                torch.addmm(offsets, vectors, weights, out=scores)
                torch.addmm(early_offsets, vectors[:, : len(early_weights)], early_weights, out=others)
                rows = np.arange(first, first + len(vectors)).reshape(cells.shape)
                self._row_of_cell[_padded(cells)] = rows * self._features.tissue[cells.slices]
                self.scored.add(block)

    def forget(self, block: Block) -> None:
        """Let another block have the memory of one that will not be labelled again, nor its neighbours."""
        if block in self._first_rows:
            self._free_rows.append(self._first_rows.pop(block))

    def label(self, blocks: Sequence[Block]) -> Answers:
        """For scored blocks, as (blocks, rows, columns). Final once the neighbours are scored too."""
        reach = len(self._kernel) // 2
        frames = (Box.of_tile(*block, BLOCK_CELLS, BLOCK_CELLS).grow(reach) for block in blocks)
        rows = np.stack([self._row_of_cell[_padded(frame)] for frame in frames])
        with one_core():
            sums = torch.from_numpy(self._outputs.numpy().take(rows, axis=0))
            for axis in (1, 2):
                pooled = sums.narrow(axis, 0, BLOCK_CELLS) * self._kernel[0]
                for start, weight in enumerate(self._kernel[1:], 1):
                    pooled.add_(sums.narrow(axis, start, BLOCK_CELLS), alpha=weight)
                sums = pooled
            sums = sums.flatten(0, 2).T.contiguous()
            ids, confidence = self._classifier.judge(
                sums[:-1].div_(sums[-1].clamp_min(1e-6)), self._settings.unsure
            )
        is_tissue = rows[:, reach : reach + BLOCK_CELLS, reach : reach + BLOCK_CELLS] > 0
        return Answers(*(each.reshape(is_tissue.shape) * is_tissue for each in (ids, confidence)))


def _padded(cells: Box) -> tuple[slice, slice]:
    """Where cells lie in a grid that has a spare block on every side."""
    return cells.within(Box(-BLOCK_CELLS, -BLOCK_CELLS, 0, 0))
