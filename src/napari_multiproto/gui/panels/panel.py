"""What the steps have in common."""

from collections.abc import Callable
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QHBoxLayout, QLabel, QPushButton, QSizePolicy, QVBoxLayout, QWidget

from ..controller import Controller


def plain_label(style: str = "") -> QLabel:
    """Names and paths are the user's text, never markup, and must not widen the dock."""
    label = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText, styleSheet=style)
    policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    policy.setHeightForWidth(True)
    label.setSizePolicy(policy)
    return label


def show_text(label: QLabel, text: str) -> None:
    label.setText(text)
    label.setVisible(bool(text))


def button(text: str, action: Callable[[], object], tip: str = "") -> QPushButton:
    """It takes no focus, so the keys keep going to the canvas."""
    widget = QPushButton(text, toolTip=tip, focusPolicy=Qt.FocusPolicy.NoFocus)
    widget.setMinimumWidth(widget.fontMetrics().horizontalAdvance(text) + 8)  # Qt's own is 80 px
    widget.clicked.connect(lambda: action())
    return widget


class Panel(QWidget):
    def __init__(self, title: str, controller: Controller) -> None:
        super().__init__()
        self.controller = controller
        self.column = QVBoxLayout(self, spacing=3)
        self.column.setContentsMargins(0, 0, 0, 0)
        self.hint = plain_label("border-left: 3px solid #e69f00; border-radius: 0; padding-left: 3px;")
        self.column.addWidget(QLabel(title, styleSheet="font-weight: bold;"))
        self.column.addWidget(self.hint)

    def add_row(self, *widgets: QWidget) -> None:
        row = QHBoxLayout(spacing=4)
        for widget in widgets:
            row.addWidget(widget)
        self.column.addLayout(row)

    def next_step(self) -> str:
        """What the user still has to do here; empty once this step is done."""
        raise NotImplementedError

    def refresh(self) -> None:
        raise NotImplementedError

    def folder(self) -> Path:
        session = self.controller.session
        return session.document.slide.path.parent if session else Path.cwd()

    def ask_to_open(self, title: str, patterns: str, then: Callable[[Path], object]) -> None:
        if name := QFileDialog.getOpenFileName(self, title, str(self.folder()), f"{patterns};;All files (*)")[
            0
        ]:
            then(Path(name))

    def ask_to_save(self, title: str, suffix: str, then: Callable[[Path], object]) -> None:
        if not (session := self.controller.session):
            return
        start = session.document.slide.path.with_suffix(suffix)
        if name := QFileDialog.getSaveFileName(self, title, str(start), f"*{suffix}")[0]:
            path = Path(name if name.lower().endswith(suffix) else name + suffix)
            if path.exists() and path != Path(name):  # the dialog asked about another name
                self.controller.report(f"{path} exists. To replace it, choose it by its full name.")
            else:
                then(path)
