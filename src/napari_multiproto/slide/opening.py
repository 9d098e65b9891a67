"""Choosing the reader for a file."""

import hashlib
import logging
from pathlib import Path

import openslide
import tifffile

from ..errors import SlideError
from ..files import PathLike
from .plain_image import DECODERS, open_plain_image
from .slide import Slide
from .source import Source
from .tiff import open_tiff
from .vendor import open_with_openslide

SCANNER_SUFFIXES = (
    ".svs",
    ".ndpi",
    ".vms",
    ".vmu",
    ".scn",
    ".mrxs",
    ".svslide",
    ".bif",
    ".czi",
    ".avs",
    ".dcm",
)
IMAGE_SUFFIXES = (".tif", ".tiff", ".btf", ".png", ".jpg", ".jpeg", ".bmp")
SLIDE_SUFFIXES = SCANNER_SUFFIXES + IMAGE_SUFFIXES

SAMPLE_COUNT, SAMPLE_BYTES = 64, 1 << 16

# tifffile logs the damage that we report as an error; with no handler Python would print both.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_slide(path: PathLike, mpp: float | None = None) -> Slide:
    """Open a slide without reading its pixels. `mpp` overrides the file's pixel size, in µm."""
    path = Path(path).expanduser().absolute()
    if path.is_dir():
        raise SlideError(f"{path} is a folder. Choose the slide's file; for DICOM, any of its .dcm files.")
    if not path.exists():
        raise SlideError(f"There is no file {path}. Check the name, and that its drive is connected.")
    try:
        source = _open_source(path)
        fingerprint = _fingerprint(path, source)
    except SlideError:
        raise
    except Exception as error:  # each decoder has exceptions of its own for damaged input
        raise SlideError(
            f"Can't open {path.name} ({error}). If it is damaged or truncated, copy or download it again."
        ) from error
    return Slide(path, source, fingerprint, mpp)


def _open_source(path: Path) -> Source:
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


def _beyond_openslide(path: Path) -> bool:
    """OpenSlide would miss this TIFF's levels, channels, bit depth or pixel size."""
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        is_stack = set(tiff.series[0].axes) - set("YXS")
        return bool(is_stack or tiff.is_ome or tiff.is_imagej or page.subifds or page.bitspersample != 8)


def _fingerprint(path: Path, source: Source) -> str:
    """Names the content, wherever the file is kept. Large files are sampled, to open at once."""
    size = path.stat().st_size
    digest = hashlib.sha256(f"{size} {source.levels[0].shape} {source.identity}".encode())
    with path.open("rb") as file:
        for offset in range(0, size, max(size // SAMPLE_COUNT, SAMPLE_BYTES)):
            file.seek(offset)
            digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest()[:32]
