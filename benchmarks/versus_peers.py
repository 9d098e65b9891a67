"""Throughput beside LazySlide and TIAToolbox, on one slide in one run, each from a cold start.

python benchmarks/versus_peers.py STEM LAZYSLIDE_PYTHON TIATOOLBOX_PYTHON     (a slide from mosaic.py)

Each is timed as a whole command, and for its work alone: ours from the slide's file to its outputs with the
weights loaded, a peer's for its extraction. A peer is credited with all that it tiled, glass included.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from throughput import run, tissue_mm2

import napari_multiproto as mp
from napari_multiproto.embedding.embedder import load_embedder

RUNS = {
    "lazyslide": ("bf16 1", "bf16 1 stage3", "float32 1", "defaults"),
    "tiatoolbox": ("bf16 1", "defaults"),
}


def report(name: str, mm2: float, whole: float, alone: float) -> None:
    print(f"{name}: {mm2:.0f} mm2, command {mm2 / whole:.2f}, work alone {mm2 / alone:.2f} mm2/s", flush=True)


def main(stem: str, *pythons: str) -> None:
    with tempfile.TemporaryDirectory() as work:
        model, slide = f"{work}/model.mproto", f"{stem}.svs"
        run("fit", slide, f"{stem}.geojson", "-o", model, cache=f"{work}/fit")
        for number, device in enumerate(("cpu", "cpu:float", "cpu:float32")):
            out = Path(work, str(number))
            seconds, _ = run("predict", model, slide, "-o", out, "--device", device, cache=f"{out}-cache")
            os.environ["MULTIPROTO_CACHE"] = f"{out}-loaded"
            with load_embedder("fast", device).running():
                start = time.perf_counter()
            mp.predict(mp.Model.load(model), slide, out, device=device)
            report(f"multiproto {device}", tissue_mm2(out), seconds, time.perf_counter() - start)
    for (peer, modes), python in zip(RUNS.items(), pythons, strict=True):
        for mode in modes:
            command = [python, Path(__file__).parent / "peers" / f"with_{peer}.py", slide, *mode.split()]
            start = time.perf_counter()
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stderr)
            mm2, seconds = map(float, done.stdout.split()[-2:])
            report(f"{peer} {mode}", mm2, time.perf_counter() - start, seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
