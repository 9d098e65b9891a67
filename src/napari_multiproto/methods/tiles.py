"""Tile classes from k-means prototypes."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..annotations.classes import TissueClass
from ..annotations.marks import Painting
from ..embedding.embedder import Embedder
from ..embedding.patches import embed_patches
from ..embedding.scheduling import Focus, in_view_first
from ..geometry import Box
from ..mask import ArrayMask
from ..model import Model, Profile
from ..progress import Progress, Steps
from ..project import Project
from ..prototypes.classifier import Answers, Classifier
from ..prototypes.fitting import ClassSummary, Summaries, fit_metric, fit_prototypes, load_k_means
from ..prototypes.novelty import fit_novelty
from ..prototypes.supports import spread_out
from ..prototypes.tiles import TileLabeller
from ..settings import SUPPORTS_PER_CLASS, Settings
from ..slide import Slide
from ..workspace import Workspace
from .few_shot import Examples, FewShot, Marked
from .tile_labelling import label_blocks
from .tile_supports import examples_of, quick_sample, supports_under, tile_vectors


class Tiles(FewShot):
    survey_blocks = 64

    def examples(
        self, marked: Marked, settings: Settings, workspace: Workspace, slot: Hashable
    ) -> Steps[dict[int, Examples]]:
        supports = yield from supports_under(marked, settings, workspace, slot)
        return (yield from examples_of(supports, settings, workspace, slot))

    def vectors_at(
        self, slide: Slide, cells: np.ndarray, settings: Settings, workspace: Workspace
    ) -> Steps[np.ndarray]:
        features = yield from workspace.features(slide, settings)
        return (yield from tile_vectors(features, cells, settings, "Looking at the slide"))

    def train(self, classes: Summaries, embedder: Embedder) -> Profile:
        metric = fit_metric(classes)
        novelty = fit_novelty(classes, is_calibrated=embedder.source.is_default)
        return Classifier(fit_prototypes(classes, metric), metric, novelty).arrays()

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
        return (yield from label_blocks(labeller, features, blocks, painting, focus))

    def preview(self, project: Project, slide: Slide, workspace: Workspace, focus: Focus) -> Steps[None]:
        """Long strokes on a cold slide would take a while to embed, so start from a few of their blocks."""
        settings = project.settings
        features = yield from workspace.features(slide, settings)
        if features.is_all_embedded:
            return
        marked = [(each, each.painting.regions) for each in project.slides if each.painting.regions]
        supports = yield from supports_under(marked, settings, workspace, "preview")
        if len(supports) > 1 and (sample := quick_sample(supports)):
            examples = yield from examples_of(sample, settings, workspace, "preview")
            summaries = {class_id: each.summary(settings.k) for class_id, each in examples.items()}
            rough = Classifier.from_arrays(self.train(summaries, features.embedder))
            # So few supports would make tissue flash up as Unsure.
            labeller = TileLabeller(features, rough, replace(settings, unsure=0))
            ready = [block for block in features.tissue_blocks if features.in_memory(block)]
            yield from label_blocks(labeller, features, ready, project.entry(slide).painting, focus)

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
