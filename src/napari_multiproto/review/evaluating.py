"""A model's accuracy on labelled slides or patches, leaving out what it was fitted to."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from .. import pipeline
from ..annotations.classes import TissueClass, require_shared_class
from ..annotations.patches import patches_by_class, slide_ids
from ..errors import AnnotationError
from ..export.accuracy import Accuracy
from ..methods import few_shot_named, profiles_of
from ..model import Model
from ..progress import Progress, Steps
from ..project import Project
from ..prototypes.fitting import ClassSummary
from ..settings import TILES
from ..threads import one_core
from ..workspace import Workspace
from .holding_out import FOLDS, SupportTable, cross_validate

FITTED_ANEW = "The model was fitted to these, so it was fitted anew for the test."
SAME_PLACE = 0.03  # of the supports' usual distance from their mean: above rounding, below other tissue


def evaluate(model: Model, marked: Project, scanner: str | None, workspace: Workspace) -> Steps[Accuracy]:
    """Slides that gave the model supports are left out. If all did, their marks are cross-validated."""
    method, (classes, ids) = (
        few_shot_named(model.settings.method),
        _common_classes(model, marked.marked_classes()),
    )
    yield from workspace.embedder_of(model)
    applied = pipeline.as_applied(model, scanner, 0)
    entries, truth, predicted = [each for each in marked.slides if each.painting.regions], [], []
    for entry in entries:
        examples = yield from method.examples(
            [(entry, entry.painting.regions)], model.settings, workspace, "tested"
        )
        if examples and not _are_supports(model, (table := SupportTable.of({"": examples})).vectors).any():
            suited = yield from pipeline.suited_to(applied, workspace.slide(entry), workspace)
            predicted.append(
                (yield from method.classifier(suited, workspace)).classify(table.vectors).class_ids
            )
            truth.append(ids[table.class_ids])
    if not truth:
        accuracy = yield from cross_validate(profiles_of(replace(marked, settings=model.settings), workspace))
        return replace(accuracy, basis=f"{FITTED_ANEW} {accuracy.basis}")
    left_out = f" Left out: {len(entries) - len(truth)} that it was fitted to." * (len(truth) < len(entries))
    basis = f"On {len(truth)} of the slides given, none of whose tested places are supports.{left_out}"
    return Accuracy.of(classes, np.concatenate(truth), np.concatenate(predicted), basis)


def evaluate_patches(
    model: Model,
    folder: Path,
    mpp: float | None,
    slide_pattern: str | None,
    scanner: str | None,
    workspace: Workspace,
) -> Steps[Accuracy]:
    method, patches = few_shot_named(model.settings.method), patches_by_class(folder, at_least=1)
    classes, ids = _common_classes(model, tuple(patches))
    paths = [path for each in patches.values() for path in each]
    truth = np.repeat([ids[each.id] for each in patches], [*map(len, patches.values())])
    slides = np.array(slide_ids(paths, slide_pattern)) if slide_pattern else None
    suited = yield from pipeline.suited_to_patches(
        pipeline.as_applied(model, scanner, 0), paths, mpp, workspace
    )
    vectors = yield from method.patch_vectors(paths, mpp, model.settings, workspace)
    seen = _are_supports(model, vectors)
    if slides is not None and (seen := np.isin(slides, slides[seen])).all():
        predicted = yield from _by_slide(model, vectors, truth, slides, workspace)
        basis = f"{FITTED_ANEW} Each of {len({*slides})} slides was held out whole."
        return Accuracy.of(classes, truth, predicted, basis)
    if slides is None and seen.any():
        raise AnnotationError(
            f"The model was fitted to {seen.sum()} of these patches, and their neighbours would flatter it. "
            "Give patches from other slides, or a pattern that finds the slide in a patch's name "
            "(--slide-pattern)."
        )
    if model.settings.method == TILES:
        predicted = (yield from method.classifier(suited, workspace)).classify(vectors[~seen]).class_ids
    else:
        unseen = [paths[at] for at in np.flatnonzero(~seen)]
        predicted = (yield from method.classify_patches(suited, unseen, mpp, workspace)).class_ids
    left_out = f" Left out: {seen.sum()} from slides that it was fitted to." * bool(seen.any())
    return Accuracy.of(
        classes, truth[~seen], predicted, f"On {len(predicted)} patches that are not supports.{left_out}"
    )


def _by_slide(
    model: Model, vectors: np.ndarray, truth: np.ndarray, slides: np.ndarray, workspace: Workspace
) -> Steps[np.ndarray]:
    method, settings = few_shot_named(model.settings.method), model.settings
    folds, predicted = np.unique(slides, return_inverse=True)[1] % FOLDS, np.zeros_like(truth)
    for fold in range(folds.max() + 1):
        yield Progress("Testing on held-out slides", fold, folds.max() + 1)
        if len(known := np.unique(truth[folds != fold]).tolist()) > 1:
            classes = {
                each: ClassSummary.of(vectors[(folds != fold) & (truth == each)], settings.k)
                for each in known
            }
            fitted = yield from method.model(model.classes, classes, settings, workspace)
            if (rows := (folds == fold) & np.isin(truth, known)).any():
                predicted[rows] = (
                    (yield from method.classifier(fitted, workspace)).classify(vectors[rows]).class_ids
                )
    return predicted


def _common_classes(model: Model, given: Sequence[TissueClass]) -> tuple[tuple[TissueClass, ...], np.ndarray]:
    """The model's classes followed by those that it lacks, and the id there for each id given."""
    require_shared_class(model.classes, given)
    project, new_ids = Project(model.classes).with_classes_of(given)
    ids = np.zeros(256, np.uint8)
    ids[list(new_ids)] = list(new_ids.values())
    return project.classes, ids


def _are_supports(model: Model, vectors: np.ndarray) -> np.ndarray:
    """A model names no slides, but its supports give away the places that they are from."""
    stored = [
        each for arrays in model.profiles.values() for name, each in arrays.items() if "supports." in name
    ]
    with one_core():
        supports = torch.from_numpy(np.vstack(stored)).float()
        middle = supports.mean(0)
        supports, points = supports - middle, torch.tensor(vectors).float() - middle
        nearest = torch.cat([torch.cdist(each, supports).amin(1) for each in points.split(1024)])
        return (nearest < SAME_PLACE * supports.norm(dim=1).median()).numpy()
