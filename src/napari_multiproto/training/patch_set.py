"""The labelled patches that an embedder is trained on, from folders or from marked slides."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..annotations.classes import TissueClass
from ..annotations.marks import Painting
from ..annotations.patches import patches_by_class, slide_ids
from ..errors import TooFewClassesError
from ..geometry import Box, shape_at
from ..progress import Progress, Steps
from ..project import MarkedSlide, Project
from ..prototypes.supports import share_evenly, spread_out
from ..settings import CELL_UM, TRAINING_PATCH_BYTES
from ..slide import Slide, open_slide
from ..threads import workers
from ..workspace import Workspace
from .recipes import Recipe

log = logging.getLogger(__name__)

OVERLAP = 0.85
SAMPLES = 8  # along a patch's side, for measuring its overlap
PIECE = 2048  # samples along the side of what is rasterised at once
JITTER = 1.17  # patches are kept this much larger, and cut at random
READ_AT_ONCE = 256
HELD_OUT_SHARE = 0.2


class Place(NamedTuple):
    source: Slide | Path
    x: float | None = None  # level-0 centre; None for a whole loose patch
    y: float | None = None


Groups = Mapping[tuple[str, TissueClass], Sequence[Place]]
"""By slide and class."""


@dataclass(frozen=True, eq=False)
class PatchSet:
    pixels: np.ndarray  # (patches, side, side, 3)
    classes: np.ndarray  # indices into `class_names`
    slides: np.ndarray  # ids, which are all empty where they are unknown
    class_names: tuple[str, ...]

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.pixels.data)
        digest.update(repr((self.classes.tolist(), self.slides.tolist())).encode())
        return digest.hexdigest()

    def held_out_slides(self) -> list[str]:
        """About a fifth of the patches, on slides that can be spared: each class keeps some for training."""
        names, slide = np.unique(self.slides, return_inverse=True)
        counts = np.zeros((len(names), len(self.class_names)), int)
        np.add.at(counts, (slide, self.classes), 1)
        held, wanted = np.zeros(len(names), bool), HELD_OUT_SHARE * counts.sum()
        while True:
            left, have = counts[~held].sum(0), counts[held].sum(0)
            spare = ~held & (left - counts >= 2).all(1)
            missed = np.abs(have.sum() + counts.sum(1) - wanted)
            if (have > 0).sum() > 1:  # enough to validate on, so go on only while that gets nearer
                spare &= missed < abs(have.sum() - wanted)
            if not spare.any():
                return names[held].tolist() if (have > 0).sum() > 1 else []
            covered = (have + counts > 0).mean(1)
            held[np.argmax(np.where(spare, covered - missed / counts.sum(), -np.inf))] = True


def from_folders(
    folder: Path, mpp: float | None, slide_pattern: str | None, recipe: Recipe
) -> Steps[PatchSet]:
    groups: dict[tuple[str, TissueClass], list[Place]] = {}
    for tissue_class, paths in patches_by_class(folder).items():
        ids = slide_ids(paths, slide_pattern) if slide_pattern else [""] * len(paths)
        for slide, path in zip(ids, paths, strict=True):
            groups.setdefault((slide, tissue_class), []).append(Place(path))
    return (yield from _read(groups, mpp, recipe))


def from_project(project: Project, recipe: Recipe, workspace: Workspace) -> Steps[PatchSet]:
    groups, classes = {}, {each.id: each for each in project.classes}
    for entry in (each for each in project.slides if each.painting.regions):
        slide = workspace.slide(entry)
        tissue = (yield from workspace.tissue(slide)).cells
        for class_id, points in _marked_points(entry, slide, recipe).items():
            columns, rows = (points // slide.grid.cell_px).astype(int).T
            # A background class, such as glass, is the one thing that is wanted off the tissue.
            if len(points := points[tissue[rows, columns] | classes[class_id].background]):
                name = f"{slide.path.stem} {slide.fingerprint[:8]}"
                groups[name, classes[class_id]] = [Place(slide, x, y) for x, y in points.tolist()]
    side = recipe.patch_px * recipe.mpp
    advice = f" A patch is {side:.0f} µm wide and must lie {OVERLAP:.0%} in one class, so mark wider areas."
    lost = [each.name for each in project.marked_classes() if each not in {key[1] for key in groups}]
    if lost and groups:
        log.warning("Left out, for want of patches: %s.%s", ", ".join(lost), advice)
    return (yield from _read(groups, None, recipe, advice))


def _marked_points(entry: MarkedSlide, slide: Slide, recipe: Recipe) -> dict[int, np.ndarray]:
    """Centres of patches that lie enough in one class and overlap by half at most, and of clicked ones."""
    step = _downsample(slide, recipe) * recipe.patch_px / SAMPLES
    found: dict[int, list[np.ndarray]] = {}
    for piece in Box.of_shape(shape_at(slide.shape, step)).split(PIECE):
        for class_id, corners in _covered(entry.painting, piece, step).items():
            found.setdefault(class_id, []).append(corners[:, ::-1] * step)
    for region in (each for each in entry.painting.regions if each.clicked):
        found.setdefault(region.class_id, []).append(np.array(region.shape.centroid.coords))
    points = {class_id: np.vstack(parts) for class_id, parts in found.items()}
    return {
        key: each[Box.of_shape(slide.shape).holds(each[:, 1], each[:, 0])] for key, each in points.items()
    }


def _covered(painting: Painting, piece: Box, step: float) -> dict[int, np.ndarray]:
    frame, found = piece.grow(SAMPLES), {}
    labels = painting.rasterise(frame, step)
    for class_id in np.flatnonzero(np.bincount(labels.ravel())[1:]) + 1:
        share = ndimage.uniform_filter((labels == class_id).astype(np.float32), SAMPLES)[piece.within(frame)]
        corners = np.argwhere(share >= OVERLAP)
        corners = corners[np.argsort(-share[*corners.T], kind="stable")]
        _, best = np.unique(corners // (SAMPLES // 2) @ (PIECE, 1), return_index=True)
        found[int(class_id)] = corners[best] + (piece.top, piece.left)
    return found


def _read(groups: Groups, mpp: float | None, recipe: Recipe, advice: str = "") -> Steps[PatchSet]:
    sizes: dict[TissueClass, int] = {}
    for (_, tissue_class), places in groups.items():
        sizes[tissue_class] = sizes.get(tissue_class, 0) + len(places)
    classes = [each for each, size in sizes.items() if size > 1]
    if len(classes) < 2:
        raise TooFewClassesError(f"Training needs two or more classes with several patches each.{advice}")
    if single := [each.name for each in sizes if each not in classes]:
        log.warning("Left out, with one patch only: %s.", ", ".join(single))
    groups = {key: places for key, places in groups.items() if key[1] in classes}
    side = round(JITTER * recipe.patch_px)
    wanted = [
        min(len(places), recipe.patches_per_slide) if slide else len(places)
        for (slide, _), places in groups.items()
    ]
    quotas = share_evenly(wanted, TRAINING_PATCH_BYTES // (3 * side * side))
    chosen = [
        each[at]
        for each, quota in zip(groups.values(), quotas, strict=True)
        for at in spread_out(len(each), quota)
    ]
    pixels = np.empty((len(chosen), side, side, 3), np.uint8)

    def read(index: int) -> None:
        source, x, y = chosen[index]
        slide = open_slide(source, mpp) if isinstance(source, Path) else source
        downsample = _downsample(slide, recipe)
        middle = np.array(slide.shape) / 2 if x is None or y is None else np.array([y, x])
        top, left = np.round(middle / downsample - side / 2).astype(int).tolist()
        pixels[index] = slide.read(Box(top, left, top + side, left + side), downsample, mirror=True)

    for start in range(0, len(chosen), READ_AT_ONCE):
        yield Progress("Reading patches", start, len(chosen))
        list(workers().map(read, range(start, min(start + READ_AT_ONCE, len(chosen)))))
    return PatchSet(
        pixels,
        np.repeat([classes.index(each) for _, each in groups], quotas),
        np.repeat([slide for slide, _ in groups], quotas),
        tuple(each.name for each in classes),
    )


def _downsample(slide: Slide, recipe: Recipe) -> float:
    """The very one at which the trained embedder will see this slide."""
    return slide.grid.cell_px / round(CELL_UM / recipe.mpp)
