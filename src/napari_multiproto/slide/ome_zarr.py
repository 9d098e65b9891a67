"""OME-Zarr 0.4 and 0.5."""

import hashlib
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import SlideError
from ..geometry import Box
from ..settings import MAX_UNTILED_PIXELS
from .source import WHITE, Level, Source, as_rgb

MICRONS = {"nanometer": 1e-3, "micrometer": 1.0, "millimeter": 1e3, "centimeter": 1e4, "meter": 1e6}
SAMPLE_PX = 64


def is_zarr(path: Path) -> bool:
    return any((path / each).is_file() for each in ("zarr.json", ".zgroup"))


@dataclass(frozen=True)
class Plane:
    """One level, as rows, columns and channels."""

    array: Any
    axes: str

    def size(self, axis: str, of: str = "shape") -> int:
        return getattr(self.array, of)[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.size("y"), self.size("x")

    def read(self, box: Box) -> np.ndarray:
        picks = dict(zip("yxc", (*box.slices, slice(None)), strict=True))
        kept = [each for each in self.axes if each in picks]
        pixels = self.array[tuple(picks.get(each, 0) for each in self.axes)]
        return np.atleast_3d(pixels.transpose([kept.index(each) for each in "yxc" if each in kept]))


@dataclass(frozen=True)
class Multiscale:
    planes: list[Plane]
    mpp: tuple[float, float] | None
    attributes: dict[str, Any]


def open_multiscale(path: Path) -> Multiscale:
    import zarr

    root = zarr.open_group(path, mode="r")
    images = [(each, _ome(each)) for each in (root, *(group for _, group in root.groups()))]
    # bioformats2raw puts the slide, its label and its overview in numbered groups.
    images = (
        images[:1] if "multiscales" in images[0][1] else [each for each in images if "multiscales" in each[1]]
    )
    if not images:
        raise SlideError(f"{path.name} is a Zarr store, but holds no OME-Zarr image.")
    image = max((_multiscale(*each) for each in images), key=lambda each: each.planes[0].array.size)
    first = image.planes[0]
    if stacked := [each for each in first.axes if each not in "yxc" and first.size(each) > 1]:
        raise SlideError(
            f"{path.name} is a stack ({''.join(stacked).upper()}). Save the plane that you need."
        )
    if first.size("y", "chunks") * first.size("x", "chunks") > MAX_UNTILED_PIXELS:
        raise SlideError(f"{path.name} has chunks that are too large to read. Save it with smaller ones.")
    return image


def open_ome_zarr(path: Path) -> Source:
    image = open_multiscale(path)
    first = image.planes[0]
    if first.array.dtype != np.uint8:
        raise SlideError(
            f"{path.name} has {8 * first.array.dtype.itemsize}-bit pixels. Save it as 8-bit RGB."
        )
    if first.size("c") not in (1, 3):
        raise SlideError(f"{path.name} has {first.size('c')} channels. Save it as 8-bit RGB.")
    levels = tuple(map(_level, image.planes))
    return Source("ome-zarr", levels, image.mpp, identity=_sampled(levels), editable_in_place=True)


def _ome(group: Any) -> dict[str, Any]:
    attributes = group.attrs.asdict()
    return attributes | attributes.get("ome", {})


def _multiscale(group: Any, attributes: dict[str, Any]) -> Multiscale:
    pyramid = attributes["multiscales"][0]
    axes = [each if isinstance(each, dict) else {"name": each} for each in pyramid.get("axes", "tczyx")]
    names = "".join("c" if each.get("type") == "channel" else each["name"][0].lower() for each in axes)
    microns = np.array([MICRONS.get(each.get("unit", ""), 0.0) for each in axes])
    for holder in (pyramid, pyramid["datasets"][0]):
        for step in holder.get("coordinateTransformations") or ():
            microns *= step.get("scale", 1)
    y, x = (float(microns[names.index(each)]) for each in "yx")
    planes = [Plane(group[each["path"]], names) for each in pyramid["datasets"]]
    return Multiscale(planes, (y, x) if y and x else None, attributes)


def _level(plane: Plane) -> Level:
    tile = plane.size("y", "chunks"), plane.size("x", "chunks")
    return Level(plane.shape, lambda box: as_rgb(plane.read(box), WHITE), tile)


def _sampled(levels: tuple[Level, ...]) -> str:
    digest = hashlib.sha256()
    for level, down, across in product((levels[0], levels[-1]), (1, 2, 3), (1, 2, 3)):
        row, column = level.shape[0] * down // 4, level.shape[1] * across // 4
        box = Box(row, column, row, column).grow(SAMPLE_PX).clip(Box.of_shape(level.shape))
        try:
            digest.update(level.read(box).tobytes())
        except (RuntimeError, ValueError):  # a damaged chunk is reported when it is needed
            digest.update(b"damaged")
    return digest.hexdigest()
