"""The user's own marks as files. These never replace an earlier export."""

from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path

import numpy as np
import shapely

from ..annotations.classes import TissueClass
from ..annotations.geojson import geojson_bytes
from ..annotations.marks import Painting
from ..files import scratch_in, write_bytes
from ..geometry import Box, shape_at
from ..progress import Steps
from ..slide import Slide
from .folder import locked, stamp_of
from .output import Frame, Output
from .patches import write_patches
from .rasters import write_tiff
from .results import raster_of


class PaintedMask:
    confidence = None

    def __init__(self, painting: Painting, slide: Slide, downsample: float) -> None:
        self._painting, self.downsample, self.shape = painting, downsample, shape_at(slide.shape, downsample)

    def read(self, box: Box, step: int = 1) -> np.ndarray:
        return self._painting.rasterise(box, self.downsample * step)


def strokes_geojson(painting: Painting, frame: Frame, slide: Slide, classes: Sequence[TissueClass]) -> bytes:
    """What the eraser and later strokes have left."""
    within, by_id = (
        shapely.box(*frame.origin, frame.box.right, frame.box.bottom),
        {each.id: each for each in classes},
    )
    within = within if frame.outline is None else within & frame.outline
    shapes = []
    for region in painting.regions:
        parts = shapely.get_parts(region.shape if within.covers(region.shape) else region.shape & within)
        if len(parts := parts[shapely.area(parts) > 0]):
            shapes.append(
                (by_id[region.class_id], shapely.multipolygons(parts) if len(parts) > 1 else parts[0])
            )
    return geojson_bytes(shapes, slide.source.origin)


def write_marks(
    painting: Painting,
    slide: Slide,
    classes: Sequence[TissueClass],
    folder: Path,
    output: Output,
    tile_um: float,
) -> Steps[dict[str, Path]]:
    """By format."""
    frame = Output((), output.region, output.mpp).frame(slide, slide.grid.pixel_downsample)
    with scratch_in(folder) as scratch:
        if "strokes" in output.formats:
            write_bytes(scratch / "strokes.geojson", strokes_geojson(painting, frame, slide, classes))
            mask = PaintedMask(painting, slide, frame.downsample if frame.is_whole(slide) else 1)
            yield from write_tiff(scratch / "strokes.tif", raster_of(mask, frame, slide, classes))
        if "patches" in output.formats:
            mask, pixels = (
                PaintedMask(painting, slide, slide.grid.cell_px),
                frame if output.mpp else frame.at(1),
            )
            yield from write_patches(
                scratch / "patches", mask, pixels, slide, classes, tile_um, is_predicted=False
            )
        staged, plain = (
            {each: stamp_of(each) for each in sorted(scratch.iterdir())},
            slide.name + frame.suffix(slide),
        )
        with locked(folder):
            for name in chain([plain], (f"{plain}-{number}" for number in count(2))):
                places = {each: folder / f"{name}.{each.name}" for each in staged}
                if all(
                    not place.exists() or stamp_of(place) == staged[each] for each, place in places.items()
                ):
                    break
            for each in (each for each, place in places.items() if not place.exists()):
                each.replace(places[each])
    return {each.stem: place for each, place in places.items() if each.suffix != ".tif"}
