"""What the side docks have in common."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QMainWindow

from ...methods import profiles_of
from ...progress import Progress, Steps
from ...settings import FEW_SHOT
from ..controller import Session
from ..jobs import Runner
from ..launch import open_dock
from ..panels.frame import Frame

WAIT_MS = 150


class SideDock(Frame):
    """It takes a tab beside the main dock, and closes with it."""

    def __init__(self, napari_viewer: Any) -> None:
        self._viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self._main = open_dock(self._viewer)
        super().__init__(self._main.controller)
        self._later = QTimer(self, singleShot=True, interval=WAIT_MS)
        self._later.timeout.connect(self.refresh)
        self.controller.changed.connect(self._refresh_soon)
        self.is_in_sight = False  # Qt calls a dock visible even behind another tab
        self.controller.closed.connect(self._close)
        QTimer.singleShot(0, self._take_tab)

    @property
    def is_ready(self) -> bool:
        session = self.controller.session
        return bool(
            session and session.live.can_classify and session.document.project.settings.method in FEW_SHOT
        )

    def set_in_sight(self, is_in_sight: bool) -> None:
        self.is_in_sight = is_in_sight
        if is_in_sight:
            self.refresh()

    def start(
        self, runner: Runner, job: Callable[[Any, Session], Steps[Any]], done: Callable[[Any], object]
    ) -> None:
        """Run `job` on the project's profiles as they are now."""
        if session := self.controller.session:
            project = session.document.project

            def steps() -> Steps[Any]:
                yield Progress("Starting")
                return (yield from job(profiles_of(project, session.live.workspace), session))

            runner.start(steps(), done)

    def _refresh_soon(self) -> None:
        """Repainting the dock would hold up the overlay's first frame."""
        self._later.start() if self.controller.classifying.busy else self.refresh()

    def _take_tab(self) -> None:
        own, main = self.parent(), self._main.parent()
        if own and main and isinstance(window := own.parent(), QMainWindow):
            window.tabifyDockWidget(main, own)
            own.show()
            own.raise_()
            own.visibilityChanged.connect(self.set_in_sight)
        self.set_in_sight(True)

    def _close(self) -> None:
        if self.parent():
            self._viewer.window.remove_dock_widget(self.parent())
