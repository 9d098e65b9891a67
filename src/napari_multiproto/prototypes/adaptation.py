"""Carrying classes over from other scanners.

A scanner is taken to scale and offset each feature. That moves a class's summary exactly, so a
click costs no pass over the old supports.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from ..settings import SUPPORTS_PER_CLASS
from ..threads import one_core
from .fitting import ClassSummary, Metric, Prototypes, Summaries, fit_metric, fit_prototypes, pooled_context
from .supports import sample_evenly, spread_out

ROUNDS = 4
PULL_TO_NO_SCALING = 1.0  # in classes' worth of evidence
SCALE_RANGE = (0.2, 5.0)
HALF_TRUSTED_CLICKS, HALF_TRUSTED_GUESSES, TRUST_IN_GUESSES = 3, 10, 0.7
ENOUGH_TRUST = 1.0
CARRIED_EVIDENCE = 16.0  # at most: with as many new patches, old and new count the same
CARRIED_SUPPORTS = 150
ANCHOR_SUPPORTS = 60


class Shift(NamedTuple):
    scale: np.ndarray
    offset: np.ndarray


def carry_over(
    own: Summaries, others: Sequence[Summaries], unlabelled: np.ndarray | None, k: int
) -> Summaries:
    """A scanner's classes, from its own supports and those of other scanners moved towards it."""
    ids = sorted({class_id for each in (own, *others) for class_id in each})
    carried: dict[int, list[ClassSummary]] = {class_id: [] for class_id in ids}
    for source in others:
        # A source that lacks a class would mistake that class's tissue for a shift.
        shift = estimate_shift(source, own, unlabelled if len(source) == len(ids) else None)
        for class_id, summary in source.items():
            carried[class_id].append(moved(summary, shift))
    classes = {}
    for class_id, parts in carried.items():
        trust = min(CARRIED_EVIDENCE / max(sum(each.evidence for each in parts), 1), 1)
        parts = [replace(each, evidence=each.evidence * trust) for each in parts]
        classes[class_id] = merged([*([own[class_id]] if class_id in own else []), *parts], k)
    return classes


def estimate_shift(source: Summaries, own: Summaries, unlabelled: np.ndarray | None) -> Shift:
    """Match new vectors with old prototypes, regress the ones on the others, and match again.

    Each class is one point of the regression, so a slide that is mostly fat is no shift towards fat.
    """
    metric, prototypes = _nearest_prototype(tuple(source.items()))
    shared = [class_id for class_id in own if class_id in source]
    scale, offset = np.ones_like(metric.origin), np.zeros_like(metric.origin)
    if not shared:
        return Shift(scale, offset)
    offset = np.mean([own[class_id].mean - source[class_id].mean for class_id in shared], 0)
    picked = [own[each].supports[spread_out(len(own[each].supports), ANCHOR_SUPPORTS)] for each in shared]
    known = np.repeat(shared, [len(each) for each in picked])
    clicks = np.array([own[class_id].evidence for class_id in shared])
    with one_core():
        parts = [*picked, *([] if unlabelled is None else [unlabelled])]
        vectors = torch.cat([torch.tensor(each).float() for each in parts])
        centres, weights = torch.from_numpy(metric.centres), torch.from_numpy(prototypes.weights)
        for _ in range(ROUNDS):
            back = weights / torch.from_numpy(scale)[:, None]
            scores = (vectors @ back - torch.from_numpy(offset) @ back).numpy() + prototypes.offsets
            scores[: len(known)][known[:, None] != prototypes.class_ids] = -np.inf
            nearest = scores.argmax(1)
            # One group for each clicked class, then one for each class that was guessed.
            keys = prototypes.class_ids[nearest] + 256 * (np.arange(len(nearest)) >= len(known))
            _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
            averaging = torch.from_numpy((np.arange(len(sizes))[:, None] == group) / sizes[:, None]).float()
            matched = torch.zeros(len(sizes), len(centres)).index_add_(1, torch.tensor(nearest), averaging)
            guesses = sizes[len(shared) :]
            trust = np.append(
                clicks / (clicks + HALF_TRUSTED_CLICKS),
                TRUST_IN_GUESSES * guesses / (guesses + HALF_TRUSTED_GUESSES),
            )
            scale, offset = _regress(
                (matched @ centres).numpy(), (averaging @ vectors).numpy(), trust, metric
            )
    # One patch differs from its class mostly by chance, so on so little evidence go only part of the way.
    share = np.float32(min(trust.sum() / ENOUGH_TRUST, 1))
    return Shift(1 + share * (scale - 1), share * offset)


def _regress(old: np.ndarray, new: np.ndarray, trust: np.ndarray, metric: Metric) -> Shift:
    old_mean, new_mean = np.average(old, 0, trust), np.average(new, 0, trust)
    old, new, ridge = old - old_mean, new - new_mean, PULL_TO_NO_SCALING * metric.spread**2
    scale = ((trust[:, None] * old * new).sum(0) + ridge) / ((trust[:, None] * old**2).sum(0) + ridge)
    scale = scale.clip(*SCALE_RANGE)
    return Shift(scale.astype(np.float32), (new_mean - scale * old_mean).astype(np.float32))


@lru_cache(4)
def _nearest_prototype(source: tuple[tuple[int, ClassSummary], ...]) -> tuple[Metric, Prototypes]:
    metric = fit_metric(dict(source))
    return metric, fit_prototypes(dict(source), metric)


def moved(summary: ClassSummary, shift: Shift) -> ClassSummary:
    scale, offset = shift
    supports = torch.tensor(summary.supports[spread_out(len(summary.supports), CARRIED_SUPPORTS)])
    with one_core():
        supports = torch.addcmul(torch.from_numpy(offset), supports.float(), torch.from_numpy(scale)).half()
    covariance = summary.covariance * scale
    covariance *= scale[:, None]
    return replace(
        summary,
        supports=supports.numpy(),
        mean=summary.mean * scale + offset,
        covariance=covariance,
        centres=summary.centres * scale + offset,
        context=np.stack([summary.context[0] * scale + offset, summary.context[1] * scale**2]),
    )


def merged(parts: Sequence[ClassSummary], k: int) -> ClassSummary:
    """One class from several sets of its supports, each counting by its evidence."""
    if len(parts) == 1:
        return parts[0]
    evidence = sum(each.evidence for each in parts)
    weights = np.array([each.evidence / evidence for each in parts], np.float32)
    means = np.stack([each.mean for each in parts])
    mean = np.average(means, 0, weights)
    with one_core():
        apart = torch.from_numpy((means - mean) * np.sqrt(weights)[:, None])
        covariance = apart.T @ apart
        for each, weight in zip(parts, weights.tolist(), strict=True):
            covariance.add_(torch.from_numpy(each.covariance), alpha=weight)
    centres, shares = _join_nearest(
        np.vstack([each.centres for each in parts]),
        np.concatenate([each.shares * weight for each, weight in zip(parts, weights, strict=True)]),
        k,
    )
    supports = sample_evenly([each.supports for each in parts], SUPPORTS_PER_CLASS)
    context = pooled_context([each.context for each in parts], weights)
    return ClassSummary(supports, mean, covariance.numpy(), centres, shares, evidence, context)


def _join_nearest(centres: np.ndarray, shares: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Ward's merging, which lowers what k-means lowers."""
    while len(centres) > k:
        cost = ((centres[:, None] - centres) ** 2).sum(2) / (1 / shares[:, None] + 1 / shares)
        np.fill_diagonal(cost, np.inf)
        pair = list(divmod(int(cost.argmin()), len(cost)))
        centres[pair[0]], shares[pair[0]] = np.average(centres[pair], 0, shares[pair]), shares[pair].sum()
        centres, shares = np.delete(centres, pair[1], 0), np.delete(shares, pair[1])
    return centres, shares
