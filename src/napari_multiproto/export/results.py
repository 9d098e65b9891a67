"""The set of files that a classified slide is written as."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..annotations.classes import TissueClass
from ..files import scratch_in, write_bytes
from ..geometry import Box
from ..mask import ArrayMask, Mask
from ..progress import Progress, Steps
from ..settings import __version__
from ..slide import Slide
from .folder import FORMAT, MASK, OUTLINES, OVERLAY, RECORD, Record, locked, move_in, name_in, stamp_of
from .outlines import outlines_geojson
from .output import Frame, Output
from .overview import overview_png
from .patches import write_patches
from .rasters import Raster, write_ome_tiff, write_ome_zarr, write_png, write_tiff
from .tables import AREAS_NAME, ClassArea, class_areas

UNLIKE = "looks unlike the supports, so adapt the model"
SUFFIXES = {
    "ome-tiff": ".mask.ome.tif",
    "ome-zarr": ".mask.ome.zarr",
    "png": ".mask.png",
    "confidence": ".confidence.tif",
    "predicted-patches": ".predicted-patches",
}


@dataclass(frozen=True)
class Results:
    mask: Path
    geojson: Path
    overlay: Path
    record: Path
    area_table: Path
    areas: list[ClassArea]
    others: dict[str, Path]  # by format
    flags: list[str]  # reasons to look at it

    @classmethod
    def of(cls, folder: Path, name: str, record: Record) -> "Results":
        mask, outlines, overlay, path = (folder / (name + each) for each in (MASK, OUTLINES, OVERLAY, RECORD))
        others = {
            kind: folder / (name + suffix) for kind, suffix in SUFFIXES.items() if suffix in record["files"]
        }
        areas = [ClassArea(**each) for each in record["areas"]]
        return cls(mask, outlines, overlay, path, folder / AREAS_NAME, areas, others, flags_of(record))


def flags_of(record: Record) -> list[str]:
    damaged, has_tissue = len(record.get("damaged", ())), any(each["area_mm2"] for each in record["areas"])
    flags = {
        UNLIKE: record.get("unlike_supports"),
        f"{damaged} damaged tile{'s' * (damaged > 1)} left out": damaged,
        "no tissue found": not has_tissue,
    }
    return [text for text, is_raised in flags.items() if is_raised]


def raster_of(mask: Mask, frame: Frame, slide: Slide, classes: Sequence[TissueClass]) -> Raster:
    facts = {"width": slide.shape[1], "height": slide.shape[0], "fingerprint": slide.fingerprint}
    return Raster(frame.of(mask), slide.mpp_yx, classes, frame.origin, facts)


def for_qupath(frame: Frame, slide: Slide) -> Frame:
    """QuPath shows the scanned area alone, and lays another image over it from the same corner."""
    (left, top), (width, height) = slide.source.origin, slide.source.extent or slide.shape[::-1]
    scanned = Box(top, left, top + height, left + width).clip(frame.box)
    return replace(frame, box=scanned) if frame.is_whole(slide) else frame


def write_results(
    mask: Mask,
    slide: Slide,
    classes: Sequence[TissueClass],
    folder: Path,
    output: Output,
    made_by: dict[str, Any],
    *,
    is_namesake: bool = False,
) -> Steps[Results]:
    """Everything is written aside first, so a cancel or a full disk leaves an earlier set whole."""
    frame = output.frame(slide, mask.downsample)
    measured = Output(region=output.region).frame(slide, mask.downsample)
    areas = yield from class_areas(measured.of(mask), measured.box.shape, slide, classes)
    with scratch_in(folder) as scratch:
        kinds = [each for each in output.formats if each in SUFFIXES]
        staged = {
            each: scratch / f"new{each}"
            for each in (MASK, OUTLINES, OVERLAY, *map(SUFFIXES.__getitem__, kinds))
        }
        write_bytes(
            staged[OUTLINES],
            (yield from outlines_geojson(measured.of(mask), frame.box, classes, slide.source.origin)),
        )
        yield Progress("Drawing the overview")
        write_bytes(staged[OVERLAY], overview_png(slide, mask, frame, classes))
        yield from write_tiff(staged[MASK], raster := raster_of(mask, frame, slide, classes))
        for kind in kinds:
            path = staged[SUFFIXES[kind]]
            if kind == "ome-tiff":
                yield from write_ome_tiff(path, raster_of(mask, for_qupath(frame, slide), slide, classes))
            elif kind == "confidence":
                assert mask.confidence is not None
                yield from write_tiff(
                    path, raster_of(ArrayMask(mask.confidence, slide.grid.cell_px), frame, slide, ())
                )
            elif kind == "predicted-patches":
                pixels, tile_um = frame if output.mpp else frame.at(1), made_by["settings"]["tile_um"]
                yield from write_patches(path, mask, pixels, slide, classes, tile_um, is_predicted=True)
            else:
                yield from (write_png if kind == "png" else write_ome_zarr)(path, raster)
        record = {
            "format": FORMAT,
            "version": __version__,
            **raster.facts,
            "region": None if frame.is_whole(slide) else [*frame.origin, *frame.box.shape[::-1]],
            "slide": slide.describe() | {"name": slide.path.name, "fingerprint": slide.fingerprint},
            **made_by,
            "damaged": [[each.left, each.top, *each.shape[::-1]] for each in sorted(slide.damage.tiles)],
            "areas": [each._asdict() for each in areas],
            "files": {suffix: stamp_of(path) for suffix, path in staged.items()},
        }
        record["slide"] |= {"path": str(slide.path), "given_mpp": slide.given_mpp}
        with locked(folder):
            name = name_in(
                folder, slide.name + frame.suffix(slide), slide.fingerprint, is_namesake=is_namesake
            )
            move_in(folder, name, staged, record)
    return Results.of(folder, name, record)
