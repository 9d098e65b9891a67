"""The predicted classes, as a Labels layer that follows a job."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from qtpy.QtCore import QTimer

from ..annotations.classes import TissueClass
from ..geometry import Box
from ..mask import NO_TISSUE, PENDING, Mask, read_whole
from ..settings import OVERLAY_OPACITY
from ..slide import Slide
from .layers import TAG, LabelLayer

REDRAW_INTERVAL_MS = 500
LARGEST_ARRAY_SIDE = 4096


class Overlay:
    """Old classes stay on screen until new ones replace them, so nothing flickers."""

    def __init__(self, slide: Slide) -> None:
        self._slide, self._cell_px = slide, slide.grid.cell_px
        self._shown = np.zeros(slide.grid.shape, np.uint8)
        self._labels = LabelLayer(
            "Tile classes", "classes", slide, self._cell_px, self._render, LARGEST_ARRAY_SIDE, OVERLAY_OPACITY
        )
        self.layer: Any = self._labels.layer
        self._mask: Mask | None = None
        self._waiting = False
        self._pause = QTimer(singleShot=True, interval=REDRAW_INTERVAL_MS)
        self._pause.timeout.connect(self._redraw_if_waiting)
        self.mark_outdated()

    def set_classes(self, classes: Sequence[TissueClass]) -> None:
        self._labels.set_classes(classes)

    def show(self, mask: Mask, *, complete: bool) -> None:
        """A new job's first answer and its last are drawn at once; those between, twice a second."""
        urgent = complete or mask is not self._mask or not self._pause.isActive()
        self._mask, self._waiting = mask, True
        self.layer.metadata[TAG]["complete"] = complete
        if urgent:
            self._redraw_if_waiting()

    def mark_outdated(self) -> None:
        self.layer.metadata[TAG]["complete"] = False

    @property
    def is_complete(self) -> bool:
        return self.layer.metadata[TAG]["complete"]

    def clear(self) -> None:
        self._mask, self._waiting = None, False
        self.mark_outdated()
        if self._shown.any():
            self._shown[:] = NO_TISSUE
            self._labels.redraw()

    def class_at(self, x: float, y: float) -> int:
        return int(self._shown[int(y // self._cell_px), int(x // self._cell_px)])

    def _redraw_if_waiting(self) -> None:
        if self._waiting and self._mask:
            labels = read_whole(self._mask).copy()  # the job is still writing to it
            np.copyto(self._shown, labels, where=labels != PENDING)
            self._labels.redraw()
            self._waiting = False
            self._pause.start()

    def _render(self, box: Box, step: int) -> np.ndarray:
        labels = self._shown[::step, ::step][box.slices]
        return np.pad(labels, Box.of_shape(labels.shape).margins(Box.of_shape(box.shape)))
