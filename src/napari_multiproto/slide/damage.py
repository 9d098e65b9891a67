"""The tiles of a slide that can't be decoded."""

import logging
import math
import threading
from collections.abc import Hashable
from weakref import WeakValueDictionary

import numpy as np

from ..errors import SlideError
from ..geometry import Box
from ..settings import MAX_DAMAGED_TILES

log = logging.getLogger(__name__)

REPORTED_TILES = 3

_known: "WeakValueDictionary[Hashable, Damage]" = WeakValueDictionary()


class Damage:
    """It grows as the slide is read. Safe to share between threads."""

    def __init__(self, name: str, shape: tuple[int, int]) -> None:
        self.tiles: frozenset[Box] = frozenset()  # in level-0 pixels
        self._name, self._shape, self._lock = name, shape, threading.Lock()

    @staticmethod
    def of(file: Hashable, name: str, shape: tuple[int, int]) -> "Damage":
        """One for each file, however often that is opened."""
        return _known.setdefault(file, Damage(name, shape))

    def note(self, tile: Box, cause: Exception) -> None:
        with self._lock:
            is_new, self.tiles = tile not in self.tiles, self.tiles | {tile}
        count, area = len(self.tiles), sum(each.area for each in self.tiles)
        if count > MAX_DAMAGED_TILES or area > math.prod(self._shape) / 2:
            raise SlideError(
                f"{self._name} is damaged or truncated in many places ({cause}). Copy or scan it again."
            ) from cause
        if is_new and count <= REPORTED_TILES:
            log.warning(
                "%s has a damaged tile at x = %d, y = %d (%s). It is left blank, and gets no class.",
                *(self._name, tile.left, tile.top, cause),
            )

    def touches(self, box: Box, downsample: float) -> bool:
        return any(each.scale(1 / downsample).clip(box).area for each in self.tiles)

    def mask(self, box: Box, downsample: float) -> np.ndarray:
        """Which pixels of a window hold any damage."""
        damaged = np.zeros(box.shape, bool)
        for each in self.tiles:
            if (shared := each.scale(1 / downsample).clip(box)).area:
                damaged[shared.within(box)] = True
        return damaged
