import json
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch
from PIL import Image
from scipy import ndimage, special
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from skimage.color import rgb_from_hed
from sklearn.cluster import KMeans

import napari_multiproto as mp
from napari_multiproto.errors import StorageError, TooFewClassesError
from napari_multiproto.progress import drain
from napari_multiproto.training import augmentation, corel, run
from napari_multiproto.training.episodes import Score, draw_episode
from napari_multiproto.training.patch_set import PatchSet, _marked_points, from_project
from napari_multiproto.workspace import Workspace

from .helpers import exported_labels, recalls, write_patches

QUICK = mp.Recipe(patch_px=32, supports=4, queries=2, episodes=6, check_every=2, patches_per_slide=12)
OPTIONS = {"mpp": 0.8, "slide_pattern": "^(.)_"}


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.fixture(scope="module")
def patches(tmp_path_factory, slide, truth, other):
    write_patches(folder := tmp_path_factory.mktemp("patches"), slide, truth, "a")
    write_patches(folder, other.slide, other.truth, "b")
    for path in (folder / "Fat").glob("b_*"):  # a class that one slide alone has
        path.unlink()
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory, patches):
    mp.train_patches(patches, folder := tmp_path_factory.mktemp("embedder"), recipe=QUICK, **OPTIONS)
    return folder


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


@pytest.mark.parametrize("seed", range(4))
def test_k_means_agrees_with_scikit_learn(seed):
    supports = torch.randn(20, 6, generator=seeded(seed), dtype=torch.float64)
    start = supports[torch.randperm(20, generator=seeded(9))[:3]].numpy()
    expected = KMeans(3, init=start, n_init=1, tol=0).fit(supports.numpy()).cluster_centers_
    assert corel.k_means(supports, 3, seeded(9)).numpy() == pytest.approx(expected)


def test_the_gradient_flows_through_the_cluster_means():
    supports, queries = (
        torch.randn(n, 3, generator=seeded(n), dtype=torch.float64, requires_grad=True) for n in (12, 4)
    )
    classes, truth = torch.arange(12) % 2, torch.arange(4) % 2
    assert torch.autograd.gradcheck(
        lambda s, q: corel.corel_loss(corel.class_distances(s, classes, q, 2, seeded()), truth),
        (supports, queries),
    )


@pytest.mark.parametrize("attraction", [0.5, 0.8])
def test_the_loss_is_equations_1_to_3(attraction):
    rng = np.random.default_rng(0)
    prototypes, queries, truth = rng.normal(size=(3, 2, 5)), rng.normal(size=(7, 5)), rng.integers(3, size=7)
    total = 0
    for query, own in zip(queries, truth, strict=True):
        nearest = [min(((query - centre) ** 2).sum() for centre in each) for each in prototypes]
        total += attraction * 0.5 * nearest[own] + (1 - attraction) * np.log(
            sum(np.exp(-0.5 * each) for each in nearest)
        )
    apart = corel.class_distances(
        torch.tensor(prototypes.reshape(6, 5)), torch.arange(6) // 2, torch.tensor(queries), 2, seeded()
    )
    assert 7 * corel.corel_loss(apart, torch.tensor(truth), attraction).item() == pytest.approx(total)


def test_one_prototype_is_a_prototypical_network():
    rng = np.random.default_rng(1)
    supports, queries, truth = rng.normal(size=(3, 20, 5)), rng.normal(size=(9, 5)), rng.integers(3, size=9)
    log_chances = special.log_softmax(-0.5 * cdist(queries, supports.mean(1), "sqeuclidean"), 1)
    apart = corel.class_distances(
        torch.tensor(supports.reshape(60, 5)), torch.arange(60) // 20, torch.tensor(queries), 1, seeded()
    )
    assert 2 * corel.corel_loss(apart, torch.tensor(truth)).item() == pytest.approx(
        -log_chances[range(9), truth].mean()
    )


def test_identical_supports_give_one_prototype():
    assert corel.k_means(torch.ones(5, 2), 3, seeded()).tolist() == [[1, 1]]


def test_the_colour_changes_agree_with_independent_calculations():
    rng = np.random.default_rng(0)
    images, gain, bias = (
        rng.uniform(0.1, 1, (2, 9, 9, 3)),
        rng.uniform(0.7, 1.3, (2, 3)),
        rng.normal(0, 0.03, (2, 3)),
    )

    def ours(change, *amounts):
        amounts = (torch.tensor(each) if isinstance(each, np.ndarray) else each for each in amounts)
        return change(torch.tensor(images).permute(0, 3, 1, 2), *amounts).permute(0, 2, 3, 1).numpy()

    stains = (
        np.linalg.solve(rgb_from_hed.T, -np.log(images)[..., None])[..., 0] * gain[:, None, None]
        + bias[:, None, None]
    )
    assert ours(augmentation.restain, gain, bias) == pytest.approx(
        np.exp(-stains @ rgb_from_hed).clip(0, 1), abs=1e-5
    )
    turned = (
        Rotation.from_rotvec(np.full(3, 0.2 * np.pi / np.sqrt(3)))
        .apply(images.reshape(-1, 3))
        .reshape(images.shape)
    )
    grey = images.mean(3, keepdims=True)
    assert ours(augmentation.recolour, np.full(2, 0.1), np.full(2, 0.7)) == pytest.approx(
        (grey + 0.7 * (turned - grey)).clip(0, 1), abs=1e-6
    )
    blurred = ndimage.gaussian_filter(images, 0.8, mode="mirror", radius=2, axes=(1, 2))
    assert ours(augmentation.blur, np.full(2, 0.8), 2) == pytest.approx(blurred)


def table(counts):
    """A patch set without pixels, from counts by slide and class."""
    slides, classes = np.repeat(np.argwhere(np.ones_like(counts)), np.ravel(counts), 0).T
    return PatchSet(np.empty(0), classes, slides.astype(str), tuple("abcd"[: len(counts[0])]))


@pytest.mark.parametrize(
    ("counts", "held_out"),
    [
        ([[30, 30, 9], [30, 30, 0], [90, 90, 0]], ["1"]),  # the third class stays in training
        ([[50, 0], [50, 0], [0, 50], [0, 50]], ["0", "2"]),  # it takes two slides to have two classes
        ([[50, 0], [0, 50]], []),
        ([[50, 50]], []),
        ([[10, 10]] * 20, ["0", "1", "10", "11"]),
    ],
)
def test_which_slides_are_held_out(counts, held_out):
    assert table(counts).held_out_slides() == held_out


def test_an_episode_has_20_supports_and_5_queries_where_it_can():
    patches = table([[40, 3, 25, 1], [99, 99, 99, 99]])
    rows, ways, turns = draw_episode(patches, patches.slides == "0", mp.Recipe(), np.random.default_rng(0))
    assert (len({*rows}), {*patches.slides[rows]}) == (53, {"0"})
    assert (ways[turns > 0].bincount().tolist(), ways[turns == 0].bincount().tolist()) == (
        [20, 2, 20],
        [5, 1, 5],
    )


def test_a_patch_takes_a_class_at_85_percent_and_glass_is_dropped(slide):
    shapes = (
        shapely.Point(1400, 1000).buffer(300),
        shapely.box(0, 0, 300, 300),
        shapely.box(800, 500, 1100, 800),
    )
    project = mp.Project().with_class("a").with_class("glass").with_class("c")
    project = project.with_marks(slide, *(mp.Mark(index + 1, each) for index, each in enumerate(shapes)))
    x, y = _marked_points(project.slides[0], slide, mp.Recipe())[1].T
    overlaps = shapely.area(shapely.box(x - 40, y - 40, x + 40, y + 40) & shapes[0]) / 80**2
    assert 0.83 < overlaps.min() < 0.9
    capped = replace(QUICK, patches_per_slide=7)
    assert drain(from_project(project, capped, Workspace())).class_names == ("a", "c")
    assert np.bincount(
        drain(from_project(project.with_class_changed(2, background=True), capped, Workspace())).classes
    ).tolist() == [7, 7, 7]


def test_thin_strokes_are_refused_with_the_reason(tmp_path, project):
    with pytest.raises(TooFewClassesError, match="64 µm wide"):
        mp.train(project, tmp_path)


def test_a_run_leaves_an_embedder_a_record_and_a_plot(trained, patches):
    record = json.loads((trained / "training.json").read_text())
    assert (record["training_slides"], record["held_out_slides"], record["phase"]) == (["a"], ["b"], "done")
    assert [each[0] for each in record["checks"]] == [0, 2, 4, 6]
    assert Image.open(trained / "training.png").width > 300
    assert not (trained / "checkpoint.safetensors").exists()


def test_held_out_slides_are_not_trained_on_and_stop_the_run_early(tmp_path, patches, monkeypatch):
    seen, step, scores = set(), run.Learner.step, iter([0.5, 0.6, 0.9, 0.8, 0.9, 0.99])
    monkeypatch.setattr(run, "check", lambda *_: Score(1.0, next(scores)))
    monkeypatch.setattr(
        run.Learner,
        "step",
        lambda self, n, usable, *rest: (
            seen.update(self.patches.slides[usable]) or step(self, n, usable, *rest)
        ),
    )
    record = mp.train_patches(
        patches, tmp_path, recipe=replace(QUICK, episodes=50, patience=2, finish_on_all=False), **OPTIONS
    )
    assert (len(record.episodes), record.best_episode, seen) == (8, 4, {"a"})


@pytest.mark.parametrize("loss", ["corel", "classic"])
def test_training_lowers_the_loss_and_follows_the_seed(tmp_path, patches, loss):
    recipe = replace(QUICK, loss=loss, episodes=25, augment=False)
    losses = np.array(mp.train_patches(patches, tmp_path, mpp=0.8, recipe=recipe).episodes)[:, 0]
    assert losses[-5:].mean() < 0.85 * losses[:2].mean()
    again = mp.train_patches(patches, tmp_path / "other", mpp=0.8, recipe=replace(recipe, seed=1, episodes=2))
    assert again.episodes[1][0] != losses[1]


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, patches, trained):
    script = (
        "import os, sys, napari_multiproto as mp\n"
        "from napari_multiproto import Recipe\n"
        "from napari_multiproto.training import run\n"
        "run.CHECKPOINT_INTERVAL_S = 0\n"
        "die = lambda now: now.stage == 'Training' and now.done == 3 and os.kill(os.getpid(), 9)\n"
        f"mp.train_patches(*sys.argv[1:], recipe={QUICK}, on_progress=die, **{OPTIONS})"
    )
    assert subprocess.run([sys.executable, "-c", script, patches, tmp_path]).returncode != 0
    with pytest.raises(mp.MultiprotoError, match="cut short"):
        mp.fit_patches(patches, mpp=0.8, settings=mp.Settings(embedder=tmp_path))
    with pytest.raises(StorageError, match="unfinished run with other"):
        mp.train_patches(patches, tmp_path, recipe=replace(QUICK, k=2), **OPTIONS)
    seen = []
    mp.train_patches(patches, tmp_path, recipe=QUICK, on_progress=seen.append, **OPTIONS)
    assert next(each.done for each in seen if each.stage == "Training") == 4
    assert weights(tmp_path) == weights(trained)


def test_an_embedder_is_never_written_over(tmp_path, patches, trained):
    before = weights(trained)
    assert mp.train_patches(patches, trained, recipe=QUICK, **OPTIONS).phase == "done"
    with pytest.raises(StorageError, match="already holds an embedder"):
        mp.train_patches(patches, trained, recipe=replace(QUICK, seed=5), **OPTIONS)
    (tmp_path / "model.safetensors").write_bytes(b"mine")
    with pytest.raises(StorageError, match="already holds a network"):
        mp.train_patches(patches, tmp_path, recipe=QUICK, **OPTIONS)
    assert (weights(trained), weights(tmp_path)) == (before, b"mine")


def test_two_processes_under_torchrun(tmp_path, patches):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = [
        "train",
        "--patches",
        patches,
        "--slide-mpp",
        0.8,
        "--slide-pattern",
        "^(.)_",
    ]
    arguments += ["--episodes", 2, "--patch-px", 32, "--device", "cpu", "-o", tmp_path]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    done = subprocess.run(
        [*launcher, "-m", "napari_multiproto", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.returncode, done.stdout.count("Use it with")) == (0, 1), done.stderr[-2000:]
    assert json.loads((tmp_path / "training.json").read_text())["processes"] == 2
    assert len(mp.fit_patches(patches, mpp=0.8, settings=mp.Settings(embedder=tmp_path)).classes) == 4


@pytest.mark.parametrize("method", ["prototypes", "polarnet"])
def test_a_model_bundles_a_trained_embedder(tmp_path, trained, project, slide, truth, method):
    (folder := tmp_path / "patient 17").symlink_to(trained)
    mp.fit(project.with_settings(embedder=folder, method=method)).save(path := tmp_path / "a.mproto")
    assert str(trained.name).encode() not in path.read_bytes()
    folder.unlink()
    command = [
        sys.executable,
        "-m",
        "napari_multiproto",
        "predict",
        "--no-unsure",
        path,
        slide.path,
        "-o",
        tmp_path,
    ]
    assert subprocess.run(command).returncode == 0
    assert min(recalls(exported_labels(tmp_path / "synthetic.json", truth.shape), truth)) > 0.7
    keys = {
        drain(Workspace().features(slide, mp.Settings(embedder=each))).key for each in ("fast", str(trained))
    }
    assert len(keys) == 2


def test_the_papers_recipe():
    paper = mp.recipe_named("paper")
    assert (paper.backbone[:8], paper.mpp, paper.patch_px, paper.rate, paper.supports, paper.queries) == (
        "resnet34",
        0.22,
        224,
        1e-5,
        20,
        5,
    )
    assert mp.recipe_named("paper", loss="classic").rate == 1e-3
    with pytest.raises(mp.MultiprotoError, match="episodes is 0"):
        mp.recipe_named("default", episodes=0)
