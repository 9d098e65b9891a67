"""Reading the pixels that a pan or zoom is heading for, before napari does so on the GUI thread."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ..geometry import Box
from ..slide.pyramid import SlidePyramid
from ..threads import workers

MOVES_AHEAD = 3


class ReadAhead:
    def __init__(self, pyramid: SlidePyramid) -> None:
        self._pyramid, self._wanted = pyramid, deque[tuple[int, Box]]()
        self._last: Box | None = None

    def follow(self, view: Box, canvas_width: float) -> None:
        """Drops whatever an earlier view still had to read."""
        last, self._last = self._last, view
        self._wanted.clear()
        if last and last != view:
            views = [(each, each.shape[1] / canvas_width) for each in next_views(last, view)]
            self._wanted = deque(
                dict.fromkeys(chunk for each in views for chunk in self._pyramid.unread(*each))
            )
            if self._wanted:
                workers().submit(self._read, self._wanted)

    def _read(self, wanted: deque[tuple[int, Box]]) -> None:
        with suppress(IndexError):
            while True:
                self._pyramid.read(*wanted.popleft())


def next_views(before: Box, now: Box) -> Iterator[Box]:
    """Where the same move leads if it is repeated. A jump leads nowhere."""
    zoom = now.shape[1] / before.shape[1]
    if abs(math.log2(zoom)) < 1 and now.clip(before).area:
        corners, move = np.array(now), np.subtract(now, before)
        for _ in range(MOVES_AHEAD):
            corners = corners + (move := move * zoom)
            yield Box(*corners.astype(int).tolist())
