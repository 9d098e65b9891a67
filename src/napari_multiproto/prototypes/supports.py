"""Which of the marked places become supports."""

from collections.abc import Sequence

import numpy as np


def share_evenly(sizes: Sequence[int], budget: int) -> np.ndarray:
    """Split a budget so that small groups get all that they have, and large ones equal shares."""
    if sum(sizes) <= budget:
        return np.array(sizes, int)
    quotas = [0] * len(sizes)
    for position, index in enumerate(np.argsort(sizes, kind="stable").tolist()):
        quotas[index] = min(sizes[index], -(-budget // (len(sizes) - position)))
        budget -= quotas[index]
    return np.array(quotas, int)


def spread_out(size: int, count: int) -> np.ndarray:
    """Up to `count` indices below `size`, evenly spaced."""
    count = min(count, size)
    return (2 * np.arange(count) + 1) * size // (2 * max(count, 1))


def sample_evenly(groups: Sequence[np.ndarray], budget: int) -> np.ndarray:
    """Rows from every group, so that a huge region can't crowd out a small stroke."""
    sizes = np.array([len(group) for group in groups])
    quotas = share_evenly(sizes.tolist(), budget)
    # `spread_out` for all groups at once, since there may be a thousand.
    owner = np.repeat(np.arange(len(groups)), quotas)
    rank = np.arange(len(owner)) - (np.cumsum(quotas) - quotas)[owner]
    return np.concatenate(groups)[
        (np.cumsum(sizes) - sizes)[owner] + (2 * rank + 1) * sizes[owner] // (2 * quotas[owner])
    ]


def choose_supports(groups: Sequence[np.ndarray], budget: int) -> np.ndarray:
    """Distinct places from every group."""
    return np.unique(sample_evenly(groups, budget))
