"""Finding the files that make up a DICOM slide."""

from contextlib import suppress
from pathlib import Path

WHOLE_SLIDE_CLASS = "1.2.840.10008.5.1.4.1.1.77.1.6"


def is_dicom(path: Path) -> bool:
    """By content, since archives often hand them out without a suffix."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"
    return False


def series_in(folder: Path) -> list[tuple[Path, ...]]:
    """The files of each slide in a folder, the largest first."""
    paths = [each for each in sorted(folder.iterdir()) if each.is_file() and is_dicom(each)]
    if not paths:
        return []
    import pydicom

    series: dict[str, list[Path]] = {}
    for path in paths:
        with path.open("rb") as file, suppress(Exception):  # pydicom has no one exception for damage
            # The tags that follow can run to many megabytes.
            header = pydicom.filereader.read_partial(file, lambda tag, *_: tag > 0x0020_000E)
            if header.SOPClassUID == WHOLE_SLIDE_CLASS:
                series.setdefault(header.SeriesInstanceUID, []).append(path)
    return [tuple(sorted(files, key=lambda each: -each.stat().st_size)) for files in series.values()]
