"""What the dock's buttons and keys do, with no widgets in it."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qtpy.QtCore import QObject, Qt, QTimer, Signal
from qtpy.QtGui import QGuiApplication

from ..annotations.marks import ERASER
from ..errors import MissingSlidesError, MultiprotoError
from ..geometry import Box
from ..progress import Steps
from ..project import Project
from ..settings import DEFAULT_DEVICE, INTERACTIVE_MEMORY_BYTES, PROJECT_SUFFIX
from ..slide.pyramid import SlidePyramid, level_shapes
from ..workspace import Workspace
from . import garbage
from .brush import Tool
from .document import Document, Opened, open_work
from .file_actions import FileActions
from .guards import guard_viewer
from .jobs import Runner
from .keys import bind_keys
from .layers import TAG, role_of, warm_up_napari
from .live import LiveClassifier
from .marking import Marking
from .navigation import Navigation
from .scene import Scene

log = logging.getLogger("napari_multiproto")

SHOWN_WARNINGS = 5


@dataclass(eq=False)
class Session:
    """Everything that belongs to the open slide."""

    document: Document
    scene: Scene
    live: LiveClassifier
    source: Path  # the slide or project that the user opened


class _Warnings(logging.Handler):
    def __init__(self, show: Callable[[str], object]) -> None:
        super().__init__(logging.WARNING)
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(RuntimeError):  # Qt has already deleted the controller
            self._show(record.getMessage())


class Controller(QObject):
    changed = Signal()
    closed = Signal()
    inspected = Signal(float, float)
    _problem = Signal(str)  # carries a message from any thread to the GUI's

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer = viewer
        self.session: Session | None = None
        self.device, self.live_update = DEFAULT_DEVICE, True
        self.message, self.message_is_problem, self.save_problem = "", False, ""
        self.opening, self.classifying, self.writing = Runner(), Runner(), Runner()
        self.training = Runner()  # outlives a slide, and has its own bar and Stop
        self.applying = Runner()  # likewise
        for runner in (*self.runners, self.training, self.applying):
            runner.failed.connect(self.report)
            runner.busy_changed.connect(self.changed)
        self.side_runners: list[Runner] = []
        self.matching = self.side_runner()
        self.files, self.marking, self.navigation = FileActions(self), Marking(self), Navigation(self)
        self.stranded: Path | None = None  # a project that could not open, because its slides have moved
        self._problem.connect(self._add_warning)
        self._warnings = _Warnings(self._problem.emit)
        self._unbind_keys: Callable[[], None] = lambda: None
        viewer.layers.events.inserted.connect(self._on_layer_added)
        viewer.layers.events.removed.connect(self._on_layer_removed)
        viewer.layers.selection.events.active.connect(self._announce)
        self._arranging_layers = self._has_closed_a_slide = False
        garbage.keep_pauses_short()
        QGuiApplication.instance().applicationStateChanged.connect(self._collect_unseen)
        warm_up_napari()
        guard_viewer(viewer)
        for layer in viewer.layers:
            self._adopt(layer)

    @property
    def runners(self) -> tuple[Runner, ...]:
        """In the order in which they matter to the user."""
        return self.opening, self.writing, self.classifying

    @property
    def busiest(self) -> Runner | None:
        """The job that the progress bar shows and Cancel stops."""
        return next((each for each in self.runners if each.busy), None)

    def report(self, message: str, *, problem: bool = True) -> None:
        self.message, self.message_is_problem = message, problem
        self.changed.emit()

    def _add_warning(self, warning: str) -> None:
        """An import may have several things to say."""
        lines = [*self.message.splitlines() * self.message_is_problem, warning]
        self.report("\n".join(list(dict.fromkeys(lines))[-SHOWN_WARNINGS:]))

    def _collect_unseen(self, state: Any) -> None:
        """The pause goes unnoticed while the user is in another program."""
        if self._has_closed_a_slide and state != Qt.ApplicationState.ApplicationActive:
            self._has_closed_a_slide = False
            garbage.renew()

    def side_runner(self) -> Runner:
        """For work that shows no progress bar, and ends when the slide is closed."""
        self.side_runners.append(runner := Runner())
        runner.failed.connect(self.report)
        return runner

    def open(
        self,
        path: Path,
        mpp: float | None = None,
        example_strokes: Path | None = None,
        located: Path | None = None,
    ) -> None:
        """Open a slide or project. If that fails, the one that is open stays."""

        def steps() -> Steps[Opened]:
            try:
                return (yield from open_work(path, mpp, example_strokes, located))
            except MissingSlidesError:
                self.stranded = Path(path)
                raise

        self.stranded = self.stranded if located else None
        self.start_opening(steps(), Path(path), mpp is not None or located is not None)

    def start_opening(
        self,
        opening: Steps[Opened],
        source: Path,
        is_changed: bool,
        then: Callable[[], object] = lambda: None,
    ) -> None:
        def steps() -> Steps[tuple[Opened, SlidePyramid]]:
            opened = yield from opening
            pyramid = SlidePyramid(opened.slide, lambda error: log.warning("%s", error))
            yield from pyramid.read_overview()
            *_, (step, shape) = level_shapes(opened.slide.shape).items()
            painting = opened.project.entry(opened.slide).painting
            painting.rasterise(Box.of_shape(shape), step)  # each stroke keeps its pixels for the GUI thread
            return opened, pyramid

        def done(result: tuple[Opened, SlidePyramid]) -> None:
            self.stranded = None
            self._begin(*result, source, is_changed)
            then()

        self.report("")
        log.addHandler(self._warnings)
        self.opening.start(steps(), done)

    def close_slide(self) -> None:
        if session := self.session:
            session.scene.detach()  # first, since it finishes a stroke that is under way
            session.live.detach()
            for runner in self.side_runners:
                runner.cancel()
            self._unbind_keys()
            log.removeHandler(self._warnings)
            session.document.flush()
            self.session, self._has_closed_a_slide = None, True
            self.changed.emit()

    def abandon(self) -> None:
        """The window is gone, and touching the viewer would fail: only stop working and save."""
        garbage.release()
        log.removeHandler(self._warnings)
        # As Python exits, Qt deletes objects in any order; jobs and saves are then seen to by exit handlers.
        with suppress(RuntimeError):
            self.blockSignals(True)
            for runner in (*self.runners, *self.side_runners, self.training, self.applying):
                runner.cancel()
            if self.session:
                self.session.scene.stop_drawing()
                self.session.document.flush()

    def shut_down(self) -> None:
        """The dock is gone, but the viewer goes on."""
        for runner in (*self.runners, self.training, self.applying):
            runner.cancel()
        self.close_slide()
        log.removeHandler(self._warnings)
        self.viewer.layers.events.inserted.disconnect(self._on_layer_added)
        self.viewer.layers.events.removed.disconnect(self._on_layer_removed)
        self.viewer.layers.selection.events.active.disconnect(self._announce)
        QGuiApplication.instance().applicationStateChanged.disconnect(self._collect_unseen)
        garbage.release()
        self.closed.emit()

    def edit(self, change: Callable[[Project], Project]) -> None:
        if self.session:
            self.message = ""
            try:
                self.session.document.edit(change(self.session.document.project))
            except MultiprotoError as error:
                self.report(str(error))

    def undo(self) -> None:
        if self.session:
            self.session.document.undo()

    def redo(self) -> None:
        if self.session:
            self.session.document.redo()

    def add_class(self) -> None:
        self.edit(Project.with_class)
        if self.session:
            self.select_class(self.session.document.project.classes[-1].id)

    def select_class(self, class_id: int, tool: Tool | None = None) -> None:
        if self.session:
            self.session.scene.brush.class_id = class_id
            self.use(tool or (Tool.PATCH if self.tool is Tool.PATCH else Tool.BRUSH))

    @property
    def tool(self) -> Tool:
        brush = self.session.scene.brush if self.session else None
        return brush.tool if brush and self.viewer.layers.selection.active is brush.layer else Tool.PAN

    def use(self, tool: Tool) -> None:
        if self.session:
            self.session.scene.activate_strokes()
            self.session.scene.brush.use(tool if self.session.document.project.classes else Tool.PAN)
            self.session.scene.sync()
            self.changed.emit()

    def set_live_update(self, enabled: bool) -> None:
        self.live_update = enabled
        if self.session:
            self.session.live.enabled = enabled
            if not self.session.live.is_up_to_date:
                self.session.live.follow()
        self.changed.emit()

    def toggle_overlay(self) -> None:
        if self.session and (overlay := self.session.scene.overlay):
            overlay.layer.visible = not overlay.layer.visible

    def toggle_confidence(self) -> None:
        if self.session:
            self.session.scene.show_confidence(not self.session.scene.shows_confidence)
            self.changed.emit()

    def toggle_outlines(self) -> None:
        if self.session and (overlay := self.session.scene.overlay):
            overlay.show_outlines(not overlay.layer.contour)

    def recompute(self) -> None:
        if self.session:
            self.report("")
            self.session.live.recompute()

    def cancel(self) -> None:
        if runner := self.busiest:
            runner.cancel()

    def _begin(self, opened: Opened, pyramid: SlidePyramid, source: Path, is_changed: bool) -> None:
        previous = self.session
        self.close_slide()
        if previous and previous.document.file.path == opened.file.path:
            # The same work again: strokes made while it was opening are newer than what was read.
            project = previous.document.project.with_slide(opened.slide)
            if opened.result is not None and not any(each.marks for each in project.slides):
                project = opened.project
            document = Document(Opened(opened.slide, project, previous.document.file), previous.document)
            workspace = previous.live.workspace
        else:
            document, workspace = Document(opened), Workspace(self.device, INTERACTIVE_MEMORY_BYTES)
            if previous:
                previous.live.workspace.memory.clear()  # without waiting for the garbage collector
        self._arranging_layers = True
        try:
            scene = Scene(self.viewer, document, pyramid, source, self.marking)
        finally:
            self._arranging_layers = False
        if scene.overlay and opened.result is not None:
            scene.overlay.stand_in(opened.result)
        live = LiveClassifier(document, scene, workspace, self.classifying, self.matching, self.live_update)
        self.session = Session(document, scene, live, source)
        document.changed.connect(self._on_edit)
        document.save_finished.connect(self._on_saved)
        live.changed.connect(self.changed)
        log.addHandler(self._warnings)
        if is_changed or opened.file.is_recovered or not document.is_saved:
            document.save()
        self.save_problem = ""
        self._on_edit(None)

    def _on_edit(self, before: Project | None) -> None:
        if session := self.session:
            session.live.follow(before)
            session.scene.sync()
            if before is None or before.settings.method != session.document.project.settings.method:
                self._unbind_keys = bind_keys(self, session)
                if overlay := session.scene.overlay:
                    overlay.layer.events.visible.connect(self._announce)
                    overlay.layer.events.contour.connect(self._announce)
            brush, ids = session.scene.brush, [each.id for each in session.document.project.classes]
            if brush.class_id not in ids:
                brush.class_id = ids[0] if ids else ERASER
                brush.use(Tool.PAN if not ids else Tool.PATCH if brush.tool is Tool.PATCH else Tool.BRUSH)
            self.changed.emit()

    def _on_saved(self, problem: str) -> None:
        saved = not self.session or self.session.document.is_saved
        self.save_problem = "" if saved else problem
        if saved and (session := self.session) and session.source.suffix.lower() == PROJECT_SUFFIX:
            # Saving may have moved to another file, and reopening must not go back to the old one.
            session.source = session.document.file.path
            session.scene.image.metadata[TAG]["path"] = str(session.source)
        self.report(problem) if problem and saved else self.changed.emit()

    def _announce(self) -> None:
        self.changed.emit()

    def _on_layer_added(self, event: Any) -> None:
        if not self._arranging_layers:
            self._adopt(event.value)

    def _adopt(self, layer: Any) -> None:
        """Take over a slide that the reader, a sample or an earlier dock put into the viewer."""
        if role_of(layer) == "slide":
            tag = layer.metadata[TAG]
            if not (
                self.session and self.session.source == Path(tag["path"]) and layer.name.endswith(" copy")
            ):
                self.open(
                    Path(tag["path"]), None, Path(tag["example_strokes"]) if tag["example_strokes"] else None
                )

    def _on_layer_removed(self, event: Any) -> None:
        if self._arranging_layers or role_of(event.value) != "slide":
            return
        if self.session and event.value is self.session.scene.image:
            leftovers = self.session.scene.layers
            self.close_slide()
            # napari may be in the middle of removing several layers.
            QTimer.singleShot(
                0,
                lambda: [self.viewer.layers.remove(each) for each in leftovers if each in self.viewer.layers],
            )
        elif not self.session:
            self.opening.cancel()
