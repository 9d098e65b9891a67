"""Fit and segment each image of a folder, with PolarNet and with napari-convpaint, in turns.

python benchmarks/versus_convpaint.py DIR     (in an environment that has both)
python benchmarks/versus_convpaint.py STEM    (from mosaic.py: from a further stroke to a field's labels)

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
from napari_multiproto import pipeline
from napari_multiproto.geometry import Box
from napari_multiproto.progress import drain
from napari_multiproto.workspace import Workspace

FIELD_PX, FIELD_STROKES = 1024, 10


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


def field(stem: str) -> None:
    """1024 x 1024 px at 1 µm/px. The peer keeps its strokes' features, as its dock does."""
    slide, rng = mp.open_slide(f"{stem}.svs"), np.random.default_rng(0)
    box = Box(*np.tile(np.floor_divide(slide.shape, 4), 2).tolist()).grow(FIELD_PX // 2)
    pixels, region = np.moveaxis(slide.read(box, 2), 2, 0).copy(), box.scale(2)
    project, workspace, peer = (
        mp.Project().with_class().with_class(),
        Workspace(memory_bytes=1 << 29),
        ConvpaintModel(),
    )
    peer.set_params(channel_mode="rgb")
    seconds = defaultdict(list)
    for number in range(FIELD_STROKES + 3):
        start_point = rng.uniform(region[1::-1], np.subtract(region[:1:-1], 300))
        project = project.with_marks(
            slide, mp.Mark.stroke(1 + number % 2, [start_point, start_point + 200], 16)
        )
        if number == 0:
            continue
        for method in ("prototypes", "polarnet"):
            start = time.perf_counter()
            drain(
                pipeline.classify(
                    project.with_settings(method=method), slide, workspace, lambda: region, region
                )
            )
            seconds[method].append(time.perf_counter() - start)
        painted, start = project.slides[0].painting.rasterise(box, 2), time.perf_counter()
        peer.train(pixels, painted, memory_mode=True, img_ids="field")
        peer.segment(pixels)
        seconds["napari-convpaint"].append(time.perf_counter() - start)
    for name, values in seconds.items():  # the first two warm them up
        print(f"{name}: {1000 * np.median(values[2:]):.0f} ms, slowest {1000 * max(values[2:]):.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch)) if Path(sys.argv[1]).is_dir() else field(sys.argv[1])
