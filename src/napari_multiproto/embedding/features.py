"""One slide's embeddings: from memory, else from disk, else from the network."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ..geometry import Block
from ..memory import BlockMemory
from ..slide import Slide
from ..threads import one_core
from .cache import BlockCache
from .embedder import Embedder
from .packing import pack, unpack
from .scheduling import BlockWork, blocks_holding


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
        self._disk = BlockCache(
            f"{slide.fingerprint} {slide.revision} {embedder.identity}", self.grid, fills_cache
        )
        self._memory, self.key = memory, self._disk.path.name
        self._work = BlockWork(self._load, embedder.device.batch_blocks)

    def in_memory(self, block: Block) -> bool:
        return (self.key, block) in self._memory

    def is_embedded(self, block: Block) -> bool:
        return self.in_memory(block) or block in self._disk.stored

    @property
    def is_all_embedded(self) -> bool:
        return self._disk.stored.issuperset(self.tissue_blocks)

    def load(self, blocks: Iterable[Block]) -> Iterator[list[Block]]:
        """Bring blocks into memory on the worker threads, yielding them as they arrive."""
        return self._work.run(blocks, self.in_memory)

    def vectors(self, block: Block, cells: Any = slice(None)) -> torch.Tensor:
        """The vectors of a block's cells, in reading order, as (cells, features)."""
        packed = self._memory.get((self.key, block))
        return unpack(self._load([block])[block] if packed is None else packed, cells)

    def _load(self, blocks: Sequence[Block]) -> dict[Block, np.ndarray]:
        loaded = {block: vectors for block in blocks if (vectors := self._disk.read(block)) is not None}
        missing = [block for block in blocks if block not in loaded]
        windows = [self.embedder.read(self.slide, self.grid.cells_of(block)) for block in missing]
        for block, vectors in zip(missing, self.embedder.embed(windows), strict=True):
            cells, damage = self.grid.cells_of(block), self.slide.damage
            if damage.touches(cells.grow(1), self.grid.cell_px):  # so that every run finds and reports it
                self.tissue[cells.slices] &= ~damage.mask(cells, self.grid.cell_px)
            else:
                self._disk.write(block, vectors)
            loaded[block] = vectors
        with one_core():
            packed = {block: pack(torch.from_numpy(each).flatten(0, 1)) for block, each in loaded.items()}
        for block, each in packed.items():
            self._memory.put((self.key, block), each)
        return packed
