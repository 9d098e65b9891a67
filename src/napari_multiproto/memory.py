"""Keeping arrays in memory, within a budget."""

import ctypes
import mmap
import platform
import threading
from collections.abc import Hashable

import numpy as np
from cachetools import LRUCache


def return_freed_memory() -> None:
    """glibc keeps a network's freed buffers wherever something small has been put behind them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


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

    def clear(self) -> None:
        with self._lock:
            self._arrays.clear()

    def put(self, key: Hashable, array: np.ndarray, *, evict: bool = True) -> None:
        """Without `evict`, the array is kept only while a third of the budget stays free."""
        room = self._arrays.maxsize if evict else 2 * self._arrays.maxsize // 3 - self._arrays.currsize
        if not 0 < array.nbytes <= room:
            return
        # Pages of its own: on the heap it would pin the network's freed buffers around it.
        kept = np.ndarray(array.shape, array.dtype, mmap.mmap(-1, array.nbytes))
        kept[:] = array
        with self._lock:
            self._arrays[key] = kept
