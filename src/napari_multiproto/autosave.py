"""Keeping the open project on disk, and finding it again from its slide."""

import hashlib
import logging
from itertools import count
from pathlib import Path

from filelock import FileLock

from .files import read_bytes, require_suffix, write_bytes, writing_to
from .project import Project
from .project_file import parse_project, project_bytes
from .settings import PROJECT_SUFFIX, autosave_folder
from .slide import Slide

log = logging.getLogger(__name__)

LOCK_TIMEOUT_S = 10


def project_path_for(slide: Slide) -> Path:
    """Where the work on a slide was last saved, or will be. Moving or renaming the slide changes nothing."""
    link = _link(slide.fingerprint)
    if link.exists():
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

    def load(self) -> Project:
        """The project, which is empty if there is no file yet."""
        return Project() if self._content is None else parse_project(self._content, self.path)

    def save(self, project: Project) -> None:
        """If another window has saved here since, `path` moves to a copy beside it."""
        with writing_to(lock := autosave_folder() / "saving.lock"), FileLock(lock, LOCK_TIMEOUT_S):
            if self._on_disk() not in (self._content, None):
                copies = (self.path.with_stem(f"{self.path.stem} copy {number}") for number in count(1))
                self.path = next(copy for copy in copies if not copy.exists())
            content = project_bytes(project, self.path)
            write_bytes(self.path, content)
            self._content = content
            fingerprints = [each.fingerprint for each in project.slides]
            if self._linked != (self.path, fingerprints):
                for fingerprint in fingerprints:
                    write_bytes(_link(fingerprint), str(self.path).encode())
                self._linked = self.path, fingerprints

    def _on_disk(self) -> bytes | None:
        return read_bytes(self.path, "a project") if self.path.exists() else None
