"""What the methods that work from supports have in common: tiles, and the default PolarNet."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..annotations.classes import TissueClass
from ..annotations.raster import Region
from ..embedding.embedder import Embedder
from ..embedding.scheduling import blocks_holding
from ..model import Model, Profile
from ..progress import Steps
from ..project import MarkedSlide
from ..prototypes.classifier import Classifier
from ..prototypes.fitting import ClassSummary, Summaries
from ..prototypes.supports import sample_evenly, spread_out
from ..settings import BLOCK_CELLS, CELL_UM, DEFAULTS, UNKNOWN_SCANNER, Settings
from ..slide import Slide
from ..workspace import Workspace
from .method import Method

SURVEY_CELLS = 1200
EVIDENCE_PER_SLIDE = 20  # patches from one slide are too alike to be worth more
ROWS_PER_PATCH = 4  # taken for models that don't state their evidence

Marked = Sequence[tuple[MarkedSlide, Sequence[Region]]]
"""Slides, each with those of its regions that count."""


@dataclass(frozen=True, eq=False)
class Examples:
    """Vectors and where they are from."""

    vectors: np.ndarray
    slides: np.ndarray  # fingerprints
    places: np.ndarray  # level-0 (x, y)
    evidence: float = 0
    context: np.ndarray | None = None
    _summaries: dict[int, ClassSummary] = field(default_factory=dict, init=False, repr=False)

    def summary(self, k: int) -> ClassSummary:
        if k not in self._summaries:
            self._summaries[k] = ClassSummary.of(self.vectors, k, self.evidence, self.context)
        return self._summaries[k]

    def only(self, rows: np.ndarray) -> "Examples":
        """`rows` is a mask."""
        if rows.all():
            return self
        evidence = self.evidence * rows.mean()
        return Examples(self.vectors[rows], self.slides[rows], self.places[rows], evidence, self.context)


class FewShot(Method):
    survey_blocks: int

    @abstractmethod
    def examples(
        self, marked: Marked, settings: Settings, workspace: Workspace, slot: Hashable
    ) -> Steps[dict[int, Examples]]:
        """The supports by class id, in rising order. While `slot`'s marks stay, so do the objects."""

    @abstractmethod
    def vectors_at(
        self, slide: Slide, cells: np.ndarray, settings: Settings, workspace: Workspace
    ) -> Steps[np.ndarray]:
        """One vector for each cell, given by its flat index."""

    @abstractmethod
    def patch_summaries(
        self,
        patches: Mapping[TissueClass, Sequence[Path]],
        mpp: float | None,
        settings: Settings,
        workspace: Workspace,
    ) -> Steps[Summaries]: ...

    @abstractmethod
    def patch_vectors(
        self, paths: Sequence[Path], mpp: float | None, settings: Settings, workspace: Workspace
    ) -> Steps[np.ndarray]:
        """One vector for each patch."""

    @abstractmethod
    def train(self, classes: Summaries, embedder: Embedder) -> Profile:
        """The arrays of a `Classifier`."""

    def fit_patches(
        self,
        patches: Mapping[TissueClass, Sequence[Path]],
        mpp: float | None,
        settings: Settings,
        workspace: Workspace,
    ) -> Steps[Model]:
        summaries = yield from self.patch_summaries(patches, mpp, settings, workspace)
        return (yield from self.model(tuple(patches), summaries, settings, workspace))

    def model(
        self, classes: Sequence[TissueClass], summaries: Summaries, settings: Settings, workspace: Workspace
    ) -> Steps[Model]:
        """A model of one profile."""
        embedder = yield from workspace.embedder(settings.embedder)
        profile = {**self.train(summaries, embedder), **support_arrays(summaries)}
        return model_of(classes, settings, embedder, {UNKNOWN_SCANNER: profile})

    def classifier(self, model: Model, workspace: Workspace) -> Steps[Classifier]:
        """Of the model's first profile."""
        arrays = model.arrays
        if "novelty.limit" not in arrays:  # format 1 stored the scores alone
            embedder = yield from workspace.embedder(model.settings.embedder)
            added = workspace.keep(
                "format 1",
                model.digest,
                lambda: self.train(stored_summaries(arrays, model.settings.k), embedder),
            )
            arrays = {**added, **arrays}
        return Classifier.from_arrays(arrays)

    def survey(self, slide: Slide, settings: Settings, workspace: Workspace) -> Steps[Examples]:
        """A fixed sample of a slide's tissue, from few enough blocks to be embedded in a moment."""
        slot, inputs = ("survey", slide.fingerprint), (slide.grid, settings.vector_space)
        if not (survey := workspace.kept(slot, inputs)):
            cells = _survey_cells(slide, (yield from workspace.tissue(slide)).cells, self.survey_blocks)
            vectors = (yield from self.vectors_at(slide, cells, settings, workspace)) if len(cells) else cells
            fingerprints = np.full(len(cells), slide.fingerprint)
            survey = workspace.put(slot, inputs, Examples(vectors, fingerprints, slide.grid.centres(cells)))
        return survey


def model_of(
    classes: Sequence[TissueClass], settings: Settings, embedder: Embedder, profiles: Mapping[str, Profile]
) -> Model:
    ids = np.concatenate([each["prototypes.class_ids"] for each in profiles.values()])
    known = tuple(each for each in classes if each.id in ids)
    if bundle := embedder.source.bundle:
        settings = replace(settings, embedder=bundle.name)
    return Model(known, settings, embedder.source.sha256, profiles, embedder.encoder.mpp, bundle)


def evidence_of(regions: Sequence[Region], slide: Slide) -> float:
    """How many patches one slide's regions of a class are worth."""
    patch_px = (DEFAULTS.tile_um / CELL_UM * slide.grid.cell_px) ** 2
    return min(sum(max(each.area / patch_px, 1) for each in regions), EVIDENCE_PER_SLIDE)


def support_arrays(classes: Summaries) -> Profile:
    arrays = {}
    for class_id, each in classes.items():
        arrays[f"supports.{class_id}"], arrays[f"context.{class_id}"] = each.supports, each.context
        arrays[f"evidence.{class_id}"] = np.array([each.evidence], np.float32)
    return arrays


def stored_summaries(profile: Profile, k: int) -> Summaries:
    """The supports that a profile has of its own, without those that were carried over to it."""
    summaries = {}
    for class_id in np.unique(profile["prototypes.class_ids"]).tolist():
        if (supports := profile.get(f"supports.{class_id}")) is not None:
            (evidence,) = profile.get(f"evidence.{class_id}", [len(supports) / ROWS_PER_PATCH])
            summaries[class_id] = ClassSummary.of(supports, k, evidence, profile.get(f"context.{class_id}"))
    return summaries


def _survey_cells(slide: Slide, tissue: np.ndarray, block_count: int) -> np.ndarray:
    grid, inner = slide.grid, tissue.copy()
    if len(blocks_holding(tissue)) > block_count:  # a cell at a block's rim would bring in its neighbour
        for rim in (0, BLOCK_CELLS - 1):
            inner[rim::BLOCK_CELLS] = inner[:, rim::BLOCK_CELLS] = False
    cells = np.flatnonzero(inner)
    if not len(cells):
        return cells
    _, block_of_cell = grid.blocks_of(cells)
    # Blocks are drawn by the tissue that they hold, so that specks don't use them up.
    chosen = np.unique(np.sort(block_of_cell)[spread_out(len(cells), block_count)])
    return sample_evenly([cells[block_of_cell == each] for each in chosen], SURVEY_CELLS)
