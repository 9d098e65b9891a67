"""Reading and writing whole files, with failures as messages."""

import hashlib
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import StorageError
from .settings import MAX_FILE_BYTES

PathLike = str | os.PathLike[str]
ABANDONED_S = 2 * 24 * 3600


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Make the folder of `path`, and turn a failure to write there into a message."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        shown = path.parent.parent if path.parent.suffix == ".part" else path
        raise StorageError(
            f"Can't write {shown}: {error.strerror or error}. Free some space or choose another place."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once it is whole and on disk. A folder replaces nothing."""
    scratch = _scratch_path(path.parent)
    try:
        with writing_to(path):
            yield scratch
            if not scratch.is_dir():
                with scratch.open("rb+") as file:
                    os.fsync(file.fileno())
            scratch.replace(path)
    finally:
        _remove(scratch)


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """A hidden folder, from which files can be moved into place at once."""
    scratch = _scratch_path(folder)
    try:
        with writing_to(folder / "results"):
            scratch.mkdir()
            yield scratch
    finally:
        _remove(scratch)


def _scratch_path(folder: Path) -> Path:
    return folder / f".{uuid.uuid4().hex}.part"


def _remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def read_bytes(path: Path, kind: str) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise StorageError(f"{path} is over {MAX_FILE_BYTES >> 30} GiB, the limit for {kind}.")
        return path.read_bytes()
    except OSError as error:
        raise StorageError(f"Can't read {kind} from {path}: {error.strerror}. Check the path.") from error


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_suffix(path: Path, suffix: str, kind: str) -> None:
    """A slip on the command line must not overwrite a slide or its annotations."""
    if path.suffix.lower() != suffix:
        raise StorageError(f"The name of {kind} ends in {suffix}. Try {path.with_suffix(suffix)}.")


def check_writable(folder: Path) -> None:
    """Fail before the long work, not after it. Also clears away what a killed run left here."""
    with writing_to(folder / "results"), tempfile.TemporaryFile(dir=folder):
        pass
    for each in folder.glob(f".{'[0-9a-f]' * 32}.part"):
        with suppress(OSError):
            if each.stat().st_mtime < time.time() - ABANDONED_S:
                _remove(each)
