"""Step 3: the tools."""

from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QSlider

from ...settings import BRUSH_SCREEN_PX_RANGE
from ..brush import Tool
from ..controller import Controller
from .panel import Panel, button

TIPS = {
    Tool.BRUSH: "Brush examples of the selected class (B)",
    Tool.ERASER: "Rub strokes out (E)",
    Tool.PAN: "Move around (Z). Or hold Space, or drag with the right button",
}


class BrushPanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__("3  Brush", controller)
        self.tools = {
            tool: button(tool.value, partial(controller.use, tool), tip) for tool, tip in TIPS.items()
        }
        for each in self.tools.values():
            each.setCheckable(True)
        self.undo = button("Undo", controller.undo, "Ctrl+Z")
        self.redo = button("Redo", controller.redo, "Ctrl+Shift+Z")
        self.size_slider = QSlider(Qt.Orientation.Horizontal, focusPolicy=Qt.FocusPolicy.NoFocus)
        self.size_slider.setToolTip("Size on screen ([ and ]). Zoom in for a finer brush")
        self.size_slider.setRange(*BRUSH_SCREEN_PX_RANGE)
        self.size_slider.valueChanged.connect(self._resize)
        self.add_row(*self.tools.values(), self.undo, self.redo)
        self.add_row(QLabel("Size"), self.size_slider)

    def next_step(self) -> str:
        project = self.controller.session.document.project if self.controller.session else None
        if not project or len(marked := project.marked_classes()) >= 2:
            return ""
        position, wanted = next(
            ((at, each) for at, each in enumerate(project.classes) if each not in marked), (0, None)
        )
        return f"Press {position + 1} and brush a few examples of “{wanted.name}”." if wanted else ""

    def refresh(self) -> None:
        session = self.controller.session
        self.setEnabled(bool(session))
        for tool, each in self.tools.items():
            each.setChecked(bool(session) and tool is self.controller.tool)
        if session:
            for tool in (Tool.BRUSH, Tool.ERASER):
                self.tools[tool].setEnabled(bool(session.document.project.classes))
            self.undo.setEnabled(session.document.can_undo)
            self.redo.setEnabled(session.document.can_redo)
            self.size_slider.setValue(round(session.scene.brush.screen_px))

    def _resize(self, screen_px: int) -> None:
        if (session := self.controller.session) and round(session.scene.brush.screen_px) != screen_px:
            session.scene.brush.resize(screen_px)
