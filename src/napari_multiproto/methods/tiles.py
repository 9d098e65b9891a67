"""Tile classes from k-means prototypes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from pathlib import Path

import numpy as np

from ..annotations.classes import TissueClass
from ..annotations.marks import Painting
from ..annotations.raster import Region
from ..embedding.embedder import Embedder
from ..embedding.features import SlideFeatures
from ..embedding.patches import embed_patches
from ..embedding.scheduling import Focus, blocks_in_view, in_view_first
from ..geometry import Block, Box
from ..mask import NO_TISSUE, PENDING, ArrayMask, in_255ths
from ..model import Model, Profile
from ..progress import Progress, Steps
from ..project import Project
from ..prototypes.classifier import Answers, Classifier
from ..prototypes.fitting import ClassSummary, Summaries, fit_metric, fit_prototypes, load_k_means
from ..prototypes.novelty import fit_novelty
from ..prototypes.supports import choose_supports, share_evenly, spread_out
from ..prototypes.tiles import TileLabeller, TileWindows
from ..settings import SUPPORTS_PER_CLASS, Settings
from ..slide import Slide
from ..threads import workers
from ..workspace import Workspace
from .few_shot import Examples, FewShot, Marked, evidence_of

PREVIEW_BLOCKS = 2  # for each class
LABEL_BATCH_BLOCKS = 96
LABEL_CHUNK_BLOCKS = 16  # stays in a core's cache

Regions = dict[int, dict[SlideFeatures, list[Region]]]
Supports = dict[int, dict[SlideFeatures, np.ndarray]]
"""For each class id and slide, the flat indices of the cells at the centres of its support tiles."""


class Tiles(FewShot):
    survey_blocks = 64

    def examples(
        self, marked: Marked, settings: Settings, workspace: Workspace, slot: Hashable
    ) -> Steps[dict[int, Examples]]:
        regions = yield from _regions(marked, settings, workspace)
        return (yield from _examples(regions, _supports(regions), settings, workspace, slot))

    def vectors_at(
        self, slide: Slide, cells: np.ndarray, settings: Settings, workspace: Workspace
    ) -> Steps[np.ndarray]:
        features = yield from workspace.features(slide, settings)
        return (yield from _tile_vectors(features, cells, settings, "Looking at the slide"))

    def train(self, classes: Summaries, embedder: Embedder) -> Profile:
        metric = fit_metric(classes)
        return Classifier(fit_prototypes(classes, metric), metric, fit_novelty(classes)).arrays()

    def label(
        self,
        model: Model,
        slide: Slide,
        painting: Painting,
        workspace: Workspace,
        focus: Focus | None,
        region: Box | None = None,
    ) -> Steps[ArrayMask]:
        features = yield from workspace.features(slide, model.settings)
        blocks = features.tissue_blocks
        if region:
            wanted = features.grid.blocks_under(region).grow(1)
            blocks = [block for block in blocks if wanted.holds(*block)]
        labeller = TileLabeller(features, (yield from self.classifier(model, workspace)), model.settings)
        return (yield from _label(labeller, features, blocks, painting, focus))

    def preview(self, project: Project, slide: Slide, workspace: Workspace, focus: Focus) -> Steps[None]:
        """Long strokes on a cold slide would take a while to embed, so start from a few of their blocks."""
        settings = project.settings
        features = yield from workspace.features(slide, settings)
        if features.is_all_embedded:
            return
        marked = [(each, each.painting.regions) for each in project.slides if each.painting.regions]
        regions = yield from _regions(marked, settings, workspace)
        if len(regions) > 1 and (sample := _quick_sample(_supports(regions))):
            examples = yield from _examples(regions, sample, settings, workspace, "preview")
            summaries = {class_id: each.summary(settings.k) for class_id, each in examples.items()}
            rough = Classifier.from_arrays(self.train(summaries, features.embedder))
            # So few supports would make tissue flash up as Unsure.
            labeller = TileLabeller(features, rough, replace(settings, unsure=0))
            ready = [block for block in features.tissue_blocks if features.in_memory(block)]
            yield from _label(labeller, features, ready, project.entry(slide).painting, focus)

    def prepare(
        self, settings: Settings, slide: Slide, workspace: Workspace, focus: Focus | None
    ) -> Steps[None]:
        features = yield from workspace.features(slide, settings)
        load_k_means()
        done = 0
        for blocks in features.load(in_view_first(features.tissue_blocks, features.grid, focus)):
            done += len(blocks)
            yield Progress("Embedding the slide", done, len(features.tissue_blocks))

    def patch_summaries(
        self,
        patches: Mapping[TissueClass, Sequence[Path]],
        mpp: float | None,
        settings: Settings,
        workspace: Workspace,
    ) -> Steps[Summaries]:
        embedder = yield from workspace.embedder(settings.embedder)
        summaries = {}
        for tissue_class, paths in patches.items():
            chosen = [paths[index] for index in spread_out(len(paths), SUPPORTS_PER_CLASS)]
            # Tissue has no up: where supports are few, turned copies teach the metric so.
            turns = min(SUPPORTS_PER_CLASS // len(chosen), 4)
            vectors = yield from embed_patches(chosen, mpp, embedder, turns, settings.icc)
            summaries[tissue_class.id] = ClassSummary.of(np.vstack(list(vectors)), settings.k, len(chosen))
        return dict(sorted(summaries.items()))

    def patch_vectors(
        self, paths: Sequence[Path], mpp: float | None, settings: Settings, workspace: Workspace
    ) -> Steps[np.ndarray]:
        embedder = yield from workspace.embedder(settings.embedder)
        return (yield from embed_patches(paths, mpp, embedder, 1, settings.icc))[:, 0]

    def classify_patches(
        self, model: Model, paths: Sequence[Path], mpp: float | None, workspace: Workspace
    ) -> Steps[Answers]:
        vectors = yield from self.patch_vectors(paths, mpp, model.settings, workspace)
        return (yield from self.classifier(model, workspace)).classify(vectors, model.settings.unsure)


def _label(
    labeller: TileLabeller,
    features: SlideFeatures,
    blocks: list[Block],
    painting: Painting,
    focus: Focus | None,
) -> Steps[ArrayMask]:
    """Label the cells of some blocks, those already in memory first."""
    grid, confidence = features.grid, np.zeros(features.grid.shape, np.uint8)
    painted = painting.on_cells(grid)
    is_open = painted == NO_TISSUE
    is_open &= features.tissue
    painted[is_open] = PENDING  # in place: on a large slide, fresh memory costs more than the arithmetic
    mask = ArrayMask(painted, grid.cell_px, confidence)

    def write(batch: list[Block]) -> None:
        ids, sureness = labeller.label(batch)
        for block, labels, levels in zip(batch, ids, in_255ths(sureness), strict=True):
            place = grid.cells_of(block).slices
            where = is_open[place]
            inside = Box.of_shape(where.shape).slices
            np.copyto(confidence[place], levels[inside], where=where)
            np.copyto(mask.labels[place], labels[inside], where=where)

    total = len(blocks)
    ready = {block for block in blocks if features.in_memory(block)}

    def in_chunks(work: Callable[[list[Block]], None], batch: list[Block]) -> None:
        chunks = [
            batch[start : start + LABEL_CHUNK_BLOCKS] for start in range(0, len(batch), LABEL_CHUNK_BLOCKS)
        ]
        # While the workers are embedding, a chunk would wait in their queue for longer than it takes.
        list(workers().map(work, chunks) if len(ready) == total and is_started else map(work, chunks))

    queue, is_started = in_view_first(sorted(ready), grid, focus), False
    size = min(max(blocks_in_view(grid, focus).area, 1), LABEL_BATCH_BLOCKS)
    while batch := list(islice(queue, size)):
        in_chunks(labeller.score, sorted((_with_neighbours(batch) & ready) - labeller.scored))
        in_chunks(write, batch)
        size, is_started = 2 * LABEL_BATCH_BLOCKS, True
        yield Progress("Classifying", len(labeller.scored), total, mask)
    waiting = [block for block in blocks if block not in ready]
    unscored = set(waiting)
    for batch in features.load(in_view_first(waiting, grid, focus)):
        if batch:
            labeller.score(batch)
            unscored.difference_update(batch)
            changed = sorted(_with_neighbours(batch) & labeller.scored)
            # With nobody watching, a block waits for its last neighbour and is labelled once.
            in_chunks(
                write, [each for each in changed if focus or unscored.isdisjoint(_with_neighbours([each]))]
            )
            for each in _with_neighbours(batch, 2) & labeller.scored:
                if unscored.isdisjoint(_with_neighbours([each], 2)):
                    labeller.forget(each)
        yield Progress("Classifying", len(labeller.scored), total, mask if labeller.scored else None)
    return mask


def _with_neighbours(blocks: list[Block], reach: int = 1) -> set[Block]:
    return {
        (row + down, column + across)
        for row, column in blocks
        for down, across in product(range(-reach, reach + 1), repeat=2)
    }


def _regions(marked: Marked, settings: Settings, workspace: Workspace) -> Steps[Regions]:
    """Those that lie on their slide."""
    regions: Regions = {}
    for entry, counted in marked:
        features = yield from workspace.features(workspace.slide(entry), settings)
        for region in (each for each in counted if len(_cells(each, features))):
            regions.setdefault(region.class_id, {}).setdefault(features, []).append(region)
    return dict(sorted(regions.items()))


def _cells(region: Region, features: SlideFeatures) -> np.ndarray:
    return region.pixels(features.grid.box, features.grid.cell_px)


def _supports(regions: Regions) -> Supports:
    """Each class's budget is shared evenly between the slides, and on each between its marks."""
    supports: Supports = {}
    for class_id, slides in regions.items():
        groups = {features: [_cells(each, features) for each in marks] for features, marks in slides.items()}
        budgets = share_evenly([sum(map(len, cells)) for cells in groups.values()], SUPPORTS_PER_CLASS)
        supports[class_id] = {
            features: choose_supports(cells, budget)
            for (features, cells), budget in zip(groups.items(), budgets, strict=True)
            if budget
        }
    return supports


def _quick_sample(supports: Supports) -> Supports | None:
    """The supports that need next to no embedding, or None if that is nearly all of them."""
    sample: Supports = {}
    skipped = 0
    for class_id, slides in supports.items():
        for features, cells in slides.items():
            blocks, block_of_cell = features.grid.blocks_of(cells)
            cold = [index for index, block in enumerate(blocks) if not features.is_embedded(block)]
            left_out = np.delete(cold, spread_out(len(cold), PREVIEW_BLOCKS))
            sample.setdefault(class_id, {})[features] = cells[~np.isin(block_of_cell, left_out)]
            skipped += len(left_out)
    return sample if skipped > 4 * PREVIEW_BLOCKS else None


def _examples(
    regions: Regions, supports: Supports, settings: Settings, workspace: Workspace, slot: Hashable
) -> Steps[dict[int, Examples]]:
    examples = {}
    for class_id, slides in supports.items():
        evidence = sum(evidence_of(regions[class_id][each], each.slide) for each in slides)
        keys = [(each.key, settings.tile_um, cells.tobytes()) for each, cells in slides.items()]
        if not (rows := workspace.kept(("tiles", slot, class_id), (evidence, *keys))):
            vectors = []
            for key, (features, cells) in zip(keys, slides.items(), strict=True):
                # Kept by slide too, since the other slides' embeddings may have left memory.
                place = "tiles", slot, class_id, features.slide.fingerprint
                if (part := workspace.kept(place, key)) is None:
                    part = yield from _tile_vectors(features, cells, settings, "Embedding the strokes")
                vectors.append(workspace.put(place, key, part))
            rows = Examples(
                np.vstack(vectors),
                np.repeat([each.slide.fingerprint for each in slides], [*map(len, vectors)]),
                np.vstack([each.grid.centres(cells) for each, cells in slides.items()]),
                evidence,
            )
        examples[class_id] = workspace.put(("tiles", slot, class_id), (evidence, *keys), rows)
    return examples


def _tile_vectors(
    features: SlideFeatures, cells: np.ndarray, settings: Settings, stage: str
) -> Steps[np.ndarray]:
    windows, done = TileWindows(features, cells, settings.tile_um), 0
    for batch in features.load(windows.blocks):
        done += len(batch)
        yield Progress(stage, done, len(windows.blocks))
    if features.slide.damage.tiles:  # loading has taken those out of the tissue
        windows = TileWindows(features, cells, settings.tile_um)
    return windows.vectors().astype(np.float32)
