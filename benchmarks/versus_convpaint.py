"""Fit and segment each image of a folder, with PolarNet and with napari-convpaint, in turns.

python benchmarks/versus_convpaint.py DIR     (in an environment that has both)

Weights are loaded beforehand. Our time includes reading the files and writing every output.
"""

import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from napari_convpaint import ConvpaintModel
from PIL import Image
from score import mask_at, mean_iou, stroked_images
from strokes import rasterise

import napari_multiproto as mp


def main(folder: Path, out: Path) -> None:
    names, images = (folder / "classes.txt").read_text().split(), list(stroked_images(folder))
    peer = ConvpaintModel()
    peer.set_params(channel_mode="rgb")
    rows = defaultdict(list)
    for path, strokes, truth in [images[0], *images]:
        painted = rasterise(strokes, truth.shape, names)
        classes = np.unique(painted)[1:] - 1

        start = time.perf_counter()
        slide = mp.open_slide(path, 1.0)
        mp.predict(
            mp.fit(mp.Project().with_annotations(slide, strokes).with_settings(method="polarnet")), slide, out
        )
        seconds = time.perf_counter() - start
        labels = mask_at(out, path.stem, *map(np.arange, truth.shape), names)
        rows["PolarNet"].append((seconds, mean_iou(labels, truth, classes, len(names))))

        pixels = np.moveaxis(np.asarray(Image.open(path)), 2, 0)
        start = time.perf_counter()
        peer.train(pixels, painted)
        labels = peer.segment(pixels).astype(int) - 1
        rows["napari-convpaint"].append(
            (time.perf_counter() - start, mean_iou(labels, truth, classes, len(names)))
        )
    for name, values in rows.items():
        seconds, scores = np.transpose(values[1:])  # the first run warms both up
        print(f"{name}: {seconds.mean():.2f} s, slowest {seconds.max():.2f} s, IoU {100 * scores.mean():.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
