"""What the steps have in common."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import (
    QComboBox,
    QFileDialog,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from ...annotations.classes import TissueClass
from ..controller import Controller

HINT_STYLE = "border-left: 3px solid #e69f00; border-radius: 0; padding-left: 3px;"


def plain_label(style: str = "", text: str = "") -> QLabel:
    """Names and paths are the user's text, never markup, and must not widen the dock."""
    label = QLabel(text, wordWrap=True, textFormat=Qt.TextFormat.PlainText, styleSheet=style)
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


def literal(text: str) -> str:
    """For buttons and menus, which would take an ampersand for a shortcut."""
    return text.replace("&", "&&")


def row_of(*widgets: QWidget, spacing: int = 4) -> QHBoxLayout:
    row = QHBoxLayout(spacing=spacing)
    for widget in widgets:
        row.addWidget(widget)
    return row


def class_choice(choose: Callable[[int], object]) -> QComboBox:
    choice = QComboBox(focusPolicy=Qt.FocusPolicy.NoFocus, minimumContentsLength=8)
    choice.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    choice.activated.connect(lambda index: choose(choice.itemData(index)))
    return choice


def fill_classes(
    choice: QComboBox, classes: Sequence[TissueClass], chosen: int, notes: Mapping[int, object]
) -> None:
    texts = [f"{each.name} ({notes[each.id]})" if notes.get(each.id) else each.name for each in classes]
    if choice.property("shown") != (shown := repr((classes, texts))):
        choice.setProperty("shown", shown)
        choice.clear()
        for each, text in zip(classes, texts, strict=True):
            (swatch := QPixmap(12, 12)).fill(QColor(each.color))
            choice.addItem(QIcon(swatch), text, each.id)
    choice.setCurrentIndex(choice.findData(chosen))


def starting_folder(controller: Controller) -> Path:
    return controller.session.document.slide.path.parent if controller.session else Path.cwd()


def ask_to_open(
    controller: Controller, parent: QWidget, title: str, patterns: str, then: Callable[[Path], object]
) -> None:
    name, _ = QFileDialog.getOpenFileName(
        parent, title, str(starting_folder(controller)), f"{patterns};;All files (*)"
    )
    if name:
        then(Path(name))


class Panel(QWidget):
    def __init__(self, title: str, controller: Controller) -> None:
        super().__init__()
        self.controller = controller
        self.column = QVBoxLayout(self, spacing=2)
        self.column.setContentsMargins(0, 0, 0, 0)
        self.hint = plain_label(HINT_STYLE)
        self.column.addWidget(QLabel(title, styleSheet="font-weight: bold;"))
        self.column.addWidget(self.hint)

    def add_row(self, *widgets: QWidget) -> None:
        self.column.addLayout(row_of(*widgets))

    def next_step(self) -> str:
        """What the user still has to do here; empty once this step is done."""
        raise NotImplementedError

    def refresh(self) -> None:
        raise NotImplementedError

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
