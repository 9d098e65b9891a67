"""The main dock: five steps from top to bottom, with a hint at the one that is next."""

from typing import Any

import napari
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication

from .controller import Controller
from .panels.brush import BrushPanel
from .panels.classes import ClassesPanel
from .panels.classify import ClassifyPanel
from .panels.export import ExportPanel
from .panels.frame import Frame
from .panels.panel import show_text
from .panels.slide import SlidePanel


class MultiprotoDock(Frame):
    def __init__(self, napari_viewer: "napari.Viewer") -> None:
        # napari's proxy wraps whatever is reached through it, after which layers fail `is`.
        super().__init__(controller := Controller(getattr(napari_viewer, "__wrapped__", napari_viewer)))
        self.slide, self.classes = SlidePanel(controller), ClassesPanel(controller)
        self.brush, self.classify = BrushPanel(controller), ClassifyPanel(controller)
        self.export = ExportPanel(controller)
        self.steps = self.slide, self.classes, self.brush, self.classify, self.export
        for step in self.steps:
            self.column.addWidget(step)
        self.column.addStretch(1)
        controller.changed.connect(self.refresh)
        QApplication.instance().aboutToQuit.connect(controller.abandon)
        self.destroyed.connect(controller.abandon)
        self.refresh()

    def event(self, event: Any) -> bool:
        # napari sends a dock no close event; it only takes its parent away.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.controller.shut_down()
        return super().event(event)

    def refresh(self) -> None:
        hint = ""
        for step in self.steps:
            step.refresh()
            own = "" if hint else step.next_step()
            show_text(step.hint, own)
            hint = hint or own
        super().refresh()
