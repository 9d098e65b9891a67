"""The brush. napari can't paint on a multiscale layer, so strokes are vectors that a layer displays."""

from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, Protocol

import numpy as np
from qtpy.QtCore import QTimer

from ..annotations.marks import ERASER, Mark, Painting
from ..annotations.raster import Region
from ..geometry import Box
from ..settings import BRUSH_SCREEN_PX, BRUSH_SCREEN_PX_RANGE, UNSURE_ID
from ..slide import Slide
from .layers import LabelLayer

LEFT_BUTTON = 1
STROKE_OPACITY = 0.85
SETTLE_MS = 150
CLICK_SCREEN_PX = 4  # a hand moves this much without meaning to drag


class Tool(Enum):
    BRUSH = "Brush"
    ERASER = "Eraser"
    PAN = "Pan"
    PATCH = "Patch"
    INSPECT = "Inspect"
    REGION = "Region"


CLICKING = (Tool.PATCH, Tool.INSPECT)  # with these a drag still pans


class Listener(Protocol):
    def add(self, mark: Mark) -> None: ...

    def click(self, tool: Tool, x: float, y: float) -> None: ...

    def add_region(self, points: list[tuple[float, float]]) -> None: ...


class Brush:
    """Its size is constant on screen, so zooming in makes it finer."""

    def __init__(self, viewer: Any, slide: Slide, listener: Listener) -> None:
        self._camera, self._listener = viewer.scene.camera, listener
        self.tool, self.class_id, self.screen_px = Tool.PAN, ERASER, float(BRUSH_SCREEN_PX)
        self._painting = Painting([])
        self._finished: dict[int, tuple[Box, np.ndarray]] = {}  # the last window of each level
        self._wet: Region | None = None
        self._finish_stroke: Callable[[], None] | None = None
        self.labels = LabelLayer("Strokes", "strokes", slide, 1, self._render, None, STROKE_OPACITY)
        self.layer: Any = self.labels.layer
        self._already_drawn = False
        self._later = QTimer(singleShot=True, interval=SETTLE_MS)
        self._later.timeout.connect(self.labels.redraw)
        self.layer.mouse_drag_callbacks.append(self._drag)
        self._camera.events.zoom.connect(self._show_size)
        self.layer.events.brush_size.connect(self._take_size_from_layer)
        self._show_size()

    def detach(self) -> None:
        """Leave the layer as a picture of the strokes."""
        if self._finish_stroke:
            self._finish_stroke()
        self.labels.redraw()
        self.use(Tool.PAN)
        self.layer.mouse_drag_callbacks.remove(self._drag)
        self._camera.events.zoom.disconnect(self._show_size)
        self.layer.events.brush_size.disconnect(self._take_size_from_layer)

    def stop_drawing(self) -> None:
        self._later.stop()

    def use(self, tool: Tool) -> None:
        self.tool = tool
        self.layer.mouse_pan = tool in (Tool.PAN, *CLICKING)
        self.layer.cursor = {Tool.PAN: "standard", Tool.BRUSH: "circle", Tool.ERASER: "circle"}.get(
            tool, "cross"
        )

    def resize(self, screen_px: float) -> None:
        self.screen_px = float(np.clip(screen_px, *BRUSH_SCREEN_PX_RANGE))
        self._show_size()

    def show(self, painting: Painting) -> None:
        if painting is not self._painting:
            self._painting, self._finished = painting, {}
            if self.tool is Tool.PATCH:  # its frame shows a patch at once
                self._later.start()
            elif not self._already_drawn:  # a frame now would look the same, and delay the overlay's
                self.labels.redraw()

    def slide_point(self, world: Any) -> tuple[float, float]:
        """Level-0 (x, y). napari counts from the first pixel's centre, we from its corner."""
        y, x = self.layer.world_to_data(world)[-2:]
        return float(x) + 0.5, float(y) + 0.5

    @property
    def screen_px_per_pixel(self) -> float:
        return float(self._camera.zoom * min(self.layer.scale))

    @property
    def _diameter(self) -> int:
        return max(round(self.screen_px / self.screen_px_per_pixel), 1)

    def _show_size(self) -> None:
        self.layer.brush_size = self._diameter

    def _take_size_from_layer(self) -> None:
        """napari's own size slider works too."""
        if self.layer.brush_size != self._diameter:
            self.screen_px = self.layer.brush_size * self.screen_px_per_pixel

    def _drag(self, layer: Any, event: Any) -> Iterator[None]:
        if self._finish_stroke:  # its release never came, say because a dialog took the mouse
            self._finish_stroke()
        if self.tool in CLICKING:
            yield from self._click(event) if event.button == LEFT_BUTTON else ()
        elif self.tool is not Tool.PAN:
            yield from self._paint(event) if event.button == LEFT_BUTTON else self._pan(event)

    def _click(self, event: Any) -> Iterator[None]:
        point, pressed_at, moved = self.slide_point(event.position), np.array(event.pos), False
        yield
        while event.type == "mouse_move":
            moved = moved or bool(np.abs(event.pos - pressed_at).max() > CLICK_SCREEN_PX)
            yield
        if not moved:
            self._listener.click(self.tool, *point)

    def _paint(self, event: Any) -> Iterator[None]:
        class_id = ERASER if self.tool is Tool.ERASER else self.class_id
        points, radius = [self.slide_point(event.position)], max(self._diameter / 2, 0.75)
        if is_lasso := self.tool is Tool.REGION:
            class_id, radius = UNSURE_ID, 1.5 / self.screen_px_per_pixel

        def finish() -> None:
            self._wet = self._finish_stroke = None
            self._already_drawn = True
            self._listener.add_region(points) if is_lasso else self._listener.add(
                Mark.stroke(class_id, points, radius)
            )
            self._already_drawn = False
            self._later.start()

        self._finish_stroke = finish
        while self._finish_stroke is finish:
            self._wet = Region(class_id, Mark.stroke(class_id, points, radius).outline)
            self.labels.redraw(coarsest_too=False)
            yield
            if (point := self.slide_point(event.position)) != points[-1]:
                points.append(point)
            if event.type != "mouse_move" and self._finish_stroke is finish:
                finish()

    def _pan(self, event: Any) -> Iterator[None]:
        grabbed = np.array(event.position[-2:])
        yield
        while event.type == "mouse_move":
            *others, y, x = self._camera.center
            self._camera.center = (*others, *(grabbed - event.position[-2:] + np.array([y, x])))
            yield

    def _render(self, box: Box, step: int) -> np.ndarray:
        finished = self._finished  # napari may slice on another thread while a stroke replaces this
        if step not in finished or finished[step][0] != box:
            finished[step] = box, self._painting.rasterise(box, step)
        labels = finished[step][1]
        if wet := self._wet:
            wet.paint(labels := labels.copy(), box, step)
        return labels
