"""What is done for each slide, wherever it runs. A large one can be labelled in bands, by several workers."""

import copy
import hashlib
import shutil
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from .. import pipeline
from ..annotations.classes import with_unsure
from ..embedding.scheduling import blocks_holding
from ..errors import (
    ClusterError,
    EmbedderError,
    MultiprotoError,
    PixelSizeError,
    StorageError,
    is_out_of_memory,
)
from ..export.folder import RECORD, is_whole, name_in, read_record
from ..export.output import Output
from ..export.results import SUFFIXES, Results, write_results
from ..files import check_writable, sha256_of, write_bytes
from ..geometry import Box
from ..mask import Mask
from ..model import Model, find_scanner
from ..progress import Progress, Steps
from ..settings import BLOCK_CELLS, MARK_FORMATS, MODEL_SUFFIX, SPARE_DISK_BYTES
from ..slide import Slide, open_slide
from ..slide.tissue import Tissue
from ..threads import workers
from ..workspace import Workspace
from .listing import Entry


@dataclass(frozen=True)
class Job:
    """What all slides of a run share."""

    model_file: Path  # in the folder of results, and named after its content
    output: Output
    device: str
    fills_cache: bool
    again: bool  # also those that are finished
    loaded: Model | None = None  # left out for workers, which read the file once

    @classmethod
    def of(
        cls, model: Model, folder: Path, output: Output, device: str, *, fills_cache: bool, again: bool
    ) -> "Job":
        """Stores the model in the folder, for workers and for correcting a result in the viewer."""
        if marks := [each for each in output.formats if each in MARK_FORMATS]:
            raise MultiprotoError(
                f"The format {marks[0]} is for a project's marks. A model has predicted-patches."
            )
        check_writable(folder)
        content = model.to_bytes()
        digest = hashlib.sha256(content).hexdigest()
        path = folder / f"model-{digest[:12]}{MODEL_SUFFIX}"
        if not path.exists() or sha256_of(path) != digest:
            write_bytes(path, content)
        return cls(path, output, device, fills_cache, again, model)

    @property
    def folder(self) -> Path:
        return self.model_file.parent

    @property
    def model(self) -> Model:
        return self.loaded or _model(self.model_file)

    def workspace(self) -> Workspace:
        return Workspace(self.device, fills_cache=self.fills_cache)


_model = lru_cache(1)(Model.load)


@dataclass(frozen=True)
class Outcome:
    slide: Path
    results: Results | None = None
    failure: str = ""
    needs_pixel_size: bool = False
    was_finished: bool = False  # by an earlier run

    @property
    def flags(self) -> list[str]:
        return self.results.flags if self.results else []

    @property
    def mm2(self) -> float:
        return sum(each.area_mm2 for each in self.results.areas) if self.results else 0

    @property
    def summary(self) -> str:
        if not self.results:
            return f"Failed: {self.failure}"
        notes = [f"{self.mm2:.1f} mm²", *["finished earlier"] * self.was_finished, *self.flags]
        return f"{self.results.record.stem}: {', '.join(notes)}"


@dataclass(frozen=True)
class Plan:
    entry: Entry
    profile: str
    is_unlike: bool
    tissue: Tissue
    bands: list[range]  # of rows of blocks


@dataclass(frozen=True)
class Band:
    mask: Any
    damaged: frozenset[Box]
    device: str | None


def ends_the_run(error: BaseException) -> bool:
    """The next slide would fail in the same way."""
    return isinstance(error, StorageError | EmbedderError | ClusterError) or is_out_of_memory(error)


def failed(entry: Entry, error: BaseException) -> Outcome:
    cause = (
        str(error)
        if isinstance(error, MultiprotoError)
        else f"{entry.path.name}: {type(error).__name__}: {error}"
    )
    return Outcome(entry.path, failure=cause, needs_pixel_size=isinstance(error, PixelSizeError))


def begin(job: Job, entry: Entry, most_bands: int = 1, band_blocks: int = 1) -> Steps[Outcome | Plan]:
    """All of a slide's work, unless it has `band_blocks` of tissue for each of two or more bands."""
    yield Progress("Opening the slide")
    return (yield from begin_opened(job, entry, open_slide(entry.path, entry.mpp), most_bands, band_blocks))


def begin_opened(
    job: Job, entry: Entry, slide: Slide, most_bands: int = 1, band_blocks: int = 1
) -> Steps[Outcome | Plan]:
    model = job.model
    region = pipeline.needed_for(job.output, model.settings, slide)
    if not job.again and (outcome := _earlier(job, entry, slide)):
        return outcome
    if shutil.disk_usage(job.folder).free < SPARE_DISK_BYTES:
        raise StorageError(f"The disk of {job.folder} is nearly full. Free some space, and run this again.")
    if entry.scanner and find_scanner(model.scanners, entry.scanner):
        model = model.for_scanner(entry.scanner)
    loading = workers().submit(import_module, "torch")  # takes a second, in which the tissue can be found
    tissue = yield from (workspace := job.workspace()).tissue(slide)
    loading.result()
    model, is_unlike = yield from pipeline.judge(model, slide, workspace)
    rows = [row for row, _ in blocks_holding(tissue.cells)]
    count = 1 if region else min(len(rows) // band_blocks, most_bands)
    cuts = sorted({0, *(rows[len(rows) * at // count] for at in range(1, count)), slide.grid.block_shape[0]})
    plan = Plan(entry, model.scanners[0], is_unlike, tissue, [range(*each) for each in pairwise(cuts)])
    if len(plan.bands) > 1:
        return plan
    mask = yield from pipeline.label(model, slide, region, workspace)
    return (yield from _write(job, plan, slide, mask, workspace.device_in_use))


def label_band(job: Job, plan: Plan, rows: range) -> Steps[Band]:
    slide, workspace = open_slide(plan.entry.path, plan.entry.mpp), job.workspace()
    workspace.adopt_tissue(slide, plan.tissue)
    side = BLOCK_CELLS * slide.grid.cell_px
    middles = Box(rows.start * side + side // 2, 0, rows.stop * side - side // 2 + 1, slide.shape[1])
    mask = yield from pipeline.label(job.model.for_scanner(plan.profile), slide, middles, workspace)
    return Band(mask, slide.damage.tiles, workspace.device_in_use)


def join_bands(job: Job, plan: Plan, *bands: Band) -> Steps[Outcome]:
    slide, mask = open_slide(plan.entry.path, plan.entry.mpp), copy.deepcopy(bands[0].mask)
    for rows, band in zip(plan.bands, bands, strict=True):
        mask.take_rows(band.mask, np.s_[rows.start * BLOCK_CELLS : rows.stop * BLOCK_CELLS])
        slide.damage.tiles |= band.damaged
    return (yield from _write(job, plan, slide, mask, bands[0].device))


def _recipe(job: Job, entry: Entry, slide: Slide) -> str:
    """All that decides a slide's results."""
    region = getattr(job.output.region, "wkt", job.output.region)
    parts = (
        job.model_file.name,
        slide.fingerprint,
        slide.revision,
        slide.mpp_yx,
        entry.scanner,
        region,
        job.output.mpp,
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _earlier(job: Job, entry: Entry, slide: Slide) -> Outcome | None:
    plain = slide.name + Output(region=job.output.region).frame(slide, 1).suffix(slide)
    name = name_in(job.folder, plain, slide.fingerprint)
    record = read_record(job.folder / (name + RECORD))
    if (
        not record
        or record.get("recipe") != _recipe(job, entry, slide)
        or not is_whole(job.folder, name, record)
    ):
        return None
    if not all(SUFFIXES[each] in record["files"] for each in job.output.formats):
        return None
    return Outcome(entry.path, Results.of(job.folder, name, record), was_finished=True)


def _write(job: Job, plan: Plan, slide: Slide, mask: Mask, device: str | None) -> Steps[Outcome]:
    model, entry = job.model.for_scanner(plan.profile), plan.entry
    facts = pipeline.made_by(model, device, strokes_override=False, unlike_supports=plan.is_unlike)
    facts["model"]["file"] = job.model_file.name
    facts |= {"listed_scanner": entry.scanner, "recipe": _recipe(job, entry, slide)}
    classes = with_unsure(model.classes, model.settings.unsure)
    results = yield from write_results(
        mask, slide, classes, job.folder, job.output, facts, is_namesake=entry.is_namesake
    )
    return Outcome(entry.path, results)
