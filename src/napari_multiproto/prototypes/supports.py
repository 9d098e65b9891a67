"""Which of the marked places become supports."""

from collections.abc import Sequence

import numpy as np

GOLDEN = (5**0.5 - 1) / 2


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
    """Rows from every group, so that a huge region can't crowd out a small stroke.

    A group's smaller sample is part of its larger ones, so a further stroke leaves most supports in place.
    """
    sizes = np.array([len(group) for group in groups])
    quotas = share_evenly(sizes.tolist(), budget)
    # Going round a group in golden steps spreads any number of them. Without a common factor, none repeats.
    steps = np.round(GOLDEN * sizes).astype(int)
    while (repeats := np.gcd(steps, sizes) > 1).any():
        steps += repeats
    owner = np.repeat(np.arange(len(groups)), quotas)
    rank = np.arange(len(owner)) - (np.cumsum(quotas) - quotas)[owner]
    within = (sizes[owner] // 2 + rank * steps[owner]) % sizes[owner]
    return np.concatenate(groups)[np.sort((np.cumsum(sizes) - sizes)[owner] + within)]


def choose_supports(groups: Sequence[np.ndarray], budget: int) -> np.ndarray:
    """Distinct places from every group."""
    return np.unique(sample_evenly(groups, budget))
