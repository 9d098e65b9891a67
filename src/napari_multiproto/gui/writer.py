"""File > Save Selected Layer, for Labels."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ..annotations.classes import TissueClass
from ..annotations.masks import LabelImage
from ..errors import StorageError
from ..export.outlines import outlines_geojson
from ..export.output import Frame
from ..export.rasters import write_ome_tiff, write_ome_zarr, write_png, write_tiff
from ..export.results import for_qupath, raster_of
from ..files import replacing, write_bytes
from ..geometry import Box
from ..progress import Steps, drain
from ..slide import open_slide
from .jobs import run_without_freezing
from .layers import TAG


def write_labels(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    levels = list(data) if attributes.get("multiscale") else [data]
    if tag := attributes.get("metadata", {}).get(TAG):
        run_without_freezing(lambda: drain(_write_own(Path(path), levels, tag)))
    elif path.lower().endswith((".tif", ".tiff")):
        # Claiming a suffix takes every Labels layer away from napari's own writer, of any shape or type.
        with replacing(Path(path)) as scratch:
            tifffile.imwrite(scratch, np.asarray(levels[0]), photometric="minisblack", compression="zlib")
    elif path.lower().endswith(".png"):
        from napari_builtins.io import napari_write_labels

        napari_write_labels(path, levels[0], attributes)
    else:
        raise StorageError("Save this layer as .tif, or import it in the dock and export the strokes.")
    return [path]


def _write_own(path: Path, levels: list[Any], tag: dict[str, Any]) -> Steps[None]:
    if not tag["complete"]:
        raise StorageError("The overlay is not finished. Wait for it, or use “Export mask” in the dock.")
    slide, name = open_slide(tag["slide"], tag["mpp"]), path.name.lower()
    if path.exists() and (path.is_dir() or path.samefile(slide.path)):
        raise StorageError(f"{path.name} is a slide or a folder, and is never replaced. Choose another name.")
    mask, classes = LabelImage(levels, tag["shape"]), [TissueClass(**each) for each in tag["classes"]]
    mask.downsample = tag["downsample"]
    frame = Frame(Box.of_shape(slide.shape), mask.downsample)
    if name.endswith(".geojson"):
        write_bytes(path, (yield from outlines_geojson(mask, frame.box, classes, slide.source.origin)))
    elif name.endswith((".ome.tif", ".ome.tiff")):
        yield from write_ome_tiff(path, raster_of(mask, for_qupath(frame, slide), slide, classes))
    else:
        if name.endswith(".png"):
            frame.check_fits_png()
        write = {".png": write_png, ".zarr": write_ome_zarr}.get(path.suffix.lower(), write_tiff)
        yield from write(path, raster_of(mask, frame, slide, classes))
