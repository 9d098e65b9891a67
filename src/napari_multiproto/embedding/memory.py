"""One memory budget for the blocks of every open slide."""

import threading
from collections.abc import Hashable

import numpy as np
from cachetools import LRUCache


class BlockMemory:
    """Arrays by key; those used longest ago go first. Safe to share between threads."""

    def __init__(self, limit_bytes: int) -> None:
        self._arrays = LRUCache[Hashable, np.ndarray](limit_bytes, getsizeof=lambda array: array.nbytes)
        self._lock = threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._arrays

    def get(self, key: Hashable) -> np.ndarray | None:
        with self._lock:
            return self._arrays.get(key)

    def put(self, key: Hashable, array: np.ndarray) -> None:
        with self._lock:
            if array.nbytes <= self._arrays.maxsize:
                self._arrays[key] = array
