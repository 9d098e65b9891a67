"""Drawing episodes, and scoring a network's features on them."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from .corel import class_distances, corel_loss
from .patch_set import PatchSet
from .recipes import Recipe

SPREAD = 2.0  # the root mean square length of standardised features
CHECKED_SUPPORTS, CHECKED_QUERIES, CHECKED_EPISODES = 60, 100, 8
FULLY_COUNTED_QUERIES = 30


class Episode(NamedTuple):
    rows: np.ndarray  # of the patch set
    ways: torch.Tensor  # each one's class, numbered within the episode
    turns: torch.Tensor  # when each is a query: 0 is the paper's one turn


class Score(NamedTuple):
    loss: float
    accuracy: float


def draw_episode(patches: PatchSet, usable: np.ndarray, recipe: Recipe, rng: np.random.Generator) -> Episode:
    """A class with too few patches gives what it has, and none is both a support and a query."""
    present = np.flatnonzero(np.bincount(patches.classes[usable]) > 1)
    rows, turns, size = [], [], recipe.supports + recipe.queries
    for each in np.sort(rng.permutation(present)[: recipe.ways]):
        rows.append(drawn := rng.permutation(np.flatnonzero(usable & (patches.classes == each)))[:size])
        queries = max(len(drawn) * recipe.queries // size, 1)
        turns.append(np.arange(len(drawn)) // queries)
    ways = np.repeat(np.arange(len(rows)), [*map(len, rows)])
    return Episode(np.concatenate(rows), torch.from_numpy(ways), torch.from_numpy(np.concatenate(turns)))


def cut_at_random(pixels: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    """A square of each patch, in one of its eight orientations."""
    corners, turns = (
        rng.integers(pixels.shape[1] - side + 1, size=(len(pixels), 2)),
        rng.integers(8, size=len(pixels)),
    )
    return np.stack(
        [
            np.rot90(each[top : top + side, left : left + side], turn)[:: 1 if turn < 4 else -1]
            for each, (top, left), turn in zip(pixels, corners, turns, strict=True)
        ]
    )


def standardised(features: torch.Tensor) -> torch.Tensor:
    """Raw features are so far apart that the softmax saturates, and most queries give no gradient."""
    return functional.batch_norm(features, None, None, training=True) * (SPREAD / features.shape[1] ** 0.5)


def episode_loss(
    features: torch.Tensor, episode: Episode, recipe: Recipe, generator: torch.Generator
) -> tuple[torch.Tensor, float]:
    """COREL's loss and the accuracy, over the queries of every turn."""
    features, distances, truths = standardised(features) if recipe.standardise else features, [], []
    for turn in range(int(episode.turns.max()) + 1 if recipe.rotate_queries else 1):
        asked = episode.turns == turn
        distances.append(
            class_distances(features[~asked], episode.ways[~asked], features[asked], recipe.k, generator)
        )
        truths.append(episode.ways[asked])
    apart, truth = torch.cat(distances), torch.cat(truths)
    return corel_loss(apart, truth), float((apart.argmin(1) == truth).float().mean())


def checking_rows(patches: PatchSet, held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Supports from the training slides and queries from the held-out ones, as a model meets them."""
    rng = np.random.default_rng(0)

    def some(where: np.ndarray, count: int) -> np.ndarray:
        by_class = (
            np.flatnonzero(where & (patches.classes == each)) for each in range(len(patches.class_names))
        )
        return np.concatenate([rng.permutation(rows)[:count] for rows in by_class])

    return some(~held_out, CHECKED_SUPPORTS), some(held_out, CHECKED_QUERIES)


def check(features: torch.Tensor, classes: np.ndarray, support_count: int, recipe: Recipe) -> Score:
    """Over a few episodes that ask only for the classes that the held-out slides have."""
    rng, generator, scores = np.random.default_rng(0), torch.Generator().manual_seed(0), []
    features, ids = standardised(features) if recipe.standardise else features, torch.from_numpy(classes)
    queries, truth = features[support_count:], ids[support_count:]
    counts = torch.bincount(truth)[truth]
    share = (
        counts.clamp_max(FULLY_COUNTED_QUERIES) / counts
    )  # or a class's one patch would decide when to stop
    share /= share.sum()
    for _ in range(CHECKED_EPISODES):
        by_class = (np.flatnonzero(classes[:support_count] == each) for each in np.unique(classes))
        rows = np.concatenate([rng.permutation(each)[: recipe.supports] for each in by_class])
        apart = class_distances(features[rows], ids[rows], queries, recipe.k, generator)
        scores.append((float(corel_loss(apart, truth)), float(share[apart.argmin(1) == truth].sum())))
    return Score(*np.mean(scores, 0).tolist())
