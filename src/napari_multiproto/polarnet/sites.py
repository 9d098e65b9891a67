"""What the default PolarNet knows about each site, a square of 8 µm. No stroke changes it.

A site's vector holds the embedder's stages, a colour histogram and, last, the local direction.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ..embedding.embedder import Embedder
from ..embedding.packing import pack, unpack
from ..embedding.pooling import pooled_features
from ..geometry import Block, Box
from ..memory import BlockMemory
from ..settings import PIXELS_PER_CELL
from ..slide import Slide
from ..threads import one_core
from .layers import crop, gaussian_blur, gradients

SITE_PX = 8
SITES_PER_CELL = PIXELS_PER_CELL // SITE_PX
HISTOGRAM_BINS = 8
COLOUR_FEATURES, DIRECTION_FEATURES = 3 * HISTOGRAM_BINS, 2
DIRECTION_HALO_PX = 28


def turned_features(embedder: Embedder, window: np.ndarray, checkpoint: Callable[[], None]) -> torch.Tensor:
    """The embedder's stages, averaged over four quarter turns, so that they turn with the tissue."""
    total: Any = 0
    with embedder.running() as backbone:
        for turn in range(4):
            checkpoint()
            turned = torch.from_numpy(np.rot90(window, turn).copy())[None]
            pooled = pooled_features(backbone, turned, embedder.encoder.cell_px / SITES_PER_CELL)
            total = total + pooled[0].float().rot90(-turn, (1, 2))
        return (total / 4).cpu()


def colour_histograms(image: torch.Tensor) -> torch.Tensor:
    """Each site's shares of brightness, red against blue and purple against green: nuclei, stroma, space."""
    red, green, blue = functional.avg_pool2d(image, 2)
    light = (red + green + blue) / 3 + 1e-3
    axes = torch.stack([light, 0.5 + 1.5 * (red - blue) / light, 1.2 * ((red + blue) / 2 - green) / light])
    position = axes.clamp(0, 1)[:, None] * (HISTOGRAM_BINS - 1)
    shares = (position - torch.arange(HISTOGRAM_BINS)[:, None, None]).abs_().neg_().add_(1).relu_()
    return functional.avg_pool2d(shares.flatten(0, 1), SITE_PX // 2)


def directions(image: torch.Tensor) -> torch.Tensor:
    """The cosine and sine of twice the gradient's dominant angle, times how dominant it is.

    The paper's gradient centroid is zero in the middle of a fibre, so this is the structure tensor.
    """
    x, y = gradients(gaussian_blur(image.mean(0), 1.0, 3))
    tensor = functional.avg_pool2d(torch.stack([x * x - y * y, 2 * x * y, x * x + y * y]), SITE_PX)
    tensor = gaussian_blur(tensor, 1.5, 3)
    return tensor[:2] / (tensor[2] + 1e-7)


class OncePerBlock:
    """Lets threads share a block's work, and turn to other blocks while one is taken."""

    def __init__(self) -> None:
        self._locks: dict[Block, threading.Lock] = {}

    def each(self, blocks: Iterable[Block], work: Callable[[Block], Any]) -> Iterator[tuple[Block, Any]]:
        queue = [(block, False) for block in blocks]
        for block, wait in queue:
            lock = self._locks.setdefault(block, threading.Lock())
            if not lock.acquire(blocking=wait):
                queue.append((block, True))
                continue
            try:
                result = work(block)
            finally:
                lock.release()
            yield block, result


class SiteFeatures:
    """Kept in memory only: at 9 MB for each mm², a slide's would swamp the disk cache."""

    def __init__(self, slide: Slide, blocks: set[Block], embedder: Embedder, memory: BlockMemory) -> None:
        self.slide, self.grid, self.embedder = slide, slide.grid, embedder
        self.key = "sites", slide.fingerprint, slide.revision, slide.grid, embedder.identity
        self.once = OncePerBlock()
        self.blocks, self._memory = blocks, memory

    def sites_of(self, block: Block) -> Box:
        return self.grid.cells_of(block).scale(SITES_PER_CELL)

    def around(self, block: Block) -> list[Block]:
        """A block and its neighbours, except those that are bare glass."""
        near = ((block[0] + down, block[1] + across) for down, across in product((0, -1, 1), repeat=2))
        return [each for each in near if each == block or each in self.blocks]

    def packed(
        self, block: Block, checkpoint: Callable[[], None] = lambda: None, *, evict: bool = True
    ) -> np.ndarray:
        """Call it through `once`. Without `evict`, a new block is kept only while there is room."""
        if (packed := self._memory.get((self.key, block))) is None:
            cells = self.grid.cells_of(block)
            frame = cells.scale(PIXELS_PER_CELL).grow(DIRECTION_HALO_PX)
            pixels = self.slide.read(frame, self.grid.pixel_downsample, mirror=True)
            deep = turned_features(self.embedder, self.embedder.read(self.slide, cells), checkpoint)
            with one_core():
                image = torch.from_numpy(pixels).permute(2, 0, 1).contiguous() / 255
                maps = [deep, colour_histograms(crop(image, DIRECTION_HALO_PX)), directions(image)]
                packed = pack(torch.cat([each.flatten(1).T for each in maps], 1))
            self._memory.put((self.key, block), packed, evict=evict)
        return packed

    def vectors_at(
        self, block: Block, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[torch.Tensor, np.ndarray]:
        """The vectors of sites in and around a block, and which of those sites have one."""
        inside = {each: self.sites_of(each).holds(rows, columns) for each in self.around(block)}
        needed, found = [each for each in inside if inside[each].any()], []
        for each, packed in self.once.each(needed, self.packed):
            box, chosen = self.sites_of(each), inside[each]
            found.append(
                (chosen, unpack(packed, (rows[chosen] - box.top) * box.shape[1] + columns[chosen] - box.left))
            )
        vectors = torch.zeros(len(rows), found[0][1].shape[1])
        for chosen, each_vectors in found:
            vectors[chosen] = each_vectors
        return vectors, np.any([chosen for chosen, _ in found], axis=0)
