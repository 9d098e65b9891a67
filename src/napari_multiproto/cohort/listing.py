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
from ..slide.opening import IMAGE_SUFFIXES, SCANNER_SUFFIXES, TIFF_SUFFIXES, mirax_file_of

log = logging.getLogger(__name__)

LIST_SUFFIXES = (".csv", ".tsv", ".txt")
OWN_SUFFIXES = (MASK, OVERLAY, ".strokes.tif", ".patches", *SUFFIXES.values())
# Headings as they are typed, less all but their letters. The first that a list has is used.
COLUMNS = {
    "path": ("(slide|file|image|wsi)?path", "(slide|image|wsi)?file(name)?", "slides?|images?|wsi"),
    "mpp": ("(slide)?mpp(um)?", "pixelsize.*", "(um|microns?)(per)?(px|pixel)"),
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
    if not path.is_dir():
        return [path]
    found = list(_walk(path))
    # Beside real slides, pictures are thumbnails and labels.
    pictures = [each for each in found if each.name.lower().endswith(IMAGE_SUFFIXES[len(TIFF_SUFFIXES) :])]
    if 0 < len(pictures) < len(found):
        log.warning(
            "Left out %d PNG, JPEG or BMP files in %s. To classify them, name them.", len(pictures), path
        )
        return sorted({*found} - {*pictures})
    if not found:
        raise MultiprotoError(f"{path} holds no slides.")
    return found


def _walk(root: Path) -> Iterator[Path]:
    seen = set()

    def refuse(error: OSError) -> None:
        raise MultiprotoError(f"Can't look into {error.filename}: {error.strerror}.")

    for parent, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        folder, is_repeat = Path(parent), (real := os.path.realpath(parent)) in seen
        seen.add(real)
        if is_repeat or is_zarr(folder) or mirax_file_of(folder):
            folders.clear()
            yield from [folder] if not is_repeat and (folder == root or is_zarr(folder)) else []
            continue
        folders[:] = sorted(filter(_may_be_slide, folders))
        series = series_in(folder)
        yield from [folder] if len(series) == 1 else [each[0] for each in series]
        for path in (folder / each for each in sorted(filter(_may_be_slide, files))):
            if path.suffix.lower() in (*SCANNER_SUFFIXES, *IMAGE_SUFFIXES) and not (
                series and is_dicom(path)
            ):
                yield path


def _may_be_slide(name: str) -> bool:
    return not (name.startswith((".", "__MACOSX")) or name.endswith(OWN_SUFFIXES))


def _listed(path: Path) -> Iterator[Entry]:
    """Paths count from the list's own folder."""
    try:
        lines = read_bytes(path, "a list of slides").decode("utf-8-sig").splitlines(keepends=True)
        start, delimiter, columns = _heading(lines)
        rows = list(csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True))
    except (UnicodeDecodeError, csv.Error) as error:
        raise MultiprotoError(f"{path.name} is not UTF-8 text. In Excel, save it as “CSV UTF-8”.") from error
    for number, row in enumerate(rows, start + 1):
        cells = {name: "".join(row[at : at + 1]).strip() for name, at in columns.items()}
        if not any(map(str.strip, row)):
            continue
        where = f"{path.name}, line {number}"
        if start and any(
            map(str.strip, row[len(next(csv.reader([lines[start - 1]], delimiter=delimiter))) :])
        ):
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
        mpp = pixel_size_of(cells.get("mpp", ""), where)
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


def pixel_size_of(text: str, where: str) -> float | None:
    """No pixel size has thousands, so a comma is the decimal mark."""
    if text.lower() in ("", "na", "n/a", "nan", "null", "none", "-"):
        return None
    try:
        if not (mpp := float(re.sub(r"(?i)\s*[uµμ]m(/px)?$", "", text).replace(",", "."))) > 0:
            raise ValueError
    except ValueError:
        raise MultiprotoError(f"{where}: “{text}” is not a pixel size. Write it like 0.25.") from None
    return mpp
