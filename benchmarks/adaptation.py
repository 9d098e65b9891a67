"""Adaptation and Unsure on patches, with simulated scanners.

python benchmarks/adaptation.py POOL QUERY [--draws 10] [--plot FILE]

The model has 20 supports a class from POOL. Clicks are on POOL as a scanner gives it, and scores on
QUERY from that scanner. Each patch is embedded once; the fitting is that of `adapt --patches`.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from scanners import SCANNERS, rescan_folder
from score import PATCH_MPP, balanced_accuracy

from napari_multiproto.embedding.embedder import load_embedder
from napari_multiproto.embedding.patches import embed_patches
from napari_multiproto.methods.tiles import Tiles
from napari_multiproto.progress import drain
from napari_multiproto.prototypes.adaptation import carry_over
from napari_multiproto.prototypes.classifier import Classifier
from napari_multiproto.prototypes.fitting import ClassSummary, Summaries
from napari_multiproto.prototypes.suggestions import suggest
from napari_multiproto.settings import DEFAULTS, UNSURE_ID

CLICKS, SUPPORTS, UNLABELLED = (1, 3, 5, 10, 20), 20, 1000
INKS = {"blue ink": (0.25, 0.4, 0.85), "green ink": (0.3, 0.7, 0.5), "black ink": (0.25, 0.25, 0.25)}


class Patches:
    def __init__(self, folder: Path, names: list[str], turns: int = 1) -> None:
        self.paths = sorted(folder.glob("*/*"))
        self.truth = np.array([names.index(each.parent.name) + 1 for each in self.paths])
        self.turned = embedded(self.paths, turns)
        self.vectors = self.turned[:, 0]

    def drawn(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return np.concatenate(
            [rng.permutation(np.flatnonzero(self.truth == each))[:count] for each in np.unique(self.truth)]
        )

    def summaries(self, rows: np.ndarray, turns: int = 4) -> Summaries:
        by_class = {
            int(each): self.turned[rows[self.truth[rows] == each], :turns]
            for each in np.unique(self.truth[rows])
        }
        return {
            each: ClassSummary.of(np.vstack(list(rows)), DEFAULTS.k, len(rows))
            for each, rows in by_class.items()
        }

    def score(self, classes: Summaries) -> float:
        return 100 * balanced_accuracy(classifier(classes).classify(self.vectors).class_ids, self.truth)


def embedded(paths: list[Path], turns: int = 1) -> np.ndarray:
    return drain(embed_patches(paths, PATCH_MPP, load_embedder(DEFAULTS.embedder, "auto"), turns))


def classifier(classes: Summaries) -> Classifier:
    return Classifier.from_arrays(Tiles().train(classes, load_embedder(DEFAULTS.embedder, "auto")))


def curves(old: Summaries, pool: Patches, query: Patches, rng: np.random.Generator) -> dict[str, list[float]]:
    unlabelled, ids = pool.vectors[rng.permutation(len(pool.vectors))[:UNLABELLED]], np.unique(pool.truth)
    scores = defaultdict(lambda: [query.score(old)])

    def adapted(rows: np.ndarray, tissue: np.ndarray | None = unlabelled, turns: int = 4) -> Summaries:
        return carry_over(pool.summaries(rows, turns), [old], tissue, DEFAULTS.k)

    clicked, now = np.zeros(0, int), old
    for count in range(1, CLICKS[-1] + 1):  # as many clicks in all, each answered with the truth
        own = {
            each: pool.vectors[clicked[pool.truth[clicked] == each]]
            for each in np.unique(pool.truth[clicked])
        }
        now = adapted(clicked := np.append(clicked, suggest(classifier(now), pool.vectors, own, len(ids))))
        if count in CLICKS:
            rows = pool.drawn(count, rng)
            half = rows[np.isin(pool.truth[rows], rng.permutation(ids)[: len(ids) // 2])]
            for name, classes in {
                "suggested": now,
                "random": adapted(rows),
                "suggested, not turned": adapted(clicked, turns=1),
                "random, no unlabelled tissue": adapted(rows, None),
                "random, new supports only": pool.summaries(rows),
                "half the classes": adapted(half),
                "half the classes, no unlabelled tissue": adapted(half, None),
            }.items():
                scores[name].append(query.score(classes))
    return scores


def spoilt(paths: list[Path], folder: Path) -> dict[str, np.ndarray]:
    """Vectors of patches under simulated ink, and of three laid on each other as in a fold."""
    images = np.stack([np.asarray(Image.open(each)) / 255 for each in paths])
    kinds = {name: images * ink for name, ink in INKS.items()}
    kinds["fold"] = images * np.roll(images, 1, 0).swapaxes(1, 2) * np.roll(images, 2, 0)[:, ::-1]
    for name, batch in kinds.items():
        files = [folder / f"{name} {index}.png" for index in range(len(batch))]
        for image, file in zip(batch, files, strict=True):
            Image.fromarray((255 * image).astype(np.uint8)).save(file)
        kinds[name] = embedded(files)[:, 0]
    return kinds


def unsure(
    models: list[Summaries], query: Patches, names: list[str], artefacts: dict[str, np.ndarray]
) -> None:
    def row(name: str, left_out: int, vectors: np.ndarray) -> None:
        fitted = [classifier({key: each for key, each in old.items() if key != left_out}) for old in models]
        shares = [
            np.mean([each.classify(vectors, level).class_ids == UNSURE_ID for each in fitted])
            for level in (0.25, 0.5, 0.75, 1)
        ]
        print(f"| {name} |", *(f"{100 * each:.1f} |" for each in shares))

    print("\nPercent Unsure at sensitivities 0.25, 0.5, 0.75 and 1")
    row("known tissue", 0, query.vectors)
    for class_id in np.unique(query.truth):
        row(f"{names[class_id - 1]}, left out", class_id, query.vectors[query.truth == class_id])
    for name, vectors in artefacts.items():
        row(name, 0, vectors)


def main(args: argparse.Namespace, work: Path) -> None:
    names = sorted(each.name for each in args.pool.iterdir())
    pool, query = Patches(args.pool, names, 4), Patches(args.query, names)
    models = [pool.summaries(pool.drawn(SUPPORTS, np.random.default_rng(draw))) for draw in range(args.draws)]
    print(f"unshifted: {(unshifted := np.mean([query.score(each) for each in models])):.1f}")
    figure, queries = Figure((9, 3.6), layout="constrained"), {"the same scanner": query}
    for scanner, axes in zip(SCANNERS, figure.subplots(1, len(SCANNERS), sharey=True), strict=True):
        for part in (args.pool, args.query):
            rescan_folder(SCANNERS[scanner], part, work / scanner / part.name)
        clicks, queries[scanner] = (
            Patches(work / scanner / args.pool.name, names, 4),
            Patches(work / scanner / args.query.name, names),
        )
        runs = [
            curves(old, clicks, queries[scanner], np.random.default_rng(1000 + draw))
            for draw, old in enumerate(models)
        ]
        print(f"\n{scanner}, at 0, {', '.join(map(str, CLICKS))} clicks a class")
        for name in runs[0]:
            scores = np.array([each[name] for each in runs])
            print(
                f"| {name} |",
                *(f"{each:.1f} |" for each in scores.mean(0)),
                f"worst gain {(scores[:, 1:] - scores[:, :1]).min():+.1f}",
            )
            if name in ("suggested", "random", "random, new supports only"):
                axes.errorbar(
                    (0, *CLICKS), scores.mean(0), scores.std(0) / np.sqrt(len(runs)), marker="o", label=name
                )
        axes.axhline(unshifted, color="gray", linestyle="--", label="unshifted")
        axes.set(
            title=f"Simulated scanner “{scanner}”",
            xlabel="Clicks a class",
            xticks=(0, *CLICKS),
            ylabel="Balanced accuracy, %",
        )
    if args.plot:
        axes.legend()
        figure.savefig(args.plot, dpi=90)
    print("\nQuery slides called unlike the supports")
    for scanner, patches in queries.items():
        slides = np.array([each.name.partition("_")[0] for each in patches.paths])
        called = [
            classifier(old).novelty.likeness(patches.vectors[slides == each]).is_unlike
            for old in models
            for each in np.unique(slides)
        ]
        print(f"{scanner}: {sum(called)} of {len(called)}")
    unsure(models, query, names, spoilt(query.paths[::10], work))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pool", type=Path)
    parser.add_argument("query", type=Path)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--plot", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
