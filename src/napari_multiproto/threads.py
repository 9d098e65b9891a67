"""Sharing the processor: one block a core is faster than every core on each block."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_usable_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
WORKER_COUNT = min(_usable_cores or 1, 16)
BACKGROUND_NICENESS = 10


def _give_way() -> None:
    """To a window that is being drawn. Only on Linux has a thread a niceness of its own."""
    if sys.platform == "linux" and "napari" in sys.modules:
        os.nice(BACKGROUND_NICENESS)


@cache
def workers() -> ThreadPoolExecutor:
    """The threads that read and embed blocks."""
    return ThreadPoolExecutor(WORKER_COUNT, thread_name_prefix="multiproto", initializer=_give_way)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@contextmanager
def one_core() -> Iterator[None]:
    """Keep torch on one core in this thread alone; `torch.set_num_threads` would bind all of napari."""
    import torch

    torch.get_num_threads()  # torch resets a thread's limit on first use, so get that over with
    with _openmp().limit(limits=1):
        yield
