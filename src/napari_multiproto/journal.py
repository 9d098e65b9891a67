"""Edits that are not in their project's file yet.

Saving takes a moment on a thread, and a kill in that moment would lose the last stroke. So each edit
is first appended here, which takes one small write. A line is `checksum kind number payload`: an
"edit" holds what changed, and a "saved" names the file and content that hold all up to that number.
"""

import hashlib
import threading
import uuid
import zlib
from contextlib import suppress
from pathlib import Path

from .settings import autosave_folder

EDIT, SAVED = b"edit", b"saved"


def state_of(path: Path, content: bytes | None) -> bytes:
    return (
        hashlib.sha256(bytes(path.resolve()) + hashlib.sha256(content or b"").digest()).hexdigest().encode()
    )


class Journal:
    """One thread adds edits while another saves them."""

    def __init__(self, state: bytes) -> None:
        self.path, self.count = autosave_folder() / f"{uuid.uuid4().hex}.journal", 0
        self._start, self._lock = _line(SAVED, 0, state), threading.Lock()

    def add(self, edit: bytes) -> bool:
        """Whether it could be written. If not, the save that follows will say why."""
        with self._lock:
            if is_written := self._append(_line(EDIT, self.count + 1, edit)):
                self.count += 1
            return is_written

    def about_to_save(self, number: int, state: bytes) -> None:
        with self._lock:
            self._append(_line(SAVED, number, state))

    def saved(self, number: int, state: bytes) -> None:
        with self._lock, suppress(OSError):
            self._start = _line(SAVED, number, state)
            if number == self.count:
                self.path.unlink()

    def _append(self, line: bytes) -> bool:
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(line if file.tell() else self._start + line)
            return True
        return False


def _line(kind: bytes, number: int, payload: bytes) -> bytes:
    """The break comes first, to end whatever a failed write left behind."""
    body = b"%s %d %s" % (kind, number, payload.replace(b"\n", b""))
    return b"\n%d %s" % (zlib.crc32(body), body)


def unsaved_edits(path: Path, content: bytes | None) -> tuple[Path | None, list[bytes]]:
    """The journal that goes on from this content of a project's file, and its edits since."""
    found, journals = list[tuple[bool, float, Path, list[bytes]]](), list(autosave_folder().glob("*.journal"))
    state = state_of(path, content) if journals else b""
    for journal in journals:
        with suppress(OSError):  # its window has just finished saving
            lines = (each.partition(b" ") for each in journal.read_bytes().split(b"\n"))
            entries = [
                body.split(b" ", 2) for check, _, body in lines if body and check == b"%d" % zlib.crc32(body)
            ]
            if saved := [int(number) for kind, number, rest in entries if (kind, rest) == (SAVED, state)]:
                edits = {int(number): rest for kind, number, rest in entries if kind == EDIT}
                later = [edit for number, edit in sorted(edits.items()) if number > saved[-1]]
                found.append((bool(later), journal.stat().st_mtime, journal, later))
    return max(found)[2:] if found else (None, [])
