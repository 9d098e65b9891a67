"""Scanner formats, through OpenSlide."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import openslide
from PIL import ImageColor
from tifffile import COMPRESSION

from ..geometry import Box
from .source import Colour, Level, Source, flatten, scanner_name
from .tiff import TiffReader, UnsupportedTiffError

USUAL_TILE_PX = 256  # for formats whose tiles overlap
# Formats whose levels are plain TIFF pages, and codecs that tifffile decodes as OpenSlide does.
PLAIN_TIFF_VENDORS = ("aperio", "generic-tiff")
DIRECT_CODECS = {
    COMPRESSION.NONE,
    COMPRESSION.LZW,
    COMPRESSION.JPEG,
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.APERIO_JP2000_RGB,
}
SCANNER_PROPERTIES = (
    "tiff.Make",
    "tiff.Model",
    "aperio.ScannerType",
    "aperio.ScanScope ID",
    "dicom.Manufacturer",
    "dicom.ManufacturerModelName",
    "leica.device-model",
    "mirax.NONHIERLAYER_0_SECTION.SCANNER_HARDWARE_VERSION",
    "philips.DICOM_MANUFACTURERS_MODEL_NAME",
    "ventana.ScannerModel",
)


class _Handle:
    def __init__(self, path: Path) -> None:
        self.path, self.slide = path, openslide.OpenSlide(path)

    def icc_profile(self) -> bytes | None:
        """As bytes, since `color_profile` fails on a damaged one."""
        return self.slide.read_region((0, 0), 0, (0, 0)).info.get("icc_profile")

    def level(self, index: int, background: Colour) -> Level:
        downsample = self.slide.level_downsamples[index]
        width, height = self.slide.level_dimensions[index]

        def read(box: Box) -> np.ndarray:
            location = round(box.left * downsample), round(box.top * downsample)
            try:
                region = self.slide.read_region(location, index, box.shape[::-1])
            except openslide.OpenSlideError:
                # One bad tile, perhaps another thread's, spoils a handle for good.
                self.slide = fresh = openslide.OpenSlide(self.path)
                region = fresh.read_region(location, index, box.shape[::-1])
            return flatten(region, background)

        rows, columns = (
            int(self.slide.properties.get(f"openslide.level[{index}].tile-{side}", USUAL_TILE_PX))
            for side in ("height", "width")
        )
        return Level((height, width), read, (rows, columns))


def open_with_openslide(path: Path) -> Source:
    handle = _Handle(path)
    properties = {key.removeprefix("openslide."): value for key, value in handle.slide.properties.items()}
    red, green, blue = ImageColor.getrgb("#" + properties.get("background-color", "ffffff"))[:3]
    background = red, green, blue
    levels = [handle.level(index, background) for index in range(handle.slide.level_count)]
    identity, uncompressed = properties.get("quickhash-1", ""), False
    if properties["vendor"] in PLAIN_TIFF_VENDORS:
        reader = TiffReader(path, background)
        identity += reader.layout_digest()
        uncompressed = reader.tiff.pages.first.compression == COMPRESSION.NONE
        levels = [_direct_level(reader, level) for level in levels]
    make = None if properties["vendor"] in ("generic-tiff", "dicom") else properties["vendor"].capitalize()
    has_mpp = "mpp-x" in properties and "mpp-y" in properties
    return Source(
        vendor=properties["vendor"],
        levels=tuple(levels),
        mpp=(float(properties["mpp-y"]), float(properties["mpp-x"])) if has_mpp else None,
        background=background,
        origin=(int(properties.get("bounds-x", 0)), int(properties.get("bounds-y", 0))),
        extent=(int(properties["bounds-width"]), int(properties["bounds-height"]))
        if "bounds-width" in properties
        else None,
        scanner=scanner_name(make, *map(properties.get, SCANNER_PROPERTIES)),
        identity=identity,
        editable_in_place=uncompressed,
        icc_profile=handle.icc_profile(),
    )


def _direct_level(reader: TiffReader, level: Level) -> Level:
    """The same level without OpenSlide in between, where that gives the same pixels."""
    for page in (each.aspage() for each in reader.tiff.pages):
        if page.is_tiled and (page.imagelength, page.imagewidth) == level.shape:
            reader.check_whole(page)
            if page.compression in DIRECT_CODECS:
                with suppress(UnsupportedTiffError):
                    return reader.level([page])
            break
    return level
