"""Adapting a model to another scanner, outside the viewer."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from . import pipeline
from .annotations.classes import TissueClass, find_class, free_name, quoted_names, require_shared_class
from .annotations.marks import Mark
from .annotations.patches import find_patches, patches_by_class
from .methods import profiles_of
from .model import Model
from .progress import Steps
from .project import Project
from .prototypes.supports import spread_out
from .slide import Slide, open_slide
from .workspace import Workspace

if TYPE_CHECKING:
    from .methods.profiles import Match

log = logging.getLogger(__name__)

UNLABELLED_PATCHES = 1000
NEW_SCANNER = "New scanner"


def profile_to_adapt(scanners: Sequence[str], stated: str | None, match: "Match | None") -> str:
    """Go on with an adapted profile that the slide looks like. The first one is never changed unasked."""
    if match and not match.is_unlike and match.scanner != scanners[0]:
        return match.scanner
    return free_name(stated or NEW_SCANNER, scanners)


def scanner_for_first_mark(project: Project, slide: Slide, match: "Match | None", mark: Mark) -> str:
    """Metadata can't tell two scanners of one make apart, and adapting to one must not change the other."""
    stated = slide.source.scanner
    is_alike = match and not match.is_unlike
    if (
        match
        and is_alike
        and (match.scanner.startswith(stated or "") or match.scanner != project.scanners[0])
    ):
        return match.scanner
    if mark.clicked or project.base:
        return free_name(stated or NEW_SCANNER, project.scanners)
    return slide.scanner


def adapt(
    model: Model, marked: Project, scanner: str | None, new_only: bool, workspace: Workspace
) -> Steps[Model]:
    """`marked` holds annotated slides. Those that state different scanners get a profile each."""
    _check_classes(model, marked.marked_classes())
    for stated in [None] if scanner is not None else marked.marked_scanners:
        entries = [each for each in marked.slides if stated in (None, each.scanner)]
        slides, project = [workspace.slide(each) for each in entries], Project().with_model(model)
        name = scanner
        if name is None:
            match = (
                (yield from pipeline.match(model, slides[0], workspace)) if len(model.scanners) > 1 else None
            )
            name = profile_to_adapt(model.scanners, slides[0].source.scanner, match)
        name = project.scanner_named(name)
        for slide in slides:
            project = project.with_work_from(marked, slide).with_scanner(slide, name)
        model = yield from pipeline.fit(_carrying(project, name, new_only), workspace)
        _note_lost_classes(model, name)
    return model


def adapt_to_patches(
    model: Model,
    folder: Path,
    unlabelled: Path | None,
    mpp: float | None,
    scanner: str | None,
    new_only: bool,
    workspace: Workspace,
) -> Steps[Model]:
    project, given = Project().with_model(model), patches_by_class(folder, at_least=1)
    _check_classes(model, tuple(given))
    paths, loose = (
        [path for each in given.values() for path in each],
        find_patches(unlabelled) if unlabelled else [],
    )
    open_slide(paths[0], mpp).require_mpp()
    if scanner is None:
        match = (
            (yield from pipeline.match_patches(model, paths, mpp, workspace))
            if len(model.scanners) > 1
            else None
        )
        scanner = profile_to_adapt(model.scanners, None, match)
    name, patches = project.scanner_named(scanner), dict[TissueClass, Sequence[Path]]()
    for tissue_class, each in given.items():
        if not (known := find_class(project.classes, tissue_class.name)):
            project = project.with_class(tissue_class.name)
        patches[known or project.classes[-1]] = each
    yield from workspace.embedder_of(model)
    profiles, vectors = profiles_of(_carrying(project, name, new_only), workspace), None
    own = yield from profiles.method.patch_summaries(patches, mpp, model.settings, workspace)
    if sample := [loose[at] for at in spread_out(len(loose), UNLABELLED_PATCHES)]:
        vectors = yield from profiles.method.patch_vectors(sample, mpp, model.settings, workspace)
    profile = yield from profiles.fit(name, {name: own}, vectors)
    adapted = replace(model, classes=project.classes, profiles={**model.profiles, name: profile})
    _note_lost_classes(adapted, name)
    return adapted


def _carrying(project: Project, scanner: str, new_only: bool) -> Project:
    return replace(project, new_supports_only=frozenset([scanner] if new_only else []))


def _check_classes(model: Model, given: Sequence[TissueClass]) -> None:
    require_shared_class(model.classes, given)
    if new := [each for each in given if not find_class(model.classes, each.name)]:
        log.warning("New to the model, and added for this scanner only: %s.", quoted_names(new))


def _note_lost_classes(model: Model, scanner: str) -> None:
    kept = model.for_scanner(scanner).classes
    if lost := [each for each in model.classes if each not in kept]:
        log.warning("Without new supports, “%s” will never get: %s.", scanner, quoted_names(lost))
