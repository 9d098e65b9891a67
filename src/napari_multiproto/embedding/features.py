"""One slide's embeddings: from memory, else from disk, else from the network."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ..geometry import Block, Box
from ..memory import BlockMemory
from ..settings import BLOCK_CELLS
from ..slide import Slide
from ..threads import one_core
from .cache import BlockCache
from .embedder import Embedder
from .packing import pack, unpack
from .scheduling import BlockWork, blocks_holding

GLASS_CELLS = 4  # few, since a stroke that overhangs the tissue waits for them

Piece = Block | Box
"""What is embedded at once: the box around a block's tissue or, for marks outside those, a small square."""


class SlideFeatures:
    """Safe to share between jobs."""

    def __init__(
        self,
        slide: Slide,
        tissue: np.ndarray,
        embedder: Embedder,
        memory: BlockMemory,
        fills_cache: bool = True,
    ) -> None:
        self.slide, self.grid, self.tissue, self.embedder = slide, slide.grid, tissue.copy(), embedder
        self.tissue_blocks = blocks_holding(tissue)
        self._edges = _tissue_edges(tissue, self.grid.block_shape)
        layout = hashlib.sha256(self._edges.tobytes()).hexdigest()
        self._disk = BlockCache(
            f"{slide.fingerprint} {slide.revision} {layout} {embedder.identity}", self.grid, fills_cache
        )
        self._memory, self.key = memory, self._disk.path.name
        self._work = BlockWork(self._load, embedder.device.batch_blocks)

    def cells_of(self, piece: Piece) -> Box:
        return piece if isinstance(piece, Box) else Box(*self._edges[piece].tolist())

    def pieces_of(self, cells: np.ndarray) -> tuple[list[Piece], np.ndarray]:
        """The pieces that hold some cells, given as flat indices, and each cell's index in that list."""
        rows, columns = np.divmod(cells, self.grid.shape[1])
        is_glass = ~Box(*self._edges[rows // BLOCK_CELLS, columns // BLOCK_CELLS].T).holds(rows, columns)
        side, extent = np.where(is_glass, GLASS_CELLS, BLOCK_CELLS), (2, *self.grid.shape)
        flat, index = np.unique(
            np.ravel_multi_index((is_glass, rows // side, columns // side), extent), return_inverse=True
        )
        pieces: list[Piece] = [
            Box.of_tile(row, column, GLASS_CELLS, GLASS_CELLS).clip(self.grid.box) if glass else (row, column)
            for glass, row, column in np.transpose(np.unravel_index(flat, extent)).tolist()
        ]
        return pieces, index

    def in_memory(self, piece: Piece) -> bool:
        return (self.key, piece) in self._memory

    def is_embedded(self, piece: Piece) -> bool:
        return self.in_memory(piece) or piece in self._disk.stored

    @property
    def is_all_embedded(self) -> bool:
        return self._disk.stored.issuperset(self.tissue_blocks)

    def load(self, pieces: Iterable[Any]) -> Iterator[list[Any]]:
        """Bring pieces into memory on the worker threads, yielding them as they arrive."""
        return self._work.run(pieces, self.in_memory)

    def vectors(self, piece: Piece, cells: Any = slice(None)) -> torch.Tensor:
        """The vectors of a piece's cells, in reading order, as (cells, features)."""
        packed = self._memory.get((self.key, piece))
        return unpack(self._load([piece])[piece] if packed is None else packed, cells)

    def _load(self, pieces: Sequence[Piece]) -> dict[Piece, np.ndarray]:
        stored = (each for each in pieces if each in self._disk.stored)
        loaded: dict[Piece, np.ndarray] = {
            each: vectors for each in stored if (vectors := self._disk.read(self.cells_of(each))) is not None
        }
        missing = [each for each in pieces if each not in loaded]
        windows = [self.embedder.read(self.slide, self.cells_of(each)) for each in missing]
        for piece, vectors in zip(missing, self.embedder.embed(windows), strict=True):
            cells, damage = self.cells_of(piece), self.slide.damage
            if damage.touches(cells.grow(1), self.grid.cell_px):  # so that every run finds and reports it
                self.tissue[cells.slices] &= ~damage.mask(cells, self.grid.cell_px)
            elif not isinstance(piece, Box):
                self._disk.write(cells, vectors)
            loaded[piece] = vectors
        with one_core():
            packed = {piece: pack(torch.from_numpy(each).flatten(0, 1)) for piece, each in loaded.items()}
        for piece, each in packed.items():
            self._memory.put((self.key, piece), each)
        return packed


def _tissue_edges(tissue: np.ndarray, block_shape: tuple[int, int]) -> np.ndarray:
    """For each block, the top, left, bottom and right of its tissue cells; all 0 if it has none."""
    padded = np.pad(tissue, Box.of_shape(tissue.shape).margins(Box.of_shape(block_shape).scale(BLOCK_CELLS)))
    blocks = padded.reshape(block_shape[0], BLOCK_CELLS, block_shape[1], BLOCK_CELLS)
    lines = np.stack([np.swapaxes(blocks.any(3), 1, 2), blocks.any(1)], 2)  # its rows, and its columns
    corners = np.moveaxis(np.indices(block_shape), 0, 2) * BLOCK_CELLS
    edges = np.dstack([corners + lines.argmax(3), corners + BLOCK_CELLS - lines[..., ::-1].argmax(3)])
    return edges * np.expand_dims(lines.any((2, 3)), 2)
