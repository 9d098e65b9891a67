"""The default pixel method."""

from collections.abc import Sequence, Set
from itertools import islice
from weakref import WeakKeyDictionary

import numpy as np
import shapely

from ..annotations.classes import require_two_classes
from ..annotations.raster import Region
from ..embedding.scheduling import BlockWork, Focus, blocks_holding, blocks_in_view, in_view_first
from ..errors import TooFewClassesError
from ..geometry import Block, Box
from ..model import Model
from ..polarnet.head import feature_scales, fit_head
from ..polarnet.segmenter import Segmenter
from ..polarnet.sites import SiteFeatures
from ..polarnet.supports import RegionSample, sample_block, sites_under
from ..progress import Progress, Steps
from ..project import Project
from ..prototypes.fitting import ClassSummary, Prototypes, load_k_means, support_arrays
from ..prototypes.supports import sample_evenly
from ..settings import BLOCK_CELLS, SITE_SUPPORTS_PER_CLASS, Settings
from ..slide import Slide
from ..workspace import Workspace
from .pixels import PixelMethod, Segment

PREVIEW_ABOVE_REGIONS = 4
KEPT_BLOCKS = 100  # a view with more than this many is too wide to keep in memory

Samples = WeakKeyDictionary[Region, list[RegionSample]]


class PolarNet(PixelMethod):
    def fit(self, project: Project, workspace: Workspace) -> Steps[Model]:
        return (yield from self._fit(project, workspace, frozenset()))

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
        if len(postponed) > PREVIEW_ABOVE_REGIONS:
            try:
                rough = yield from self._fit(project, workspace, postponed)
            except TooFewClassesError:  # a class's nearest stroke is off the slide
                return
            near = Box.of_tile(int(middle.y), int(middle.x), 1, 1).grow(2 * BLOCK_CELLS * slide.grid.cell_px)
            yield from self.label(rough, slide, painting, workspace, focus, view.clip(near))

    def _fit(self, project: Project, workspace: Workspace, postponed: Set[Region]) -> Steps[Model]:
        """Warm after a stroke: only its own region is sampled, and only its class clustered."""
        settings, samples = project.settings, dict[int, list[RegionSample]]()
        for entry in (each for each in project.slides if each.painting.regions):
            features, known = yield from _samples(workspace.slide(entry), settings, workspace)
            regions = [each for each in entry.painting.regions if each not in postponed]
            yield from _sample([each for each in regions if each not in known], features, known)
            for region in regions:
                if known[region]:
                    samples.setdefault(region.class_id, []).extend(known[region])
        classes = tuple(each for each in project.classes if each.id in samples)
        require_two_classes(classes)
        yield Progress("Fitting PolarNet")
        summaries = {}
        for class_id, parts in sorted(samples.items()):
            slot, inputs = ("site summary", class_id), (settings.k, *parts)
            if not (summary := workspace.kept(slot, inputs)):
                chosen = sample_evenly([each.supports for each in parts], SITE_SUPPORTS_PER_CLASS)
                summary = workspace.put(slot, inputs, ClassSummary.of(chosen, settings.k))
            summaries[class_id] = summary
        context = np.mean(
            [np.mean([each.context for each in samples[class_id]], 0) for class_id in summaries], 0
        )
        head, history = fit_head(summaries, feature_scales(context, features.embedder.stage_widths))
        arrays = head.arrays() | support_arrays(summaries) | {"history": history}
        return Model(classes, settings, features.embedder.weights.sha256, arrays)

    def segmenter(
        self, model: Model, slide: Slide, workspace: Workspace, focus: Focus | None
    ) -> Steps[Segment]:
        def in_view(block: Block) -> bool:
            view = blocks_in_view(slide.grid, focus).grow(1)
            return bool(focus and view.area <= KEPT_BLOCKS and view.holds(*block))

        features = yield from _site_features(slide, model.settings, workspace)
        return Segmenter(features, Prototypes.from_arrays(model.arrays), in_view)

    def prepare(
        self, settings: Settings, slide: Slide, workspace: Workspace, focus: Focus | None
    ) -> Steps[None]:
        features = yield from _site_features(slide, settings, workspace)
        load_k_means()
        blocks = islice(in_view_first(sorted(features.blocks), slide.grid, focus), KEPT_BLOCKS)
        work, done = BlockWork(lambda batch: list(features.once.each(batch, features.packed)), 1), 0
        for batch in work.run(blocks, lambda block: False):
            done += len(batch)
            yield Progress("Embedding the view", done, min(len(features.blocks), KEPT_BLOCKS))


def _site_features(slide: Slide, settings: Settings, workspace: Workspace) -> Steps[SiteFeatures]:
    tissue = yield from workspace.tissue(slide)
    embedder = yield from workspace.embedder(settings.embedder)
    return workspace.keep(
        ("sites", slide.fingerprint),
        (slide.grid, embedder),
        lambda: SiteFeatures(slide, set(blocks_holding(tissue.reach)), embedder, workspace.memory),
    )


def _samples(slide: Slide, settings: Settings, workspace: Workspace) -> Steps[tuple[SiteFeatures, Samples]]:
    features = yield from _site_features(slide, settings, workspace)
    return features, workspace.keep(("samples", slide.fingerprint), features, Samples)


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
        for batch in BlockWork(sample, 1).run(sorted(by_block), lambda block: False):
            done += len(batch)
            yield Progress("Embedding the strokes", done, len(by_block))
    finally:  # a job that a new stroke cancels leaves what it has to the next
        for region, plan in plans.items():
            if all((region, block) in found for block in plan):
                known[region] = [found[region, block] for block in plan]
