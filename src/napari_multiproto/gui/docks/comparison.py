"""A window with the view before and after adapting, side by side."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QDialog, QGridLayout, QLabel

from ...progress import Steps
from ..controller import Session
from ..panels.panel import plain_label
from .gallery import pixmap
from .side import SideDock

FOLLOW_MS = 400
FEWEST_TESTED = 8


class ComparisonWindow(QDialog):
    """It follows the viewer, and every click."""

    def __init__(self, dock: SideDock, is_possible: Callable[[], bool]) -> None:
        super().__init__(dock, windowTitle="Before and after adapting")
        self._dock, self.comparing, self._shown = dock, dock.controller.side_runner(), object()
        self._is_possible = is_possible
        self.before, self.after = (QLabel(alignment=Qt.AlignmentFlag.AlignCenter) for _ in range(2))
        self.summary, grid = plain_label(), QGridLayout(self)
        for column, (title, picture) in enumerate((("Before", self.before), ("After", self.after))):
            picture.setMinimumSize(300, 200)
            grid.addWidget(QLabel(title, styleSheet="font-weight: bold;"), 0, column)
            grid.addWidget(picture, 1, column)
        grid.addWidget(self.summary, 2, 0, 1, 2)
        self._clock = QTimer(self, interval=FOLLOW_MS)
        self._clock.timeout.connect(self._follow)

    def showEvent(self, event: Any) -> None:
        self._clock.start()
        self._follow()

    def hideEvent(self, event: Any) -> None:
        self._clock.stop()
        self.comparing.cancel()
        self._shown = None

    def _follow(self) -> None:
        session = self._dock.controller.session
        if not session or not self._is_possible():
            self.hide()
        elif (wanted := (session, session.document.project, view := session.scene.view())) != self._shown:
            self._shown = wanted

            def job(profiles: Any, session: Session) -> Steps[Any]:
                from ...review.comparing import compare

                assert view
                return (yield from compare(profiles, session.document.slide, view))

            self.summary.setText("Comparing…")
            self._dock.start(self.comparing, job, self._show)

    def _show(self, result: Any) -> None:
        for label, pixels in ((self.before, result.before), (self.after, result.after)):
            label.setPixmap(pixmap(pixels))
            label.setMinimumSize(pixels.shape[1], pixels.shape[0])
        score = (
            f"Of your {result.tested} patches, the nearest class was right for {result.right_before} before, "
            f"and is for {result.right_after} now, each tested without its own help."
            if result.tested >= FEWEST_TESTED
            else "There are too few patches to tell the accuracy."
        )
        self.summary.setText(f"{result.changed:.0%} of the tissue in view has changed class. {score}")
