"""The order in which blocks are worked on, and sharing that work between jobs."""

import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import chain, islice
from typing import Generic, TypeVar

import numpy as np

from ..geometry import Block, Box, CellGrid
from ..settings import BLOCK_CELLS
from ..threads import WORKER_COUNT, workers

Focus = Callable[[], Box | None]
"""Tells which level-0 pixels the user is looking at now."""

Unit = TypeVar("Unit", bound=Hashable)

HEARTBEAT_S = 0.05


def blocks_holding(cells: np.ndarray) -> list[Block]:
    """The blocks in which a mask of cells has any."""
    for axis in (0, 1):
        cells = np.logical_or.reduceat(cells, np.arange(0, cells.shape[axis], BLOCK_CELLS), axis)
    return [(row, column) for row, column in np.argwhere(cells).tolist()]


def in_view_first(
    blocks: Iterable[Block], grid: CellGrid, focus: Focus | None, radius: float = math.inf
) -> Iterator[Block]:
    """Blocks from the middle of the view outwards, and row by row beyond `radius` blocks.

    They are sorted again whenever the view moves.
    """
    left, view = list(blocks)[::-1], None
    while left:
        if focus and (latest := focus()) and latest != view:
            view = latest
            top_left, bottom_right = np.reshape(view, (2, 2)) / (grid.cell_px * BLOCK_CELLS)
            places = np.fromiter(chain.from_iterable(left), int).reshape(-1, 2)
            offsets = np.abs(places + 0.5 - (top_left + bottom_right) / 2)
            hidden = (offsets >= (bottom_right - top_left) / 2 + 0.5).any(1)
            order = np.lexsort((*places.T[::-1], np.hypot(*offsets.T).clip(max=radius), hidden))
            left = [left[index] for index in order[::-1].tolist()]
        yield left.pop()


def blocks_in_view(grid: CellGrid, focus: Focus | None) -> Box:
    view = focus() if focus else None
    return grid.blocks_under(view) if view else Box.of_shape(grid.block_shape)


class BlockWork(Generic[Unit]):
    """Runs `task` on batches of blocks. A job that replaces another picks up its blocks in flight."""

    def __init__(self, task: Callable[[Sequence[Unit]], object], batch_size: int) -> None:
        self._task, self._batch_size = task, batch_size
        self._running: dict[Unit, Future[object]] = {}
        self._lock = threading.RLock()

    def run(self, blocks: Iterable[Unit], is_done: Callable[[Unit], bool]) -> Iterator[list[Unit]]:
        """Yield blocks as they finish, and an empty list now and then so that a cancel is noticed."""
        queue, waiting = iter(blocks), dict[Unit, Future[object]]()
        while True:
            finished: list[Unit] = []
            # One batch more than there are threads: none idles, and little is wasted on a cancel.
            while len(waiting) <= WORKER_COUNT * self._batch_size and len(finished) < 64:
                if not (batch := list(islice(queue, self._batch_size))):
                    break
                with self._lock:
                    finished += [block for block in batch if is_done(block)]
                    waiting |= self._start([block for block in batch if block not in finished])
            if not waiting and not finished:
                return
            done, _ = wait(set(waiting.values()), 0 if finished else HEARTBEAT_S, FIRST_COMPLETED)
            for block in [block for block, future in waiting.items() if future in done]:
                waiting.pop(block).result()
                finished.append(block)
            yield finished

    def _start(self, blocks: list[Unit]) -> dict[Unit, Future[object]]:
        self._running = {block: future for block, future in self._running.items() if not future.done()}
        if fresh := [block for block in blocks if block not in self._running]:
            self._running |= dict.fromkeys(fresh, workers().submit(self._task, fresh))
        return {block: self._running[block] for block in blocks}
