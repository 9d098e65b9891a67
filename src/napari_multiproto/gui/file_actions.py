"""What the docks read from files and write to them, in the background."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import pipeline
from ..autosave import earlier_work
from ..errors import MultiprotoError
from ..model import Model
from ..progress import Progress, Steps
from ..project import Project
from ..slide import Slide, open_slide

if TYPE_CHECKING:
    from .controller import Controller, Session


class FileActions:
    def __init__(self, controller: "Controller") -> None:
        self._controller = controller

    def import_annotations(self, path: Path) -> None:
        self._read("Reading annotations", lambda project, slide: project.with_annotations(slide, path))

    def use_model(self, path: Path) -> None:
        self._read("Reading the model", lambda project, _: project.with_model(Model.load(path)))

    def add_slides(self, paths: Sequence[Path]) -> None:
        """Each comes with what was marked on it elsewhere, since it now leads to this project."""

        def add(project: Project, _: Slide) -> Project:
            for slide in map(open_slide, paths):
                is_known = any(each.fingerprint == slide.fingerprint for each in project.slides)
                project = (
                    project.with_slide(slide)
                    if is_known
                    else project.with_work_from(earlier_work(slide), slide)
                )
            return project

        self._read("Adding slides", add, lambda: self._controller.navigation.show_slide(paths[0]))

    def relink(self, path: Path) -> None:
        if stranded := self._controller.stranded:
            self._controller.open(stranded, located=path)
        else:
            self._read("Looking for the slides", lambda project, _: project.relinked(path))

    def save_project_as(self, path: Path) -> None:
        if session := self._controller.session:
            try:
                session.document.save_as(path)
            except MultiprotoError as error:
                self._controller.report(str(error))

    def export(self, folder: Path) -> None:
        if session := self._controller.session:
            steps = pipeline.export(
                session.document.project, session.document.slide, folder, session.live.workspace
            )
            self._write(
                steps, lambda results: f"Wrote {results.mask.name} and the files beside it to {folder}"
            )

    def save_model(self, path: Path) -> None:
        def steps(session: "Session", project: Project) -> Steps[None]:
            (yield from pipeline.fit(project, session.live.workspace)).save(path)

        if session := self._controller.session:
            self._write(steps(session, session.document.project), lambda _: f"Wrote {path}")

    def _read(
        self,
        stage: str,
        change: Callable[[Project, Slide], Project],
        then: Callable[[], object] = lambda: None,
    ) -> None:
        controller = self._controller
        if not (session := controller.session):
            return
        document, before = session.document, session.document.project

        def steps() -> Steps[Project]:
            yield Progress(stage)
            project = change(before, document.slide)
            _ = project.marked_classes()  # works out the painted regions here, off the GUI thread
            return project

        def done(project: Project) -> None:
            if controller.session is session and document.project is before:
                document.edit(project)
                then()
            elif controller.session is session:  # a stroke made meanwhile must not be dropped
                self._read(stage, change, then)

        controller.report("")
        controller.opening.start(steps(), done)

    def _write(self, steps: Steps[Any], describe: Callable[[Any], str]) -> None:
        self._controller.report("")
        self._controller.writing.start(
            steps, lambda result: self._controller.report(describe(result), problem=False)
        )
