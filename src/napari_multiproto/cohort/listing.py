"""From files, folders and CSV lists to the slides of a cohort."""

import csv
import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import MultiprotoError
from ..export.folder import MASK, OVERLAY
from ..export.results import SUFFIXES
from ..files import PathLike, read_bytes
from ..settings import MAX_COHORT_SLIDES
from ..slide.dicom import is_dicom, series_in
from ..slide.ome_zarr import is_zarr
from ..slide.opening import SCANNER_SUFFIXES, SLIDE_SUFFIXES, TIFF_SUFFIXES, mirax_file_of
from ..slide.slide import typed_pixel_size

log = logging.getLogger(__name__)

LIST_SUFFIXES = (".csv", ".tsv", ".txt")
SYSTEM_NAMES = (".", "__MACOSX", "$RECYCLE", "lost+found", "System Volume Information")
OWN_SUFFIXES = (MASK, OVERLAY, ".strokes.tif", ".patches", *SUFFIXES.values())
# Headings as they are typed, less all but their letters. The first that a list has is used.
COLUMNS = {
    "path": ("(slide|file|image|wsi)?path", "(slide|image|wsi)?file(name)?", "slides?|images?|wsi"),
    "mpp": (
        "(slide)?mpp(um|x)?",
        "pixel(size|spacing).*",
        "resolution(um.*)?",
        "(um|microns?)(per)?(px|pixel)",
    ),
    "scanner": ("scanner(name)?", "profile"),
}


@dataclass(frozen=True)
class Entry:
    path: Path
    mpp: float | None = None
    scanner: str | None = None
    is_namesake: bool = False  # of an earlier entry, which gets the plain name whoever finishes first


def list_slides(inputs: Iterable[PathLike], mpp: float | None) -> list[Entry]:
    """Each slide once, in the order given. `mpp` is for those that a list gives none."""
    entries: dict[Path, Entry] = {}
    names: set[str] = set()
    for given in (Path(each).expanduser().absolute() for each in inputs):
        found = _listed(given) if given.suffix.lower() in LIST_SUFFIXES else map(Entry, _slides_in(given))
        for entry in found:
            name = entry.path.stem.casefold()
            entry = replace(entry, mpp=entry.mpp or mpp, is_namesake=name in names)
            known = entries.setdefault(entry.path.resolve(), entry)
            if (known.mpp, known.scanner) != (entry.mpp, entry.scanner):
                raise MultiprotoError(f"{entry.path} is given twice, with different pixel sizes or scanners.")
            names.add(name)
            if len(entries) > MAX_COHORT_SLIDES:
                raise MultiprotoError(f"A run takes at most {MAX_COHORT_SLIDES:,} slides. Split the cohort.")
    if not entries:
        raise MultiprotoError("No slides were given.")
    return list(entries.values())


def _slides_in(path: Path) -> list[Path]:
    """What turns out to be no slide is left to fail by itself, with its own message."""
    return (list(_walk(path)) if path.is_dir() else []) or [path]


def _walk(root: Path) -> Iterator[Path]:
    seen, unreadable = set[str](), list[OSError]()
    for parent, folders, files in os.walk(root, onerror=unreadable.append, followlinks=True):
        folder, is_repeat = Path(parent), (real := os.path.realpath(parent)) in seen
        seen.add(real)
        if is_repeat or is_zarr(folder) or mirax_file_of(folder):
            folders.clear()
            yield from [folder] if not is_repeat and (folder == root or is_zarr(folder)) else []
            continue
        folders[:] = sorted(filter(_may_be_slide, folders))
        series = series_in(folder)
        yield from [folder] if len(series) == 1 else [each[0] for each in series]
        paths = [
            folder / each
            for each in sorted(files)
            if _may_be_slide(each) and each.lower().endswith(SLIDE_SUFFIXES)
        ]
        yield from (each for each in _without_previews(paths) if not (series and is_dicom(each)))
    yield from (Path(each.filename) for each in unreadable)


def _may_be_slide(name: str) -> bool:
    return not (name.startswith(SYSTEM_NAMES) or name.endswith(OWN_SUFFIXES))


def _without_previews(paths: list[Path]) -> list[Path]:
    """Beside a.svs, pictures such as a.jpg and a_label.png are not slides."""
    stems = {each.stem for each in paths if each.suffix.lower() in (*SCANNER_SUFFIXES, *TIFF_SUFFIXES)}
    previews = {
        each
        for each in paths
        if each.suffix.lower() not in (*SCANNER_SUFFIXES, *TIFF_SUFFIXES)
        and any(each.name[: mark.start()] in stems for mark in re.finditer(r"[-_. (]", each.name))
    }
    if previews:
        log.warning("Pictures left out as previews of slides in %s: %d.", paths[0].parent, len(previews))
    return [each for each in paths if each not in previews]


def _listed(path: Path) -> Iterator[Entry]:
    """Paths count from the list's own folder."""
    try:
        lines = read_bytes(path, "a list of slides").decode("utf-8-sig").splitlines(keepends=True)
        start, delimiter, columns = _heading(lines)
        rows = list(csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True))
        width = len(next(csv.reader(lines[start - 1 : start], delimiter=delimiter), []))
    except (UnicodeDecodeError, csv.Error) as error:
        raise MultiprotoError(f"{path.name} is not UTF-8 text. In Excel, save it as “CSV UTF-8”.") from error
    for number, row in enumerate(rows, start + 1):
        cells = {name: "".join(row[at : at + 1]).strip() for name, at in columns.items()}
        if not any(map(str.strip, row)):
            continue
        where = f"{path.name}, line {number}"
        if start and any(map(str.strip, row[width:])):
            raise MultiprotoError(
                f"{where} has more cells than headings. Write 0.25, not 0,25, or use quotes."
            )
        if not cells["path"]:
            raise MultiprotoError(f"{where} names no slide.")
        if start == 0 and any(map(str.strip, row[1:])):
            raise MultiprotoError(f"{path.name} has several columns, so head them: slide, mpp, scanner.")
        slide = Path(cells["path"]).expanduser()
        if not (path.parent / slide).exists():  # typed on Windows, or relative to where the command runs
            others = path.parent / cells["path"].replace("\\", "/"), slide.absolute()
            slide = next((each for each in others if each.exists()), slide)
        mpp = typed_pixel_size(cells.get("mpp", ""), where)
        yield from (
            Entry(each, mpp, " ".join(cells.get("scanner", "").split()) or None)
            for each in _slides_in(path.parent / slide)
        )


def _heading(lines: list[str]) -> tuple[int, str, dict[str, int]]:
    """The first line of slides, the delimiter, and each column's place. A title may stand above them."""
    for number, line in enumerate(lines[:10]):
        delimiter = max(",;\t", key=line.count)
        cells = next(csv.reader([line], delimiter=delimiter), [])
        headings = [re.sub("[^a-z]", "", re.sub("[µμ]", "u", each.lower())) for each in cells]
        columns: dict[str, int] = {}
        for name, patterns in COLUMNS.items():
            for pattern in patterns:
                for at in (at for at, each in enumerate(headings) if re.fullmatch(pattern, each)):
                    columns.setdefault(name, at)
        if "path" in columns and not re.search(r"\d", cells[columns["path"]]):
            following = next(filter(str.strip, lines[number + 1 :]), "")
            if len(columns) > 1 or not re.search(r"(?i)\b(mpp|scanner)\b", following):
                return number + 1, delimiter, columns
    return 0, max(",;\t", key="".join(lines).count), {"path": 0}
