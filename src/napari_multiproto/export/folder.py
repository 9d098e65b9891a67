"""A folder of results: whose files are whose, and replacing a slide's set without losing anyone's work."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import tifffile
from filelock import FileLock

from ..files import scratch_in, sha256_of, write_bytes, writing_to

log = logging.getLogger(__name__)

FORMAT = "napari-multiproto result"
RECORD, MASK, OUTLINES, OVERLAY = ".json", ".mask.tif", ".predicted.geojson", ".overlay.png"
SET_ASIDE, LOCK_NAME = "changed", ".multiproto.lock"

Record = dict[str, Any]


def read_record(path: Path) -> Record | None:
    """None for any file that is not one of ours, and whole."""
    with suppress(OSError, ValueError, LookupError, TypeError), path.open("rb") as file:
        if FORMAT.encode() in (head := file.read(128)):  # others' files may be huge
            record = json.loads(head + file.read())
            if record["slide"]["fingerprint"] and isinstance(record["areas"], list):
                return record
    return None


def records_in(folder: Path) -> Iterator[tuple[str, Record]]:
    return ((path.stem, each) for path in sorted(folder.glob(f"*{RECORD}")) if (each := read_record(path)))


def stamp_of(path: Path) -> str | None:
    """Of a file's content, or of the names and sizes of a folder's files. None if it is not there."""
    with suppress(OSError):
        if path.is_dir():
            files = sorted(each for each in path.rglob("*") if each.is_file())
            sizes = [(each.relative_to(path).as_posix(), each.stat().st_size) for each in files]
            return hashlib.sha256(json.dumps(sizes).encode()).hexdigest()[:32]
        return sha256_of(path)[:32]
    return None


def is_whole(folder: Path, name: str, record: Record) -> bool:
    files = record.get("files", {})
    return bool(files) and all(stamp_of(folder / (name + each)) == stamp for each, stamp in files.items())


def name_in(folder: Path, plain: str, fingerprint: str, *, is_namesake: bool = False) -> str:
    """A slide's own name, unless another slide's results or the user's own files have it."""
    marked = f"{plain}-{fingerprint[:8]}"
    for name in (plain, marked):
        if _owner(folder, name) == fingerprint:
            return name
    is_taken = any((folder / (plain + each)).exists() for each in (RECORD, MASK, OUTLINES, OVERLAY))
    return marked if is_taken or is_namesake else plain


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Several processes may be writing into it."""
    with writing_to(folder / LOCK_NAME), FileLock(folder / LOCK_NAME):
        yield


def move_in(folder: Path, name: str, staged: dict[str, Path], record: Record) -> None:
    """Call it with the folder locked. A kill leaves files missing, but never old ones beside a new record."""
    earlier = read_record(record_path := folder / (name + RECORD)) or {}
    known, stamps = earlier.get("earlier_files", {}) | earlier.get("files", {}), record["files"]
    for suffix in staged:
        make_way(folder / (name + suffix), known.get(suffix), stamps[suffix])
    if not earlier:
        make_way(record_path)
    record["earlier_files"] = {suffix: stamp for suffix, stamp in known.items() if suffix not in staged}
    write_bytes(record_path, json.dumps(record, indent=2).encode())
    for suffix, path in staged.items():
        path.replace(folder / (name + suffix))


def make_way(path: Path, *own_stamps: str | None) -> None:
    """Delete what we wrote ourselves. Anything else may be someone's corrections, and is kept."""
    if not path.exists():
        return
    if (stamp := stamp_of(path)) and stamp in own_stamps:
        with scratch_in(path.parent) as scratch:  # a folder would not vanish all at once
            path.replace(scratch / path.name)
        return
    places = (path.parent / SET_ASIDE / str(number) / path.name for number in count(1))
    with writing_to(place := next(each for each in places if not each.exists())):
        path.replace(place)
    log.warning("%s is not as it was written, so it was moved to %s.", path.name, place)


def _owner(folder: Path, name: str) -> str | None:
    if record := read_record(folder / (name + RECORD)):
        return record["slide"]["fingerprint"]
    with suppress(Exception), tifffile.TiffFile(folder / (name + MASK)) as tiff:  # the record may be damaged
        return json.loads(tiff.pages.first.description)["slide"]["fingerprint"]
    return None
