"""Score the installed `multiproto` command from outside, with its default settings.

  score.py patches POOL QUERY [--shots 20] [--draws 5] [--pool-scanner S] [--query-scanner S]
  score.py masks DIR [--method polarnet] [--mpp 1.0]
  score.py mosaic STEM [--method prototypes]

The figure, in percent, is the last line. Unsure is switched off, as the peers have none;
a no-tissue answer on tissue counts as wrong.
Arguments after `--` go to `multiproto fit`. Run it with the project's interpreter.
"""

import argparse
import csv
import json
import os
import random
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from scanners import SCANNERS, rescan_folder
from strokes import rasterise

PATCH_MPP, PATCH_PX = 0.495, 150


def multiproto(*args: object) -> None:
    """Run the console script in this process, so that start-up is paid once."""
    (script,) = entry_points(group="console_scripts", name="multiproto")
    sys.argv = ["multiproto", *map(str, args)]
    try:
        status = script.load()()
    except SystemExit as stop:
        status = stop.code
    if status:
        sys.exit(f"exit status {status}: {' '.join(sys.argv)}")


def mask_at(out: Path, stem: str, ys: np.ndarray, xs: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """The index in `names` (or -1) that an exported mask gives on a grid of level-0 pixels."""
    info = json.loads((out / f"{stem}.json").read_text())
    mask = tifffile.imread(out / f"{stem}.mask.tif", key=0)
    lookup = np.full(256, -1)
    for value, name in info["classes"].items():
        if name in names:
            lookup[int(value)] = names.index(name)
    rows, columns = (((v + 0.5) / info["downsample"]).astype(int) for v in (ys, xs))
    return lookup[mask[np.ix_(rows, columns)]]


def stroked_images(folder: Path) -> Iterator[tuple[Path, Path, np.ndarray]]:
    for strokes in sorted(folder.glob("*.geojson")):
        yield strokes.with_suffix(".png"), strokes, np.asarray(Image.open(strokes.with_suffix(".truth.png")))


def mean_iou(labels: np.ndarray, truth: np.ndarray, classes: Sequence[int], class_count: int) -> float:
    """Mean IoU of the stroked classes over the pixels whose truth is a tissue class."""
    known = truth < class_count
    a, b = labels[known], truth[known]
    return float(np.mean([((a == c) & (b == c)).sum() / ((a == c) | (b == c)).sum() for c in classes]))


def balanced_accuracy(guess: np.ndarray, truth: np.ndarray) -> float:
    return float(np.mean([(guess[truth == c] == c).mean() for c in np.unique(truth)]))


def draw_supports(pool: Path, shots: int, seed: int) -> list[Path]:
    rng = random.Random(seed)
    return [p for folder in sorted(pool.iterdir()) for p in rng.sample(sorted(folder.iterdir()), shots)]


def rescanned(folder: Path, scanner: str | None, target: Path) -> Path:
    if scanner is None:
        return folder
    rescan_folder(SCANNERS[scanner], folder, target)
    return target


def score_patches(args: argparse.Namespace, work: Path) -> float:
    pool = rescanned(args.pool, args.pool_scanner, work / "pool")
    query = rescanned(args.query, args.query_scanner, work / "rescanned")
    unlabelled, truth = work / "query", {}
    unlabelled.mkdir()
    paths = sorted(query.glob("*/*"))
    random.Random(0).shuffle(paths)
    for number, path in enumerate(paths):
        truth[f"{number}{path.suffix}"] = path.parent.name
        shutil.copyfile(path, unlabelled / f"{number}{path.suffix}")
    scores = []
    for draw in range(args.draws):
        support, model, out = work / f"support{draw}", work / f"{draw}.mproto", work / f"out{draw}"
        for path in draw_supports(pool, args.shots, draw):
            (support / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, support / path.parent.name / path.name)
        multiproto("fit", "--patches", support, "--slide-mpp", PATCH_MPP, "-o", model, *args.fit)
        multiproto(
            "predict", "--no-unsure", model, "--patches", unlabelled, "--slide-mpp", PATCH_MPP, "-o", out
        )
        with (out / "patches.csv").open(encoding="utf-8-sig", newline="") as rows:
            guess = {Path(row["path"]).name: row["class"] for row in csv.DictReader(rows)}
        scores.append(balanced_accuracy(np.array([guess[n] for n in truth]), np.array([*truth.values()])))
    return float(np.mean(scores))


def score_masks(args: argparse.Namespace, work: Path) -> float:
    names, scores = (args.folder / "classes.txt").read_text().split(), []
    for image, strokes, truth in stroked_images(args.folder):
        model, out = work / f"{image.stem}.mproto", work / image.stem
        multiproto(
            "fit", image, strokes, "--method", args.method, "--slide-mpp", args.mpp, "-o", model, *args.fit
        )
        multiproto("predict", "--no-unsure", model, image, "--slide-mpp", args.mpp, "-o", out)
        labels = mask_at(out, image.stem, *map(np.arange, truth.shape), names)
        stroked = np.unique(rasterise(strokes, truth.shape, names))[1:] - 1
        scores.append(mean_iou(labels, truth, stroked, len(names)))
    return float(np.mean(scores))


def score_mosaic(args: argparse.Namespace, work: Path) -> float:
    slide, truth = Path(f"{args.stem}.svs"), np.load(f"{args.stem}.truth.npz")
    cells, names, model = truth["cells"], truth["names"].tolist(), work / "model.mproto"
    multiproto("fit", slide, f"{args.stem}.geojson", "--method", args.method, "-o", model, *args.fit)
    multiproto("predict", "--no-unsure", model, slide, "-o", work / "out")
    points = (np.arange(3 * n) * PATCH_PX // 3 + PATCH_PX // 6 for n in cells.shape)
    cells = cells.repeat(3, axis=0).repeat(3, axis=1)
    labels, tissue = mask_at(work / "out", slide.stem, *points, names), cells != names.index("EMPTY")
    return balanced_accuracy(labels[tissue], cells[tissue])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    patches, masks, mosaic = map(commands.add_parser, ("patches", "masks", "mosaic"))
    patches.add_argument("pool", type=Path)
    patches.add_argument("query", type=Path)
    patches.add_argument("--shots", type=int, default=20)
    patches.add_argument("--draws", type=int, default=5)
    patches.add_argument("--pool-scanner", choices=SCANNERS)
    patches.add_argument("--query-scanner", choices=SCANNERS)
    patches.set_defaults(score=score_patches)
    masks.add_argument("folder", type=Path)
    masks.add_argument("--method", default="polarnet")
    masks.add_argument("--mpp", type=float, default=1.0)
    masks.set_defaults(score=score_masks)
    mosaic.add_argument("stem")
    mosaic.add_argument("--method", default="prototypes")
    mosaic.set_defaults(score=score_mosaic)
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_args(sys.argv[1:split], argparse.Namespace(fit=sys.argv[split + 1 :]))
    with tempfile.TemporaryDirectory() as work:
        os.environ["MULTIPROTO_CACHE"] = f"{work}/cache"
        print(f"{100 * args.score(args, Path(work)):.1f}")


if __name__ == "__main__":
    main()
