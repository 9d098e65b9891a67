"""TIAToolbox's ResNet18 features at 1 µm/px. Prints the mm² tiled and the seconds of its run.

python with_tiatoolbox.py SLIDE defaults|bf16 [WORKERS]
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import timm
import torch
import zarr
from tiatoolbox.models.architecture import vanilla
from tiatoolbox.models.engine.deep_feature_extractor import DeepFeatureExtractor
from tiatoolbox.models.engine.io_config import IOPatchPredictorConfig

TILE_PX, MPP = 224, 0.99


class InBfloat16(torch.nn.Sequential):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(images.contiguous(memory_format=torch.channels_last)).float()


def main(path: str, mode: str, workers: str = "0") -> None:
    # The same network, with the weights that the other contenders use.
    layers = list(timm.create_model("resnet18.a1_in1k", pretrained=True).children())[:-2]
    network = (
        InBfloat16(*layers).to(memory_format=torch.channels_last)
        if mode == "bf16"
        else torch.nn.Sequential(*layers)
    )
    with mock.patch.object(vanilla, "_get_architecture", lambda *_, **__: network):
        model = vanilla.CNNBackbone("resnet18")
    options = {"batch_size": 32, "num_workers": int(workers)} if mode == "bf16" else {}
    grid = IOPatchPredictorConfig(
        input_resolutions=[{"units": "mpp", "resolution": MPP}],
        patch_input_shape=(TILE_PX, TILE_PX),
        stride_shape=(TILE_PX, TILE_PX),
    )
    start = time.perf_counter()
    written = DeepFeatureExtractor(model, verbose=False, **options).run(
        [Path(path)],
        patch_mode=False,
        ioconfig=grid,
        save_dir=Path(tempfile.mkdtemp(), "out"),
        output_type="zarr",
    )
    seconds, (store,) = time.perf_counter() - start, written.values()
    print(zarr.open(store, mode="r")["coordinates"].shape[0] * (TILE_PX * MPP / 1000) ** 2, seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
