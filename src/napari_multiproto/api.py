"""The Python API's verbs."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from . import adapting, pipeline
from .annotations.classes import require_two_classes
from .cohort.listing import list_slides
from .cohort.running import Cohort, run_cohort, run_one
from .errors import MultiprotoError
from .export.accuracy import Accuracy, write_accuracy
from .export.output import STANDARD, Output
from .export.results import Results
from .export.tables import PatchResult
from .files import PathLike, check_writable
from .geometry import Box
from .methods import profiles_of
from .model import Model
from .progress import OnProgress, Steps, drain
from .project import MarkedSlide, Project
from .settings import DEFAULT_DEVICE, DEFAULTS, MARK_FORMATS, Settings
from .slide import Slide, open_slide
from .training.recipes import RECIPES, Recipe
from .training.record import Record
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


def adapt(
    model: Model,
    marked: Project,
    *,
    scanner: str | None = None,
    new_supports_only: bool = False,
    device: str = DEFAULT_DEVICE,
    on_progress: OnProgress = None,
) -> Model:
    """The model with a profile for the scanner of the slides in `marked`. Its others stay as they are."""
    return drain(adapting.adapt(model, marked, scanner, new_supports_only, Workspace(device)), on_progress)


def adapt_patches(
    model: Model,
    folder: PathLike,
    *,
    unlabelled: PathLike | None = None,
    mpp: float | None = None,
    scanner: str | None = None,
    new_supports_only: bool = False,
    device: str = DEFAULT_DEVICE,
    on_progress: OnProgress = None,
) -> Model:
    """The same from patches, one folder a class. `unlabelled` holds more from that scanner."""
    loose = Path(unlabelled) if unlabelled else None
    steps = adapting.adapt_to_patches(
        model, Path(folder), loose, mpp, scanner, new_supports_only, Workspace(device)
    )
    return drain(steps, on_progress)


def evaluate(
    model: Model | None,
    marked: Project,
    folder: PathLike | None = None,
    *,
    scanner: str | None = None,
    device: str = DEFAULT_DEVICE,
    on_progress: OnProgress = None,
) -> Accuracy:
    """A model's accuracy on a project's marks or, without a model, the project's own when held out."""
    from .review import evaluating, holding_out

    if model:
        steps = evaluating.evaluate(model, marked, scanner, Workspace(device))
    else:
        steps = holding_out.cross_validate(profiles_of(marked, Workspace(device)))
    return _reported(steps, folder, on_progress)


def evaluate_patches(
    model: Model,
    patches: PathLike,
    folder: PathLike | None = None,
    *,
    mpp: float | None = None,
    slide_pattern: str | None = None,
    scanner: str | None = None,
    device: str = DEFAULT_DEVICE,
    on_progress: OnProgress = None,
) -> Accuracy:
    """A model's accuracy on patches, one folder a class."""
    from .review import evaluating

    steps = evaluating.evaluate_patches(model, Path(patches), mpp, slide_pattern, scanner, Workspace(device))
    return _reported(steps, folder, on_progress)


def train(
    project: Project,
    folder: PathLike,
    *,
    recipe: Recipe = RECIPES["default"],
    device: str = DEFAULT_DEVICE,
    on_progress: OnProgress = None,
) -> Record:
    """Train an embedder on a project's marks. `folder` then serves as the setting `embedder`."""
    return drain(pipeline.train(project, Path(folder), recipe, Workspace(device)), on_progress)


def train_patches(
    patches: PathLike,
    folder: PathLike,
    *,
    mpp: float | None = None,
    slide_pattern: str | None = None,
    recipe: Recipe = RECIPES["default"],
    device: str = DEFAULT_DEVICE,
    on_progress: OnProgress = None,
) -> Record:
    """The same on patches, one folder a class. `slide_pattern` finds the slide in a patch's file name."""
    return drain(
        pipeline.train_patches(Path(patches), mpp, slide_pattern, Path(folder), recipe, device), on_progress
    )


def predict(
    model: Model,
    slide: Slide | PathLike,
    folder: PathLike,
    *,
    output: Output = STANDARD,
    scanner: str | None = None,
    unsure: float | None = None,
    device: str = DEFAULT_DEVICE,
    on_progress: OnProgress = None,
) -> Results:
    """Classify a slide and write its mask, outlines, overview and areas into `folder`.

    By default the profile is the one that the slide looks most like, and Unsure's sensitivity the model's.
    """
    model = pipeline.as_applied(model, scanner, unsure)
    return drain(run_one(model, _opened(slide), Path(folder), output, device), on_progress)


def predict_cohort(
    model: Model,
    slides: PathLike | Iterable[PathLike],
    folder: PathLike,
    *,
    output: Output = STANDARD,
    mpp: float | None = None,
    scanner: str | None = None,
    unsure: float | None = None,
    scheduler: str | None = None,
    ratio: Sequence[str] | None = None,
    again: bool = False,
    device: str = DEFAULT_DEVICE,
    on_progress: OnProgress = None,
) -> Cohort:
    """Classify files, folders and CSV lists of slides, and write a report. Finished slides are skipped.

    A slide that fails is among the `failures` of the answer, and the rest go on.
    """
    entries = list_slides([slides] if isinstance(slides, str | os.PathLike) else slides, mpp)
    if scanner is not None:
        entries = [replace(each, scanner=None) for each in entries]
    model = pipeline.as_applied(model, scanner, unsure)
    steps = run_cohort(
        model, entries, Path(folder), output, device, scheduler=scheduler, ratio=ratio, again=again
    )
    return drain(steps, on_progress)


def predict_project(
    project: Project,
    folder: PathLike,
    *,
    output: Output = STANDARD,
    slides: Sequence[MarkedSlide] = (),
    device: str = DEFAULT_DEVICE,
    on_progress: OnProgress = None,
) -> Sequence[Results]:
    """Write a project's slides, by default all, as the viewer exports them: the user's marks win."""
    require_two_classes(project.marked_classes())
    workspace = Workspace(device)
    opened = [workspace.slide(entry) for entry in slides or project.slides]
    return [
        drain(pipeline.export(project, each, Path(folder), workspace, output), on_progress) for each in opened
    ]


def export_marks(
    project: Project, folder: PathLike, *, output: Output = STANDARD, on_progress: OnProgress = None
) -> Sequence[Path]:
    """Write the marks on each of a project's slides as `strokes` (the default) or `patches`."""
    if others := [each for each in output.formats if each not in MARK_FORMATS]:
        raise MultiprotoError(
            f"The format {others[0]} is for predictions. Marks go as {' or '.join(MARK_FORMATS)}."
        )
    if not (marked := [each for each in project.slides if each.painting.regions]):
        raise MultiprotoError("Nothing is marked in this project.")
    output = replace(output, formats=output.formats or ["strokes"])
    written = (
        drain(pipeline.export_marks(project, each.open(), Path(folder), output), on_progress)
        for each in marked
    )
    return [path for each in written for path in each.values()]


def predict_region(
    model: Model,
    slide: Slide | PathLike,
    x: int,
    y: int,
    width: int,
    height: int,
    *,
    scanner: str | None = None,
    unsure: float | None = None,
    device: str = DEFAULT_DEVICE,
    on_progress: OnProgress = None,
) -> np.ndarray:
    """A class id for each level-0 pixel of a region, without classifying the rest of the slide."""
    model, region = pipeline.as_applied(model, scanner, unsure), Box(y, x, y + height, x + width)
    return drain(pipeline.predict_region(model, _opened(slide), region, Workspace(device)), on_progress)


def predict_patches(
    model: Model,
    patches: PathLike,
    folder: PathLike,
    *,
    mpp: float | None = None,
    scanner: str | None = None,
    unsure: float | None = None,
    device: str = DEFAULT_DEVICE,
    on_progress: OnProgress = None,
) -> Sequence[PatchResult]:
    """Classify every image at or below `patches` and write patches.csv into `folder`."""
    model = pipeline.as_applied(model, scanner, unsure)
    steps = pipeline.predict_patches(model, Path(patches), mpp, Path(folder), Workspace(device))
    return drain(steps, on_progress)


def _reported(steps: Steps[Accuracy], folder: PathLike | None, on_progress: OnProgress) -> Accuracy:
    if folder is not None:
        check_writable(Path(folder))
    accuracy = drain(steps, on_progress)
    if folder is not None:
        write_accuracy(accuracy, Path(folder))
    return accuracy


def _opened(slide: Slide | PathLike) -> Slide:
    return slide if isinstance(slide, Slide) else open_slide(slide)
