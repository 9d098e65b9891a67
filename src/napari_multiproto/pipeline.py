"""The long operations, each written once. The API, the command line and the viewer all drain these."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .annotations.classes import require_two_classes, with_unsure
from .annotations.marks import Painting
from .annotations.patches import find_patches, patches_by_class
from .embedding.scheduling import Focus
from .errors import AnnotationError, MultiprotoError
from .export.marks import write_marks
from .export.output import STANDARD, Output
from .export.results import Results, write_results
from .export.tables import PatchResult, update_area_table, write_patch_table
from .files import check_writable
from .geometry import Box
from .mask import Mask, resample
from .methods import few_shot_named, method_named, profiles_of
from .model import Model
from .progress import Progress, Steps
from .project import Project
from .prototypes.supports import spread_out
from .settings import FEW_SHOT, MARK_FORMATS, MAX_REGION_PIXELS, TILES, Settings
from .slide import Slide, open_slide
from .training.patch_set import from_folders, from_project
from .training.recipes import Recipe
from .training.record import Record
from .workspace import Workspace

if TYPE_CHECKING:
    from .methods.profiles import Match


MATCHED_PATCHES = 160


def fit(project: Project, workspace: Workspace, slide: Slide | None = None) -> Steps[Model]:
    """With a profile for each scanner or, given a slide, with the one that suits it."""
    require_two_classes(project.marked_classes())
    if project.settings.method not in FEW_SHOT:
        from .methods.paper import Paper

        return (yield from Paper().fit(project, workspace))
    profiles = profiles_of(project, workspace)
    return (yield from profiles.model_for(slide) if slide else profiles.model())


def fit_patches(folder: Path, mpp: float | None, settings: Settings, workspace: Workspace) -> Steps[Model]:
    patches = patches_by_class(folder)
    open_slide(next(iter(patches.values()))[0], mpp).require_mpp()
    return (yield from method_named(settings.method).fit_patches(patches, mpp, settings, workspace))


def train(project: Project, folder: Path, recipe: Recipe, workspace: Workspace) -> Steps[Record]:
    require_two_classes(project.marked_classes())
    yield Progress("Starting")
    from .training import run

    return (yield from run.train(from_project(project, recipe, workspace), folder, recipe, workspace.device))


def train_patches(
    patches: Path, mpp: float | None, slide_pattern: str | None, folder: Path, recipe: Recipe, device: str
) -> Steps[Record]:
    open_slide(find_patches(patches)[0], mpp).require_mpp()
    from .training import run

    return (yield from run.train(from_folders(patches, mpp, slide_pattern, recipe), folder, recipe, device))


def prepare(
    settings: Settings, slide: Slide, workspace: Workspace, focus: Focus | None = None
) -> Steps[None]:
    """Embed a slide while there is nothing to classify yet."""
    yield from method_named(settings.method).prepare(settings, slide, workspace, focus)


def classify(
    project: Project,
    slide: Slide,
    workspace: Workspace,
    focus: Focus | None = None,
    region: Box | None = None,
) -> Steps[tuple[Model, Mask]]:
    """Fit a project and label one of its slides. The user's marks win over the prediction."""
    require_two_classes(project.marked_classes())
    method = method_named(project.settings.method)
    if focus and not project.base and len(project.scanners) == 1:
        yield from method.preview(project, slide, workspace, focus)
    model = yield from fit(project, workspace, slide)
    return model, (
        yield from method.label(model, slide, project.entry(slide).painting, workspace, focus, region)
    )


def match(model: Model, slide: Slide, workspace: Workspace) -> Steps["Match"]:
    """Which of a model's profiles suits a slide, and whether the slide looks unlike even that."""
    from .methods.profiles import match_slide

    yield from workspace.embedder_of(model)
    return (yield from match_slide(few_shot_named(model.settings.method), model, slide, workspace))


def match_patches(
    model: Model, paths: Sequence[Path], mpp: float | None, workspace: Workspace
) -> Steps["Match"]:
    from .methods.profiles import match_vectors

    method, sample = (
        few_shot_named(model.settings.method),
        [paths[at] for at in spread_out(len(paths), MATCHED_PATCHES)],
    )
    yield from workspace.embedder_of(model)
    vectors = yield from method.patch_vectors(sample, mpp, model.settings, workspace)
    return (yield from match_vectors(method, model, vectors, None, workspace))


def as_applied(model: Model, scanner: str | None, unsure: float | None) -> Model:
    """The model with a profile and a sensitivity that the user chose."""
    model = model if scanner is None else model.for_scanner(scanner)
    settings = model.settings if unsure is None else replace(model.settings, unsure=unsure)
    return replace(model, settings=settings if settings.method in FEW_SHOT else replace(settings, unsure=0))


def suited_to(model: Model, slide: Slide, workspace: Workspace) -> Steps[Model]:
    """The model with one profile."""
    if len(model.scanners) > 1:
        return model.for_scanner((yield from match(model, slide, workspace)).scanner)
    if model.weights_sha256:
        yield from workspace.embedder_of(model)
    return model


def suited_to_patches(
    model: Model, paths: Sequence[Path], mpp: float | None, workspace: Workspace
) -> Steps[Model]:
    if len(model.scanners) > 1:
        return model.for_scanner((yield from match_patches(model, paths, mpp, workspace)).scanner)
    if model.weights_sha256:
        yield from workspace.embedder_of(model)
    return model


def needed_for(output: Output, settings: Settings, slide: Slide) -> Box | None:
    """The part of a slide to classify, or None for all. An impossible output is refused before any work."""
    frame = output.frame(
        slide, slide.grid.cell_px if settings.method == TILES else slide.grid.pixel_downsample
    )
    return None if frame.is_whole(slide) else frame.needed.grow(slide.grid.cell_px)


def export(
    project: Project, slide: Slide, folder: Path, workspace: Workspace, output: Output = STANDARD
) -> Steps[Results]:
    require_two_classes(project.marked_classes())
    region = needed_for(output, project.settings, slide)
    check_writable(folder)
    model, mask = yield from classify(project, slide, workspace, None, region)
    shown = {each.id for each in model.classes} | project.entry(slide).painting.class_ids
    classes = with_unsure([each for each in project.classes if each.id in shown], model.settings.unsure)
    facts = made_by(model, workspace.device_in_use, strokes_override=True)
    results = yield from write_results(mask, slide, classes, folder, output, facts)
    update_area_table(folder)
    if {*output.formats} & {*MARK_FORMATS} and project.entry(slide).painting.regions:
        results.others.update((yield from export_marks(project, slide, folder, output)))
    return results


def export_marks(project: Project, slide: Slide, folder: Path, output: Output) -> Steps[dict[str, Path]]:
    if not (painting := project.entry(slide).painting).regions:
        raise AnnotationError(f"Nothing is marked on {slide.path.name}.")
    check_writable(folder)
    return (
        yield from write_marks(painting, slide, project.classes, folder, output, project.settings.tile_um)
    )


def judge(model: Model, slide: Slide, workspace: Workspace) -> Steps[tuple[Model, bool]]:
    """The model with the profile that suits a slide, and whether the slide looks unlike even that."""
    if model.settings.method not in FEW_SHOT:
        return model, False
    scanner, is_unlike = yield from match(model, slide, workspace)
    return model.for_scanner(scanner), is_unlike


def label(model: Model, slide: Slide, region: Box | None, workspace: Workspace) -> Steps[Mask]:
    return method_named(model.settings.method).label(model, slide, Painting([]), workspace, None, region)


def predict_region(model: Model, slide: Slide, region: Box, workspace: Workspace) -> Steps[np.ndarray]:
    """Class ids of a box of level-0 pixels: the same as that crop of the whole slide's mask."""
    if region.clip(Box.of_shape(slide.shape)) != region or not 0 < region.area <= MAX_REGION_PIXELS:
        raise MultiprotoError(
            f"Choose a region inside the slide ({slide.shape[1]} x {slide.shape[0]} px), of at most "
            f"{MAX_REGION_PIXELS // 10**6} million pixels."
        )
    model = yield from suited_to(model, slide, workspace)
    return resample((yield from label(model, slide, region, workspace)), region, 1)


def predict_patches(
    model: Model, patches: Path, mpp: float | None, folder: Path, workspace: Workspace
) -> Steps[list[PatchResult]]:
    paths = find_patches(patches)
    check_writable(folder)
    model = yield from suited_to_patches(model, paths, mpp, workspace)
    ids, confidences = yield from method_named(model.settings.method).classify_patches(
        model, paths, mpp, workspace
    )
    names = {each.id: each.name for each in with_unsure(model.classes)}
    results = [
        PatchResult(path, names[class_id], confidence)
        for path, class_id, confidence in zip(paths, ids.tolist(), confidences.tolist(), strict=True)
    ]
    write_patch_table(folder, results)
    return results


def made_by(model: Model, device: str | None, **facts: Any) -> dict[str, Any]:
    """For a result's record."""
    source = {"sha256": model.digest, "weights_sha256": model.weights_sha256, "profile": model.scanners[0]}
    return {"model": source, "settings": asdict(model.settings), **facts, "device": device}
