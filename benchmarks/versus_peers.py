"""Throughput beside LazySlide and TIAToolbox, on one slide in one run, each from a cold start.

python benchmarks/versus_peers.py STEM LAZYSLIDE_PYTHON TIATOOLBOX_PYTHON     (a slide from mosaic.py)

Ours is timed from starting the command to its last file. A peer is timed on its extraction alone, and is
credited with all the area that it tiled, glass included.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from throughput import run, tissue_mm2

RUNS = {
    "lazyslide": ("bf16 0", "bf16 1", "bf16 1 stage3", "float32 1", "defaults"),
    "tiatoolbox": ("bf16 0", "bf16 1", "defaults"),
}


def main(stem: str, *pythons: str) -> None:
    with tempfile.TemporaryDirectory() as work:
        model, slide = f"{work}/model.mproto", f"{stem}.svs"
        run("fit", slide, f"{stem}.geojson", "-o", model, cache=f"{work}/fit")
        for number, device in enumerate(("cpu", "cpu:float", "cpu:float32")):
            out = Path(work, str(number))
            seconds, _ = run("predict", model, slide, "-o", out, "--device", device, cache=f"{out}-cache")
            print(
                f"multiproto {device}: {tissue_mm2(out):.0f} mm2, {tissue_mm2(out) / seconds:.2f} mm2/s",
                flush=True,
            )
    for (peer, modes), python in zip(RUNS.items(), pythons, strict=True):
        for mode in modes:
            command = [python, Path(__file__).parent / "peers" / f"with_{peer}.py", slide, *mode.split()]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stderr)
            mm2, seconds = map(float, done.stdout.split()[-2:])
            print(f"{peer} {mode}: {mm2:.0f} mm2, {mm2 / seconds:.2f} mm2/s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
