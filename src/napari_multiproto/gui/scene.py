"""One slide's layers in a viewer: the image, the predicted classes and the strokes."""

from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Layer
from qtpy.QtCore import QTimer

from ..annotations.classes import with_unsure
from ..geometry import Box
from ..slide.pyramid import SlidePyramid
from .brush import Brush, Listener, Tool
from .document import Document
from .layers import role_of, slide_layer_data
from .outlines import Outlines, Point
from .overlay import Overlay
from .read_ahead import ReadAhead

KEYS_HELP = "1-9 class, B brush, E eraser, hold Space to pan, [ ] size, H hide, O outlines, Ctrl+Z undo"
LOOKED_AT_UM = 1000


class Scene:
    def __init__(
        self,
        viewer: Any,
        document: Document,
        pyramid: SlidePyramid,
        source: Path,
        listener: Listener,
    ) -> None:
        self._viewer, self._document, slide = viewer, document, document.slide
        for layer in [each for each in viewer.layers if role_of(each)]:
            viewer.layers.remove(layer)
        self.image = viewer.add_layer(Layer.create(*slide_layer_data(slide, pyramid, source)))
        self.overlay = (
            Overlay(slide, document.project.settings.method, self._draw_outlines) if slide.mpp else None
        )
        self.brush = Brush(viewer, slide, listener)
        self.outlines: Outlines | None = None
        self.pointer: Point | None = None  # the place last jumped to or inspected
        self.visited: list[Point] = []
        self.sync()
        self.restore_overlay()
        self.activate_strokes()
        viewer.reset_view()
        viewer.canvas.overlays.scale_bar.visible = bool(slide.mpp)
        viewer.canvas.overlays._brush_circle.box = False  # a black square on the very spot being brushed
        self._view: Box | None = None
        self._pyramid, self._read_ahead = pyramid, ReadAhead(pyramid)
        self._moved = QTimer(singleShot=True, interval=0)  # one move changes the zoom and then the centre
        self._moved.timeout.connect(self._look_ahead)
        self._camera_events = viewer.scene.camera.events.center, viewer.scene.camera.events.zoom
        for event in self._camera_events:
            event.connect(self._note_view)
        viewer.mouse_move_callbacks.append(self._name_class_under_cursor)
        self._note_view()

    @property
    def layers(self) -> list[Any]:
        predicted = [self.overlay.layer, self.overlay.confidence_layer] if self.overlay else []
        layers = [self.image, *predicted, self.brush.layer, self.outlines and self.outlines.layer]
        return [each for each in layers if each is not None]

    @property
    def patch_side(self) -> float:
        return self._document.project.settings.patch_cells * self._document.slide.grid.cell_px

    @property
    def shows_confidence(self) -> bool:
        layer = self.overlay.confidence_layer if self.overlay else None
        return layer is not None and layer in self._viewer.layers and layer.visible

    def show_confidence(self, shown: bool) -> None:
        """In place of the classes, whose colours would mix with it."""
        if self.overlay:
            if shown or self.overlay.confidence_layer is not None:
                self._insert(layer := self.overlay.confidence_layer or self.overlay.make_confidence_layer())
                layer.visible = shown
            self.overlay.layer.visible = not shown

    def point_at(self, place: Point) -> None:
        self.pointer = place
        self.sync()

    def look_at(self, x: float, y: float) -> None:
        """Centre a place, and zoom in if it would be too small to judge."""
        camera = self._viewer.scene.camera
        camera.center = self.image.data_to_world((y - 0.5, x - 0.5))
        camera.zoom = max(camera.zoom, min(self._viewer.canvas.size) / LOOKED_AT_UM)
        self.point_at((x, y))

    def detach(self) -> None:
        """Stop listening. The layers stay, as pictures."""
        self.brush.detach()
        self.stop_drawing()
        for event in self._camera_events:
            event.disconnect(self._note_view)
        self._viewer.mouse_move_callbacks.remove(self._name_class_under_cursor)
        self._viewer.canvas.overlays.text.visible = False
        self._pyramid.forget()

    def stop_drawing(self) -> None:
        self._moved.stop()
        self.brush.stop_drawing()
        for each in (self.overlay, self.outlines):
            if each:
                each.stop_drawing()

    def view(self) -> Box | None:
        """The level-0 pixels on screen. Jobs call this from their threads."""
        return self._view

    def sync(self) -> None:
        classes = self._document.project.classes
        self.brush.labels.set_classes(with_unsure(classes))
        self.brush.show(self._document.painting)
        if self.overlay:
            self.overlay.set_classes(classes)
            entry = self._document.project.entry(self._document.slide)
            has_frames = self.pointer or entry.measured or any(each.clicked for each in entry.marks)
            if has_frames or self.brush.tool is Tool.PATCH:  # an empty layer would slow every frame
                self.outlines = self.outlines or Outlines(self._document.slide)
                self._insert(self.outlines.layer, on_top=True)
            if self.outlines:
                self.outlines.show(entry, classes, self.patch_side, self.pointer)

    def match_method(self) -> None:
        """Tiles and pixels lie on different grids, so each method has a layer of its own."""
        old, method = self.overlay, self._document.project.settings.method
        if old and old.method != method:
            old.stop_drawing()
            self.overlay = Overlay(self._document.slide, method, self._draw_outlines)
            self.overlay.set_classes(self._document.project.classes)
            self.overlay.stand_in(old.cells.labels)
            self.overlay.show_outlines(bool(old.layer.contour))
            for layer in (old.layer, old.confidence_layer):
                if layer is not None and layer in self._viewer.layers:
                    self._viewer.layers.remove(layer)
            self.restore_overlay()
            self.activate_strokes()

    def restore_overlay(self) -> None:
        """Bring back the predictions' layer if the user deleted it."""
        if self.overlay:
            self._insert(self.overlay.layer)

    def _draw_outlines(self) -> None:
        if self.outlines:
            self.outlines.draw_now()

    def _insert(self, layer: Any, *, on_top: bool = False) -> None:
        layers = self._viewer.layers
        if layer not in layers and self.image in layers:
            active = layers.selection.active
            layers.insert(len(layers) if on_top else layers.index(self.image) + 1, layer)
            layers.selection.active = active

    def activate_strokes(self) -> None:
        """napari sends the mouse to the active layer only. Deleting this one deletes no stroke."""
        if self.brush.layer not in self._viewer.layers:
            self._viewer.add_layer(self.brush.layer)
        self.brush.layer.visible = True
        self._viewer.help = self.brush.layer.help = KEYS_HELP  # napari's own lists tools that don't work here
        self._viewer.layers.selection.active = self.brush.layer

    def _note_view(self) -> None:
        corners = [self._viewer.canvas_to_world(each, (0, 0)) for each in ((0, 0), self._viewer.canvas.size)]
        (left, top), (right, bottom) = np.sort([self.brush.slide_point(each) for each in corners], axis=0)
        self._view = Box(int(top), int(left), int(bottom) + 1, int(right) + 1)
        self._moved.start()

    def _look_ahead(self) -> None:
        if self._view:
            self._read_ahead.follow(self._view, self._viewer.canvas.size[1])

    def _name_class_under_cursor(self, viewer: Any, event: Any) -> None:
        text, overlay = self.describe(*self.brush.slide_point(event.position)), viewer.canvas.overlays.text
        overlay.text, overlay.visible = text, bool(text)

    def describe(self, x: float, y: float) -> str:
        if not self._document.slide.holds(x, y):
            return ""
        names = {each.id: each.name for each in with_unsure(self._document.project.classes)}
        if brushed := self._document.painting.class_at(x, y):
            return f"{names[brushed]} (brushed)"
        return names.get(self.overlay.class_at(x, y), "") if self.overlay else ""
