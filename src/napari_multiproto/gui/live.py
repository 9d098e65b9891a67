"""Keeping the overlay up to date with the strokes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QObject, Signal

from .. import pipeline
from ..progress import Progress, Steps
from ..project import Project
from ..settings import FEW_SHOT
from ..threads import one_core
from ..workspace import Workspace
from .document import Document
from .jobs import Runner, after
from .scene import Scene

if TYPE_CHECKING:
    from ..methods.profiles import Match

FIRST_FRAME_S = 0.4


class LiveClassifier(QObject):
    changed = Signal()

    def __init__(
        self,
        document: Document,
        scene: Scene,
        workspace: Workspace,
        runner: Runner,
        matching: Runner,
        enabled: bool,
    ) -> None:
        super().__init__()
        self._document, self._scene, self._runner, self.enabled = document, scene, runner, enabled
        self.workspace, self._matching = workspace, matching
        self.match: Match | None = None  # how the slide looked while nothing was marked on it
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

    @property
    def needs_adapting(self) -> bool:
        return bool(self.match and self.match.is_unlike and not self._document.painting.regions)

    @property
    def verdict(self) -> str:
        if not self.match or self._document.painting.regions:
            return ""
        if self.match.is_unlike:
            return (
                "This slide looks unlike the supports, so its classes may be wrong. Adapt with a few clicks."
            )
        return f"This slide looks like the supports of “{self.match.scanner}”, whose profile is in use."

    def follow(self, before: Project | None = None) -> None:
        """React to an edit. Names and colours change no class, so they start no job."""
        self._scene.match_method()
        project, overlay = self._document.project, self._scene.overlay
        if not overlay:
            return
        removed_class = before and {each.id for each in before.classes} - {
            each.id for each in project.classes
        }
        if before and _fitted_from(before) == _fitted_from(project):
            return
        overlay.mark_outdated()
        self._start_matching()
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
        steps = pipeline.classify(document.project, document.slide, self.workspace, self._scene.view)
        is_light = self.workspace.device_in_use and document.project.settings.method in FEW_SHOT
        self._start(_on_one_core(steps) if is_light else steps, self._show_result)

    def _start_matching(self) -> None:
        project, slide = self._document.project, self._document.slide
        self._matching.cancel()
        if self._document.painting.regions:
            return
        self.match = None

        def steps() -> Steps["Match"]:
            model = yield from pipeline.fit(project, self.workspace, slide)
            return (yield from pipeline.match(model, slide, self.workspace))

        def done(match: "Match") -> None:
            self.match = match
            self.changed.emit()

        if self.can_classify and project.settings.method in FEW_SHOT:
            self._matching.start(steps() if self._started else after(FIRST_FRAME_S, steps()), done)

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


def _on_one_core(steps: Steps[Any]) -> Steps[Any]:
    """Even a copy would have torch wait for a second core, which is busy drawing."""
    with one_core():
        return (yield from steps)


def _fitted_from(project: Project) -> object:
    slides = [
        (each.path, each.mpp, each.marks, each.scanner, each.scanner_is_guess) for each in project.slides
    ]
    return slides, project.settings, project.base, project.new_supports_only
