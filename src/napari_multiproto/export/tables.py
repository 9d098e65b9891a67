"""CSV tables."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..annotations.classes import TissueClass
from ..files import write_bytes
from ..geometry import Box, covered_pixels
from ..mask import Mask
from ..progress import Progress, Steps
from ..slide import Slide

AREAS_NAME, PATCHES_NAME = "areas.csv", "patches.csv"
COUNTING_PX = 512


class PatchResult(NamedTuple):
    path: Path
    class_name: str
    confidence: float


class ClassArea(NamedTuple):
    class_name: str
    area_mm2: float
    share_of_tissue: float | None  # None for a background class


def class_areas(mask: Mask, slide: Slide, classes: Sequence[TissueClass]) -> Steps[list[ClassArea]]:
    boxes, pixels = list(Box.of_shape(mask.shape).split(COUNTING_PX)), np.zeros(256)
    for done, box in enumerate(boxes):
        if (labels := mask.read(box)).any():
            yield Progress("Measuring areas", done, len(boxes))
            pixels += np.bincount(
                labels.ravel(), covered_pixels(box, mask.downsample, slide.shape).ravel(), 256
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


def write_area_table(folder: Path, areas_by_slide: dict[str, list[ClassArea]]) -> None:
    rows = [(slide, *area) for slide, areas in sorted(areas_by_slide.items()) for area in areas]
    write_csv(folder / AREAS_NAME, ("slide", "class", "area_mm2", "share_of_tissue"), rows)


def write_patch_table(folder: Path, results: Iterable[PatchResult]) -> None:
    rows = [(str(path), name, round(confidence, 4)) for path, name, confidence in results]
    write_csv(folder / PATCHES_NAME, ("path", "class", "confidence"), rows)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in (header, *rows))
    write_bytes(path, text.getvalue().encode("utf-8-sig"))  # Excel needs the mark to read UTF-8


def _inert(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value
