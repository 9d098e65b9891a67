"""The open slide and its project, with undo and autosave."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from qtpy.QtCore import QObject, Signal

from ..annotations.marks import Painting
from ..autosave import ProjectFile, project_path_for
from ..cohort.reopening import is_result, result_at, with_result
from ..errors import MissingSlidesError, StorageError
from ..files import PathLike
from ..progress import Progress, Steps
from ..project import Project
from ..settings import PROJECT_SUFFIX
from ..slide import Slide, open_slide
from .jobs import message_for

# One thread keeps saves in order, and Python finishes its queue before it exits.
_saver = ThreadPoolExecutor(1, thread_name_prefix="multiproto-save")
# Work that could not be written stays here, so that reopening its slide still brings it back.
_unsaved: dict[Path, Project] = {}
_hurry = threading.Event()
SAVE_AFTER_S = 0.08  # the journal has the stroke already, so its overlay can go first


@dataclass(frozen=True)
class Opened:
    slide: Slide
    project: Project
    file: ProjectFile
    result: np.ndarray | None = None  # each cell's class in an earlier run, to show meanwhile


def open_work(
    path: PathLike, mpp: float | None = None, example_strokes: Path | None = None, located: Path | None = None
) -> Steps[Opened]:
    """Open a project, a result, or a slide with what was last done on it. `located` is a slide that moved."""
    yield Progress("Opening the slide")
    path = Path(path)
    _saver.submit(lambda: None).result()
    record, slide = result_at(path) if is_result(path) else (None, None)
    if not (slide or path.suffix.lower() == PROJECT_SUFFIX):
        slide = open_slide(path)
    file = ProjectFile(project_path_for(slide) if slide else path)
    project = _unsaved.get(file.path) or file.load()
    if slide is None:
        if not project.slides:
            raise StorageError(f"{path} is missing or names no slide. Check the path.")
        project = project.relinked(located) if located else project
        if not (present := [each for each in project.slides if each.path.exists()]):
            raise MissingSlidesError(
                f"The project's slide {project.slides[0].path} is missing. Connect its drive or press Relink."
            )
        slide = present[0].open()
    slide = project.recognised(slide)
    if mpp is None:
        mpp = project.entry(slide).mpp or slide.given_mpp
    slide = slide if mpp == slide.given_mpp else project.recognised(open_slide(slide.path, mpp))
    if example_strokes and not project.slides:
        project = project.with_annotations(slide, example_strokes)
    project, result = project.with_slide(slide), None
    if record:
        project, result = with_result(project, slide, record, path)
    _ = project.marked_classes()  # works out the painted regions here, off the GUI thread
    return Opened(slide, project, file, result)


class Document(QObject):
    changed = Signal(object)  # the project as it was before
    save_finished = Signal(str)  # what went wrong, if anything

    def __init__(self, opened: Opened, previous: "Document | None" = None) -> None:
        """`previous` is the same project on another slide, whose history goes on."""
        super().__init__()
        self.slide, self.project, self.file = opened.slide, opened.project, opened.file
        self._past: list[Project] = previous._past if previous else []
        self._future: list[Project] = previous._future if previous else []
        self._saving: Future[None] | None = None

    @property
    def painting(self) -> Painting:
        return self.project.entry(self.slide).painting

    @property
    def can_undo(self) -> bool:
        return bool(self._past)

    @property
    def can_redo(self) -> bool:
        return bool(self._future)

    @property
    def is_saved(self) -> bool:
        return self.file.path not in _unsaved

    def edit(self, project: Project) -> None:
        """Take a new state of the project. All but changes to the settings can be undone."""
        if project != self.project:
            if project.settings == self.project.settings or project.base is not self.project.base:
                self._past.append(self._without_derived_data())
                self._future.clear()
            self._become(project)

    def undo(self) -> None:
        self._travel(self._past, self._future)

    def redo(self) -> None:
        self._travel(self._future, self._past)

    def save_as(self, path: Path) -> None:
        """Go on saving to `path`, which the user has agreed to replace if it exists."""
        self.file = ProjectFile(path)
        self.save()
        self.flush()  # until then, the slide leads to the old file

    def save(self) -> None:
        if self._saving:
            self._saving.cancel()  # if it is still queued, this newer state stands in for it
        _hurry.clear()
        self._saving = _saver.submit(self._write, self.file, self.project, self.file.note(self.project))

    def flush(self) -> None:
        if not self.is_saved:
            self.save()
        if self._saving:
            _hurry.set()
            self._saving.result()

    def _without_derived_data(self) -> Project:
        return replace(self.project, slides=tuple(replace(each) for each in self.project.slides))

    def _travel(self, source: list[Project], destination: list[Project]) -> None:
        if source:
            destination.append(self._without_derived_data())
            project, now = source.pop(), {each.fingerprint: each for each in self.project.slides}
            slides = tuple(  # where a slide lies and its pixel size are facts, not edits
                replace(each, path=known.path, mpp=known.mpp)
                if (known := now.get(each.fingerprint))
                else each
                for each in project.slides
            )
            settings = self.project.settings if project.base is self.project.base else project.settings
            self._become(replace(project, slides=slides, settings=settings).with_slide(self.slide))

    def _become(self, project: Project) -> None:
        before, self.project = self.project, project
        self.save()
        self.changed.emit(before)

    def _write(self, file: ProjectFile, project: Project, number: int) -> None:
        _hurry.wait(SAVE_AFTER_S)
        path, problem = file.path, ""
        try:
            file.save(project, number)
            _unsaved.pop(path, None)
            if file.path != path:
                problem = f"Another window has changed {path.name}, so this one now saves to {file.path}."
        except Exception as error:
            _unsaved[path] = project
            problem = f"NOT SAVED. {message_for(error)} Use “Save project as” before you quit."
        with suppress(RuntimeError):  # Qt has already deleted this object
            self.save_finished.emit(problem)
