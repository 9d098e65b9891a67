"""The long operations, each written once. The API, the command line and the viewer all drain these."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from .annotations.classes import TissueClass, require_two_classes
from .annotations.marks import Painting
from .annotations.patches import find_patches, patches_by_class
from .embedding.scheduling import Focus
from .errors import EmbedderError, MultiprotoError
from .export.results import Results, write_results
from .export.tables import PatchResult, write_patch_table
from .files import check_writable
from .geometry import Box
from .mask import Mask, resample
from .methods import method_named
from .model import Model
from .progress import Steps
from .project import Project
from .settings import MAX_REGION_PIXELS, Settings
from .slide import Slide, open_slide
from .workspace import Workspace


def fit(project: Project, workspace: Workspace) -> Steps[Model]:
    require_two_classes(project.marked_classes())
    return (yield from method_named(project.settings.method).fit(project, workspace))


def fit_patches(folder: Path, mpp: float | None, settings: Settings, workspace: Workspace) -> Steps[Model]:
    patches = patches_by_class(folder)
    open_slide(next(iter(patches.values()))[0], mpp).require_mpp()
    return (yield from method_named(settings.method).fit_patches(patches, mpp, settings, workspace))


def prepare(
    settings: Settings, slide: Slide, workspace: Workspace, focus: Focus | None = None
) -> Steps[None]:
    """Embed a slide while there is nothing to classify yet."""
    yield from method_named(settings.method).prepare(settings, slide, workspace, focus)


def classify(
    project: Project, slide: Slide, workspace: Workspace, focus: Focus | None = None
) -> Steps[tuple[Model, Mask]]:
    """Fit a project and label one of its slides. The user's marks win over the prediction."""
    require_two_classes(project.marked_classes())
    method = method_named(project.settings.method)
    if focus:
        yield from method.preview(project, slide, workspace, focus)
    model = yield from method.fit(project, workspace)
    return model, (yield from method.label(model, slide, project.entry(slide).painting, workspace, focus))


def export(project: Project, slide: Slide, folder: Path, workspace: Workspace) -> Steps[Results]:
    require_two_classes(project.marked_classes())
    check_writable(folder)
    model, mask = yield from classify(project, slide, workspace)
    return (
        yield from _write(model, project.marked_classes(), mask, slide, folder, workspace, marks_win=True)
    )


def predict(model: Model, slide: Slide, folder: Path, workspace: Workspace) -> Steps[Results]:
    slide.require_mpp()
    check_writable(folder)
    yield from _check_weights(model, workspace)
    mask = yield from method_named(model.settings.method).label(model, slide, Painting([]), workspace, None)
    return (yield from _write(model, model.classes, mask, slide, folder, workspace, marks_win=False))


def predict_region(model: Model, slide: Slide, region: Box, workspace: Workspace) -> Steps[np.ndarray]:
    """Class ids of a box of level-0 pixels: the same as that crop of the whole slide's mask."""
    if region.clip(Box.of_shape(slide.shape)) != region or not 0 < region.area <= MAX_REGION_PIXELS:
        raise MultiprotoError(
            f"Choose a region inside the slide ({slide.shape[1]} x {slide.shape[0]} px), of at most "
            f"{MAX_REGION_PIXELS // 10**6} million pixels."
        )
    yield from _check_weights(model, workspace)
    mask = yield from method_named(model.settings.method).label(
        model, slide, Painting([]), workspace, None, region
    )
    return resample(mask, region, 1)


def predict_patches(
    model: Model, patches: Path, mpp: float | None, folder: Path, workspace: Workspace
) -> Steps[list[PatchResult]]:
    paths = find_patches(patches)
    check_writable(folder)
    yield from _check_weights(model, workspace)
    ids, confidences = yield from method_named(model.settings.method).classify_patches(
        model, paths, mpp, workspace
    )
    names = {each.id: each.name for each in model.classes}
    results = [
        PatchResult(path, names[class_id], confidence)
        for path, class_id, confidence in zip(paths, ids.tolist(), confidences.tolist(), strict=True)
    ]
    write_patch_table(folder, results)
    return results


def _check_weights(model: Model, workspace: Workspace) -> Steps[None]:
    if model.weights_sha256 is None:
        return
    embedder = yield from workspace.embedder(model.settings.embedder)
    if embedder.weights.sha256 != model.weights_sha256:
        raise EmbedderError(
            f"The model was fitted with other weights than {embedder.weights.path}. Fit it again here."
        )


def _write(
    model: Model,
    classes: tuple[TissueClass, ...],
    mask: Mask,
    slide: Slide,
    folder: Path,
    workspace: Workspace,
    *,
    marks_win: bool,
) -> Steps[Results]:
    made_by = {
        "model": {"sha256": model.digest, "weights_sha256": model.weights_sha256},
        "settings": asdict(model.settings),
        "strokes_override": marks_win,
        "device": workspace.device_in_use,
    }
    return (yield from write_results(mask, slide, classes, folder, made_by))
