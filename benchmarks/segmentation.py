"""The PolarNet experiments, on a folder of N.png, N.truth.png, N.geojson and classes.txt at 1 µm/px.

python benchmarks/segmentation.py strokes DIR [--plot FILE]   Jaccard, convergence and rotation, four methods
python benchmarks/segmentation.py one-shot DIR                one training image a class, as in the paper
python benchmarks/segmentation.py ablation DIR                the default without each of its parts
python benchmarks/segmentation.py scales DIR                  the default at other pixel sizes
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import shapely.affinity
import torch
from PIL import Image
from scipy import ndimage
from score import mean_iou, stroked_images

import napari_multiproto as mp
from napari_multiproto.embedding.embedder import Embedder
from napari_multiproto.embedding.pooling import pooled_features
from napari_multiproto.polarnet import aligned_pooling, head, sites, upsampling

METHODS = ("polarnet", "polarnet-1", "polarnet-2", "fcn")
ANGLES = (15, 30, 45, 60, 75, 90, 180)


@dataclass
class Case:
    path: Path
    strokes: Path
    truth: np.ndarray
    names: list[str]

    def project(self) -> mp.Project:
        return mp.Project().with_annotations(mp.open_slide(self.path, 1.0), self.strokes)

    def segment(self, model: mp.Model, pixels: np.ndarray | None = None, mpp: float = 1.0) -> np.ndarray:
        """Indices into `names`, or -1 for no tissue."""
        lookup = np.full(256, -1)
        for each in model.classes:
            lookup[each.id] = self.names.index(each.name)
        with tempfile.TemporaryDirectory() as folder:
            if pixels is not None:
                Image.fromarray(pixels).save(f"{folder}/image.png", compress_level=1)
            slide = mp.open_slide(self.path if pixels is None else f"{folder}/image.png", mpp)
            return lookup[mp.predict_region(model, slide, 0, 0, *slide.shape[::-1], unsure=0)]

    def iou(self, model: mp.Model, labels: np.ndarray) -> float:
        return mean_iou(
            labels, self.truth, [self.names.index(each.name) for each in model.classes], len(self.names)
        )


def cases(folder: Path) -> Iterator[Case]:
    names = (folder / "classes.txt").read_text().split()
    return (Case(*each, names) for each in stroked_images(folder))


def agreement(case: Case, model: mp.Model, labels: np.ndarray, angle: int) -> float:
    """Between the rotated image's segmentation and the rotated segmentation."""
    pixels = np.asarray(Image.open(case.path))
    if angle % 90 == 0:
        return (case.segment(model, np.rot90(pixels, angle // 90)) == np.rot90(labels, angle // 90)).mean()
    turned = np.dstack(
        [
            ndimage.rotate(each, angle, reshape=False, mode="reflect", output=float)
            for each in pixels.transpose(2, 0, 1)
        ]
    )
    expected = ndimage.rotate(labels, angle, reshape=False, order=0, cval=-2)
    return (case.segment(model, turned.round().clip(0, 255).astype(np.uint8)) == expected)[
        expected != -2
    ].mean()


def row(name: str, values: list[float]) -> None:
    print(f"| {name} | {' | '.join(f'{100 * each:.1f}' for each in values)} |", flush=True)


def strokes(folder: Path, plot: Path | None) -> None:
    histories = defaultdict(list)
    print("method, Jaccard of each class, mean IoU, training accuracy, images given one class;", ANGLES)
    for method in METHODS:
        by_class, means, turns, collapsed = defaultdict(list), [], [], []
        for case in cases(folder):
            model = mp.fit(case.project().with_settings(method=method))
            labels = case.segment(model)
            for each in model.classes:
                by_class[each.name].append(
                    mean_iou(labels, case.truth, [case.names.index(each.name)], len(case.names))
                )
            means.append(case.iou(model, labels))
            collapsed.append(np.bincount(labels[labels >= 0]).max() > 0.99 * (labels >= 0).sum())
            turns.append([agreement(case, model, labels, angle) for angle in ANGLES])
            histories[method].append(model.arrays["history"])
        fitted = np.mean([each[-1, 1] for each in histories[method]])
        row(
            method,
            [*(np.mean(by_class[name]) for name in case.names), np.mean(means), fitted, np.mean(collapsed)],
        )
        row(method, list(np.mean(turns, 0)))
    if plot:
        plot_convergence(histories, plot)


def plot_convergence(histories: dict[str, list[np.ndarray]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 3), layout="constrained")
    for column, (axes, title) in enumerate(
        zip(figure.subplots(1, 2), ("loss", "balanced accuracy"), strict=True)
    ):
        for (method, runs), color in zip(
            histories.items(), ("#000000", "#e69f00", "#0072b2", "#009e73"), strict=True
        ):
            longest = max(map(len, runs))
            mean = np.mean([np.pad(run[:, column], (0, longest - len(run)), "edge") for run in runs], 0)
            axes.plot(np.arange(1, longest + 1), mean, color, label=method)
        axes.set(xlabel="passes over the strokes", ylabel=f"training {title}")
    axes.legend()
    figure.savefig(path, dpi=100)


def one_shot(folder: Path) -> None:
    """Train on the truth of the image with the largest share of each class, and test on everything else.

    Only its top half is used, since a rare class may be in no other image.
    """
    everything = list(cases(folder))
    names, project = everything[0].names, mp.Project()
    training = [max(everything, key=lambda case: (case.truth == index).mean()) for index in range(len(names))]
    for name in names:
        project = project.with_class(name)
    for case in training:
        is_top = np.indices(case.truth.shape)[0] < len(case.truth) // 2
        labels = np.where(is_top & (case.truth < len(names)), case.truth + 1, 0)
        project = project.with_mask(mp.open_slide(case.path, 1.0), labels, dict(enumerate(names, 1)))
        case.truth = np.where(is_top, len(names), case.truth)
    truth = np.concatenate([case.truth.ravel() for case in everything])
    print("trained on", [case.path.name for case in training], names, "mean")
    for method in METHODS:
        model = mp.fit(project.with_settings(method=method))
        labels = np.concatenate([case.segment(model).ravel() for case in everything])
        scores = [mean_iou(labels, truth, [index], len(names)) for index in range(len(names))]
        row(method, [*scores, np.mean(scores)])


def one_turn(embedder: Embedder, window: np.ndarray, checkpoint: object) -> torch.Tensor:
    with embedder.running() as backbone:
        return pooled_features(backbone, torch.from_numpy(window)[None], sites.SITE_PX)[0].float()


ABLATIONS = {
    "the default": [],
    "no polar layers": [(aligned_pooling, "RING_SHARES", (0.0,) * 4)],
    "polar pooling, but no orientator or switching": [(aligned_pooling, "DECISIVENESS", 0.0)],
    "one turn of the embedder": [(sites, "turned_features", one_turn)],
    "no colour histograms": [(head, "COLOUR_WEIGHT", 1e-9)],
    "prototypes only, untrained": [(head, "STEPS", 0)],
    "upsampling that ignores edges": [(upsampling, "COLOUR_SIGMA", 1e3)],
}


def ablation(folder: Path) -> None:
    print("mean IoU, agreement at 45 and at 90 degrees")
    for name, changes in ABLATIONS.items():
        with ExitStack() as stack:
            for change in changes:
                stack.enter_context(patch.object(*change))
            scores = []
            for case in cases(folder):
                model = mp.fit(case.project().with_settings(method="polarnet"))
                labels = case.segment(model)
                scores.append(
                    [case.iou(model, labels), *(agreement(case, model, labels, each) for each in (45, 90))]
                )
        row(name, list(np.mean(scores, 0)))


def scales(folder: Path) -> None:
    """The same tissue, resampled as if other scanners had taken it."""
    for mpp in (0.25, 0.46, 2.0):
        scores = []
        for case in cases(folder):
            image, project = Image.open(case.path), case.project()
            resized = image.resize([round(side / mpp) for side in image.size], Image.Resampling.LANCZOS)
            with tempfile.TemporaryDirectory() as scratch:
                resized.save(path := Path(scratch, "image.png"), compress_level=1)
                marks = [
                    mp.Mark(
                        each.class_id, shapely.affinity.scale(each.geometry, 1 / mpp, 1 / mpp, origin=(0, 0))
                    )
                    for each in project.slides[0].marks
                ]
                project = replace(project, slides=()).with_marks(mp.open_slide(path, mpp), *marks)
                model = mp.fit(project.with_settings(method="polarnet"))
            labels = Image.fromarray(case.segment(model, np.asarray(resized), mpp).astype(np.int32))
            scores.append(case.iou(model, np.asarray(labels.resize(image.size, Image.Resampling.NEAREST))))
        row(f"{mpp} µm/px", [np.mean(scores)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiment", choices=("strokes", "one-shot", "ablation", "scales"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    if arguments.experiment == "strokes":
        strokes(arguments.folder, arguments.plot)
    else:
        {"one-shot": one_shot, "ablation": ablation, "scales": scales}[arguments.experiment](arguments.folder)
