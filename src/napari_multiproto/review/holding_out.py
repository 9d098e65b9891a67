"""Testing a project's supports on fits that saw neither them nor their neighbours."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import shapely
from scipy import sparse
from scipy.spatial import KDTree

from ..errors import TooFewClassesError
from ..export.accuracy import Accuracy
from ..methods.few_shot import Examples
from ..methods.profiles import Profiles
from ..progress import Progress, Steps
from ..prototypes.classifier import Classifier
from ..settings import CELL_UM

FOLDS = 5


@dataclass(frozen=True, eq=False)
class SupportTable:
    """Every support of a project, one a row."""

    vectors: np.ndarray
    slides: np.ndarray
    places: np.ndarray
    class_ids: np.ndarray
    scanners: np.ndarray

    @classmethod
    def of(cls, examples: Mapping[str, Mapping[int, Examples]]) -> "SupportTable":
        """From examples by scanner and class id."""
        parts = [(scanner, *each) for scanner, classes in examples.items() for each in classes.items()]
        if not parts:
            raise TooFewClassesError("Nothing is marked yet. Brush or click some supports first.")
        scanners, ids, rows = zip(*parts, strict=True)
        sizes = [len(each.vectors) for each in rows]
        return cls(
            np.vstack([each.vectors for each in rows]).astype(np.float32),
            np.concatenate([each.slides for each in rows]),
            np.vstack([each.places for each in rows]),
            np.repeat(ids, sizes),
            np.repeat(scanners, sizes),
        )


def support_table(profiles: Profiles) -> Steps[SupportTable]:
    examples = {}
    for scanner in profiles.project.marked_scanners:
        examples[scanner] = yield from profiles.examples(scanner)
    return SupportTable.of(examples)


def cross_validate(profiles: Profiles) -> Steps[Accuracy]:
    """By whole slides where two classes are each on several, and otherwise by whole strokes."""
    table, classes = (yield from support_table(profiles)), profiles.project.marked_classes()
    if sum(len({*table.slides[table.class_ids == each.id]}) > 1 for each in classes) > 1:
        slides, slide_of_row = np.unique(table.slides, return_inverse=True)
        chances = yield from held_out_chances(profiles, table, slide_of_row % FOLDS, whole_slides=True)
        basis = f"Each of {len(slides)} slides was held out whole. A class needs to be marked on two."
    else:
        chances = yield from held_out_chances(profiles, table, stroke_folds(profiles, table))
        basis = (
            "Whole strokes were held out, with all that lies near them. A class needs two that are apart. "
            "Expect less on other slides."
        )
    return Accuracy.of(classes, table.class_ids, chances.argmax(1), basis)


def stroke_groups(profiles: Profiles, table: SupportTable) -> np.ndarray:
    """A number for each row's stroke. A class's strokes that nearly touch count as one."""
    groups = np.zeros(len(table.slides), int)
    for entry in profiles.project.slides:
        for class_id in np.unique(table.class_ids[on_slide := table.slides == entry.fingerprint]):
            shapes = [each.shape for each in entry.painting.regions if each.class_id == class_id]
            tree, rows = shapely.STRtree(shapes), on_slide & (table.class_ids == class_id)
            pairs = tree.query(shapes, "dwithin", _reach_px(profiles, entry.fingerprint))
            _, group = sparse.csgraph.connected_components(sparse.coo_array((np.ones(pairs.shape[1]), pairs)))
            groups[rows] = groups.max() + 1 + group[tree.nearest(shapely.points(table.places[rows]))]
    return groups


def stroke_folds(profiles: Profiles, table: SupportTable) -> np.ndarray:
    """A fold for each row. A class's strokes take turns."""
    groups = stroke_groups(profiles, table)
    for turn, class_id in enumerate(np.unique(table.class_ids)):
        rows = table.class_ids == class_id
        groups[rows] = np.unique(groups[rows], return_inverse=True)[1] + turn
    return groups % FOLDS


def held_out_chances(
    profiles: Profiles, table: SupportTable, folds: np.ndarray, *, whole_slides: bool = False
) -> Steps[np.ndarray]:
    """Each row's probabilities by class id: all 0 where its fold is negative or holds all its class."""
    chances, k = np.zeros((len(folds), 256), np.float32), profiles.settings.k
    for fold in np.unique(folds[folds >= 0]):
        yield Progress("Testing on held-out supports", int(fold), int(folds.max()) + 1)
        for scanner in np.unique(table.scanners[folds == fold]).tolist():
            marked = {}
            for name, classes in (yield from profiles.examples_for(scanner)).items():
                kept = {
                    class_id: ~_is_near(profiles, each, table, folds == fold, whole_slides)
                    for class_id, each in classes.items()
                }
                marked[name] = {
                    each: classes[each].only(rows).summary(k) for each, rows in kept.items() if rows.any()
                }
            unlabelled = (
                (yield from profiles.unlabelled(scanner)) if len(profiles.project.scanners) > 1 else None
            )
            with suppress(TooFewClassesError):
                classifier = Classifier.from_arrays((yield from profiles.fit(scanner, marked, unlabelled)))
                rows = (
                    (folds == fold)
                    & (table.scanners == scanner)
                    & np.isin(table.class_ids, classifier.class_ids)
                )
                chances[np.ix_(rows, classifier.class_ids)] = classifier.probabilities(table.vectors[rows])
    return chances


def _is_near(
    profiles: Profiles, examples: Examples, table: SupportTable, held: np.ndarray, whole_slides: bool
) -> np.ndarray:
    near = np.isin(examples.slides, table.slides[held])
    for slide in [] if whole_slides else np.unique(examples.slides[near]):
        rows, tree = examples.slides == slide, KDTree(table.places[held & (table.slides == slide)])
        near[rows] = tree.query(examples.places[rows], p=np.inf)[0] <= _reach_px(profiles, slide)
    return near


def _reach_px(profiles: Profiles, fingerprint: str) -> float:
    """Tiles closer than this overlap, or see the same pixels at their rims."""
    grid = profiles.workspace.slide(profiles.project.entry_by(fingerprint)).grid
    return (profiles.settings.tile_um / CELL_UM + 1) * grid.cell_px
