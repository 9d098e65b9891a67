"""Prototypes from supports: k-means in each class, and a metric that they all share."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np
import torch
from scipy import special

from ..settings import COVARIANCE_SHRINKAGE, MIN_CLUSTER_SUPPORTS, SEED
from ..threads import one_core


@dataclass(frozen=True, eq=False)
class ClassSummary:
    """All that fitting needs from one class. A stroke changes its own class's summary only."""

    supports: np.ndarray  # float16, as a model stores them
    mean: np.ndarray
    covariance: np.ndarray
    centres: np.ndarray

    @classmethod
    def of(cls, supports: np.ndarray, k: int) -> "ClassSummary":
        supports = np.asarray(supports, np.float32)
        mean = supports.mean(0)
        centred = torch.from_numpy(supports - mean)
        with one_core():  # and torch, since numpy's idle BLAS threads would spin while the viewer draws
            covariance = (centred.T @ centred / len(supports)).numpy()
            stored = torch.from_numpy(supports).half().numpy()
            return cls(stored, mean, covariance, cluster_centres(supports, k))


def support_arrays(classes: Mapping[int, ClassSummary]) -> dict[str, np.ndarray]:
    return {f"supports.{class_id}": each.supports for class_id, each in classes.items()}


def load_k_means() -> None:
    """Pay for scikit-learn's import now, and not on the first stroke."""
    import sklearn.cluster  # noqa: F401


def cluster_centres(supports: np.ndarray, k: int) -> np.ndarray:
    """Up to `k` centres. One or two odd supports don't get a prototype to themselves."""
    from sklearn.cluster import KMeans  # slow to import, and predicting never needs it
    from sklearn.exceptions import ConvergenceWarning

    k = min(k, len(supports) // MIN_CLUSTER_SUPPORTS)
    if k <= 1:
        return supports.mean(0, keepdims=True)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # identical supports
        distances = KMeans(k, n_init=1, random_state=SEED).fit_transform(supports)
    kept = np.bincount(distances.argmin(1), minlength=k) >= MIN_CLUSTER_SUPPORTS
    nearest = distances[:, kept].argmin(1)
    return np.stack([supports[nearest == cluster].mean(0) for cluster in np.unique(nearest)])


@dataclass(frozen=True, eq=False)
class Prototypes:
    """`vector @ weights + offsets` is minus half the squared distance to each prototype.

    That leaves out a term that is the same for all of them. Being linear, scores can be pooled
    over a tile in place of its vectors, which are twenty times as long.
    """

    class_ids: np.ndarray  # (prototypes,)
    weights: np.ndarray  # (features, prototypes)
    offsets: np.ndarray  # (prototypes,)

    def arrays(self) -> dict[str, np.ndarray]:
        return {f"prototypes.{name}": array for name, array in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Prototypes":
        return cls(*(arrays[f"prototypes.{each.name}"] for each in fields(cls)))

    def classify(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each vector's class id, and a confidence between 1 / classes and 1."""
        scores = vectors @ self.weights + self.offsets
        ids = np.unique(self.class_ids)
        best = np.stack([scores[:, self.class_ids == each].max(1) for each in ids], 1)
        # A squared distance sums one noisy term a feature, so it spreads with their root.
        temperature = 1.5 * np.sqrt(len(self.weights))
        return ids[best.argmax(1)], special.softmax(best / temperature, axis=1).max(1)


def fit_prototypes(classes: Mapping[int, ClassSummary], spread: np.ndarray | None = None) -> Prototypes:
    """Every class counts the same in the metric. `spread` scales the features, by default to z-scores."""
    summaries = list(classes.values())
    means = np.stack([each.mean for each in summaries])
    within = sum(each.covariance for each in summaries) / np.float32(len(summaries))
    centre = means.mean(0)
    if spread is None:
        spread = np.sqrt(np.diag(within) + means.var(0))
        spread += 0.01 * spread.mean() + 1e-6  # a feature that is constant in the supports must not explode
    covariance = within / np.outer(spread, spread)
    # With one support a class there is no covariance, and the identity takes over.
    variance = max(float(np.diag(covariance).mean()), 1e-2)
    covariance *= 1 - COVARIANCE_SHRINKAGE
    covariance[np.diag_indices_from(covariance)] += COVARIANCE_SHRINKAGE * variance
    prototypes = (np.vstack([each.centres for each in summaries]) - centre) / spread
    with one_core():
        factor = torch.linalg.cholesky(torch.from_numpy(covariance))
        directions = torch.cholesky_solve(torch.from_numpy(prototypes.T), factor).numpy()
    weights = directions / spread[:, None]
    return Prototypes(
        class_ids=np.repeat(list(classes), [len(each.centres) for each in summaries]).astype(np.uint8),
        weights=np.ascontiguousarray(weights, np.float32),
        offsets=(-0.5 * (prototypes.T * directions).sum(0) - (centre[:, None] * weights).sum(0)).astype(
            np.float32
        ),
    )
