"""Step 4: how and when the slide is classified."""

from functools import partial
from typing import Any

from magicgui.widgets import SpinBox
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QLabel

from ...settings import CELL_UM, DEFAULTS, K_RANGE, POLARNET, TILE_UM_RANGE, TILES
from ..controller import Controller
from ..launch import ADAPT, REVIEW, TRAIN, open_dock
from .embedder import EmbedderChoice
from .panel import Panel, button

SWITCH = {
    TILES: ("Tiles", "What is where, over the whole slide at once"),
    POLARNET: ("PolarNet", "Borders to the pixel. Slower, so it starts with what you see"),
}


class ClassifyPanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__("4  Classify", controller)
        self.methods = {
            method: button(text, partial(self._change, "method", method), tip)
            for method, (text, tip) in SWITCH.items()
        }
        for each in self.methods.values():
            each.setCheckable(True)
        self.outlines = QCheckBox("Outlines (O)", focusPolicy=Qt.FocusPolicy.NoFocus)
        self.outlines.clicked.connect(controller.toggle_outlines)
        self.live = QCheckBox("Live", toolTip="Update after every stroke", focusPolicy=Qt.FocusPolicy.NoFocus)
        self.live.clicked.connect(controller.set_live_update)
        self.shown = QCheckBox("Show (H)", toolTip="Show the overlay", focusPolicy=Qt.FocusPolicy.NoFocus)
        self.shown.clicked.connect(controller.toggle_overlay)
        self.recompute = button("Recompute", controller.recompute)
        self.fields: dict[str, Any] = {
            "k": SpinBox(
                min=K_RANGE[0], max=K_RANGE[1], tooltip="Prototypes a class: more for varied classes"
            ),
            "tile_um": SpinBox(
                value=int(DEFAULTS.tile_um),
                min=TILE_UM_RANGE[0],
                max=TILE_UM_RANGE[1],
                step=CELL_UM,
                tooltip="Tile size in µm: larger is smoother, smaller follows finer structures",
            ),
        }
        for name, field in self.fields.items():
            field.native.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
            field.native.setKeyboardTracking(False)
            field.native.setStyleSheet("min-width: 50px; padding: 1px 4px;")
            field.native.editingFinished.connect(field.native.clearFocus)
            field.changed.connect(partial(self._change, name))
        k, tile = (field.native for field in self.fields.values())
        self.embedder = EmbedderChoice(controller)
        self.add_row(*self.methods.values(), self.recompute)
        self.add_row(self.live, self.shown, self.outlines)
        self.add_row(QLabel("k"), k, QLabel("Tile µm"), tile)
        self.adapt = button(
            "Adapt…", partial(open_dock, controller.viewer, ADAPT), "To another scanner, by clicks"
        )
        self.review = button(
            "Review…", partial(open_dock, controller.viewer, REVIEW), "Doubt, accuracy and areas"
        )
        self.add_row(QLabel("Embedder"), self.embedder)
        self.train = button(
            "Train…", partial(open_dock, controller.viewer, TRAIN), "An embedder, on your marks"
        )
        self.add_row(self.adapt, self.review, self.train)

    def next_step(self) -> str:
        session = self.controller.session
        if session and session.live.needs_adapting:
            return session.live.verdict
        if not session or session.live.is_up_to_date:
            return ""
        if session.live.enabled and self.controller.classifying.busy:
            return ""
        return "The overlay is not up to date. Press Recompute."

    def refresh(self) -> None:
        session = self.controller.session
        self.setEnabled(bool(session))
        self.live.setChecked(self.controller.live_update)
        overlay = session.scene.overlay if session else None
        self.shown.setChecked(not overlay or overlay.layer.visible)
        self.outlines.setChecked(bool(overlay and overlay.layer.contour))
        settings = session.document.project.settings if session else DEFAULTS
        for method, each in self.methods.items():
            each.setChecked(method == settings.method)
        is_free = not (
            session and session.document.project.base
        )  # a model fixes what its supports are made with
        self.embedder.setEnabled(is_free)
        self.embedder.show_name(settings.embedder)
        self.fields["tile_um"].enabled = is_free and settings.method == TILES
        for name, field in self.fields.items():
            value = getattr(settings, name)
            value = round(value) if isinstance(value, float) else value
            if field.value != value:
                with field.changed.blocked():
                    field.value = value

    def _change(self, name: str, value: object) -> None:
        self.controller.edit(lambda project: project.with_settings(**{name: value}))
        self.refresh()  # clicking the method that is already chosen must not leave it unchecked
