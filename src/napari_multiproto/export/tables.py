"""CSV tables."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..annotations.classes import TissueClass
from ..files import write_bytes
from ..geometry import Box, covered_pixels
from ..mask import Mask
from ..progress import Progress, Steps
from ..slide import Slide
from .folder import locked, make_way, records_in

AREAS_NAME, PATCHES_NAME = "areas.csv", "patches.csv"
AREAS_HEADER = "slide", "class", "area_mm2", "share_of_tissue"
COUNTING_PX = 512


class PatchResult(NamedTuple):
    path: Path
    class_name: str
    confidence: float


class ClassArea(NamedTuple):
    class_name: str
    area_mm2: float
    share_of_tissue: float | None  # None for a background class


def class_areas(
    mask: Mask, covered: tuple[int, int], slide: Slide, classes: Sequence[TissueClass]
) -> Steps[list[ClassArea]]:
    """`covered` is the mask's extent in level-0 pixels, which its last row and column overhang."""
    boxes, pixels = list(Box.of_shape(mask.shape).split(COUNTING_PX)), np.zeros(256)
    for done, box in enumerate(boxes):
        if (labels := mask.read(box)).any():
            yield Progress("Measuring areas", done, len(boxes))
            if box.bottom < mask.shape[0] and box.right < mask.shape[1]:
                pixels += np.multiply(Image.fromarray(labels).histogram(), mask.downsample**2)
            else:
                pixels += np.bincount(
                    labels.ravel(), covered_pixels(box, mask.downsample, covered).ravel(), 256
                )
    return areas_of(pixels, slide, classes)


def areas_of(pixels: np.ndarray, slide: Slide, classes: Sequence[TissueClass]) -> list[ClassArea]:
    """From the count of level-0 pixels for each class id."""
    mm2 = (pixels * math.prod(slide.require_mpp()) / 1e6).tolist()
    tissue = sum(mm2[each.id] for each in classes if not each.background) or math.inf
    return [
        ClassArea(
            each.name, round(mm2[each.id], 6), None if each.background else round(mm2[each.id] / tissue, 6)
        )
        for each in classes
    ]


def update_area_table(folder: Path) -> None:
    """From the folder's records. Rows of slides whose files have been moved away stay."""
    with locked(folder):
        rows = [
            (_inert(name), *each.values()) for name, record in records_in(folder) for each in record["areas"]
        ]
        present = {row[0] for row in rows}
        earlier = [
            tuple(row) for row in earlier_rows(folder / AREAS_NAME, AREAS_HEADER) if row[0] not in present
        ]
        write_csv(folder / AREAS_NAME, AREAS_HEADER, sorted(earlier + rows, key=lambda row: row[0]))


def earlier_rows(path: Path, header: Sequence[str]) -> list[list[str]]:
    """Of a table that is about to be written again. Any other file of that name is moved out of the way."""
    with suppress(OSError, ValueError, csv.Error), path.open(encoding="utf-8-sig", newline="") as file:
        first, *rows = filter(None, csv.reader(file))
        if first == list(header):
            return rows
    make_way(path)
    return []


def write_patch_table(folder: Path, results: Iterable[PatchResult]) -> None:
    rows = [(str(path), name, round(confidence, 4)) for path, name, confidence in results]
    earlier_rows(folder / PATCHES_NAME, header := ("path", "class", "confidence"))
    write_csv(folder / PATCHES_NAME, header, rows)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in (header, *rows))
    write_bytes(path, text.getvalue().encode("utf-8-sig"))  # Excel needs the mark to read UTF-8


def _inert(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value
