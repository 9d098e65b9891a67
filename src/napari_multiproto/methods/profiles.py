"""A project's profiles, one for each scanner, and which of them suits a slide.

A profile learns from its own scanner's marks, and from the strokes on all other slides and the
project's model, carried over. Patches clicked to adapt to one scanner never reach another.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..annotations.classes import require_two_classes
from ..errors import TooFewClassesError
from ..model import Model, Profile
from ..progress import Progress, Steps
from ..project import Project
from ..prototypes.adaptation import carry_over, merged
from ..prototypes.fitting import Summaries
from ..prototypes.supports import sample_evenly, spread_out
from ..slide import Slide
from ..workspace import Workspace
from .few_shot import SURVEY_CELLS, Examples, FewShot, model_of, stored_summaries, support_arrays

SURVEYED_SLIDES = 3
NAMESAKE_ADVANTAGE = 0.8  # for profiles whose name starts with the slide's own scanner


class Match(NamedTuple):
    scanner: str  # whose profile suits best
    is_unlike: bool  # even that one


class Profiles:
    """Fits what is asked for, and keeps it in the workspace for as long as its marks stay."""

    def __init__(self, method: FewShot, project: Project, workspace: Workspace) -> None:
        self.method, self.project, self.workspace, self.settings = (
            method,
            project,
            workspace,
            project.settings,
        )

    def model(self, scanners: Sequence[str] = ()) -> Steps[Model]:
        """With the profiles of `scanners`, by default all."""
        embedder = yield from self.workspace.embedder_of(self.project.base or self.settings)
        profiles = {}
        for scanner in scanners or self.project.scanners:
            profiles[scanner] = yield from self._profile(scanner)
        return model_of(self.project.classes, self.settings, embedder, profiles)

    def model_for(self, slide: Slide) -> Steps[Model]:
        """With the one profile that the slide is classified by."""
        if scanner := self.project.settled_scanner(slide):
            return (yield from self.model([scanner]))
        model = yield from self.model()
        if len(model.scanners) == 1:
            return model
        return model.for_scanner((yield from match_slide(self.method, model, slide, self.workspace)).scanner)

    def examples(self, scanner: str, *, clicked: bool = True) -> Steps[dict[int, Examples]]:
        marked = [
            (entry, regions)
            for entry in self.project.slides_of(scanner)
            if (regions := [each for each in entry.painting.regions if clicked or not each.clicked])
        ]
        slot = scanner, clicked and bool(self.project.patch_count(scanner))
        return (yield from self.method.examples(marked, self.settings, self.workspace, slot))

    def examples_for(self, scanner: str) -> Steps[dict[str, dict[int, Examples]]]:
        """What each scanner's slides give to one profile. The first, adapted from nothing, gives all."""
        first, examples = None if self.project.base else self.project.scanners[0], {}
        for each in self.project.marked_scanners:
            examples[each] = yield from self.examples(each, clicked=each in (scanner, first))
        return examples

    def summaries_for(self, scanner: str) -> Steps[dict[str, Summaries]]:
        return {
            name: {class_id: each.summary(self.settings.k) for class_id, each in classes.items()}
            for name, classes in (yield from self.examples_for(scanner)).items()
        }

    def unlabelled(self, scanner: str) -> Steps[np.ndarray | None]:
        entries, surveys = [each for each in self.project.slides_of(scanner) if each.painting.regions], []
        for index in spread_out(len(entries), SURVEYED_SLIDES):
            slide = self.workspace.slide(entries[index])
            if len(vectors := (yield from self.method.survey(slide, self.settings, self.workspace)).vectors):
                surveys.append(vectors)
        return sample_evenly(surveys, SURVEY_CELLS) if surveys else None

    def stored(self) -> Mapping[str, Summaries]:
        base, k = self.project.base, self.settings.k
        if not base:
            return {}
        return self.workspace.keep(
            "stored",
            (base, k),
            lambda: {name: stored_summaries(each, k) for name, each in base.profiles.items()},
        )

    def combine(
        self, scanner: str, marked: Mapping[str, Summaries], unlabelled: np.ndarray | None
    ) -> tuple[Summaries, Summaries]:
        """A scanner's own classes, and all of its classes, given what is marked on each scanner."""
        k, stored = self.settings.k, self.stored()
        parts = [stored.get(scanner, {}), marked.get(scanner, {})]
        ids = sorted({class_id for each in parts for class_id in each})
        own = {
            class_id: merged([each[class_id] for each in parts if class_id in each], k) for class_id in ids
        }
        others = [
            each for source in (stored, marked) for name, each in source.items() if name != scanner and each
        ]
        if scanner in self.project.new_supports_only:
            if len(own) < 2:
                raise TooFewClassesError(
                    f"To use new supports only, “{scanner}” needs them for two or more classes."
                )
            return own, own
        return own, carry_over(own, others, unlabelled, k) if others else own

    def fit(
        self, scanner: str, marked: Mapping[str, Summaries], unlabelled: np.ndarray | None
    ) -> Steps[Profile]:
        embedder = yield from self.workspace.embedder(self.settings.embedder)
        own, classes = self.combine(scanner, marked, unlabelled)
        require_two_classes([each for each in self.project.classes if each.id in classes])
        return {**self.method.train(classes, embedder), **support_arrays(own)}

    def _profile(self, scanner: str) -> Steps[Profile]:
        project = self.project
        if project.base and scanner not in project.marked_scanners:
            return project.base.profiles[scanner]
        marked = yield from self.summaries_for(scanner)
        has_others = any(
            marked.get(each) or each in self.stored() for each in {*project.scanners} - {scanner}
        )
        slot = "profile", scanner, bool(project.patch_count(scanner))
        inputs = (
            project.base,
            scanner in project.new_supports_only,
            tuple((name, *each.items()) for name, each in marked.items()),
        )
        if not (profile := self.workspace.kept(slot, inputs)):
            unlabelled = (yield from self.unlabelled(scanner)) if has_others else None
            yield Progress("Fitting")
            profile = self.workspace.put(slot, inputs, (yield from self.fit(scanner, marked, unlabelled)))
        return profile


def match_slide(method: FewShot, model: Model, slide: Slide, workspace: Workspace) -> Steps[Match]:
    survey = yield from method.survey(slide, model.settings, workspace)
    return (yield from match_vectors(method, model, survey.vectors, slide.source.scanner, workspace))


def match_vectors(
    method: FewShot, model: Model, vectors: np.ndarray, stated: str | None, workspace: Workspace
) -> Steps[Match]:
    """By appearance, since metadata may be missing and says nothing of the stain."""
    if not len(vectors):
        return Match(model.scanners[0], False)
    ranked = []
    for scanner in model.scanners:
        likeness = (yield from method.classifier(model.for_scanner(scanner), workspace)).novelty.likeness(
            vectors
        )
        distance = likeness.distance * (NAMESAKE_ADVANTAGE if stated and scanner.startswith(stated) else 1)
        ranked.append((distance, Match(scanner, likeness.is_unlike)))
    return min(ranked)[1]
