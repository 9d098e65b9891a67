"""Thumbnails of patches, in a grid."""

from collections.abc import Callable, Sequence

import numpy as np
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon, QImage, QPixmap
from qtpy.QtWidgets import QGridLayout, QSizePolicy, QToolButton, QVBoxLayout, QWidget

from ..panels.panel import row_of

CARD_PX, COLUMNS = 84, 3


def pixmap(pixels: np.ndarray) -> QPixmap:
    height, width, _ = pixels.shape
    return QPixmap.fromImage(
        QImage(pixels.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888).copy()
    )


class Card(QWidget):
    """A thumbnail framed in its class's colour, over a row of controls."""

    def __init__(self, pixels: np.ndarray, color: str, go_to: Callable[[], object], *below: QWidget) -> None:
        super().__init__()
        self.picture = QToolButton(toolTip="Show it on the slide", focusPolicy=Qt.FocusPolicy.NoFocus)
        self.picture.setIcon(QIcon(pixmap(pixels)))
        self.picture.setIconSize(QSize(CARD_PX - 6, CARD_PX - 6))
        self.picture.clicked.connect(lambda: go_to())
        column = QVBoxLayout(self, spacing=1)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(self.picture)
        column.addLayout(row_of(*below, spacing=1))
        self.setFixedWidth(CARD_PX)
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Maximum)
        self.frame(color)

    def frame(self, color: str, style: str = "solid") -> None:
        size = f"min-width: {CARD_PX - 6}px; min-height: {CARD_PX - 6}px"
        self.picture.setStyleSheet(f"QToolButton {{ border: 3px {style} {color}; padding: 0; {size}; }}")


class Gallery(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.cards: list[Card] = []
        self._grid, self._widgets = QGridLayout(self, spacing=4), list[QWidget]()
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setColumnStretch(COLUMNS, 1)
        self._grid.setAlignment(Qt.AlignmentFlag.AlignTop)
        self._row = 0

    def clear(self) -> None:
        for widget in self._widgets:
            self._grid.removeWidget(widget)
            widget.hide()
            widget.deleteLater()
        self.cards, self._widgets, self._row = [], [], 0

    def add(self, cards: Sequence[Card], heading: QWidget | None = None) -> None:
        if heading:
            self._grid.addWidget(heading, self._row, 0, 1, COLUMNS + 1)
            self._widgets.append(heading)
        for index, card in enumerate(cards):
            self._grid.addWidget(
                card, self._row + 1 + index // COLUMNS, index % COLUMNS, Qt.AlignmentFlag.AlignTop
            )
        self._row += 1 + -(-len(cards) // COLUMNS)
        self.cards += cards
        self._widgets += cards
