"""Patches to look at: a class's supports, those nearest to a place, and those worth a click."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .. import pipeline
from ..geometry import Box
from ..methods.profiles import Profiles
from ..progress import Progress, Steps
from ..prototypes.adaptation import estimate_shift
from ..prototypes.classifier import Classifier
from ..prototypes.suggestions import suggest
from ..prototypes.supports import spread_out
from ..slide import Slide
from .holding_out import SupportTable, stroke_groups, support_table
from .mislabelled import rival_classes

THUMBNAIL_PX = 96
SHOWN_PER_GROUP, SHOWN_NEAREST, SHOWN_SUGGESTIONS = 12, 6, 12


@dataclass(frozen=True, eq=False)
class Patch:
    slide: str  # its fingerprint
    x: float
    y: float
    side: float  # in level-0 pixels
    class_id: int
    pixels: np.ndarray
    looks_like: int | None = None  # another class, for a support that may be mislabelled
    distance: float | None = None


class Group(NamedTuple):
    prototype: int | None  # None for the supports that may be mislabelled
    size: int
    patches: list[Patch]


class ClassDistance(NamedTuple):
    class_id: int
    distance: float  # to its nearest prototype, in standard deviations a feature
    probability: float


class Explanation(NamedTuple):
    patch: Patch  # with the predicted class, which may be Unsure
    classes: list[ClassDistance]  # the likeliest first
    nearest: list[Patch]


def suggestions(profiles: Profiles, slide: Slide) -> Steps[list[Patch]]:
    survey = yield from profiles.method.survey(slide, profiles.settings, profiles.workspace)
    scanner, classifier = yield from _classifier(profiles, slide)
    entry, own = profiles.project.entry(slide), {}
    if entry.painting.regions:
        own = {class_id: each.vectors for class_id, each in (yield from profiles.examples(scanner)).items()}
    rows = np.flatnonzero([not entry.painting.class_at(*place) for place in survey.places])
    if not len(rows):
        return []
    best = rows[suggest(classifier, survey.vectors[rows], own, 2 * SHOWN_SUGGESTIONS)]
    shown = _apart(profiles, survey.slides, survey.places, best, SHOWN_SUGGESTIONS)
    ids = classifier.classify(survey.vectors[shown]).class_ids.tolist()
    return [
        _patch(profiles, slide.fingerprint, survey.places[row], each)
        for row, each in zip(shown, ids, strict=True)
    ]


def support_groups(profiles: Profiles, class_id: int) -> Steps[tuple[dict[int, int], list[Group]]]:
    """How many supports of each class may be mislabelled; and one class's, those first, then by prototype."""
    table = yield from support_table(profiles)
    if (rivals := profiles.workspace.kept("rivals", profiles.project)) is None:
        rivals = profiles.workspace.put("rivals", profiles.project, (yield from _rivals(profiles, table)))
    own = table.class_ids == class_id
    prototypes, offsets = np.zeros(len(own), int), np.zeros(len(own))
    for scanner in np.unique(table.scanners[own]).tolist():
        classifier = yield from profiles.method.classifier(
            (yield from profiles.model([scanner])), profiles.workspace
        )
        rows = own & (table.scanners == scanner)
        distances = classifier.distances(table.vectors[rows])[:, classifier.prototypes.class_ids == class_id]
        prototypes[rows], offsets[rows] = distances.argmin(1), distances.min(1)
    groups = []
    for prototype in [None, *np.unique(prototypes[own]).tolist()]:
        yield Progress("Reading the supports")
        rows = np.flatnonzero(
            own & (rivals > 0 if prototype is None else (rivals == 0) & (prototypes == prototype))
        )
        shown = rows[np.argsort(offsets[rows])][
            spread_out(len(rows), SHOWN_PER_GROUP)
        ]  # most typical to least
        patches = [_support(profiles, table, row, looks_like=int(rivals[row]) or None) for row in shown]
        groups += [Group(prototype, len(rows), patches)] if patches else []
    return Counter(table.class_ids[rivals > 0].tolist()), groups


def explain(profiles: Profiles, slide: Slide, x: float, y: float) -> Steps[Explanation]:
    cell = np.array([slide.grid.cell_at(x, y)])
    vector = yield from profiles.method.vectors_at(slide, cell, profiles.settings, profiles.workspace)
    scanner, classifier = yield from _classifier(profiles, slide)
    (distances,), (chances,) = classifier.distances(vector), classifier.probabilities(vector)
    classes = [
        ClassDistance(each, float(distances[classifier.prototypes.class_ids == each].min()), chance)
        for each, chance in zip(classifier.class_ids.tolist(), chances.tolist(), strict=True)
    ]
    (predicted,) = classifier.classify(vector, profiles.settings.unsure).class_ids.tolist()
    nearest = []
    if profiles.project.marked_scanners:
        table = yield from support_table(profiles)
        points = classifier.metric.whiten(
            np.vstack([vector, (yield from _carried(profiles, table, scanner))])
        )
        apart = np.sqrt(((points[1:] - points[0]) ** 2).mean(1))
        for row in _apart(profiles, table.slides, table.places, np.argsort(apart), SHOWN_NEAREST):
            nearest.append(_support(profiles, table, row, distance=float(apart[row])))
    patch = _patch(profiles, slide.fingerprint, slide.grid.centres(cell)[0], predicted)
    return Explanation(patch, sorted(classes, key=lambda each: -each.probability), nearest)


def _rivals(profiles: Profiles, table: SupportTable) -> Steps[np.ndarray]:
    scanner = str(table.scanners[0])
    classifier = yield from profiles.method.classifier(
        (yield from profiles.model([scanner])), profiles.workspace
    )
    # Not whitened: the metric has learnt to overlook whatever sets a wrong stroke apart.
    points = ((yield from _carried(profiles, table, scanner)) / classifier.metric.spread).astype(np.float32)
    return rival_classes(points, table.class_ids, stroke_groups(profiles, table))


def _classifier(profiles: Profiles, slide: Slide) -> Steps[tuple[str, Classifier]]:
    model = yield from pipeline.fit(profiles.project, profiles.workspace, slide)
    return model.scanners[0], (yield from profiles.method.classifier(model, profiles.workspace))


def _carried(profiles: Profiles, table: SupportTable, scanner: str) -> Steps[np.ndarray]:
    """All supports as `scanner` would have seen them."""
    vectors, marked = table.vectors.copy(), (yield from profiles.summaries_for(scanner))
    for other in marked.keys() - {scanner}:
        if marked[other] and marked.get(scanner):
            scale, offset = estimate_shift(
                marked[other], marked[scanner], (yield from profiles.unlabelled(scanner))
            )
            vectors[table.scanners == other] = vectors[table.scanners == other] * scale + offset
    return vectors


def _apart(
    profiles: Profiles, slides: np.ndarray, places: np.ndarray, rows: Iterable[int], count: int
) -> list[int]:
    """The first of `rows` whose patches don't overlap."""
    chosen: list[int] = []
    for row in rows:
        grid = profiles.workspace.slide(profiles.project.entry_by(slides[row])).grid
        side = profiles.settings.patch_cells * grid.cell_px
        if not (
            (slides[chosen] == slides[row]) & (np.abs(places[chosen] - places[row]).max(1, initial=0) < side)
        ).any():
            chosen.append(row)
        if len(chosen) == count:
            break
    return chosen


def _support(
    profiles: Profiles,
    table: SupportTable,
    row: int,
    looks_like: int | None = None,
    distance: float | None = None,
) -> Patch:
    patch = _patch(profiles, str(table.slides[row]), table.places[row], int(table.class_ids[row]))
    return replace(patch, looks_like=looks_like, distance=distance)


def _patch(profiles: Profiles, fingerprint: str, place: np.ndarray, class_id: int) -> Patch:
    slide = profiles.workspace.slide(profiles.project.entry_by(fingerprint))
    (x, y), downsample = (
        place.tolist(),
        (side := profiles.settings.patch_cells * slide.grid.cell_px) / THUMBNAIL_PX,
    )
    row, column = round(y / downsample), round(x / downsample)
    return Patch(
        fingerprint,
        x,
        y,
        side,
        class_id,
        slide.read(Box(row, column, row, column).grow(THUMBNAIL_PX // 2), downsample),
    )
