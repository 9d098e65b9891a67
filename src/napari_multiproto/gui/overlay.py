"""The predicted classes, as a Labels layer that follows a job."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from qtpy.QtCore import QTimer

from ..annotations.classes import TissueClass, with_unsure
from ..block_mask import BlockMask
from ..geometry import Box
from ..mask import ArrayMask, Mask
from ..settings import OVERLAY_OPACITY, TILES
from ..slide import Slide
from .layers import TAG, LabelLayer, confidence_layer

REDRAW_INTERVAL_MS = 500
LARGEST_ARRAY_SIDE = 4096
OUTLINE_PX = 3


class Overlay:
    """Old classes stay on screen until new ones replace them, so nothing flickers."""

    def __init__(self, slide: Slide, method: str, on_redraw: Callable[[], object]) -> None:
        self.method, self._slide, self._grid = method, slide, slide.grid
        self._on_redraw = on_redraw
        self.revision = 0  # rises whenever the classes shown change
        self.confidence_layer: Any = None
        self._shown = self._blank()
        # Cells are few enough for one array, which is the quickest to refresh. Pixels need a pyramid.
        name, smallest_side = (
            ("Tile classes", LARGEST_ARRAY_SIDE) if method == TILES else ("Pixel classes", None)
        )
        self._labels = LabelLayer(
            name, "classes", slide, self._shown.downsample, self._render, smallest_side, OVERLAY_OPACITY
        )
        self.layer: Any = self._labels.layer
        self._mask: Mask | None = None
        self._waiting = self._has_classes = False
        self._pause = QTimer(singleShot=True, interval=REDRAW_INTERVAL_MS)
        self._pause.timeout.connect(self._redraw_if_waiting)
        self.mark_outdated()

    def set_classes(self, classes: Sequence[TissueClass]) -> None:
        self._labels.set_classes(with_unsure(classes))

    def show(self, mask: Mask, *, complete: bool, urgent: bool = False) -> None:
        """A new job's first answer and its last are drawn at once; those between, twice a second."""
        urgent = urgent or complete or mask is not self._mask or not self._pause.isActive()
        self._mask, self._waiting = mask, True
        self.layer.metadata[TAG]["complete"] = complete
        if urgent:
            self._redraw_if_waiting()

    def stand_in(self, cells: np.ndarray) -> None:
        """Show another method's or an earlier run's classes, cell by cell, until this one has its own."""
        self.cells.labels[:] = cells
        self._has_classes = bool(cells.any())
        self._labels.redraw()

    @property
    def cells(self) -> ArrayMask:
        return self._shown if self.method == TILES else self._shown.overview

    @property
    def mask(self) -> Mask:
        return self._shown

    def make_confidence_layer(self) -> Any:
        self.confidence_layer = confidence_layer(self._slide, self.cells)
        self._name_confidence()
        return self.confidence_layer

    def _name_confidence(self) -> None:
        """napari's own writer saves this layer, under its name."""
        self.confidence_layer.name = "Confidence" if self.is_complete else "Confidence, unfinished"

    def show_outlines(self, outlines: bool) -> None:
        self.layer.opacity = 1.0 if outlines else OVERLAY_OPACITY
        self.layer.contour = 0 if not outlines else 1 if self.method == TILES else OUTLINE_PX

    def stop_drawing(self) -> None:
        self._pause.stop()

    def mark_outdated(self) -> None:
        self._waiting = False
        self.layer.metadata[TAG]["complete"] = False

    @property
    def is_complete(self) -> bool:
        return self.layer.metadata[TAG]["complete"]

    def clear(self) -> None:
        self._mask = None
        self.mark_outdated()
        if self._has_classes:
            self._shown, self._has_classes = self._blank(), False
            self._redraw()

    def class_at(self, x: float, y: float) -> int:
        row, column = (int(each // self._shown.downsample) for each in (y, x))
        return int(self._render(Box.of_tile(row, column, 1, 1), 1)[0, 0])

    def _blank(self) -> Any:
        if self.method == TILES:
            return ArrayMask(
                np.zeros(self._grid.shape, np.uint8), self._grid.cell_px, np.zeros(self._grid.shape, np.uint8)
            )
        return BlockMask(self._grid)

    def _redraw(self) -> None:
        self.revision += 1
        self._on_redraw()
        self._labels.redraw()
        if self.confidence_layer:
            self.confidence_layer.data = self.cells.confidence
            self._name_confidence()

    def _redraw_if_waiting(self) -> None:
        if self._waiting and self._mask:
            self._shown.take_finished(self._mask)
            self._redraw()
            self._waiting, self._has_classes = False, True
            self._pause.start()

    def _render(self, box: Box, step: int) -> np.ndarray:
        labels = self._shown.read(box, step)
        if labels.shape == box.shape:
            return labels
        return np.pad(labels, Box.of_shape(labels.shape).margins(Box.of_shape(box.shape)))
