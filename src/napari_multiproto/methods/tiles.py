"""Tile classes from k-means prototypes."""

from collections.abc import Mapping, Sequence
from itertools import islice, product
from pathlib import Path

import numpy as np

from ..annotations.classes import TissueClass, require_two_classes
from ..annotations.marks import Painting
from ..embedding.embedder import Embedder
from ..embedding.features import SlideFeatures
from ..embedding.patches import embed_patches
from ..embedding.scheduling import Focus, blocks_in_view, in_view_first
from ..geometry import Block, Box
from ..mask import NO_TISSUE, PENDING, ArrayMask
from ..model import Model
from ..progress import Progress, Steps
from ..project import Project
from ..prototypes.fitting import ClassSummary, Prototypes, fit_prototypes, load_k_means, support_arrays
from ..prototypes.supports import choose_supports, share_evenly, spread_out
from ..prototypes.tiles import TileLabeller, TileWindows
from ..settings import SUPPORTS_PER_CLASS, Settings
from ..slide import Slide
from ..workspace import Workspace
from .method import Method

PREVIEW_BLOCKS = 2  # for each class
LABEL_BATCH_BLOCKS = 96

Supports = dict[int, dict[SlideFeatures, np.ndarray]]
"""For each class id and slide, the flat indices of the cells at the centres of its support tiles."""


class Tiles(Method):
    def fit(self, project: Project, workspace: Workspace) -> Steps[Model]:
        return (yield from _fit(project, (yield from _supports(project, workspace)), workspace))

    def label(
        self,
        model: Model,
        slide: Slide,
        painting: Painting,
        workspace: Workspace,
        focus: Focus | None,
        region: Box | None = None,
    ) -> Steps[ArrayMask]:
        features = yield from workspace.features(slide, model.settings.embedder)
        blocks = features.tissue_blocks
        if region:
            wanted = features.grid.blocks_under(region).grow(1)
            blocks = [block for block in blocks if wanted.holds(*block)]
        return (yield from _label(model, features, blocks, painting, focus))

    def preview(self, project: Project, slide: Slide, workspace: Workspace, focus: Focus) -> Steps[None]:
        """Long strokes on a cold slide would take a while to embed, so start from a few of their blocks."""
        features = yield from workspace.features(slide, project.settings.embedder)
        if not features.is_all_embedded and (
            sample := _quick_sample((yield from _supports(project, workspace)))
        ):
            rough = yield from _fit(project, sample, workspace)
            ready = [block for block in features.tissue_blocks if features.in_memory(block)]
            yield from _label(rough, features, ready, project.entry(slide).painting, focus)

    def prepare(
        self, settings: Settings, slide: Slide, workspace: Workspace, focus: Focus | None
    ) -> Steps[None]:
        features = yield from workspace.features(slide, settings.embedder)
        load_k_means()
        done = 0
        for blocks in features.load(in_view_first(features.tissue_blocks, features.grid, focus)):
            done += len(blocks)
            yield Progress("Embedding the slide", done, len(features.tissue_blocks))

    def fit_patches(
        self,
        patches: Mapping[TissueClass, Sequence[Path]],
        mpp: float | None,
        settings: Settings,
        workspace: Workspace,
    ) -> Steps[Model]:
        embedder = yield from workspace.embedder(settings.embedder)
        summaries = {}
        for tissue_class, paths in patches.items():
            chosen = [paths[index] for index in spread_out(len(paths), SUPPORTS_PER_CLASS)]
            # Tissue has no up: where supports are few, turned copies teach the metric so.
            turns = min(SUPPORTS_PER_CLASS // len(chosen), 4)
            vectors = yield from embed_patches(chosen, mpp, embedder, turns)
            summaries[tissue_class.id] = ClassSummary.of(np.vstack(list(vectors)), settings.k)
        return _model(tuple(patches), summaries, settings, embedder)

    def classify_patches(
        self, model: Model, paths: Sequence[Path], mpp: float | None, workspace: Workspace
    ) -> Steps[tuple[np.ndarray, np.ndarray]]:
        embedder = yield from workspace.embedder(model.settings.embedder)
        vectors = yield from embed_patches(paths, mpp, embedder)
        return Prototypes.from_arrays(model.arrays).classify(vectors[:, 0])


def _label(
    model: Model, features: SlideFeatures, blocks: list[Block], painting: Painting, focus: Focus | None
) -> Steps[ArrayMask]:
    """Label the cells of some blocks, those already in memory first."""
    grid = features.grid
    labeller = TileLabeller(features, Prototypes.from_arrays(model.arrays), model.settings.tile_um)
    painted = painting.rasterise(Box.of_shape(grid.shape), grid.cell_px)
    mask = ArrayMask(np.where(features.tissue & (painted == NO_TISSUE), PENDING, painted), grid.cell_px)

    def write(batch: list[Block]) -> None:
        for block, labels in zip(batch, labeller.label(batch), strict=True):
            place = grid.cells_of(block).slices
            np.copyto(mask.labels[place], labels, where=painted[place] == NO_TISSUE)

    total = len(blocks)
    ready = {block for block in blocks if features.in_memory(block)}
    queue = in_view_first(sorted(ready), grid, focus)
    size = min(max(blocks_in_view(grid, focus).area, 1), LABEL_BATCH_BLOCKS)
    while batch := list(islice(queue, size)):
        size = LABEL_BATCH_BLOCKS
        labeller.score(sorted(_with_neighbours(batch) & ready))
        write(batch)
        yield Progress("Classifying", len(labeller.scored), total, mask)
    waiting = [block for block in blocks if block not in ready]
    for batch in features.load(in_view_first(waiting, grid, focus)):
        if batch:
            labeller.score(batch)
            write(sorted(_with_neighbours(batch) & labeller.scored))
        yield Progress("Classifying", len(labeller.scored), total, mask if labeller.scored else None)
    return mask


def _with_neighbours(blocks: list[Block]) -> set[Block]:
    return {
        (row + down, column + across)
        for row, column in blocks
        for down, across in product((-1, 0, 1), repeat=2)
    }


def _supports(project: Project, workspace: Workspace) -> Steps[Supports]:
    """Each class's budget is shared evenly between the slides, and on each between its marks."""
    groups: dict[int, dict[SlideFeatures, list[np.ndarray]]] = {}
    for entry in (each for each in project.slides if each.painting.regions):
        features = yield from workspace.features(workspace.slide(entry), project.settings.embedder)
        everywhere = Box.of_shape(features.grid.shape)
        for region in entry.painting.regions:
            if len(cells := region.pixels(everywhere, features.grid.cell_px)):
                groups.setdefault(region.class_id, {}).setdefault(features, []).append(cells)
    require_two_classes([each for each in project.classes if each.id in groups])
    supports: Supports = {}
    for class_id, slides in sorted(groups.items()):
        budgets = share_evenly([sum(map(len, regions)) for regions in slides.values()], SUPPORTS_PER_CLASS)
        supports[class_id] = {
            features: choose_supports(regions, budget)
            for (features, regions), budget in zip(slides.items(), budgets, strict=True)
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


def _fit(project: Project, supports: Supports, workspace: Workspace) -> Steps[Model]:
    settings, summaries = project.settings, {}
    for class_id, slides in supports.items():
        slot, inputs = (
            ("summary", class_id),
            (settings, *((each.key, cells.tobytes()) for each, cells in slides.items())),
        )
        if not (summary := workspace.kept(slot, inputs)):
            vectors = []
            for features, cells in slides.items():
                windows = TileWindows(features, cells, settings.tile_um)
                needed, done = windows.blocks, 0
                for batch in features.load(needed):
                    done += len(batch)
                    yield Progress("Embedding the strokes", done, len(needed))
                vectors.append(windows.vectors())
            summary = workspace.put(slot, inputs, ClassSummary.of(np.vstack(vectors), settings.k))
        summaries[class_id] = summary
    classes = tuple(each for each in project.classes if each.id in summaries)
    return _model(classes, summaries, settings, (yield from workspace.embedder(settings.embedder)))


def _model(
    classes: tuple[TissueClass, ...],
    summaries: dict[int, ClassSummary],
    settings: Settings,
    embedder: Embedder,
) -> Model:
    prototypes = fit_prototypes(summaries)
    return Model(classes, settings, embedder.weights.sha256, prototypes.arrays() | support_arrays(summaries))
