"""What the docks read from files and write to them, in the background."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import pipeline
from ..autosave import earlier_work
from ..errors import MultiprotoError
from ..export.output import STANDARD, Output
from ..model import Model
from ..progress import Progress, Steps
from ..project import Project
from ..project_file import project_bytes
from ..slide import Slide, open_slide
from .layer_import import layer_reader

if TYPE_CHECKING:
    from .controller import Controller, Session


class FileActions:
    def __init__(self, controller: "Controller") -> None:
        self._controller = controller

    def import_annotations(self, path: Path) -> None:
        self._read("Reading annotations", lambda project, slide: project.with_annotations(slide, path))

    def import_layer(self, layer: Any) -> None:
        if session := self._controller.session:
            classes, scene = session.document.project.classes, session.scene
            selected = next((each for each in classes if each.id == scene.brush.class_id), None)
            try:
                read = layer_reader(layer, scene.image, selected)
            except MultiprotoError as error:
                self._controller.report(str(error))
            else:
                self._read(
                    "Reading the layer", lambda project, slide: project.with_imported(slide, read(slide))
                )

    def use_model(self, path: Path) -> None:
        self._read("Reading the model", lambda project, _: project.with_model(Model.load(path)))

    def add_slides(self, paths: Sequence[Path]) -> None:
        """Each comes with what was marked on it elsewhere, since it now leads to this project."""

        def add(project: Project, _: Slide) -> Project:
            for slide in map(open_slide, paths):
                earlier = earlier_work(slide)
                slide = project.recognised(earlier.recognised(slide))
                is_known = any(each.fingerprint == slide.fingerprint for each in project.slides)
                project = project.with_slide(slide) if is_known else project.with_work_from(earlier, slide)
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

    def export(self, folder: Path, output: Output = STANDARD) -> None:
        if session := self._controller.session:
            steps = pipeline.export(
                session.document.project, session.document.slide, folder, session.live.workspace, output
            )
            self._write(
                steps, lambda results: f"Wrote {results.mask.name} and the files beside it to {folder}"
            )

    def export_marks(self, folder: Path, output: Output) -> None:
        if session := self._controller.session:
            steps = pipeline.export_marks(session.document.project, session.document.slide, folder, output)
            self._write(
                steps, lambda paths: f"Wrote {' and '.join(each.name for each in paths.values())} to {folder}"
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
            project_bytes(project, document.file.path, before)  # and their JSON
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
        controller = self._controller

        def done(result: Any) -> None:
            warning = controller.message * controller.message_is_problem  # raised on the way, and still true
            controller.report(f"{describe(result)}\n{warning}".strip(), problem=bool(warning))

        controller.report("")
        controller.writing.start(steps, done)
