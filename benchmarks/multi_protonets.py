"""The experiments of Deuschel et al. on public patches, with simulated scanners.

python benchmarks/multi_protonets.py POOL QUERY [--seeds 3] [--episodes 120] [--full-size] [--plot FILE]

Networks are trained on POOL's slides, for a fixed number of episodes. Supports are from POOL too, as the
original or the new scanner gives it, and scores are balanced accuracy on QUERY's slides, by the paper's rule.
"""

import argparse
import os
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import combinations
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from scanners import SCANNERS, rescan_folder
from score import PATCH_MPP, balanced_accuracy

from napari_multiproto.embedding.device import choose_device
from napari_multiproto.embedding.sources import find_source
from napari_multiproto.progress import drain
from napari_multiproto.training.corel import SHARPNESS, class_distances
from napari_multiproto.training.episodes import standardised
from napari_multiproto.training.learner import Learner
from napari_multiproto.training.patch_set import PatchSet, from_folders
from napari_multiproto.training.recipes import CLASSIC, PAPER, Recipe

ORIGINAL, KS = "original", (1, 3, 5)
RUNS = {
    **{f"k = {k}": {"k": k, "augment": False} for k in KS},
    "classic": {"loss": CLASSIC, "augment": False},
    "classic, augmented": {"loss": CLASSIC},
    "augmented": {},
    "augmented, standardised": {"standardise": True},
    "augmented, standardised, queries in turn": {"standardise": True, "rotate_queries": True},
}
Sets = dict[str, tuple[PatchSet, PatchSet]]


def scores_of(sets: Sets, base: Recipe, run: tuple[str, int]) -> dict[tuple, float]:
    """By scanner and by how the classes were found."""
    device, (name, seed), pool = choose_device("auto"), run, sets[ORIGINAL][0]
    torch.set_num_threads(1)
    recipe = replace(base, **RUNS[name], seed=seed, rate=1e-3 if RUNS[name].get("loss") else base.rate)
    learner = Learner(find_source(recipe.backbone), pool, recipe, device)
    for number in range(1, recipe.episodes + 1):
        learner.step(number, np.ones(len(pool.classes), bool))
    features = {scanner: [learner.embed(each.pixels) for each in both] for scanner, both in sets.items()}
    generator, scores, slides = torch.Generator().manual_seed(seed), {}, np.unique(pool.slides)
    for scanner, (_, query) in sets.items():
        truth = np.array([pool.class_names.index(each) for each in query.class_names])[query.classes]

        def accuracy(
            source: str, k: int, chosen: tuple[str, ...], scanner: str = scanner, truth: np.ndarray = truth
        ) -> float:
            ids, classes = np.unique(pool.classes[rows := np.isin(pool.slides, chosen)], return_inverse=True)
            apart = class_distances(
                features[source][0][rows], torch.from_numpy(classes), features[scanner][1], k, generator
            )
            return balanced_accuracy(ids[apart.argmin(1)], truth)

        for k in KS:
            scores[scanner, "unadapted", k] = accuracy(ORIGINAL, k, tuple(slides))
            for count in range(1, len(slides) + 1):
                scores[scanner, count, k] = np.mean(
                    [accuracy(scanner, k, each) for each in combinations(slides, count)]
                )
        if head := learner.averaged.head:
            scores[scanner, "head"] = balanced_accuracy(
                head.cpu()(features[scanner][1]).argmax(1).numpy(), truth
            )
    seen = standardised(features[ORIGINAL][0]) if recipe.standardise else features[ORIGINAL][0]
    own = (
        -SHARPNESS
        * class_distances(seen[::2], torch.from_numpy(pool.classes[::2]), seen[1::2], recipe.k, generator)
    ).softmax(1)
    scores["saturated",] = float((own[range(len(own)), pool.classes[1::2]] > 0.99).float().mean())
    return scores


def report(results: dict[str, list[dict[tuple, float]]], slides: int, plot: Path | None) -> None:
    scanners = [ORIGINAL, *SCANNERS]

    def row(title: str, name: str, *how: object) -> None:
        cells = (100 * np.array([each[scanner, *how] for each in results[name]]) for scanner in scanners)
        print(f"| {title} |", *(f"{each.mean():.1f} ± {each.std():.1f} |" for each in cells))

    print(f"Columns: {', '.join(scanners)}. Mean ± standard deviation over seeds.")
    print("\nTable 1: k in training, k in evaluation")
    for trained, evaluated in ((1, 1), (1, 3), (1, 5), (3, 3), (5, 5)):
        row(f"{trained}, {evaluated}", f"k = {trained}", slides, evaluated)
    print("\nTable 2")
    row("adapted", "k = 3", slides, 3)
    row("adapted, augmented", "augmented", slides, 3)
    row("classic", "classic", "head")
    row("classic, augmented", "classic, augmented", "head")
    print("\nFigure 4")
    figure = Figure((9, 3.6), layout="constrained")
    panels, ways = figure.subplots(1, len(SCANNERS), sharey=True), ["unadapted", *range(1, slides + 1)]
    for k in KS:
        for how in ways:
            row(f"k = {k}, {how}", f"k = {k}", how, k)
        for scanner, axes in zip(SCANNERS, panels, strict=True):
            scores = 100 * np.array([[each[scanner, how, k] for how in ways] for each in results[f"k = {k}"]])
            axes.errorbar(
                [str(each) for each in ways], scores.mean(0), scores.std(0), marker="o", label=f"k = {k}"
            )
            axes.set(
                title=f"Simulated scanner “{scanner}”", xlabel="Support slides", ylabel="Balanced accuracy, %"
            )
    if plot:
        panels[-1].legend()
        figure.savefig(plot, dpi=90)
    print(
        "\nCOREL against cross-entropy, as embedders; and the share of queries that give next to no gradient"
    )
    for name in (each for each in RUNS if "augmented" in each):
        row(f"{name} | {100 * np.mean([each['saturated',] for each in results[name]]):.0f}", name, slides, 3)


def main(args: argparse.Namespace, work: Path) -> None:
    small = replace(PAPER, backbone="fast", stages=(3,), mpp=1.0, patch_px=64, rate=1e-3)
    recipe, sets = replace(PAPER if args.full_size else small, episodes=args.episodes), {}
    for scanner in (ORIGINAL, *SCANNERS):
        folders = (
            [args.pool, args.query]
            if scanner == ORIGINAL
            else [work / scanner / "pool", work / scanner / "query"]
        )
        for source, target in zip((args.pool, args.query), folders, strict=True):
            if scanner != ORIGINAL:
                rescan_folder(SCANNERS[scanner], source, target)
        sets[scanner] = tuple(drain(from_folders(each, PATCH_MPP, r"slide\d+", recipe)) for each in folders)
    runs, results = [(name, seed) for seed in range(args.seeds) for name in RUNS], defaultdict(list)
    with ProcessPoolExecutor(args.processes, get_context("spawn")) as pool:
        for (name, _), scores in zip(runs, pool.map(partial(scores_of, sets, recipe), runs), strict=True):
            results[name].append(scores)
    print(f"{recipe.backbone}, {recipe.patch_px} px at {recipe.mpp} µm/px, {recipe.episodes} episodes")
    report(results, len(np.unique(sets[ORIGINAL][0].slides)), args.plot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pool", type=Path)
    parser.add_argument("query", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=120)
    parser.add_argument(
        "--full-size", action="store_true", help="the paper's ResNet34, patches and rate; for a GPU"
    )
    parser.add_argument("--processes", type=int, default=min(os.cpu_count() or 1, 4))
    parser.add_argument("--plot", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
