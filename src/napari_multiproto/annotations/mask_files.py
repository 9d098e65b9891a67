"""Label masks on disk: PNG, TIFF, OME-TIFF and OME-Zarr, with whatever says what their values mean."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from defusedxml import ElementTree
from PIL import BmpImagePlugin, PngImagePlugin
from pydantic import BaseModel, Field, ValidationError

from ..errors import AnnotationError, MultiprotoError
from ..files import read_bytes
from ..geometry import Box
from ..settings import APP_NAME, MAX_UNTILED_PIXELS
from ..slide import Slide
from ..slide.ome_zarr import Plane, open_multiscale
from ..slide.opening import ZARR_FILES
from .classes import hex_color
from .imported import Imported
from .masks import LabelImage, Legend, covering, mask_annotations, placed_at

MASK_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".btf", ".zarr", ".jpg", ".jpeg")
LARGEST_LEGEND_BYTES = 1 << 20


class _Slide(BaseModel):
    width: int
    height: int


class _Description(BaseModel):
    """A result's record, its copy inside a mask, or a user's own list of names."""

    classes: dict[int, str]
    colors: dict[int, str] = {}
    background: list[int] = []
    downsample: float | None = Field(None, gt=0, allow_inf_nan=False)
    origin: tuple[int, int] = (0, 0)
    slide: _Slide | None = None


def read_mask_file(path: Path, slide: Slide) -> Imported:
    if path.suffix.lower() in (".jpg", ".jpeg"):
        raise AnnotationError(f"{path.name} is a JPEG, which blurs a mask's values. Save it as PNG or TIFF.")
    path = path.parent if path.name in ZARR_FILES else path
    if not path.exists():
        raise AnnotationError(f"There is no file {path}. Check the path.")
    reader = _zarr if path.is_dir() else _picture if path.suffix.lower() in (".png", ".bmp") else _tiff
    try:
        with ExitStack() as files:
            levels, legend, text = reader(path, files)
            image, stated = LabelImage(levels), next(_descriptions(text, path), None)
            if stated and stated.slide and (stated.slide.height, stated.slide.width) != slide.shape:
                raise AnnotationError(
                    f"{path.name} was made for a slide of {stated.slide.width} x {stated.slide.height} px, "
                    f"so it may belong to another slide than {slide.path.name}."
                )
            if stated:
                legend = Legend(stated.classes, {**legend.colors, **stated.colors}, stated.background)
            if stated and stated.downsample:
                to_slide = placed_at(stated.origin, stated.downsample)
            else:
                to_slide = covering(image.shape, slide, path.name)
            return mask_annotations(image, legend, to_slide, slide, path.name)
    except (MultiprotoError, MemoryError):
        raise
    except Exception as error:  # each decoder has exceptions of its own for damaged input
        raise AnnotationError(f"{path.name} is not a label mask, or is damaged ({error}).") from error


def _descriptions(text: str, path: Path) -> Iterator[_Description]:
    """From inside the file or, for a.mask.tif, from a.mask.json or a.json."""
    with suppress(ValidationError):
        yield _Description.model_validate_json(text)
    for beside in (path.with_suffix(".json"), path.with_suffix("").with_suffix(".json")):
        is_small = beside.is_file() and beside.stat().st_size < LARGEST_LEGEND_BYTES
        if is_small and '"classes"' in (text := read_bytes(beside, "class names").decode("utf-8-sig")):
            try:
                yield _Description.model_validate_json(text)
            except ValidationError as error:
                example = '{"classes": {"1": "Tumour"}}'
                raise AnnotationError(
                    f"{beside.name} should name the mask's values like {example}."
                ) from error


def _palette(colours: Any) -> Legend:
    return Legend(colors=dict(enumerate(map(hex_color, np.reshape(colours, (-1, 3))))))


def _picture(path: Path, files: ExitStack) -> tuple[list[Any], Legend, str]:
    decoder = PngImagePlugin.PngImageFile if path.suffix.lower() == ".png" else BmpImagePlugin.BmpImageFile
    image = files.enter_context(decoder(path))
    if image.width * image.height > MAX_UNTILED_PIXELS:
        raise AnnotationError(f"{path.name} has over {MAX_UNTILED_PIXELS:,} pixels. Save it as a tiled TIFF.")
    labels = np.asarray(image.convert("L") if image.mode in ("1", "LA") else image)
    if labels.ndim == 3 and (labels[..., :3] == labels[..., :1]).all():  # grey, saved as colour
        labels = labels[..., 0] * labels[..., 3:].all(2)
    legend = _palette(image.getpalette()) if image.mode == "P" else Legend()
    return [labels], legend, image.info.get(APP_NAME, "")


def _tiff(path: Path, files: ExitStack) -> tuple[list[Any], Legend, str]:
    import zarr

    page = (tiff := files.enter_context(tifffile.TiffFile(path))).pages.first
    text = (
        ElementTree.fromstring(page.description).findtext(".//{*}Description", "")
        if tiff.is_ome
        else page.description
    )
    series = tiff.series[0]
    if series.axes not in ("YX", "YXS") or series.shape[2:] not in ((), (3,), (4,)):
        raise AnnotationError(f"{path.name} has several planes. Save one, with a number for each class.")
    if page.compression == tifffile.COMPRESSION.JPEG or np.prod(page.chunks[:2]) > MAX_UNTILED_PIXELS:
        raise AnnotationError(f"{path.name} is JPEG-compressed, or too large without tiles, to be a mask.")
    if (np.add(page.dataoffsets, page.databytecounts) > tiff.filehandle.size).any():
        raise ValueError("it is truncated")
    is_small = series.size <= MAX_UNTILED_PIXELS // 4
    levels = (
        [series.asarray()]
        if is_small
        else [zarr.open(series.aszarr(level=index), mode="r") for index in range(len(series.levels))]
    )
    colours = page.colormap
    legend = Legend() if colours is None else _palette(colours.T[:256] >> (8 * (colours.max() > 255)))
    return levels, legend, text


class _ZarrLevel:
    def __init__(self, plane: Plane) -> None:
        self._plane, self.shape, self.dtype = plane, plane.shape, plane.array.dtype

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        rows, columns = key
        labels = self._plane.read(Box(rows.start, columns.start, rows.stop, columns.stop))
        return labels[:: rows.step, :: columns.step, 0]


def _zarr(path: Path, files: ExitStack) -> tuple[list[Any], Legend, str]:
    image = open_multiscale(path)
    if image.planes[0].size("c") > 1:
        raise AnnotationError(f"{path.name} is an image. Choose one of the folders in its “labels”.")
    facts = image.attributes.get("image-label", {})
    legend = Legend(
        {
            each["label-value"]: str(name)
            for each in facts.get("properties", ())
            if (name := each.get("class") or each.get("name")) and each["label-value"]
        },
        {
            each["label-value"]: hex_color(each["rgba"][:3])
            for each in facts.get("colors", ())
            if "rgba" in each
        },
    )
    return list(map(_ZarrLevel, image.planes)), legend, image.attributes.get(APP_NAME, "")
