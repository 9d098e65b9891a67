"""Choosing the reader for a file or folder."""

import hashlib
import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import openslide
import tifffile

from ..errors import SlideError
from ..files import PathLike
from ..settings import cache_folder
from .dicom import is_dicom, series_in
from .fingerprint import fingerprint_of
from .ome_zarr import is_zarr, open_ome_zarr
from .plain_image import DECODERS, open_plain_image
from .slide import Slide
from .source import Source
from .tiff import open_tiff
from .vendor import open_with_openslide

SCANNER_SUFFIXES = (
    *(".svs", ".ndpi", ".vms", ".vmu", ".scn", ".mrxs"),
    *(".svslide", ".bif", ".czi", ".avs", ".dcm"),
)
TIFF_SUFFIXES = (".tif", ".tiff", ".btf")
IMAGE_SUFFIXES = (*TIFF_SUFFIXES, ".png", ".jpg", ".jpeg", ".bmp")
SLIDE_SUFFIXES = SCANNER_SUFFIXES + IMAGE_SUFFIXES
ZARR_FILES = ("zarr.json", ".zattrs", ".zgroup")

# tifffile logs the damage that we report as an error; with no handler Python would print both.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_slide(path: PathLike, mpp: float | None = None) -> Slide:
    """Open a slide without reading its pixels. `mpp` overrides the file's pixel size, in µm."""
    path = Path(path).expanduser().absolute()
    try:
        if not path.exists():
            raise SlideError(f"There is no file {path}. Check the name, and that its drive is connected.")
        path = path.parent if path.name in ZARR_FILES else mirax_file_of(path) or path
        source = _open_folder(path) if path.is_dir() else _open_file(path)
        return Slide(path, source, fingerprint_of((*source.files, path)[0], source), mpp)
    except SlideError:
        raise
    except PermissionError as error:
        raise SlideError(f"You may not read {error.filename}. Ask for access, or copy it.") from error
    except Exception as error:  # each decoder has exceptions of its own for damaged input
        raise SlideError(
            f"Can't open {path.name} ({error}). If it is damaged or truncated, copy or download it again."
        ) from error


def mirax_file_of(folder: Path) -> Path | None:
    """The slide whose data a folder holds."""
    files = (Path(f"{folder}{each}") for each in (".mrxs", ".MRXS"))
    return next((each for each in files if each.is_file()), None) if folder.is_dir() else None


def _open_folder(folder: Path) -> Source:
    if is_zarr(folder):
        return open_ome_zarr(folder)
    if len(series := series_in(folder)) > 1:
        raise SlideError(f"{folder} holds {len(series)} DICOM slides. Choose any file of the one you want.")
    if not series:
        raise SlideError(
            f"{folder} is a folder, but neither a DICOM slide nor OME-Zarr. Choose a file in it."
        )
    return replace(open_with_openslide(series[0][0]), files=series[0])


def _open_file(path: Path) -> Source:
    if path.suffix.lower() == ".mrxs":  # the file itself is a JPEG of the whole glass
        return _open_mirax(path)
    if is_dicom(path):
        files = next((each for each in series_in(path.parent) if path in each), (path,))
        return replace(open_with_openslide(files[0]), files=files)
    with path.open("rb") as file:
        magic = file.read(2)
    if magic in DECODERS:
        return open_plain_image(path, DECODERS[magic])
    vendor = openslide.OpenSlide.detect_format(path)
    if magic in (b"II", b"MM") and (vendor is None or (vendor == "generic-tiff" and _beyond_openslide(path))):
        return open_tiff(path)
    if vendor is None:
        raise SlideError(
            f"{path.name} is not a slide, or is truncated. Choose a scanner's file (such as .svs, .ndpi "
            "or .mrxs), a TIFF, a PNG or a JPEG."
        )
    return open_with_openslide(path)


def _open_mirax(path: Path) -> Source:
    if not (data := path.with_suffix("")).joinpath("Slidedat.ini").exists():
        raise SlideError(
            f"{path.name} is only a preview without its folder “{data.name}”. Put that beside it."
        )
    if not (spelt := path.with_suffix(".mrxs")).exists():  # OpenSlide knows the format by this spelling
        links = cache_folder() / "links" / hashlib.sha256(bytes(path)).hexdigest()[:16]
        links.mkdir(parents=True, exist_ok=True)
        for link, target in ((spelt := links / "slide.mrxs", path), (links / "slide", data)):
            with suppress(FileExistsError):
                link.symlink_to(target)
    return open_with_openslide(spelt)


def _beyond_openslide(path: Path) -> bool:
    """OpenSlide would miss this TIFF's levels, channels, bit depth or pixel size."""
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        if tiff.is_ome or tiff.is_imagej or page.subifds or page.bitspersample != 8:
            return True
        return bool(set(tiff.series[0].axes) - set("YXS"))
