"""The tiles under the marks, and their vectors. What a stroke leaves as it was is not worked out again."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import attrgetter

import numpy as np

from ..annotations.raster import Region
from ..embedding.features import SlideFeatures
from ..progress import Progress, Steps
from ..prototypes.supports import choose_supports, share_evenly, spread_out
from ..prototypes.tiles import TileWindows
from ..settings import SUPPORTS_PER_CLASS, Settings
from ..workspace import Workspace
from .few_shot import Examples, Marked, evidence_of

PREVIEW_BLOCKS = 2  # for each class


@dataclass(frozen=True)
class Supports:
    """One class's."""

    cells: dict[SlideFeatures, np.ndarray]  # at the tiles' centres, as flat indices in rising order
    evidence: float


def supports_under(
    marked: Marked, settings: Settings, workspace: Workspace, slot: Hashable
) -> Steps[dict[int, Supports]]:
    """By class id, in rising order."""
    regions, class_of = dict[int, dict[SlideFeatures, tuple[Region, ...]]](), attrgetter("class_id")
    for entry, counted in marked:
        features = yield from workspace.features(workspace.slide(entry), settings)
        for class_id, own in groupby(sorted(counted, key=class_of), class_of):
            regions.setdefault(class_id, {})[features] = tuple(own)
    chosen = {
        class_id: workspace.keep(("supports", slot, class_id), tuple(own.items()), partial(_chosen, own))
        for class_id, own in sorted(regions.items())
    }
    return {class_id: each for class_id, each in chosen.items() if each.cells}


def _chosen(regions: Mapping[SlideFeatures, tuple[Region, ...]]) -> Supports:
    """The budget is shared evenly between the slides, and on each between the marks that lie on it."""
    groups = {
        features: {
            each: cells for each in own if len(cells := each.pixels(features.grid.box, features.grid.cell_px))
        }
        for features, own in regions.items()
    }
    budgets = share_evenly([sum(map(len, each.values())) for each in groups.values()], SUPPORTS_PER_CLASS)
    supports = {
        features: choose_supports([*each.values()], budget)
        for (features, each), budget in zip(groups.items(), budgets, strict=True)
        if budget
    }
    return Supports(supports, sum(evidence_of([*groups[each]], each.slide) for each in supports))


def quick_sample(classes: Mapping[int, Supports]) -> dict[int, Supports] | None:
    """The supports that need next to no embedding, or None if that is nearly all of them."""
    sample, skipped = {class_id: replace(each, cells={}) for class_id, each in classes.items()}, 0
    for class_id, supports in classes.items():
        for features, cells in supports.cells.items():
            pieces, piece_of_cell = features.pieces_of(cells)
            cold = [index for index, piece in enumerate(pieces) if not features.is_embedded(piece)]
            left_out = np.delete(cold, spread_out(len(cold), PREVIEW_BLOCKS))
            sample[class_id].cells[features] = cells[~np.isin(piece_of_cell, left_out)]
            skipped += len(left_out)
    return sample if skipped > 4 * PREVIEW_BLOCKS else None


def examples_of(
    classes: Mapping[int, Supports], settings: Settings, workspace: Workspace, slot: Hashable
) -> Steps[dict[int, Examples]]:
    examples = {}
    for class_id, supports in classes.items():
        place, slides = ("tiles", slot, class_id), supports.cells
        inputs = settings.tile_um, supports.evidence, *((each.key, slides[each].tobytes()) for each in slides)
        if not (rows := workspace.kept(place, inputs)):
            vectors = []
            for features, cells in slides.items():
                vectors.append((yield from _kept_vectors(features, cells, settings, workspace, place)))
            rows = Examples(
                np.vstack(vectors),
                np.repeat([each.slide.fingerprint for each in slides], [*map(len, vectors)]),
                np.vstack([each.grid.centres(cells) for each, cells in slides.items()]),
                supports.evidence,
            )
        examples[class_id] = workspace.put(place, inputs, rows)
    return examples


def _kept_vectors(
    features: SlideFeatures, cells: np.ndarray, settings: Settings, workspace: Workspace, slot: Hashable
) -> Steps[np.ndarray]:
    """Only the cells that are new to `slot` are looked up: the others' blocks may have left memory."""
    place, inputs = (slot, features.slide.fingerprint), (features.key, settings.tile_um)
    known, parts = workspace.kept(place, inputs) or (cells[:0], [])
    if len(fresh := np.setdiff1d(cells, known, assume_unique=True)):
        found = yield from tile_vectors(features, fresh, settings, "Embedding the strokes")
        known, parts = np.append(known, fresh), [*parts, found]
    order = np.argsort(known)
    vectors = np.vstack(parts)[order[np.searchsorted(known, cells, sorter=order)]]
    workspace.put(place, inputs, (cells, [vectors]))
    return vectors


def tile_vectors(
    features: SlideFeatures, cells: np.ndarray, settings: Settings, stage: str
) -> Steps[np.ndarray]:
    windows, done = TileWindows(features, cells, settings.tile_um), 0
    for batch in features.load(windows.pieces):
        done += len(batch)
        yield Progress(stage, done, len(windows.pieces))
    if features.slide.damage.tiles:  # loading has taken those out of the tissue
        windows = TileWindows(features, cells, settings.tile_um)
    return windows.vectors().astype(np.float32)
