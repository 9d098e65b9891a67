"""Frames around clicked patches, measured regions and the place being looked at."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from PIL import Image, ImageDraw
from qtpy.QtCore import QTimer

from ..annotations.classes import TissueClass
from ..geometry import Box
from ..project import MarkedSlide
from ..settings import UNSURE_ID
from ..slide import Slide
from .layers import LabelLayer

POINTER = TissueClass(UNSURE_ID, "marker", "#00e5ff")
LINE_PX, SMALLEST_FRAME_PX, NUMBER_PX = 3, 12, 26
WAIT_MS = 100

Point = tuple[float, float]


class Outlines:
    """They are drawn for each window, so that their lines are as wide at any zoom."""

    def __init__(self, slide: Slide) -> None:
        self._labels = LabelLayer("Outlines", "outlines", slide, 1, self._render, None, 1.0)
        self.layer: Any = self._labels.layer
        self._frames: list[tuple[int, float, float]] = []
        self._regions: Sequence[Any] = ()
        self._side = 0.0
        self._later = QTimer(singleShot=True, interval=WAIT_MS)
        self._later.timeout.connect(self._labels.redraw)

    def show(
        self, entry: MarkedSlide, classes: Sequence[TissueClass], side: float, pointer: Point | None
    ) -> None:
        self._labels.set_classes([*classes, POINTER])
        frames = [
            (each.class_id, (each.bounds[0] + each.bounds[2]) / 2, (each.bounds[1] + each.bounds[3]) / 2)
            for each in entry.painting.regions
            if each.clicked
        ] + ([(POINTER.id, *pointer)] if pointer else [])
        if (frames, entry.measured, side) != (self._frames, self._regions, self._side):
            self._frames, self._regions, self._side = frames, entry.measured, side
            self._later.start()

    def draw_now(self) -> None:
        """A frame of its own would hold up the overlay's, so a change waits a moment to share that one."""
        if self._later.isActive():
            self._later.stop()
            self._labels.redraw()

    def stop_drawing(self) -> None:
        self._later.stop()

    def _render(self, box: Box, step: int) -> np.ndarray:
        draw, corner = ImageDraw.Draw(image := Image.new("L", box.shape[::-1])), np.array([box.left, box.top])
        for number, region in enumerate(self._regions, 1):
            for ring in shapely.get_rings(shapely.get_parts(region)):
                draw.line(
                    (shapely.get_coordinates(ring) / step - corner).ravel().tolist(), POINTER.id, LINE_PX
                )
            draw.fontmode = "1"  # smoothing would invent class ids
            middle = np.array(region.point_on_surface().coords[0]) / step - corner
            draw.text(tuple(middle), str(number), POINTER.id, anchor="mm", font_size=NUMBER_PX)
        for class_id, x, y in self._frames:
            half = max(self._side / step, SMALLEST_FRAME_PX) / 2 + 2 * LINE_PX * (class_id == POINTER.id)
            left, top = np.array([x, y]) / step - corner - half
            draw.rectangle((left, top, left + 2 * half, top + 2 * half), outline=class_id, width=LINE_PX)
        return np.asarray(image)
