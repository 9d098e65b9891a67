"""Keyboard shortcuts."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from napari.utils.key_bindings import coerce_keybinding

from .brush import Tool

if TYPE_CHECKING:
    from .controller import Controller, Session

BRUSH_STEP = 1.25


def bind_keys(controller: "Controller", session: "Session") -> Callable[[], None]:
    """Bind on each of our layers, since the active layer's keys come first. Returns the undoing."""
    document, scene, brush = session.document, session.scene, session.scene.brush

    def select(index: int) -> None:
        if index < len(document.project.classes):
            controller.select_class(document.project.classes[index].id)

    def resize(factor: float) -> None:
        brush.resize(brush.screen_px * factor)
        controller.changed.emit()

    def hold_to_pan(layer: Any) -> Iterator[None]:
        tool = brush.tool
        brush.use(Tool.PAN)
        yield
        if brush.tool is Tool.PAN and controller.session is session:
            brush.use(tool)

    actions: dict[str, Callable[[], object]] = {
        **{str((index + 1) % 10): partial(select, index) for index in range(10)},
        "B": partial(controller.use, Tool.BRUSH),
        "E": partial(controller.use, Tool.ERASER),
        "Z": partial(controller.use, Tool.PAN),
        "P": partial(controller.use, Tool.PATCH),
        "I": partial(controller.use, Tool.INSPECT),
        "R": partial(controller.use, Tool.REGION),
        "C": controller.toggle_confidence,
        "N": controller.navigation.go_to_doubt,
        "H": controller.toggle_overlay,
        "O": controller.toggle_outlines,
        "[": partial(resize, 1 / BRUSH_STEP),
        "]": partial(resize, BRUSH_STEP),
        "Control-Z": document.undo,
        "Control-Shift-Z": document.redo,
        "Control-Y": document.redo,
    }
    bindings = {key: _ignoring_layer(action) for key, action in actions.items()} | {"Space": hold_to_pan}
    layers = scene.layers
    for layer in layers:
        for key, action in bindings.items():
            layer.bind_key(key, action, overwrite=True)

    def unbind() -> None:
        for layer in layers:
            for key in bindings:
                layer.keymap.pop(coerce_keybinding(key), None)

    return unbind


def _ignoring_layer(action: Callable[[], object]) -> Callable[[Any], None]:
    def pressed(layer: Any) -> None:
        action()

    return pressed
