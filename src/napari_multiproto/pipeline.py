"""The long operations, each written once. The API, the command line and the viewer all drain these."""

from dataclasses import asdict
from pathlib import Path
from types import ModuleType

from .annotations.classes import TissueClass, require_two_classes
from .annotations.marks import Painting
from .annotations.patches import find_patches, patches_by_class
from .embedding.scheduling import Focus
from .errors import EmbedderError
from .export.results import Results, write_results
from .export.tables import PatchResult, write_patch_table
from .files import check_writable
from .mask import Mask
from .model import Model
from .progress import Steps
from .project import Project
from .settings import Settings
from .slide import Slide, open_slide
from .workspace import Workspace


def _method(settings: Settings) -> ModuleType:
    """Imported late, so that mistakes in the input are reported before torch has loaded."""
    from .methods import tiles

    return tiles


def fit(project: Project, workspace: Workspace) -> Steps[Model]:
    require_two_classes(project.marked_classes())
    return (yield from _method(project.settings).fit(project, workspace))


def fit_patches(folder: Path, mpp: float | None, settings: Settings, workspace: Workspace) -> Steps[Model]:
    patches = patches_by_class(folder)
    open_slide(next(iter(patches.values()))[0], mpp).require_mpp()
    return (yield from _method(settings).fit_patches(patches, mpp, settings, workspace))


def prepare(
    settings: Settings, slide: Slide, workspace: Workspace, focus: Focus | None = None
) -> Steps[None]:
    """Embed a slide while there is nothing to classify yet."""
    yield from _method(settings).prepare(settings, slide, workspace, focus)


def classify(
    project: Project, slide: Slide, workspace: Workspace, focus: Focus | None = None
) -> Steps[tuple[Model, Mask]]:
    """Fit a project and label one of its slides. The user's marks win over the prediction."""
    require_two_classes(project.marked_classes())
    return (yield from _method(project.settings).follow(project, slide, workspace, focus))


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
    mask = yield from _method(model.settings).label(model, slide, Painting([]), workspace, None)
    return (yield from _write(model, model.classes, mask, slide, folder, workspace, marks_win=False))


def predict_patches(
    model: Model, patches: Path, mpp: float | None, folder: Path, workspace: Workspace
) -> Steps[list[PatchResult]]:
    paths = find_patches(patches)
    check_writable(folder)
    yield from _check_weights(model, workspace)
    ids, confidences = yield from _method(model.settings).classify_patches(model, paths, mpp, workspace)
    names = {each.id: each.name for each in model.classes}
    results = [
        PatchResult(path, names[class_id], confidence)
        for path, class_id, confidence in zip(paths, ids.tolist(), confidences.tolist(), strict=True)
    ]
    write_patch_table(folder, results)
    return results


def _check_weights(model: Model, workspace: Workspace) -> Steps[None]:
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
    embedder = yield from workspace.embedder(model.settings.embedder)
    made_by = {
        "model": {"sha256": model.digest, "weights_sha256": model.weights_sha256},
        "settings": asdict(model.settings),
        "strokes_override": marks_win,
        "device": str(embedder.device),
    }
    return (yield from write_results(mask, slide, classes, folder, made_by))
