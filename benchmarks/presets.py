"""Accuracy against speed for the presets, and our rule against others on the same embeddings.

python benchmarks/presets.py POOL QUERY STEM [--plot FILE]     (a slide from mosaic.py)

All rules get the same supports, with the same turned copies. Means of 20 draws.
"""

import argparse
import os
import random
import tempfile
import time
from pathlib import Path

import numpy as np
from score import PATCH_MPP, balanced_accuracy
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

import napari_multiproto as mp
from napari_multiproto.embedding.embedder import Embedder, load_embedder
from napari_multiproto.embedding.patches import embed_patches
from napari_multiproto.methods.tiles import Tiles
from napari_multiproto.progress import drain
from napari_multiproto.prototypes.classifier import Classifier
from napari_multiproto.prototypes.fitting import ClassSummary
from napari_multiproto.settings import UNSURE_ID

EMBEDDERS = (("fast", "cpu"), ("fast", "cpu:float32"), ("fast@0.5", "cpu"), ("accurate", "cpu"))
SHOTS, DRAWS, TURNS = (1, 5, 20, 100), 20, 4


def scored(
    supports: list[np.ndarray], queries: np.ndarray, truth: np.ndarray, embedder: Embedder
) -> dict[str, float]:
    """From each class's supports as (patches, turns, features)."""
    rows, shots = [np.vstack(list(each)) for each in supports], len(supports[0])
    vectors, classes = np.vstack(rows), np.repeat(range(len(rows)), [len(each) for each in rows])
    summaries = {
        at + 1: ClassSummary.of(each, mp.Settings().k, len(each) // TURNS) for at, each in enumerate(rows)
    }
    others = {
        "logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        "kNN": make_pipeline(
            StandardScaler(), Normalizer(), KNeighborsClassifier(min(5, shots * TURNS), weights="distance")
        ),
    }
    ours = Classifier.from_arrays(Tiles().train(summaries, embedder))
    answers = {"ours": ours.classify(queries).class_ids - 1}
    answers |= {name: each.fit(vectors, classes).predict(queries) for name, each in others.items()}
    unsure = (ours.classify(queries, mp.Settings().unsure).class_ids == UNSURE_ID).mean()
    return {name: balanced_accuracy(each, truth) for name, each in answers.items()} | {"Unsure": unsure}


def accuracies(pool: Path, query: Path, name: str, device: str) -> dict[int, dict[str, float]]:
    embedder, folders, tested = load_embedder(name, device), sorted(pool.iterdir()), sorted(query.glob("*/*"))
    queries = drain(embed_patches(tested, PATCH_MPP, embedder))[:, 0]
    truth = np.array([folders.index(pool / each.parent.name) for each in tested])
    known = [drain(embed_patches(sorted(each.iterdir()), PATCH_MPP, embedder, TURNS)) for each in folders]
    table = {}
    for shots in SHOTS:
        scores = []
        for rng in map(random.Random, range(DRAWS)):
            supports = [each[rng.sample(range(len(each)), min(shots, len(each)))] for each in known]
            scores.append(scored(supports, queries, truth, embedder))
        table[shots] = {
            rule: round(100 * float(np.mean([each[rule] for each in scores])), 1) for rule in scores[0]
        }
        leads = [100 * (each["ours"] - each["logistic"]) for each in scores]
        table[shots]["error of our lead"] = round(float(np.std(leads, ddof=1) / np.sqrt(DRAWS)), 2)
    return table


def mm2_a_second(stem: str, name: str, device: str) -> float:
    """With the weights loaded."""
    project = mp.Project().with_annotations(slide := mp.open_slide(f"{stem}.svs"), f"{stem}.geojson")
    with tempfile.TemporaryDirectory() as work:
        os.environ["MULTIPROTO_CACHE"] = f"{work}/fit"
        model = mp.fit(project.with_settings(embedder=name), device=device)
        os.environ["MULTIPROTO_CACHE"], start = f"{work}/cold", time.perf_counter()
        areas = mp.predict(model, slide, work, device=device).areas
        return sum(each.area_mm2 for each in areas) / (time.perf_counter() - start)


def plot(points: dict[str, tuple[float, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    axes = (figure := Figure((5.5, 3.2), layout="constrained")).subplots()
    for name, point in points.items():
        axes.plot(*point, "o", color="#0072b2")
        axes.annotate(name, point, (0, 7), textcoords="offset points", ha="center")
    axes.set(xlabel="mm² of tissue a second, on two cores", ylabel="Balanced accuracy, 20 supports (%)")
    axes.margins(0.15, 0.25)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for each in ("pool", "query", "stem", "--plot"):
        parser.add_argument(each, type=Path)
    args, points = parser.parse_args(), {}
    for name, device in EMBEDDERS:
        table, speed = accuracies(args.pool, args.query, name, device), mm2_a_second(args.stem, name, device)
        points[label := name + device.removeprefix("cpu").replace(":", ", ")] = speed, table[20]["ours"]
        print(f"{label}: {speed:.2f} mm2/s, {table}", flush=True)
    if args.plot:
        plot(points, args.plot)


if __name__ == "__main__":
    main()
