"""A mask as an image file, written a tile at a time. Coarse levels keep pixels, and never mix them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, PngImagePlugin

from ..annotations.classes import TissueClass
from ..files import replacing
from ..geometry import Box, halvings, shape_at
from ..mask import Mask
from ..progress import Progress, Steps
from ..settings import APP_NAME
from ..threads import WORKER_COUNT, workers

TILE_PX, CHUNK_PX = 512, 1024


@dataclass(frozen=True)
class Raster:
    """A mask, and what it takes to put it back on its slide."""

    mask: Mask
    slide_mpp: tuple[float, float] | None = None  # (y, x)
    classes: Sequence[TissueClass] = ()
    origin: tuple[int, int] = (0, 0)
    slide: dict[str, Any] | None = None  # its width, height and fingerprint

    @property
    def facts(self) -> dict[str, Any]:
        return {
            "classes": {each.id: each.name for each in self.classes},
            "colors": {each.id: each.color for each in self.classes},
            "background": [each.id for each in self.classes if each.background],
            "downsample": self.mask.downsample,
            "origin": self.origin,
            "slide": self.slide,
        }

    @property
    def description(self) -> str:
        # Escaped, since readers take a TIFF with some words in its description for another format.
        text = json.dumps(self.facts).replace("<", "\\u003c")
        return text.replace("xml", "\\u0078ml").replace('"shape"', '"\\u0073hape"')

    def mpp(self, step: int = 1) -> list[float] | None:
        return [each * self.mask.downsample * step for each in self.slide_mpp] if self.slide_mpp else None


def write_tiff(path: Path, raster: Raster) -> Steps[None]:
    """Levels are top-level LZW pages with no XML: the one layout that OpenSlide and ASAP both accept."""
    yield from _write_pyramid(path, raster, False, {"metadata": None, "description": raster.description})


def write_ome_tiff(path: Path, raster: Raster) -> Steps[None]:
    metadata: dict[str, Any] = {"axes": "YX", "Description": raster.description}
    if mpp := raster.mpp():
        metadata |= {"PhysicalSizeY": mpp[0], "PhysicalSizeX": mpp[1]}
    sublevels = len(halvings(raster.mask.shape, TILE_PX)) - 1
    yield from _write_pyramid(path, raster, True, {"metadata": metadata, "subifds": sublevels or None})


def write_ome_zarr(path: Path, raster: Raster) -> Steps[None]:
    """A label image of OME-Zarr 0.4, the version that QuPath reads."""
    import zarr

    steps = halvings(raster.mask.shape, TILE_PX)
    with replacing(path) as scratch:
        group = zarr.create_group(scratch, zarr_format=2, attributes=_label_attributes(raster, steps))
        for level, step in enumerate(steps):
            array = group.create_array(
                str(level),
                shape=shape_at(raster.mask.shape, step),
                chunks=(CHUNK_PX, CHUNK_PX),
                dtype="u1",
                chunk_key_encoding={"name": "v2", "separator": "/"},
            )

            def store(box: Box, labels: np.ndarray, array: Any = array) -> None:
                if labels.any():
                    array[box.slices] = labels

            yield from _by_tile(raster.mask, step, CHUNK_PX, store)


def write_png(path: Path, raster: Raster) -> Steps[None]:
    """Class ids, with a palette that shows them in their colours."""
    whole, palette = np.empty(raster.mask.shape, np.uint8), np.zeros((256, 3), np.uint8)
    yield from _by_tile(raster.mask, 1, CHUNK_PX, lambda box, labels: np.copyto(whole[box.slices], labels))
    for each in raster.classes:
        palette[each.id] = each.rgb
    (image := Image.fromarray(whole)).putpalette(palette.tobytes())
    (notes := PngImagePlugin.PngInfo()).add_text(APP_NAME, raster.description)
    dpi = {"dpi": (25400 / mpp[1], 25400 / mpp[0])} if (mpp := raster.mpp()) else {}
    with replacing(path) as scratch:
        image.save(scratch, "PNG", pnginfo=notes, transparency=0, compress_level=3, **dpi)


def _by_tile(mask: Mask, step: int, side: int, work: Any) -> Steps[list[Any]]:
    """`work(box, labels)` for each tile of a level, on the worker threads."""
    boxes, results = list(Box.of_shape(shape_at(mask.shape, step)).split(side)), list[Any]()

    def run(start: int) -> list[Any]:
        return [work(box, mask.read(box, step)) for box in boxes[start : start + 16]]

    for first in range(0, len(boxes), 32 * WORKER_COUNT):
        yield Progress("Writing the mask", first, len(boxes))
        for batch in workers().map(run, range(first, first + 32 * WORKER_COUNT, 16)):
            results += batch
    return results


def _write_pyramid(path: Path, raster: Raster, is_ome: bool, first_page: dict[str, Any]) -> Steps[None]:
    with replacing(path) as scratch, tifffile.TiffWriter(scratch, bigtiff=True, ome=is_ome) as tiff:
        for step in halvings(raster.mask.shape, TILE_PX):
            # The writer pulls tiles and can't pause, so each level is compressed first.
            tiles: Iterator[bytes] = iter((yield from _by_tile(raster.mask, step, TILE_PX, _encoded)))
            mpp = raster.mpp(step)
            tiff.write(
                tiles,
                shape=shape_at(raster.mask.shape, step),
                dtype=np.uint8,
                tile=(TILE_PX, TILE_PX),
                compression="lzw",
                photometric="minisblack",
                subfiletype=int(step > 1),
                resolution=(1e4 / mpp[1], 1e4 / mpp[0]) if mpp else None,
                resolutionunit="centimeter" if mpp else None,
                **first_page if step == 1 else {"metadata": None},
            )


def _encoded(box: Box, labels: np.ndarray) -> bytes:
    if labels.min() == labels.max():
        return _constant_tile(int(labels.flat[0]))
    padding = [(0, TILE_PX - side) for side in labels.shape]
    return bytes(imagecodecs.lzw_encode(np.pad(labels, padding).tobytes()))


@cache
def _constant_tile(value: int) -> bytes:
    return bytes(imagecodecs.lzw_encode(bytes([value]) * TILE_PX**2))


def _label_attributes(raster: Raster, steps: list[int]) -> dict[str, Any]:
    size, unit = np.array(raster.slide_mpp or (1.0, 1.0)), {"unit": "micrometer"} if raster.slide_mpp else {}
    datasets = []
    for level, step in enumerate(steps):
        downsample = raster.mask.downsample * step
        centre = np.add(raster.origin[::-1], (downsample - 1) / 2)  # of the first pixel, as viewers count
        moves = [
            {"type": "scale", "scale": (size * downsample).tolist()},
            {"type": "translation", "translation": (size * centre).tolist()},
        ]
        datasets.append({"path": str(level), "coordinateTransformations": moves})
    axes = [{"name": each, "type": "space", **unit} for each in "yx"]
    return {
        "multiscales": [{"version": "0.4", "name": "classes", "axes": axes, "datasets": datasets}],
        "image-label": {
            "version": "0.4",
            "colors": [{"label-value": each.id, "rgba": [*each.rgb, 255]} for each in raster.classes],
            "properties": [{"label-value": each.id, "class": each.name} for each in raster.classes],
        },
        APP_NAME: raster.description,
    }
