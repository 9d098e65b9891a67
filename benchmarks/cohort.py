"""Does a slide cost the same time and memory in a cohort of 200 as in one of 20?

python benchmarks/cohort.py STEM     (a slide from mosaic.py, which is cut into small ones)
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from throughput import folder_mb, run, tissue_mm2

import napari_multiproto as mp
from napari_multiproto.geometry import Box

SIDE_PX = 4096


def cut(slide_path: str, folder: Path, count: int) -> None:
    """Each from another place near the middle, where the tissue is."""
    slide, rng = mp.open_slide(slide_path), np.random.default_rng(0)
    folder.mkdir()
    for number in range(count):
        top, left = (np.multiply(slide.shape, rng.uniform(0.35, 0.65, 2)) - SIDE_PX / 2).astype(int).tolist()
        pixels = slide.read(Box(top, left, top + SIDE_PX, left + SIDE_PX))
        resolution = {"resolution": (1e4 / slide.mpp,) * 2, "resolutionunit": "centimeter"}
        tifffile.imwrite(
            folder / f"{number}.tif",
            pixels,
            tile=(256, 256),
            compression="jpeg",
            compressionargs={"level": 80},
            **resolution,
        )


def main(stem: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        run("fit", f"{stem}.svs", f"{stem}.geojson", "-o", model := work / "a.mproto", cache=f"{work}/fit")
        cut(f"{stem}.svs", work / "slides", 202)
        slides, start_up = sorted((work / "slides").iterdir()), 0.0
        for count in (2, 22, 202):  # the first two stand for starting up
            out, cache = work / str(count), f"{work}/cache"
            seconds, peak = run("predict", model, *slides[:count], "-o", out, cache=cache)
            if count == 2:
                start_up = seconds
                continue
            again, _ = run("predict", model, *slides[:count], "-o", out, cache=cache)
            print(
                f"{count - 2} more slides: {(seconds - start_up) / (count - 2):.3f} s each, "
                f"{tissue_mm2(out) / count:.1f} mm2 each, peak {peak:.2f} GB, "
                f"{folder_mb(out) / count:.2f} MB each, "
                f"cache {folder_mb(Path(cache)):.0f} MB, resuming {again:.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
