"""One slide's embeddings: from memory, else from disk, else from the network."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ..geometry import Block
from ..slide import Slide
from .cache import BlockCache
from .embedder import Embedder
from .memory import BlockMemory
from .scheduling import BlockWork, blocks_holding


class SlideFeatures:
    """Safe to share between jobs."""

    def __init__(self, slide: Slide, tissue: np.ndarray, embedder: Embedder, memory: BlockMemory) -> None:
        self.slide, self.grid, self.tissue, self.embedder = slide, slide.grid, tissue, embedder
        self.tissue_blocks = blocks_holding(tissue)
        self._disk = BlockCache(f"{slide.fingerprint} {slide.revision} {embedder.identity}", self.grid)
        self._memory, self.key = memory, self._disk.path.name
        self._work = BlockWork(self._load, embedder.device.batch_blocks)

    def in_memory(self, block: Block) -> bool:
        return (self.key, block) in self._memory

    def is_embedded(self, block: Block) -> bool:
        return self.in_memory(block) or block in self._disk.stored

    def load(self, blocks: Iterable[Block]) -> Iterator[list[Block]]:
        """Bring blocks into memory on the worker threads, yielding them as they arrive."""
        return self._work.run(blocks, self.in_memory)

    def vectors(self, block: Block) -> np.ndarray:
        """A block's float16 vectors, as (rows, columns, features)."""
        vectors = self._memory.get((self.key, block))
        return self._load([block])[block] if vectors is None else vectors

    def _load(self, blocks: Sequence[Block]) -> dict[Block, np.ndarray]:
        loaded = {block: vectors for block in blocks if (vectors := self._disk.read(block)) is not None}
        missing = [block for block in blocks if block not in loaded]
        windows = [self.embedder.read(self.slide, self.grid.cells_of(block)) for block in missing]
        for block, vectors in zip(missing, self.embedder.embed(windows), strict=True):
            self._disk.write(block, vectors)
            loaded[block] = vectors
        for block, vectors in loaded.items():
            self._memory.put((self.key, block), vectors)
        return loaded
