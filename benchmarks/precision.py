"""On how much of a slide's tissue each cheaper precision gives the labels of fp32, with one model.

python benchmarks/precision.py SLIDE ANNOTATIONS [--seven-bit]     (the weights of a processor without VNNI)
"""

import argparse
import os
import tempfile

import tifffile

import napari_multiproto as mp
from napari_multiproto.embedding import embedder, quantising


def main(slide_path: str, annotations: str, work: str) -> None:
    slide = mp.open_slide(slide_path)
    model = mp.fit(mp.Project().with_annotations(slide, annotations), device="cpu:float32")
    exact, *cheaper = (
        tifffile.imread(mp.predict(model, slide, work, device=each).mask)
        for each in ("cpu:float32", "cpu:float", "cpu")
    )
    for name, labels in zip(("cpu:float", "int8"), cheaper, strict=True):
        print(f"{name}: {(labels == exact)[exact > 0].mean():.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("slide")
    parser.add_argument("annotations")
    parser.add_argument("--seven-bit", action="store_true")
    args = parser.parse_args()
    if args.seven_bit:
        quantising.WEIGHT_LEVELS = embedder.WEIGHT_LEVELS = 63
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MULTIPROTO_CACHE"] = scratch
        main(args.slide, args.annotations, f"{scratch}/results")
