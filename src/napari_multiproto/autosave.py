"""Keeping the open project on disk, and finding it again from its slide."""

import hashlib
import logging
from contextlib import suppress
from itertools import count
from pathlib import Path

from filelock import FileLock

from .files import read_bytes, require_suffix, write_bytes, writing_to
from .journal import Journal, state_of, unsaved_edits
from .project import Project
from .project_file import parse_project, project_bytes, with_edits
from .settings import PROJECT_SUFFIX, autosave_folder
from .slide import Slide

log = logging.getLogger(__name__)

LOCK_TIMEOUT_S = 10


def project_path_for(slide: Slide) -> Path:
    """Where the work on a slide was last saved, or will be. Moving or renaming the slide changes nothing."""
    links = map(_link, [slide.fingerprint, *slide.other_fingerprints])
    if link := next((each for each in links if each.exists()), None):
        if (named := Path(read_bytes(link, "a project's place").decode())).exists():
            return named
        log.warning(
            "Your work on %s was last saved to %s, which isn't there. Open that project to go on with it.",
            slide.path.name,
            named,
        )
    return autosave_folder() / f"{slide.fingerprint}{PROJECT_SUFFIX}"


def earlier_work(slide: Slide) -> Project:
    return ProjectFile(project_path_for(slide)).load()


def _link(fingerprint: str) -> Path:
    return autosave_folder() / f"{hashlib.sha256(fingerprint.encode()).hexdigest()[:32]}.link"


class ProjectFile:
    """A project's file. It is never saved over someone else's changes."""

    def __init__(self, path: Path) -> None:
        require_suffix(path, PROJECT_SUFFIX, "a project")
        self.path = path.absolute()
        self._content = self._on_disk()
        self._linked: tuple[Path, list[str]] | None = None
        self._journal, self._noted = Journal(state_of(self.path, self._content)), Project()
        self._earlier_journal: Path | None = None
        self.is_recovered = False  # `load` found edits that a crash had kept from being saved

    def load(self) -> Project:
        """The project, which is empty if there is no file yet."""
        self._noted = Project() if self._content is None else parse_project(self._content, self.path)
        self._earlier_journal, edits = unsaved_edits(self.path, self._content)
        self.is_recovered = bool(edits)
        return with_edits(self._noted, edits, self.path)

    def note(self, project: Project) -> int:
        """Make a state outlive this process, at once. Gives the number to `save` it under."""
        if not self._journal.add(project_bytes(project, self.path, self._noted)):
            self._noted = Project()  # so that the next edit stands by itself
        else:
            self._noted = project
        return self._journal.count

    def save(self, project: Project, number: int | None = None) -> None:
        """If another window has saved here since, `path` moves to a copy beside it."""
        with writing_to(lock := autosave_folder() / "saving.lock"), FileLock(lock, LOCK_TIMEOUT_S):
            if self._on_disk() not in (self._content, None):
                copies = (self.path.with_stem(f"{self.path.stem} copy {number}") for number in count(1))
                self.path = next(copy for copy in copies if not copy.exists())
            content = project_bytes(project, self.path)
            number, state = self._journal.count if number is None else number, state_of(self.path, content)
            self._journal.about_to_save(number, state)
            write_bytes(self.path, content)
            self._content = content
            self._journal.saved(number, state)
            if self._earlier_journal:
                with suppress(OSError):
                    self._earlier_journal.unlink()
                self._earlier_journal = None
            fingerprints = [each.fingerprint for each in project.slides]
            if self._linked != (self.path, fingerprints):
                for fingerprint in fingerprints:
                    write_bytes(_link(fingerprint), str(self.path).encode())
                self._linked = self.path, fingerprints

    def _on_disk(self) -> bytes | None:
        return read_bytes(self.path, "a project") if self.path.exists() else None
