"""The set of files that a classified slide is written as."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import shapely

from ..annotations.classes import TissueClass
from ..annotations.geojson import geojson_bytes
from ..files import write_bytes
from ..mask import Mask, read_whole
from ..progress import Progress, Steps
from ..settings import __version__
from ..slide import Slide
from .mask_tiff import write_mask
from .overview import overview_png
from .polygons import label_polygons
from .tables import AREAS_NAME, ClassArea, class_areas, write_area_table

FORMAT = "napari-multiproto result"
SUFFIXES = (".mask.tif", ".predicted.geojson", ".overlay.png", ".json")
MAX_OUTLINED_PIXELS = 4_000_000  # a larger mask is traced at a coarser level, for QuPath and for memory


@dataclass(frozen=True)
class Results:
    mask: Path
    geojson: Path
    overlay: Path
    record: Path
    area_table: Path
    areas: list[ClassArea]


def write_results(
    mask: Mask, slide: Slide, classes: Sequence[TissueClass], folder: Path, made_by: dict[str, Any]
) -> Steps[Results]:
    areas = yield from class_areas(mask, slide, classes)
    yield Progress("Tracing outlines")
    outlines = _outlines(mask, slide, classes)
    yield Progress("Drawing the overview")
    overview = overview_png(slide, mask, classes)
    name = _free_name(folder, slide)
    mask_path, geojson_path, overlay_path, record_path = (folder / (name + each) for each in SUFFIXES)
    record = {
        "format": FORMAT,
        "version": __version__,
        "classes": {each.id: each.name for each in classes},
        "colors": {each.id: each.color for each in classes},
        "background": [each.id for each in classes if each.background],
        "downsample": mask.downsample,
        "slide": slide.describe() | {"name": slide.path.name, "fingerprint": slide.fingerprint},
        **made_by,
        "areas": [each._asdict() for each in areas],
    }
    # Cancelling is possible only while the mask is a scratch file, so an earlier set stays whole.
    yield from write_mask(mask_path, mask, slide.require_mpp())
    write_bytes(record_path, json.dumps(record, indent=2).encode())
    write_bytes(geojson_path, outlines)
    write_bytes(overlay_path, overview)
    # The table is made from the folder's records, so it keeps the slides of earlier runs.
    records = {path.stem: each for path in folder.glob("*.json") if (each := _record(path))}
    write_area_table(folder, {name: each[1] for name, each in records.items()})
    return Results(mask_path, geojson_path, overlay_path, record_path, folder / AREAS_NAME, areas)


def _outlines(mask: Mask, slide: Slide, classes: Sequence[TissueClass]) -> bytes:
    step = next(2**level for level in count() if math.prod(mask.shape) <= MAX_OUTLINED_PIXELS * 4**level)
    polygons, ids = label_polygons(read_whole(mask, step))
    scale = mask.downsample * step
    polygons = shapely.transform(polygons, lambda points: (points * scale).clip(0, slide.shape[::-1]))
    by_id = {each.id: each for each in classes}
    return geojson_bytes(zip(map(by_id.__getitem__, ids), polygons, strict=True), slide.source.origin)


def _free_name(folder: Path, slide: Slide) -> str:
    """The slide's own name, unless another slide's results or the user's own files have it."""
    plain, marked = slide.path.stem, f"{slide.path.stem}-{slide.fingerprint[:8]}"
    record = _record(folder / f"{plain}.json")
    if record and record[0] == slide.fingerprint:
        return plain
    taken = (folder / f"{marked}.json").exists() or any(
        (folder / (plain + each)).exists() for each in SUFFIXES
    )
    return marked if taken else plain


def _record(path: Path) -> tuple[str, list[ClassArea]] | None:
    """The fingerprint and areas in one of our records; None for any other file."""
    with suppress(OSError, ValueError, LookupError, TypeError), path.open("rb") as file:
        if FORMAT.encode() in (head := file.read(128)):  # others' files may be huge
            record = json.loads(head + file.read())
            return record["slide"]["fingerprint"], [ClassArea(**each) for each in record["areas"]]
    return None
