"""Moving between a project's slides, and to places on them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..autosave import ProjectFile
from ..progress import Progress, Steps
from ..project import Project
from ..review.overlay import doubtful_spot
from ..slide import open_slide
from .document import Opened

if TYPE_CHECKING:
    from .controller import Controller


class Navigation:
    def __init__(self, controller: "Controller") -> None:
        self._controller = controller

    def show_slide(
        self, path: Path, mpp: float | None = None, then: Callable[[], object] = lambda: None
    ) -> None:
        """Go to one of the project's slides."""

        def steps(project: Project, file: ProjectFile) -> Steps[Opened]:
            yield Progress("Opening the slide")
            entry = next((each for each in project.slides if each.path == path), None)
            return Opened(
                replace(entry, mpp=mpp or entry.mpp).open() if entry else open_slide(path, mpp), project, file
            )

        if session := self._controller.session:
            self._controller.start_opening(
                steps(session.document.project, session.document.file), path, mpp is not None, then
            )

    def switch_to(self, fingerprint: str, then: Callable[[], object] = lambda: None) -> None:
        if (session := self._controller.session) and fingerprint != session.document.slide.fingerprint:
            self.show_slide(session.document.project.entry_by(fingerprint).path, None, then)
        else:
            then()

    def remove_slide(self, fingerprint: str) -> None:
        if not (session := self._controller.session):
            return
        others = [
            each
            for each in session.document.project.slides
            if each.fingerprint != fingerprint and each.path.exists()
        ]
        if not others:
            self._controller.report("A project keeps at least one slide that can be opened.")
            return
        shown = session.document.slide.fingerprint
        self.switch_to(
            others[0].fingerprint if shown == fingerprint else shown,
            lambda: self._controller.edit(lambda project: project.without_slide(fingerprint)),
        )

    def go_to(self, fingerprint: str, x: float, y: float) -> None:
        self.switch_to(
            fingerprint,
            lambda: self._controller.session.scene.look_at(x, y) if self._controller.session else None,
        )

    def go_to_doubt(self) -> None:
        if (session := self._controller.session) and session.scene.overlay:
            if spot := doubtful_spot(session.scene.overlay.cells, session.scene.visited):
                session.scene.visited.append(spot)
                session.scene.look_at(*spot)
            else:
                session.scene.visited.clear()
            self._controller.report("" if spot else "No doubtful spot is left.", problem=False)
