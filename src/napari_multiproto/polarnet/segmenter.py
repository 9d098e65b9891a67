"""The default PolarNet, applied to one block.

The head is linear up to its last step, so it runs first and a few scores are pooled in place of
hundreds of features. Pooling crosses into the neighbouring blocks, which leaves no seams.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from ..embedding.packing import project
from ..geometry import Block
from ..memory import BlockMemory
from ..prototypes.fitting import Prototypes
from ..settings import PIXELS_PER_CELL, SCORE_MEMORY_BYTES
from ..threads import one_core
from . import aligned_pooling
from .head import class_scores
from .sites import DIRECTION_FEATURES, SiteFeatures
from .upsampling import HALO_PX, upsample_classes


class Segmenter:
    def __init__(self, features: SiteFeatures, head: Prototypes, in_view: Callable[[Block], bool]) -> None:
        self._features, self._head, self._in_view = features, head, in_view
        # The direction passes through unchanged, after the scores.
        self._weights = torch.block_diag(torch.tensor(head.weights), torch.eye(DIRECTION_FEATURES))
        self._offsets = torch.cat([torch.tensor(head.offsets), torch.zeros(DIRECTION_FEATURES)])
        self._scores = BlockMemory(SCORE_MEMORY_BYTES)

    def __call__(self, block: Block, checkpoint: Callable[[], None]) -> np.ndarray:
        features, grid = self._features, self._features.grid
        frame = features.sites_of(block).grow(aligned_pooling.REACH + 1)
        maps = np.zeros((len(self._offsets), *frame.shape), np.float32)
        present = np.zeros(frame.shape, np.float32)
        for each, scores in features.once.each(
            features.around(block), partial(self._site_scores, checkpoint)
        ):
            box = features.sites_of(each)
            shared = box.clip(frame)
            maps[:, *shared.within(frame)], present[shared.within(frame)] = scores[:, *shared.within(box)], 1
            checkpoint()
        window = grid.cells_of(block).scale(PIXELS_PER_CELL).grow(HALO_PX)
        pixels = features.slide.read(window, grid.pixel_downsample, mirror=True)
        with one_core():
            scores, direction = torch.from_numpy(maps).split([len(self._head.offsets), DIRECTION_FEATURES])
            pooled = aligned_pooling.pool_maps(scores, direction, torch.from_numpy(present))
            image = torch.from_numpy(pixels).permute(2, 0, 1).contiguous() / 255
            winners = upsample_classes(class_scores(pooled, self._head.class_ids), image)
        return np.unique(self._head.class_ids)[winners.numpy()]

    def _site_scores(self, checkpoint: Callable[[], None], block: Block) -> np.ndarray:
        if (maps := self._scores.get(block)) is None:
            # A pass over the whole slide must not push out what the next stroke needs.
            packed = self._features.packed(block, checkpoint, evict=self._in_view(block))
            with one_core():
                joined = project(packed, self._weights, self._offsets)
                maps = joined.T.reshape(-1, *self._features.sites_of(block).shape).half().numpy()
            self._scores.put(block, maps)
        return maps
