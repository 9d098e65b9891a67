"""Prototypes from supports: k-means in each class, and a metric that they all share."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import harmonic_mean

import numpy as np
import torch

from ..settings import COVARIANCE_SHRINKAGE, MIN_CLUSTER_SUPPORTS, SEED
from ..threads import one_core
from .supports import spread_out

HALF_SHRUNK_EVIDENCE, LEAST_SHRINKAGE = 25, 0.1  # with more patches, their covariance is trusted more
CHANCE_SHARE = 0.03
CLUSTERED_SUPPORTS = 300  # enough to place ten centres; the others join the nearest


@dataclass(frozen=True, eq=False)
class ClassSummary:
    """All that fitting needs from one class. A stroke changes its own class's summary only."""

    supports: np.ndarray  # float16, as a model stores them
    mean: np.ndarray
    covariance: np.ndarray
    centres: np.ndarray
    shares: np.ndarray  # of the supports, for each centre
    evidence: float  # how many independent patches the supports are worth
    context: np.ndarray  # the mean and the variance of each feature in and around the supports

    @classmethod
    def of(
        cls, supports: np.ndarray, k: int, evidence: float | None = None, context: np.ndarray | None = None
    ) -> "ClassSummary":
        supports = np.asarray(supports, np.float32)
        mean = supports.mean(0)
        centred = torch.from_numpy(supports - mean)
        with one_core():  # and torch, since numpy's idle BLAS threads would spin while the viewer draws
            covariance = (centred.T @ centred).div_(len(supports)).numpy()
            stored, cluster = torch.from_numpy(supports).half().numpy(), clusters(supports, k)
        centres = np.stack([supports[cluster == each].mean(0) for each in range(cluster.max() + 1)])
        if context is None:
            context = np.stack([mean, np.diag(covariance)])
        shares = np.bincount(cluster) / len(cluster)
        return cls(stored, mean, covariance, centres, shares, evidence or len(supports), context)


Summaries = Mapping[int, ClassSummary]
"""By class id, in rising order."""


def pooled_context(contexts: Sequence[np.ndarray], weights: np.ndarray | None = None) -> np.ndarray:
    """The mean and variance of a mixture, from those of its parts."""
    means, variances = np.swapaxes(contexts, 0, 1)
    mean = np.average(means, 0, weights)
    return np.stack([mean, np.average(variances + (means - mean) ** 2, 0, weights)]).astype(np.float32)


def load_k_means() -> None:
    """Pay for scikit-learn's import now, and not on the first stroke."""
    import sklearn.cluster  # noqa: F401


def clusters(supports: np.ndarray, k: int) -> np.ndarray:
    """Each support's cluster, of up to `k`. One or two odd supports don't get a prototype to themselves."""
    k = min(k, len(supports) // MIN_CLUSTER_SUPPORTS)
    if k <= 1:
        return np.zeros(len(supports), int)
    from sklearn.cluster import KMeans  # slow to import, and predicting never needs it
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # identical supports
        found = KMeans(k, n_init=1, random_state=SEED).fit(
            supports[spread_out(len(supports), CLUSTERED_SUPPORTS)]
        )
    centres = torch.from_numpy(found.cluster_centers_)
    distances = (
        centres.square().sum(1) - 2 * torch.from_numpy(supports) @ centres.T
    ).numpy()  # less a constant
    kept = np.bincount(distances.argmin(1), minlength=k) >= MIN_CLUSTER_SUPPORTS
    return np.unique(distances[:, kept].argmin(1), return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class Prototypes:
    """`vector @ weights + offsets` is minus half the squared distance to each prototype.

    That leaves out a term that is the same for all of them. Being linear, scores can be pooled
    over a tile in place of its vectors, which are twenty times as long.
    """

    class_ids: np.ndarray  # (prototypes,), in rising order
    weights: np.ndarray  # (features, prototypes)
    offsets: np.ndarray  # (prototypes,)


@dataclass(frozen=True, eq=False)
class Metric:
    """Whitened distances. Every class counts the same in them, however much of it is brushed."""

    origin: np.ndarray
    spread: np.ndarray
    factor: np.ndarray  # Cholesky's, of the covariance within classes in units of `spread`
    centres: np.ndarray  # the prototypes, as (prototypes, features)

    def whiten(self, vectors: np.ndarray) -> np.ndarray:
        """Coordinates in which the metric is Euclid's."""
        scaled = torch.from_numpy(((vectors - self.origin) / self.spread).astype(np.float32))
        with one_core():
            return torch.linalg.solve_triangular(
                torch.tensor(self.factor).float(), scaled.T, upper=False
            ).T.numpy()


def fit_metric(classes: Summaries, spread: np.ndarray | None = None) -> Metric:
    """`spread` scales the features, by default to z-scores."""
    summaries = list(classes.values())
    means = np.stack([each.mean for each in summaries])
    within = np.zeros_like(summaries[0].covariance)
    for each in summaries:
        within += each.covariance
    within /= len(summaries)
    shrinkage, evidence = COVARIANCE_SHRINKAGE, harmonic_mean([float(each.evidence) for each in summaries])
    if spread is None:
        shrinkage = min(max(1 / (1 + (evidence / HALF_SHRUNK_EVIDENCE) ** 1.5), LEAST_SHRINKAGE), shrinkage)
        spread = np.sqrt(np.diag(within) + means.var(0))
        spread += 0.01 * spread.mean() + 1e-6  # a feature that is constant in the supports must not explode
        # The means of a few supports lie apart by chance too, and in the directions in which tissue varies.
        apart = torch.from_numpy(means - means.mean(0))
        with one_core():
            torch.from_numpy(within).addmm_(
                apart.T, apart, alpha=CHANCE_SHARE / len(means) / max(evidence, 1) ** 2
            )
    covariance = within  # in place, as a stroke waits for this
    covariance /= spread
    covariance /= spread[:, None]
    # With one support a class there is no covariance, and the identity takes over.
    variance = max(float(np.diag(covariance).mean()), 1e-2)
    covariance *= 1 - shrinkage
    covariance[np.diag_indices_from(covariance)] += shrinkage * variance
    with one_core():
        factor = torch.linalg.cholesky(torch.from_numpy(covariance)).numpy()
    return Metric(means.mean(0), spread, factor, np.vstack([each.centres for each in summaries]))


def fit_prototypes(classes: Summaries, metric: Metric) -> Prototypes:
    prototypes = (metric.centres - metric.origin) / metric.spread
    with one_core():
        directions = torch.cholesky_solve(torch.from_numpy(prototypes.T), torch.from_numpy(metric.factor))
    weights = directions.numpy() / metric.spread[:, None]
    offsets = -0.5 * (prototypes.T * directions.numpy()).sum(0) - (metric.origin[:, None] * weights).sum(0)
    return Prototypes(
        class_ids=np.repeat(list(classes), [len(each.centres) for each in classes.values()]).astype(np.uint8),
        weights=np.ascontiguousarray(weights, np.float32),
        offsets=offsets.astype(np.float32),
    )
