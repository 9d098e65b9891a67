"""Keeping the overlay up to date with the strokes."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QObject, Signal

from .. import pipeline
from ..progress import Progress, Steps
from ..project import Project
from ..settings import INTERACTIVE_MEMORY_BYTES
from ..workspace import Workspace
from .document import Document
from .jobs import Runner, after
from .scene import Scene

FIRST_FRAME_S = 0.4


class LiveClassifier(QObject):
    changed = Signal()

    def __init__(self, document: Document, scene: Scene, device: str, runner: Runner, enabled: bool) -> None:
        super().__init__()
        self._document, self._scene, self._runner, self.enabled = document, scene, runner, enabled
        self.workspace = Workspace(device, INTERACTIVE_MEMORY_BYTES)
        self.workspace.adopt(document.project.entry(document.slide), document.slide)
        self._preparing: object = None  # the settings for which the slide is being embedded ahead
        self._started = False
        runner.progressed.connect(self._show_partial)

    def detach(self) -> None:
        self._runner.cancel()
        self._runner.progressed.disconnect(self._show_partial)

    @property
    def can_classify(self) -> bool:
        return bool(self._scene.overlay) and len(self._document.project.marked_classes()) >= 2

    @property
    def is_up_to_date(self) -> bool:
        return bool(self._scene.overlay and self._scene.overlay.is_complete)

    def follow(self, before: Project | None = None) -> None:
        """React to an edit. Names and colours change no class, so they start no job."""
        self._scene.match_method()
        project, overlay = self._document.project, self._scene.overlay
        if not overlay:
            return
        removed_class = before and {each.id for each in before.classes} - {
            each.id for each in project.classes
        }
        if before and (before.slides, before.settings) == (project.slides, project.settings):
            return
        overlay.mark_outdated()
        if removed_class or not self.can_classify:
            overlay.clear()
        if self.enabled and self.can_classify:
            self.recompute()
        elif (
            self._preparing != (wanted := (project.settings.method, project.settings.embedder))
            or not self._runner.busy
        ):
            self._preparing = wanted
            self._start(
                pipeline.prepare(project.settings, self._document.slide, self.workspace, self._scene.view)
            )

    def recompute(self) -> None:
        document, self._preparing = self._document, None
        self._scene.restore_overlay()
        self._start(
            pipeline.classify(document.project, document.slide, self.workspace, self._scene.view),
            self._show_result,
        )

    def _start(self, steps: Steps[Any], on_done: Callable[[Any], object] = lambda result: None) -> None:
        # Loading torch holds the interpreter for a moment, so let the slide appear first.
        self._runner.start(steps if self._started else after(FIRST_FRAME_S, steps), on_done)
        self._started = True

    def _show_partial(self, progress: Progress) -> None:
        if progress.partial is not None and self._scene.overlay:
            self._scene.overlay.show(progress.partial, complete=False, urgent=progress.urgent)

    def _show_result(self, result: Any) -> None:
        if self._scene.overlay:
            self._scene.overlay.show(result[1], complete=True)
        self.changed.emit()
