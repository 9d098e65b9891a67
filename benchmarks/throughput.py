"""Time `multiproto fit` and `predict` as a user runs them, start-up included, and note peak memory.

python benchmarks/throughput.py STEM... [-- OPTIONS OF multiproto fit]     (slides from mosaic.py)
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil


def run(*arguments: object, cache: str) -> tuple[float, float]:
    """Seconds, and peak resident GB."""
    command = [Path(sys.executable).with_name("multiproto"), *map(str, arguments)]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"MULTIPROTO_CACHE": cache})
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - start, peak / 1e9


def tissue_mm2(folder: Path) -> float:
    with (folder / "areas.csv").open(encoding="utf-8-sig") as table:
        return sum(float(row["area_mm2"]) for row in csv.DictReader(table))


def folder_mb(folder: Path) -> float:
    return sum(each.stat().st_size for each in folder.rglob("*")) / 1e6


def main(stems: list[str], options: list[str]) -> None:
    for stem in stems:
        with tempfile.TemporaryDirectory() as work:
            model, slide = f"{work}/model.mproto", f"{stem}.svs"
            fitting, _ = run("fit", slide, f"{stem}.geojson", "-o", model, *options, cache=f"{work}/fit")
            cold, peak = run("predict", model, slide, "-o", work, cache=f"{work}/cache")
            stored = folder_mb(Path(work, "cache", "embeddings"))
            warm = (
                f"{run('predict', model, slide, '-o', work, '--again', cache=f'{work}/cache')[0]:.1f} s"
                if stored
                else "none"
            )
            mm2 = tissue_mm2(Path(work))
        print(
            f"{mm2:.0f} mm2: fit {fitting:.1f} s, predict {cold:.1f} s ({mm2 / cold:.1f} mm2/s), "
            f"warm {warm}, peak {peak:.2f} GB, cache {stored / mm2:.2f} MB/mm2",
            flush=True,
        )


if __name__ == "__main__":
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    main(sys.argv[1:split], sys.argv[split + 1 :])
