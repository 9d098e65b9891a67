"""How unlike every class a vector is. Unsure, and the choice of a scanner's profile, rest on this.

The classifier's metric won't do: it is scaled to the supports, so two small strokes make all else
look remote. This one uses the earliest features, which see colour and fine texture, relative to
their own size. A few linear coordinates stand for them, so that they pool like the scores.
"""

from dataclasses import dataclass
from functools import cache
from statistics import harmonic_mean
from typing import NamedTuple

import numpy as np
import torch

from ..settings import SEED
from ..threads import one_core
from .fitting import Summaries
from .supports import spread_out

EARLY_SHARE = 0.25  # of the features
COORDINATES = 32
TOLERANCE = 0.4  # a feature may stray by this much of its size, however alike the supports are
LEAST_LIMIT = 0.17  # mean squared distance
FEW_SUPPORTS = 6.0  # the limit doubles for classes with this many
SUPPORT_MARGIN = 1.9  # the limit is at least this times the distance that 95% of the supports keep to
APART_MARGIN, HALF_TRUSTED_EVIDENCE = 2.0, 7
CHECKED_SUPPORTS = 100  # of each class
# Shares of the limit. A slide is unlike if its tissue has a large offset in common, or has a small one
# while not even its most familiar tenth comes near the prototypes.
LARGE_OFFSET, SMALL_OFFSET, NEAR = 0.4, 0.11, 0.25


class Likeness(NamedTuple):
    distance: float  # of the typical vector from the prototypes; comparable between profiles
    is_unlike: bool


@dataclass(frozen=True, eq=False)
class Novelty:
    weights: np.ndarray  # (early features, coordinates)
    offsets: np.ndarray
    centres: np.ndarray  # (prototypes, coordinates)
    limit: np.ndarray  # (1,): the squared distance past which tissue is Unsure, at the default sensitivity

    def coordinates(self, vectors: np.ndarray) -> torch.Tensor:
        """As (coordinates, vectors)."""
        early = torch.tensor(vectors[:, : len(self.weights)]).float()
        return torch.addmm(torch.tensor(self.offsets), early, torch.tensor(self.weights)).T

    def distances(self, coordinates: torch.Tensor) -> torch.Tensor:
        """Squared, to the nearest prototype."""
        centres = torch.tensor(self.centres)
        across = torch.addmm(centres.square().sum(1, keepdim=True), centres, coordinates, alpha=-2)
        return across.amin(0).add_(coordinates.square().sum(0)).clamp_min_(1e-9)

    def strangeness(self, coordinates: torch.Tensor, sensitivity: float) -> torch.Tensor:
        """Above 1 is Unsure."""
        return self.distances(coordinates) * float(4 ** (2 * sensitivity - 1) / self.limit[0])

    def likeness(self, vectors: np.ndarray) -> Likeness:
        """Other tissue scatters about the prototypes, but another scanner moves it all the same way."""
        with one_core():
            points, centres = self.coordinates(vectors).T, torch.tensor(self.centres)
            residuals = points - centres[torch.cdist(points, centres).argmin(1)]
            distances, limit = residuals.square().sum(1), float(self.limit[0])
            common = float(residuals.median(0).values.square().sum()) / limit
            is_remote = float(distances.quantile(0.1)) > NEAR * limit
            return Likeness(float(distances.median()), common > (SMALL_OFFSET if is_remote else LARGE_OFFSET))


def fit_novelty(classes: Summaries, *, is_calibrated: bool) -> Novelty:
    """The fixed limits were measured with the default network, and are several times too tight for others."""
    summaries = list(classes.values())
    early = max(int(EARLY_SHARE * len(summaries[0].mean)), 1)
    means = torch.from_numpy(np.stack([each.mean[:early] for each in summaries]))
    within = torch.from_numpy(np.mean([each.covariance[:early, :early] for each in summaries], 0))
    with one_core():
        size = within.diag() + means.square().mean(0)
        factor = torch.linalg.cholesky(within + torch.diag(TOLERANCE**2 * (size + 0.1 * size.mean()) + 1e-9))
        weights = torch.linalg.solve_triangular(factor.T, _random_axes(early), upper=True)
        offsets = -means.mean(0) @ weights
        centres = torch.from_numpy(np.vstack([each.centres[:, :early] for each in summaries]))
        parts = weights.contiguous().numpy(), offsets.numpy(), torch.addmm(offsets, centres, weights).numpy()
        unlimited = Novelty(*parts, np.ones(1))
        checked = [each.supports[spread_out(len(each.supports), CHECKED_SUPPORTS)] for each in summaries]
        usual = float(unlimited.distances(unlimited.coordinates(np.vstack(checked))).quantile(0.95))
    scarcity = np.mean([FEW_SUPPORTS / len(each.supports) for each in summaries])
    limit = max(LEAST_LIMIT * (1 + float(scarcity)), SUPPORT_MARGIN * usual)
    if not is_calibrated and len(summaries) > 1:
        # Until the supports show how far a class varies, take it to vary as far as the classes lie apart.
        with one_core():
            apart = float(torch.pdist(means @ weights).square().quantile(0.5))
        evidence = harmonic_mean([float(each.evidence) for each in summaries])
        limit += APART_MARGIN * apart / (1 + (evidence / HALF_TRUSTED_EVIDENCE) ** 2)
    return Novelty(*parts, np.array([limit], np.float32))


@cache
def _random_axes(features: int) -> torch.Tensor:
    """They keep distances in every direction, also in those that only ink or a fold takes."""
    axes = np.linalg.qr(np.random.default_rng(SEED).normal(size=(features, min(COORDINATES, features))))[0]
    return torch.from_numpy(axes / np.sqrt(axes.shape[1])).float()
