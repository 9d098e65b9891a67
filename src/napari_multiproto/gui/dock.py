"""The dock widget: five steps from top to bottom, with a hint at the one that is next."""

from typing import Any

import napari
from qtpy.QtCore import QEvent, QSize, Qt
from qtpy.QtWidgets import QApplication, QScrollArea, QSizePolicy, QVBoxLayout, QWidget

from .controller import Controller
from .panels.brush import BrushPanel
from .panels.classes import ClassesPanel
from .panels.classify import ClassifyPanel
from .panels.export import ExportPanel
from .panels.panel import show_text
from .panels.slide import SlidePanel
from .panels.status import StatusPanel


class MultiprotoDock(QWidget):
    def __init__(self, napari_viewer: "napari.Viewer") -> None:
        super().__init__()
        # napari's proxy wraps whatever is reached through it, after which layers fail `is`.
        self.controller = controller = Controller(getattr(napari_viewer, "__wrapped__", napari_viewer))
        self.slide, self.classes = SlidePanel(controller), ClassesPanel(controller)
        self.brush, self.classify = BrushPanel(controller), ClassifyPanel(controller)
        self.export, self.status = ExportPanel(controller), StatusPanel(controller)
        self.steps = self.slide, self.classes, self.brush, self.classify, self.export
        self._holder = QWidget()
        steps = QVBoxLayout(self._holder, spacing=8)
        steps.setContentsMargins(0, 0, 0, 0)
        for step in self.steps:
            steps.addWidget(step)
        steps.addStretch(1)
        self.scroll_area = QScrollArea(widgetResizable=True, frameShape=QScrollArea.Shape.NoFrame)
        self.scroll_area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.scroll_area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.scroll_area.setWidget(self._holder)
        column = QVBoxLayout(self, spacing=4)
        column.setContentsMargins(6, 2, 6, 2)
        column.addWidget(self.scroll_area, 1)
        column.addWidget(self.status)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.setStyleSheet("QPushButton:checked { background: #0072b2; color: white; }")
        controller.changed.connect(self._refresh)
        QApplication.instance().aboutToQuit.connect(controller.abandon)
        self.destroyed.connect(controller.abandon)
        self._refresh()

    def minimumSizeHint(self) -> QSize:
        return QSize(self._holder.minimumSizeHint().width() + 28, 200)

    def sizeHint(self) -> QSize:
        return QSize(self.minimumSizeHint().width(), 640)

    def event(self, event: Any) -> bool:
        # napari sends a dock no close event; it only takes its parent away.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.controller.shut_down()
        return super().event(event)

    def _refresh(self) -> None:
        hint = ""
        for step in self.steps:
            step.refresh()
            own = "" if hint else step.next_step()
            show_text(step.hint, own)
            hint = hint or own
        self.status.refresh()
