"""Which of the marked places become supports."""

from collections.abc import Sequence

import numpy as np


def share_evenly(sizes: Sequence[int], budget: int) -> np.ndarray:
    """Split a budget so that small groups get all that they have, and large ones equal shares."""
    quotas = np.zeros(len(sizes), int)
    for position, index in enumerate(np.argsort(sizes, kind="stable")):
        quotas[index] = min(sizes[index], -(-budget // (len(sizes) - position)))
        budget -= quotas[index]
    return quotas


def spread_out(size: int, count: int) -> np.ndarray:
    """Up to `count` indices below `size`, evenly spaced."""
    count = min(count, size)
    return (2 * np.arange(count) + 1) * size // (2 * max(count, 1))


def sample_evenly(groups: Sequence[np.ndarray], budget: int) -> np.ndarray:
    """Rows from every group, so that a huge region can't crowd out a small stroke."""
    quotas = share_evenly([len(group) for group in groups], budget)
    return np.concatenate(
        [group[spread_out(len(group), quota)] for group, quota in zip(groups, quotas, strict=True)]
    )


def choose_supports(groups: Sequence[np.ndarray], budget: int) -> np.ndarray:
    """Distinct places from every group."""
    return np.unique(sample_evenly(groups, budget))
