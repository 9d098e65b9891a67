"""Time every command and export format, start-up included, on slides of any kind.

python benchmarks/breadth.py STEM...     (slides from mosaic.py, with any --codec and --magnification)

Each format's time is what it adds to a `predict` with a warm cache.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

from throughput import run, tissue_mm2

FORMATS = ("ome-tiff", "ome-zarr", "png", "confidence", "predicted-patches")


def main(stems: list[str]) -> None:
    for stem in stems:
        with tempfile.TemporaryDirectory() as work:
            slide, marks, model, out = f"{stem}.svs", f"{stem}.geojson", f"{work}/a.mproto", Path(work, "out")
            cold, warm = (partial(run, cache=f"{work}/{each}") for each in ("fit", "cache"))
            times = {
                "--help": cold("--help"),
                "info": cold("info", slide),
                "fit": cold("fit", slide, marks, "-o", model),
            }
            predict = partial(warm, "predict", model, slide, "-o", out, "--again")
            times |= {"predict": predict(), "warm": predict()}
            plain, mm2 = times["warm"][0], tissue_mm2(out)
            for name, options in {
                **{each: ("--format", each) for each in FORMATS},
                "mask at 1 um": ("--output-mpp", 1),
            }.items():
                seconds, peak = predict(*options)
                times[f"+{name}"] = seconds - plain, peak
            times |= {
                "adapt": warm("adapt", model, slide, marks, "-o", f"{work}/b.mproto"),
                "evaluate": warm("evaluate", model, slide, marks, "-o", out),
                "export": warm("export", slide, marks, "-o", out, "--format", "strokes,patches"),
                "fit to its mask": warm("fit", slide, next(out.glob("*.mask.ome.tif")), "-o", model),
            }
        listed = ", ".join(f"{name} {seconds:.2f}" for name, (seconds, _) in times.items())
        highest = max(times, key=lambda name: times[name][1])
        print(
            f"{Path(stem).name}, {mm2:.0f} mm2: {listed} s; peak {times[highest][1]:.2f} GB ({highest})",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
