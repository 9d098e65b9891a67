"""The default pixel method."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
import shapely

from ..annotations.classes import TissueClass
from ..annotations.raster import Region
from ..embedding.embedder import Embedder
from ..embedding.scheduling import BlockWork, Focus, blocks_holding, blocks_in_view, in_view_first
from ..geometry import Block, Box
from ..model import Model, Profile
from ..polarnet.head import feature_scales, fit_head
from ..polarnet.segmenter import Segmenter
from ..polarnet.sites import SITES_PER_CELL, SiteFeatures
from ..polarnet.supports import RegionSample, pooled_vectors, sample_block, sites_under
from ..progress import Progress, Steps, drain
from ..project import Project
from ..prototypes.classifier import Classifier
from ..prototypes.fitting import Summaries, fit_metric, load_k_means, pooled_context
from ..prototypes.novelty import fit_novelty
from ..prototypes.supports import sample_evenly, share_evenly
from ..settings import BLOCK_CELLS, SITE_SUPPORTS_PER_CLASS, Settings
from ..slide import Slide, open_slide
from ..threads import one_core
from ..workspace import Workspace
from .few_shot import Examples, FewShot, Marked, evidence_of
from .pixels import PixelMethod, Segment, patches_as_slides

PREVIEW_ABOVE_REGIONS = 4
KEPT_BLOCKS = 100  # a view with more than this many is too wide to keep in memory

Samples = WeakKeyDictionary[Region, list[RegionSample]]


class PolarNet(PixelMethod, FewShot):
    survey_blocks = 16

    def examples(
        self, marked: Marked, settings: Settings, workspace: Workspace, slot: Hashable
    ) -> Steps[dict[int, Examples]]:
        """Warm after a stroke: only its own region is sampled."""
        samples: dict[int, dict[str, list[RegionSample]]] = {}
        evidence: dict[int, float] = {}
        for entry, regions in marked:
            features, known = yield from _samples(workspace.slide(entry), settings, workspace)
            yield from _sample([each for each in regions if each not in known], features, known)
            for class_id in {each.class_id for each in regions if known[each]}:
                own = [each for each in regions if each.class_id == class_id and known[each]]
                samples.setdefault(class_id, {})[entry.fingerprint] = [
                    part for each in own for part in known[each]
                ]
                evidence[class_id] = evidence.get(class_id, 0) + evidence_of(own, features.slide)
        return {
            class_id: workspace.keep(
                ("sites", slot, class_id),
                tuple(part for parts in slides.values() for part in parts),
                partial(_joined, slides, evidence[class_id]),
            )
            for class_id, slides in sorted(samples.items())
        }

    def vectors_at(
        self, slide: Slide, cells: np.ndarray, settings: Settings, workspace: Workspace
    ) -> Steps[np.ndarray]:
        features = yield from _site_features(slide, settings, workspace)
        blocks, block_of_cell = slide.grid.blocks_of(cells)
        rows, columns = np.array(np.divmod(cells, slide.grid.shape[1])) * SITES_PER_CELL + SITES_PER_CELL // 2
        found: dict[Block, np.ndarray] = {}

        def pool(batch: Sequence[Block]) -> None:
            chosen = block_of_cell == blocks.index(batch[0])
            with one_core():
                found[batch[0]] = pooled_vectors(features, batch[0], rows[chosen], columns[chosen])

        for _ in BlockWork(pool, 1).run(blocks, lambda block: False):
            yield Progress("Looking at the slide", len(found), len(blocks))
        return np.vstack([found[block] for block in blocks])[
            np.argsort(np.argsort(block_of_cell, kind="stable"))
        ]

    def patch_summaries(
        self,
        patches: Mapping[TissueClass, Sequence[Path]],
        mpp: float | None,
        settings: Settings,
        workspace: Workspace,
    ) -> Steps[Summaries]:
        marked = [(each, each.painting.regions) for each in patches_as_slides(patches, mpp)]
        examples = yield from self.examples(marked, settings, workspace, "patches")
        return {class_id: each.summary(settings.k) for class_id, each in examples.items()}

    def patch_vectors(
        self, paths: Sequence[Path], mpp: float | None, settings: Settings, workspace: Workspace
    ) -> Steps[np.ndarray]:
        """Of each patch's middle."""
        vectors: list[np.ndarray] = []
        for path in paths:
            yield Progress("Embedding patches", len(vectors), len(paths))
            slide = open_slide(path, mpp)
            middle = np.array([slide.grid.cell_at(slide.shape[1] / 2, slide.shape[0] / 2)])
            vectors.append(drain(self.vectors_at(slide, middle, settings, Workspace(workspace.device))))
        return np.vstack(vectors)

    def train(self, classes: Summaries, embedder: Embedder) -> Profile:
        metric = fit_metric(classes, feature_scales(classes, embedder.stage_widths))
        head, history = fit_head(classes, metric)
        novelty = fit_novelty(classes, is_calibrated=embedder.source.is_default)
        return Classifier(head, metric, novelty).arrays() | {"history": history}

    def preview(self, project: Project, slide: Slide, workspace: Workspace, focus: Focus) -> Steps[None]:
        """With many strokes still to embed, segment the view from the one of each class that is nearest."""
        _, known = yield from _samples(slide, project.settings, workspace)
        painting, view = project.entry(slide).painting, focus() or Box.of_shape(slide.shape)
        middle = shapely.Point((view.left + view.right) / 2, (view.top + view.bottom) / 2)
        sampled_classes, postponed = {each.class_id for each in painting.regions if each in known}, set()
        for region in sorted(
            (each for each in painting.regions if each not in known),
            key=lambda each: each.shape.distance(middle),
        ):
            if region.class_id in sampled_classes:
                postponed.add(region)
            sampled_classes.add(region.class_id)
        if len(postponed) <= PREVIEW_ABOVE_REGIONS:
            return
        marked = [
            (entry, [each for each in entry.painting.regions if each not in postponed])
            for entry in project.slides
        ]
        settings = replace(project.settings, unsure=0)  # so few supports would make tissue flash up as Unsure
        examples = yield from self.examples(
            [each for each in marked if each[1]], settings, workspace, "preview"
        )
        if len(examples) > 1:  # a class's nearest stroke may be off the slide
            summaries = {class_id: each.summary(settings.k) for class_id, each in examples.items()}
            rough = yield from self.model(project.classes, summaries, settings, workspace)
            near = Box.of_tile(int(middle.y), int(middle.x), 1, 1).grow(2 * BLOCK_CELLS * slide.grid.cell_px)
            yield from self.label(rough, slide, painting, workspace, focus, view.clip(near))

    def segmenter(
        self, model: Model, slide: Slide, workspace: Workspace, focus: Focus | None
    ) -> Steps[Segment]:
        def in_view(block: Block) -> bool:
            view = blocks_in_view(slide.grid, focus).grow(1)
            return bool(focus and view.area <= KEPT_BLOCKS and view.holds(*block))

        features = yield from _site_features(slide, model.settings, workspace)
        return Segmenter(
            features, (yield from self.classifier(model, workspace)), model.settings.unsure, in_view
        )

    def prepare(
        self, settings: Settings, slide: Slide, workspace: Workspace, focus: Focus | None
    ) -> Steps[None]:
        features = yield from _site_features(slide, settings, workspace)
        load_k_means()
        blocks = islice(in_view_first(sorted(features.blocks), slide.grid, focus), KEPT_BLOCKS)
        work, done = BlockWork[Block](lambda batch: list(features.once.each(batch, features.packed)), 1), 0
        for batch in work.run(blocks, lambda block: False):
            done += len(batch)
            yield Progress("Embedding the view", done, min(len(features.blocks), KEPT_BLOCKS))


def _site_features(slide: Slide, settings: Settings, workspace: Workspace) -> Steps[SiteFeatures]:
    tissue = yield from workspace.tissue(slide)
    embedder = yield from workspace.embedder(settings.embedder)
    return workspace.keep(
        ("sites", slide.fingerprint),
        (slide.grid, embedder, settings.icc),
        lambda: SiteFeatures(
            slide.in_colours(settings.icc), set(blocks_holding(tissue.reach)), embedder, workspace.memory
        ),
    )


def _samples(slide: Slide, settings: Settings, workspace: Workspace) -> Steps[tuple[SiteFeatures, Samples]]:
    features = yield from _site_features(slide, settings, workspace)
    return features, workspace.keep(("samples", slide.fingerprint), features, Samples)


def _joined(slides: Mapping[str, Sequence[RegionSample]], evidence: float) -> Examples:
    """A class's budget is shared evenly between the slides, and on each between its samples."""
    sizes = [sum(len(part.supports) for part in parts) for parts in slides.values()]
    shares = list(zip(slides.values(), share_evenly(sizes, SITE_SUPPORTS_PER_CLASS), strict=True))
    return Examples(
        np.vstack([sample_evenly([part.supports for part in parts], budget) for parts, budget in shares]),
        np.repeat(list(slides), [budget for _, budget in shares]),
        np.vstack([sample_evenly([part.places for part in parts], budget) for parts, budget in shares]),
        evidence,
        pooled_context([part.context for parts in slides.values() for part in parts]),
    )


def _sample(regions: list[Region], features: SiteFeatures, known: Samples) -> Steps[None]:
    """Sample regions on the worker threads, a block at a time so that each is embedded once."""
    plans = {region: sites_under(region, features) for region in regions}
    by_block: dict[Block, list[Region]] = {}
    for region, plan in plans.items():
        for block in plan:
            by_block.setdefault(block, []).append(region)
    found: dict[tuple[Region, Block], RegionSample] = {}

    def sample(batch: Sequence[Block]) -> None:
        for block in batch:
            for region in by_block[block]:
                found[region, block] = sample_block(features, block, *plans[region][block])

    done = 0
    try:
        for batch in BlockWork[Block](sample, 1).run(sorted(by_block), lambda block: False):
            done += len(batch)
            yield Progress("Embedding the strokes", done, len(by_block))
    finally:  # a job that a new stroke cancels leaves what it has to the next
        for region, plan in plans.items():
            if all((region, block) in found for block in plan):
                known[region] = [found[region, block] for block in plan]
