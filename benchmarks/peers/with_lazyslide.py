"""LazySlide's ResNet18 features at 1 µm/px. Prints the mm² tiled and the seconds of extraction alone.

python with_lazyslide.py SLIDE defaults|bf16|float32 [WORKERS [stage3]]
"""

import sys
import tempfile
import time

import lazyslide
import torch
from lazyslide_models import TimmModel
from wsidata import open_wsi

TILE_PX, MPP = 224, 0.99


def main(path: str, mode: str, workers: str = "0", depth: str = "") -> None:
    slide = open_wsi(path, store=tempfile.mkdtemp(), reader="openslide")
    lazyslide.pp.find_tissues(slide)
    lazyslide.pp.tile_tissues(slide, TILE_PX, mpp=MPP)
    model, options = TimmModel("resnet18.a1_in1k"), {}
    if mode != "defaults":
        if depth:
            model.model.layer4 = torch.nn.Identity()
        model.model.register_forward_hook(lambda module, given, out: out.float())  # NumPy has no bf16
        model.model.to(memory_format=torch.channels_last)
        options = {"amp": mode == "bf16", "autocast_dtype": torch.bfloat16, "num_workers": int(workers)}
    start = time.perf_counter()
    lazyslide.tl.feature_extraction(slide, model, model_name="resnet18", device="cpu", pbar=False, **options)
    print(len(slide["tiles"]) * (TILE_PX * MPP / 1000) ** 2, time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
