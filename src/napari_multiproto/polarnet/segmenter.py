"""The default PolarNet, applied to one block.

The head is linear up to its last step, so it runs first and a few scores are pooled in place of
hundreds of features. Pooling crosses into the neighbouring blocks, which leaves no seams.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from ..embedding.packing import project
from ..geometry import Block
from ..memory import BlockMemory
from ..prototypes.classifier import Answers, Classifier
from ..settings import PIXELS_PER_CELL, SCORE_MEMORY_BYTES, UNSURE_ID
from ..threads import one_core
from . import aligned_pooling
from .layers import crop
from .sites import DIRECTION_FEATURES, SITES_PER_CELL, SiteFeatures
from .upsampling import HALO_PX, upsample_classes

UNSURE_STEEPNESS = 8.0


class Segmenter:
    def __init__(
        self, features: SiteFeatures, head: Classifier, unsure: float, in_view: Callable[[Block], bool]
    ) -> None:
        self._features, self._head, self._unsure, self._in_view = features, head, unsure, in_view
        weights, offsets = head.linear_step
        # The direction passes through unchanged, after the scores.
        self._weights = torch.block_diag(weights, torch.eye(DIRECTION_FEATURES))
        self._offsets = torch.cat([offsets, torch.zeros(DIRECTION_FEATURES)])
        self._scores = BlockMemory(SCORE_MEMORY_BYTES)

    def __call__(self, block: Block, checkpoint: Callable[[], None]) -> Answers:
        """A class for each pixel, and a confidence for each cell."""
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
            logits, scores = self._class_scores(torch.from_numpy(maps), torch.from_numpy(present))
            image = torch.from_numpy(pixels).permute(2, 0, 1).contiguous() / 255
            winners = upsample_classes(scores, image)
            confidence = functional.avg_pool2d(crop(logits, 1).softmax(0).amax(0, True), SITES_PER_CELL)[0]
        return Answers(
            np.append(self._head.class_ids, np.uint8(UNSURE_ID))[winners.numpy()], confidence.numpy()
        )

    def _class_scores(self, maps: torch.Tensor, present: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits with a halo of one site; and the same followed by a score for Unsure, if that is on."""
        scores, direction = maps[: len(self._head.prototypes.offsets)], maps[-DIRECTION_FEATURES:]
        logits = self._head.logits(aligned_pooling.pool_maps(scores, direction, present))
        if not self._unsure:
            return logits, logits
        means = torch.cat([maps[len(scores) : -DIRECTION_FEATURES], present[None]])
        for axis in (1, 2):  # Unsure is for areas, not for an odd nucleus
            means = means.unfold(axis, aligned_pooling.SIDE, 1).sum(3)
        means = means[:-1] / means[-1].clamp_min(1)
        strangeness = self._head.novelty.strangeness(means.flatten(1), self._unsure).view(logits.shape[1:])
        return logits, torch.cat([logits, (logits.amax(0) + UNSURE_STEEPNESS * strangeness.log())[None]])

    def _site_scores(self, checkpoint: Callable[[], None], block: Block) -> np.ndarray:
        if (maps := self._scores.get(block)) is None:
            # A pass over the whole slide must not push out what the next stroke needs.
            packed = self._features.packed(block, checkpoint, evict=self._in_view(block))
            with one_core():
                joined = project(packed, self._weights, self._offsets)
                maps = joined.T.reshape(-1, *self._features.sites_of(block).shape).half().numpy()
            self._scores.put(block, maps)
        return maps
