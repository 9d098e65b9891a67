"""From a finished slide's record back to a project in which it can be corrected."""

import logging
from pathlib import Path

import numpy as np
import tifffile

from ..annotations.classes import find_class, with_unsure
from ..annotations.masks import LabelImage
from ..errors import StorageError
from ..export.folder import MASK, RECORD, Record, read_record, stamp_of
from ..geometry import Box
from ..mask import resample
from ..model import Model, find_scanner
from ..project import MarkedSlide, Project
from ..slide import Slide
from ..slide.opening import ZARR_FILES

log = logging.getLogger(__name__)


def is_result(path: Path) -> bool:
    return path.suffix.lower() == RECORD and path.name not in ZARR_FILES


def result_at(path: Path) -> tuple[Record, Slide]:
    if not (record := read_record(path)) or "path" not in record["slide"]:
        raise StorageError(
            f"{path} is not a result that names its slide. Choose a slide, a project or a NAME.json."
        )
    slide = record["slide"]
    return record, MarkedSlide(Path(slide["path"]), slide["fingerprint"], slide["given_mpp"]).open()


def with_result(
    project: Project, slide: Slide, record: Record, path: Path
) -> tuple[Project, np.ndarray | None]:
    """The project on the result's model, and the class of each cell to show until that has run again."""
    name = record["model"].get("file")
    model = Model.load(path.with_name(Path(name).name)) if name else None
    if any(each.marks for each in project.slides):  # the user's own work is never rebased unasked
        if model and not (project.base and project.base.digest == model.digest):
            log.warning(
                "You have marks on %s or its project, so those are shown in place of the result.",
                slide.path.name,
            )
        return project, None
    if not model:
        raise StorageError(
            f"{path.name} was not made by `multiproto predict` from a model. Open its project or slide."
        )
    project = project.with_model(model)
    if listed := find_scanner(model.scanners, record["listed_scanner"] or ""):
        project = project.with_scanner(slide, listed)
    mask_path = path.with_name(path.stem + MASK)
    if record["region"] or stamp_of(mask_path) != record["files"][MASK]:
        return project, None
    ids, known = np.zeros(256, np.uint8), with_unsure(project.classes)
    for stored, class_name in record["classes"].items():
        ids[int(stored)] = found.id if (found := find_class(known, class_name)) else 0
    with tifffile.TiffFile(mask_path) as tiff:
        level = min(max(int(np.log2(slide.grid.cell_px / record["downsample"])), 0), len(tiff.pages) - 1)
        mask = LabelImage([tiff.pages[level].asarray()])
    mask.downsample = record["downsample"] * 2**level
    return project, ids[resample(mask, Box.of_shape(slide.grid.shape), slide.grid.cell_px)]
