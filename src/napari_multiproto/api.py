"""The Python API's verbs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from . import pipeline
from .annotations.classes import require_two_classes
from .export.results import Results
from .export.tables import PatchResult
from .files import PathLike
from .geometry import Box
from .model import Model
from .progress import OnProgress, drain
from .project import Project
from .settings import DEFAULT_DEVICE, DEFAULTS, Settings
from .slide import Slide, open_slide
from .workspace import Workspace


def fit(project: Project, *, device: str = DEFAULT_DEVICE, on_progress: OnProgress = None) -> Model:
    """Fit a model to the marks on all of a project's slides."""
    return drain(pipeline.fit(project, Workspace(device)), on_progress)


def fit_patches(
    folder: PathLike,
    *,
    mpp: float | None = None,
    settings: Settings = DEFAULTS,
    device: str = DEFAULT_DEVICE,
    on_progress: OnProgress = None,
) -> Model:
    """Fit a model to patches, one folder a class, whose pixels are `mpp` microns wide."""
    return drain(pipeline.fit_patches(Path(folder), mpp, settings, Workspace(device)), on_progress)


def predict(
    model: Model,
    slide: Slide | PathLike,
    folder: PathLike,
    *,
    device: str = DEFAULT_DEVICE,
    on_progress: OnProgress = None,
) -> Results:
    """Classify a slide and write its mask, outlines, overview and areas into `folder`."""
    return drain(pipeline.predict(model, _opened(slide), Path(folder), Workspace(device)), on_progress)


def predict_project(
    project: Project, folder: PathLike, *, device: str = DEFAULT_DEVICE, on_progress: OnProgress = None
) -> Sequence[Results]:
    """Write each of a project's slides as the viewer exports it: the user's marks win."""
    require_two_classes(project.marked_classes())
    workspace = Workspace(device)
    slides = [workspace.slide(entry) for entry in project.slides]
    return [drain(pipeline.export(project, each, Path(folder), workspace), on_progress) for each in slides]


def predict_region(
    model: Model,
    slide: Slide | PathLike,
    x: int,
    y: int,
    width: int,
    height: int,
    *,
    device: str = DEFAULT_DEVICE,
    on_progress: OnProgress = None,
) -> np.ndarray:
    """A class id for each level-0 pixel of a region, without classifying the rest of the slide."""
    region = Box(y, x, y + height, x + width)
    return drain(pipeline.predict_region(model, _opened(slide), region, Workspace(device)), on_progress)


def predict_patches(
    model: Model,
    patches: PathLike,
    folder: PathLike,
    *,
    mpp: float | None = None,
    device: str = DEFAULT_DEVICE,
    on_progress: OnProgress = None,
) -> Sequence[PatchResult]:
    """Classify every image at or below `patches` and write patches.csv into `folder`."""
    steps = pipeline.predict_patches(model, Path(patches), mpp, Path(folder), Workspace(device))
    return drain(steps, on_progress)


def _opened(slide: Slide | PathLike) -> Slide:
    return slide if isinstance(slide, Slide) else open_slide(slide)
