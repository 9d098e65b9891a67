"""On a GPU: tiles of 224 px a second beside a tuned per-tile loader, and agreement with the CPU.

python benchmarks/on_gpu.py STEM [DEVICE]     (a slide of 2,000 mm² or more from mosaic.py; cuda by default)

ResNet34 at the slide's own resolution, weights loaded, cache cold, from the slide's file to its outputs.
"""

import os
import sys
import tempfile
import time
from functools import cache

import numpy as np
import openslide
import timm
import torch

import napari_multiproto as mp
from napari_multiproto.threads import WORKER_COUNT

NETWORK, TILE_PX, LOADER_TILES, COMPARED_PX = "resnet34.a1_in1k", 224, 40_000, 8192


@cache
def opened(path: str, process: int) -> openslide.OpenSlide:
    return openslide.OpenSlide(path)


class Tiles(torch.utils.data.Dataset):
    """A square of them in the slide's middle, in reading order."""

    def __init__(self, path: str, shape: tuple[int, int]) -> None:
        self.path, self.across = path, min(int(LOADER_TILES**0.5), min(shape) // TILE_PX // 2)
        self.corner = (np.array(shape[::-1]) - self.across * TILE_PX) // 2

    def __len__(self) -> int:
        return self.across**2

    def __getitem__(self, index: int) -> np.ndarray:
        place = self.corner + TILE_PX * np.array(divmod(index, self.across)[::-1])
        return np.array(
            opened(self.path, os.getpid()).read_region(place.tolist(), 0, (TILE_PX,) * 2).convert("RGB")
        )


def per_tile_rate(tiles: Tiles, device: str) -> float:
    dtype = torch.float32 if device == "cpu" else torch.float16
    network = timm.create_model(NETWORK, pretrained=True, num_classes=0).eval()
    network.to(device, dtype, memory_format=torch.channels_last)
    loader = torch.utils.data.DataLoader(
        tiles, 128, num_workers=max(WORKER_COUNT - 2, 1), pin_memory=device != "cpu"
    )
    with torch.inference_mode():
        network(torch.zeros(128, 3, TILE_PX, TILE_PX, dtype=dtype, device=device))
        start = time.perf_counter()
        vectors = [
            network(each.to(device, non_blocking=True).permute(0, 3, 1, 2).to(dtype) / 255) for each in loader
        ]
        return len(torch.cat(vectors).cpu()) / (time.perf_counter() - start)


def main(stem: str, device: str = "cuda") -> None:
    slide = mp.open_slide(f"{stem}.svs")
    project = mp.Project().with_annotations(slide, f"{stem}.geojson")
    model = mp.fit(project.with_settings(embedder=f"{NETWORK}@0.5"), device=device)
    with tempfile.TemporaryDirectory() as work:
        os.environ["MULTIPROTO_CACHE"], start = f"{work}/cold", time.perf_counter()
        mm2 = sum(each.area_mm2 for each in mp.predict(model, slide, work, device=device).areas)
        ours = mm2 / (TILE_PX * slide.mpp / 1000) ** 2 / (time.perf_counter() - start)
        theirs = per_tile_rate(Tiles(f"{stem}.svs", slide.shape), device)
        print(f"{mm2:.0f} mm2: {ours:.0f} tiles/s, a per-tile loader {theirs:.0f} ({ours / theirs:.1f}x)")
        side = min(COMPARED_PX, *slide.shape)
        region = (slide.shape[1] - side) // 2, (slide.shape[0] - side) // 2, side, side
        here, there = (mp.predict_region(model, slide, *region, device=each) for each in ("cpu", device))
        print(f"labels agree with the CPU's on {(here == there)[here > 0].mean():.2%} of the tissue")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MULTIPROTO_CACHE"] = scratch
        main(*sys.argv[1:])
