import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from napari_multiproto.prototypes.fitting import ClassSummary
from napari_multiproto.prototypes.novelty import fit_novelty
from napari_multiproto.prototypes.supports import choose_supports, share_evenly
from napari_multiproto.prototypes.tiles import tile_kernel

from .helpers import classifier_of, summaries


def blobs(*centres, count=30, spread=0.3, seed=0):
    rng = np.random.default_rng(seed)
    return np.vstack([rng.normal(centre, spread, (count, len(centre))) for centre in centres]).astype(
        np.float32
    )


def fitted(k, *classes):
    return classifier_of(summaries(k, *classes))


def cluster_centres(supports, k):
    return ClassSummary.of(supports, k).centres


def test_one_prototype_is_the_nearest_mean_under_the_shrunk_metric():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(6, 6)) * [1, 10, 1, 5, 1, 2]
    classes = [(rng.normal(size=(count, 6)) + rng.normal(size=6)) @ mixing for count in (10, 40, 200)]
    queries = rng.normal(size=(2000, 6)) @ mixing
    means = np.array([each.mean(0) for each in classes])
    spread = np.sqrt(np.mean([((each - means.mean(0)) ** 2).mean(0) for each in classes], 0))
    spread += 0.01 * spread.mean()
    within = np.mean([np.cov((each / spread).T, bias=True) for each in classes], 0)
    evidence = 3 / (1 / 10 + 1 / 40 + 1 / 200)
    within += 0.03 * np.cov((means / spread).T, bias=True) / evidence**2
    share = 1 / (1 + (evidence / 25) ** 1.5)
    shrunk = (1 - share) * within + share * np.trace(within) / 6 * np.eye(6)
    distances = cdist(queries / spread, means / spread, "mahalanobis", VI=np.linalg.inv(shrunk))
    assert np.array_equal(fitted(1, *classes).classify(queries)[0], distances.argmin(1) + 1)


def test_several_prototypes_hold_a_class_that_one_cannot():
    outer, inner = blobs((-5, -5), (5, 5)), blobs((0, 0))
    assert (fitted(3, outer, inner).classify(outer)[0] == 1).all()
    assert (fitted(1, outer, inner).classify(outer)[0] == 1).mean() < 0.8


def test_clustering_is_seeded_and_finds_the_modes():
    supports = blobs((-5, 0), (5, 0), (0, 7))
    centres = cluster_centres(supports, 3)
    assert np.array_equal(centres, cluster_centres(supports, 3))
    assert cdist([(-5, 0), (5, 0), (0, 7)], centres).min(1).max() < 0.2


def test_an_outlier_gets_no_prototype_of_its_own():
    centres = cluster_centres(np.vstack([blobs((0, 0), (5, 0)), [(0, 60)]]), 3)
    assert centres[:, 1].max() < 5


@pytest.mark.parametrize("count", [1, 2, 20])
def test_supports_without_any_spread(count):
    first, second = (np.tile(each, (count, 1)) for each in ([1.0, 0, 3], [0.0, 1, 3]))
    ids, confidence = fitted(3, first, second).classify(np.array([[0.9, 0, 3], [0, 0.8, 3]]))
    assert ids.tolist() == [1, 2]
    assert (confidence > 0.5).all()


def test_a_huge_class_does_not_drown_a_small_one():
    small, queries = blobs((2, 0), count=3, spread=0.5), blobs((0, 0), (2, 0), count=200, spread=0.5, seed=1)
    large = blobs((0, 0), count=30, spread=0.5, seed=2)
    answers = [fitted(1, np.tile(large, (copies, 1)), small).classify(queries)[0] for copies in (1, 100)]
    assert np.equal(*answers).mean() > 0.995


def test_a_small_stroke_keeps_all_its_supports_beside_a_huge_region():
    chosen = choose_supports([np.arange(100, 100_000), np.arange(5)], 1000)
    assert len(chosen) == 1000
    assert chosen[:5].tolist() == [0, 1, 2, 3, 4]
    assert chosen[-1] > 99_000


@given(st.lists(st.integers(1, 500), min_size=1, max_size=20), st.integers(1, 1000))
def test_the_budget_is_spent_and_never_exceeded(sizes, budget):
    quotas = share_evenly(sizes, budget)
    assert quotas.sum() == min(budget, sum(sizes))
    assert (quotas <= sizes).all()


@given(st.integers(1, 5000), st.integers(1, 1000))
def test_a_smaller_budget_keeps_a_part_of_the_same_supports_all_over_a_region(size, budget):
    more, fewer = (choose_supports([np.arange(size)], each) for each in (budget + 30, budget))
    assert len(fewer) == min(size, budget)
    assert {*fewer} <= {*more}
    assert np.diff(more, prepend=0, append=size).max() <= max(size / 8, 2)


def test_a_small_mode_among_many_supports_gets_its_prototype():
    supports = np.vstack([blobs((0, 0), (9, 0), count=480), blobs((0, 30), count=40)])
    summary = ClassSummary.of(supports, 3)
    assert sorted(summary.shares) == pytest.approx([0.04, 0.48, 0.48])


@pytest.mark.parametrize("count", [1, 2, 5, 20, 100])
def test_with_another_network_few_supports_do_not_make_all_else_unsure(count):
    """A transformer's features lie around zero, so they vary by far more of their size than a ResNet's."""
    rng = np.random.default_rng(0)
    means, mixing = rng.normal(size=(4, 1, 512)), rng.normal(size=(12, 512)) / 4
    vectors = (means + rng.normal(size=(4, 400, 12)) @ mixing).astype(np.float32)
    novelty = fit_novelty(summaries(3, *vectors[:, :count]), is_calibrated=False)
    known, remote = (
        novelty.strangeness(novelty.coordinates(each), 0.5) > 1
        for each in (np.vstack(list(vectors[:, 100:])), 6 * rng.normal(size=(100, 512)))
    )
    assert known.float().mean() < 0.1
    assert remote.all()


@given(st.floats(32, 512))
def test_a_tile_is_as_wide_as_was_asked(tile_um):
    assert tile_kernel(tile_um).sum() * 32 == pytest.approx(tile_um, rel=1e-5)
