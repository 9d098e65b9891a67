"""Reading and writing whole files, with failures as messages."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import StorageError
from .settings import MAX_FILE_BYTES

PathLike = str | os.PathLike[str]


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Make the folder of `path`, and turn a failure to write there into a message."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise StorageError(
            f"Can't write {path}: {error.strerror or error}. Free some space or choose another place."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once it is whole and on disk."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with writing_to(path):
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
    finally:
        with suppress(OSError):
            scratch.unlink()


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


def require_suffix(path: Path, suffix: str, kind: str) -> None:
    """A slip on the command line must not overwrite a slide or its annotations."""
    if path.suffix.lower() != suffix:
        raise StorageError(f"The name of {kind} ends in {suffix}. Try {path.with_suffix(suffix)}.")


def check_writable(folder: Path) -> None:
    """Fail before the long work, not after it."""
    with writing_to(folder / "results"), tempfile.TemporaryFile(dir=folder):
        pass
