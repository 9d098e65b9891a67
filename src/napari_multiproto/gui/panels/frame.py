"""A dock's body: a column that scrolls, above the messages and the progress bar."""

from qtpy.QtCore import QSize, Qt
from qtpy.QtWidgets import QScrollArea, QSizePolicy, QVBoxLayout, QWidget

from ..controller import Controller
from .status import StatusPanel


class Frame(QWidget):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self.controller, self.status, self._holder = controller, StatusPanel(controller), QWidget()
        self.column = QVBoxLayout(self._holder, spacing=3)
        self.column.setContentsMargins(0, 0, 0, 0)
        self.scroll_area = QScrollArea(widgetResizable=True, frameShape=QScrollArea.Shape.NoFrame)
        self.scroll_area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.scroll_area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.scroll_area.setWidget(self._holder)
        outer = QVBoxLayout(self, spacing=4)
        outer.setContentsMargins(6, 2, 6, 2)
        outer.addWidget(self.scroll_area, 1)
        outer.addWidget(self.status)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.setStyleSheet("QPushButton:checked { background: #0072b2; color: white; }")

    def minimumSizeHint(self) -> QSize:
        return QSize(self._holder.minimumSizeHint().width() + 28, 200)

    def sizeHint(self) -> QSize:
        return QSize(self.minimumSizeHint().width(), 640)

    def refresh(self) -> None:
        self.status.refresh()
