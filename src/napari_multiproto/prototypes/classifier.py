"""From vectors to classes, confidence and Unsure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from ..settings import UNSURE_ID
from ..threads import one_core
from .fitting import Metric, Prototypes
from .novelty import Novelty

PARTS = {"prototypes": Prototypes, "metric": Metric, "novelty": Novelty}


class Answers(NamedTuple):
    class_ids: np.ndarray  # Unsure among them
    confidence: np.ndarray  # in the nearest class: from 1 / classes to 1


def by_class(scores: torch.Tensor, class_ids: np.ndarray) -> Sequence[torch.Tensor]:
    return scores.split(np.unique(class_ids, return_counts=True)[1].tolist())


def soft_class_scores(scores: torch.Tensor, class_ids: np.ndarray) -> torch.Tensor:
    """From a score for each prototype along axis 0 to one for each class: a soft maximum."""
    return torch.stack([each.logsumexp(0) - np.log(len(each)) for each in by_class(scores, class_ids)])


@dataclass(frozen=True, eq=False)
class Classifier:
    """It starts with one linear step, whose outputs are a score for each prototype and then Novelty's."""

    prototypes: Prototypes
    metric: Metric
    novelty: Novelty
    is_trained: bool = False  # its scores are logits, and no longer distances

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {
            f"{part}.{name}": each for part in PARTS for name, each in vars(getattr(self, part)).items()
        }
        # The largest by far, and it only explains answers.
        return arrays | {"metric.factor": torch.tensor(self.metric.factor).half().numpy()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Classifier":
        parts = {
            part: kind(*(arrays[f"{part}.{each.name}"] for each in fields(kind)))
            for part, kind in PARTS.items()
        }
        return cls(**parts, is_trained="history" in arrays)

    @cached_property
    def class_ids(self) -> np.ndarray:
        return np.unique(self.prototypes.class_ids)

    @cached_property
    def linear_step(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Weights as (features, outputs), and offsets."""
        weights, early = torch.tensor(self.prototypes.weights), torch.tensor(self.novelty.weights)
        return (
            torch.cat([weights, functional.pad(early, (0, 0, 0, len(weights) - len(early)))], 1),
            torch.from_numpy(np.concatenate([self.prototypes.offsets, self.novelty.offsets])),
        )

    def logits(self, outputs: torch.Tensor) -> torch.Tensor:
        """From the linear step's outputs along axis 0 to a logit for each class."""
        scores, ids = outputs[: len(self.prototypes.offsets)], self.prototypes.class_ids
        if self.is_trained:
            return soft_class_scores(scores, ids)
        # A squared distance sums one noisy term a feature, so it spreads with their root.
        temperature = 1.5 * len(self.prototypes.weights) ** 0.5
        return torch.stack([each.amax(0) for each in by_class(scores, ids)]).div_(temperature)

    def strangeness(self, outputs: torch.Tensor, sensitivity: float) -> torch.Tensor:
        coordinates = outputs[len(self.prototypes.offsets) :]
        return self.novelty.strangeness(coordinates.flatten(1), sensitivity).view(outputs.shape[1:])

    def judge(self, outputs: torch.Tensor, sensitivity: float) -> Answers:
        logits = self.logits(outputs)
        best, winners = logits.max(0)
        ids = self.class_ids[winners.numpy()]
        if sensitivity:
            ids[(self.strangeness(outputs, sensitivity) > 1).numpy()] = UNSURE_ID
        return Answers(ids, logits.sub_(best).clamp_min_(-20).exp_().sum(0).reciprocal_().numpy())

    def outputs(self, vectors: np.ndarray) -> torch.Tensor:
        weights, offsets = self.linear_step
        with one_core():
            return torch.addmm(offsets[:, None], weights.T, torch.tensor(vectors).float().T)

    def classify(self, vectors: np.ndarray, sensitivity: float = 0) -> Answers:
        with one_core():
            return self.judge(self.outputs(vectors), sensitivity)

    def distances(self, vectors: np.ndarray) -> np.ndarray:
        """As (vectors, prototypes), in standard deviations a feature."""
        points = torch.from_numpy(self.metric.whiten(np.vstack([self.metric.centres, vectors])))
        with one_core():
            apart = torch.cdist(points[len(self.metric.centres) :], points[: len(self.metric.centres)])
        return apart.numpy() / np.sqrt(points.shape[1])

    def probabilities(self, vectors: np.ndarray) -> np.ndarray:
        """As (vectors, classes)."""
        with one_core():
            return self.logits(self.outputs(vectors)).softmax(0).T.numpy()
