"""Choosing the importer for a file."""

import gzip
import io
import zipfile
import zlib
from pathlib import Path

from ..errors import AnnotationError
from ..files import read_bytes
from ..settings import MAX_FILE_BYTES
from ..slide import Slide
from ..slide.opening import ZARR_FILES
from .geojson import read_geojson
from .imported import Imported
from .mask_files import MASK_SUFFIXES, read_mask_file
from .vendor_xml import read_xml

ANNOTATION_SUFFIXES = (".geojson", ".json", ".gz", ".zip", ".xml", ".zattrs", *MASK_SUFFIXES)


def read_annotations(path: Path, slide: Slide) -> Imported:
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in MASK_SUFFIXES or path.name in ZARR_FILES:
        return read_mask_file(path, slide)
    content = read_bytes(path, "annotations")
    if suffix == ".xml":
        return read_xml(content, path.name, slide)
    return read_geojson(_unpacked(content, path) if suffix in (".gz", ".zip") else content, path.name, slide)


def _unpacked(content: bytes, path: Path) -> bytes:
    """QuPath offers both kinds of compression."""
    try:
        if path.suffix.lower() == ".gz":
            content = gzip.open(io.BytesIO(content)).read(MAX_FILE_BYTES + 1)  # noqa: SIM115
        else:
            archive = zipfile.ZipFile(io.BytesIO(content))
            (name,) = (
                each for each in archive.namelist() if each.endswith("json") and "__MACOSX" not in each
            )
            content = archive.open(name).read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise AnnotationError(f"{path.name} is damaged, or doesn't hold exactly one GeoJSON file.") from error
    if len(content) > MAX_FILE_BYTES:
        raise AnnotationError(
            f"Unpacked, {path.name} is over {MAX_FILE_BYTES >> 30} GiB, the limit for annotations."
        )
    return content
