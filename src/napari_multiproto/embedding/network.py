"""A timm backbone, prepared for inference."""

import sys
import threading
from importlib import import_module
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from .device import Device
from .presets import Preset
from .weights import Weights

_importing = threading.Lock()


def load_torch_compiler() -> None:
    """timm and torch's optimisers import it. It pulls in Triton, whose LLVM crashes beside Mesa's."""
    with _importing:
        hide = "vispy" in sys.modules and "triton" not in sys.modules
        if hide:
            sys.modules["triton"] = None  # type: ignore[assignment]
        try:
            import_module("torch._dynamo")
        finally:
            if hide:
                del sys.modules["triton"]


class Backbone(nn.Module):
    """Maps uint8 RGB windows (N, H, W, 3) to the feature maps of the preset's stages."""

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, preset: Preset, weights: Weights, device: Device) -> None:
        super().__init__()
        load_torch_compiler()
        import timm  # takes a second, and a warm cache never needs it

        stages: Any = timm.create_model(
            preset.timm_name,
            pretrained=True,
            pretrained_cfg_overlay={"file": str(weights.path)},
            features_only=True,
            out_indices=preset.stages,
        ).eval()
        config = timm.get_pretrained_cfg(preset.timm_name)
        assert config is not None
        _fold_batch_norms(stages)
        self.stages, self.widths = stages, list(stages.feature_info.channels())
        self.register_buffer("mean", 255 * torch.tensor(config.mean))
        self.register_buffer("scale", 1 / (255 * torch.tensor(config.std)))
        self.requires_grad_(False).to(device.torch_device)
        self.stages.to(dtype=device.dtype, memory_format=torch.channels_last)
        self.dtype = device.dtype

    def forward(self, windows: torch.Tensor) -> list[torch.Tensor]:
        # Rows of interleaved RGB vectorise; a last axis of three does not.
        mean, scale = (each.repeat(windows.shape[2]) for each in (self.mean, self.scale))
        rows = windows.to(mean.device).flatten(2).float().sub_(mean).mul_(scale).to(self.dtype)
        return self.stages(rows.view(windows.shape).permute(0, 3, 1, 2))


def _fold_batch_norms(network: nn.Module) -> None:
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
