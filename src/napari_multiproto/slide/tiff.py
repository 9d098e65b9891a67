"""TIFF and OME-TIFF, decoded tile by tile with tifffile, which is several times faster than OpenSlide."""

import hashlib
import math
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from cachetools import LRUCache
from defusedxml import ElementTree
from tifffile import COMPRESSION, PHOTOMETRIC, RESUNIT

from ..errors import SlideError
from ..geometry import Box
from ..settings import DECODED_TILE_BYTES, MAX_UNTILED_PIXELS
from .jpeg import REDUCTIONS, decode_jpeg, jpeg_header
from .source import WHITE, Colour, Level, Source, as_rgb, scanner_name

MICRONS = {"nm": 1e-3, "µm": 1.0, "um": 1.0, "micron": 1.0, "\\u00B5m": 1.0, "mm": 1e3, "cm": 1e4}
MICRONS_IN_RESOLUTION_UNIT = {
    RESUNIT.INCH: 25400.0,
    RESUNIT.CENTIMETER: 1e4,
    RESUNIT.MILLIMETER: 1e3,
    RESUNIT.MICROMETER: 1.0,
}
STRIP_BAND_ROWS = 3072  # what a row of blocks reads


class UnsupportedTiffError(SlideError):
    """A sound TIFF whose pixels are not 8-bit colour or grey."""


def _tile_memory(limit_bytes: int) -> LRUCache[Any, np.ndarray]:
    return LRUCache(limit_bytes, getsizeof=lambda tile: tile.nbytes)


# Neighbouring blocks share tiles, so decoded ones are kept for a while: in one budget for all slides.
_shared_tiles, _tiles_lock = _tile_memory(DECODED_TILE_BYTES), threading.Lock()


class TiffReader:
    """One open TIFF file."""

    def __init__(self, path: Path, background: Colour = WHITE) -> None:
        self.path, self.background = path, background
        self.tiff = tifffile.TiffFile(path)
        weakref.finalize(self, self.tiff.close)
        self._lock = threading.Lock()
        self._tiles, self._token = _shared_tiles, object()

    def level(self, pages: list[Any]) -> Level:
        """A level from one page, or from one page a channel."""
        page = pages[0].keyframe
        self._check(pages)
        height, width = (page.tilelength, page.tilewidth)
        if not page.is_tiled:
            height, width = min(page.rowsperstrip, page.imagelength), page.imagewidth
        held = max(height, 1 if page.is_tiled else min(STRIP_BAND_ROWS, page.imagelength)) * width
        if held > MAX_UNTILED_PIXELS:
            raise SlideError(f"{self.path.name} is too large to read without tiles. Save it as a tiled TIFF.")
        if held * 3 > self._tiles.maxsize // 2:
            self._tiles = _tile_memory((held + height * width) * 3)
        across, down = math.ceil(page.imagewidth / width), math.ceil(page.imagelength / height)
        planes = [(each, start) for each in pages for start in range(0, len(each.dataoffsets), across * down)]
        page.decode  # noqa: B018  (built lazily from the file, so build it before threads share it)
        is_jpeg = page.compression == COMPRESSION.JPEG and (len(planes), page.samplesperpixel) == (1, 3)
        header = jpeg_header(page.jpegtables, page.photometric == PHOTOMETRIC.RGB and not page.is_jfif)

        def decode(factor: int, index: int, encoded: list[bytes]) -> np.ndarray:
            if is_jpeg:
                return decode_jpeg(header, encoded[0], factor)
            channels = [
                each.keyframe.decode(data, start + index, jpegtables=each.jpegtables)[0][0]
                for (each, start), data in zip(planes, encoded, strict=True)
            ]
            return as_rgb(channels[0] if len(channels) == 1 else np.dstack(channels), self.background)

        def reduced_by(factor: int) -> Level:
            size = height // factor, width // factor

            def read(box: Box) -> np.ndarray:
                pixels = np.empty((*box.shape, 3), np.uint8)
                for row, column in box.tile_indices(*size):
                    place = Box.of_tile(row, column, *size)
                    shared = place.clip(box)
                    tile = self._tile(planes, row * across + column, factor, partial(decode, factor))
                    pixels[shared.within(box)] = (
                        self.background if tile is None else tile[shared.within(place)]
                    )
                return pixels

            return Level((page.imagelength // factor, page.imagewidth // factor), read, size)

        fits = (
            is_jpeg
            and math.gcd(height, width) % REDUCTIONS[-1] == 0
            and min(page.shape[:2]) >= REDUCTIONS[-1]
        )
        return replace(reduced_by(1), reduced={each: reduced_by(each) for each in REDUCTIONS if fits})

    def layout_digest(self) -> str:
        """The size of every compressed tile, which nearly any change to the pixels alters."""
        return hashlib.sha256(np.asarray(self.tiff.pages.first.databytecounts, "<u8").tobytes()).hexdigest()

    def check_whole(self, page: Any) -> None:
        ends = np.add(page.dataoffsets, page.databytecounts)
        if not ends.size or ends.max() > self.tiff.filehandle.size:
            raise SlideError(f"{self.path.name} is truncated. Copy or download it again.")

    def _check(self, pages: list[Any]) -> None:
        page = pages[0].keyframe
        colour_spaces = {PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK}
        if page.compression == COMPRESSION.JPEG:
            colour_spaces.add(PHOTOMETRIC.YCBCR)
        channels, fault = len(pages) * page.samplesperpixel, None
        if page.dtype != np.uint8 or page.bitspersample != 8:
            fault = f"{page.bitspersample}-bit pixels"
        elif page.photometric not in colour_spaces:
            fault = f"{PHOTOMETRIC(page.photometric).name.lower()} colours"
        elif channels not in (1, 3) and (channels, page.photometric) != (4, PHOTOMETRIC.RGB):
            fault = f"{channels} channels"
        if fault:
            raise UnsupportedTiffError(f"{self.path.name} has {fault}. Save it as 8-bit RGB.")
        for each in pages:
            self.check_whole(each)

    def _tile(
        self,
        planes: list[tuple[Any, int]],
        index: int,
        factor: int,
        decode: Callable[[int, list[bytes]], np.ndarray],
    ) -> np.ndarray | None:
        """A decoded tile, or None where the scanner stored none."""
        key = self._token, planes[0][0].offset, index, factor
        with _tiles_lock:
            if key in self._tiles:
                return self._tiles[key]
        with self._lock:
            encoded = []
            for page, start in planes:
                self.tiff.filehandle.seek(page.dataoffsets[start + index])
                encoded.append(self.tiff.filehandle.read(page.databytecounts[start + index]))
        if not all(encoded):
            return None
        tile = decode(index, encoded)
        with _tiles_lock:
            self._tiles[key] = tile
        return tile


def open_tiff(path: Path) -> Source:
    reader = TiffReader(path)
    tiff = reader.tiff
    described = ElementTree.fromstring(tiff.ome_metadata) if tiff.ome_metadata else None
    if not tiff.series:
        raise SlideError(f"{path.name} is truncated or holds no image. Copy or download it again.")
    index, series = max(enumerate(tiff.series), key=lambda item: item[1].size)
    if set(series.axes) - set("YXSC"):
        raise UnsupportedTiffError(f"{path.name} is a stack ({series.axes}). Save the plane that you need.")
    return Source(
        vendor="ome-tiff" if tiff.is_ome else "generic-tiff",
        levels=tuple(reader.level(list(level.pages)) for level in series.levels),
        mpp=_tag_mpp(tiff, series.keyframe) if described is None else _ome_mpp(described, index),
        scanner=scanner_name(*map(series.keyframe.tags.valueof, ("Make", "Model"))),
        identity=reader.layout_digest(),
        editable_in_place=series.keyframe.compression == COMPRESSION.NONE,
        icc_profile=series.keyframe.iccprofile,
    )


def _ome_mpp(described: Any, image_index: int) -> tuple[float, float] | None:
    pixels = described.findall(".//{*}Pixels")[image_index].attrib
    try:
        y, x = (
            float(pixels[f"PhysicalSize{axis}"]) * MICRONS[pixels.get(f"PhysicalSize{axis}Unit", "µm")]
            for axis in "YX"
        )
    except KeyError:
        return None
    return y, x


def _tag_mpp(tiff: tifffile.TiffFile, page: Any) -> tuple[float, float] | None:
    unit = MICRONS_IN_RESOLUTION_UNIT.get(page.resolutionunit)
    unit = unit or MICRONS.get((tiff.imagej_metadata or {}).get("unit", ""))
    x, y = page.resolution
    return (unit / y, unit / x) if unit and x and y else None
