"""Any timm network as a backbone that gives feature maps, with all of its weights or not at all."""

import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ..errors import EmbedderError
from .device import Device
from .layouts import implied_arguments
from .presets import FINAL, GENERAL, Encoder
from .weights import State

USUAL_TILE_PX = 224
GENERAL_STRIDE = 16
MAX_LAYERS, MAX_PARAMETERS = 256, 2 * 10**9
PRUNABLE = ("ResNet", "ConvNeXt")  # like a ViT, they drop nothing but their later stages
# timm would read files or download for these.
UNSAFE_ARGUMENTS = ("pretrained", "checkpoint", "cache", "features_only")
HEAD_NAMES = (
    "head",
    "fc.",
    "fc_norm",
    "classifier",
    "pre_logits",
    "pooler",
    "mask_token",
    "embeddings.mask_token",
)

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


def load_timm() -> Any:
    """It takes a second, and a warm cache never needs it."""
    load_torch_compiler()
    return import_module("timm")


class Backbone(nn.Module):
    """From normalised images to the stages' feature maps. A class token is a map of one place."""

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, encoder: Encoder, state: State) -> None:
        super().__init__()
        network = _built(encoder, state)
        known = set(network.state_dict())
        self.has_class_token = encoder.stages == FINAL and _is_vit(network) and network.cls_token is not None
        self.tile_px = _tile_px(network)
        """The one size that it takes; None for a convolutional network, which takes whole blocks."""
        self.stages, self.dtype = _stages(network, encoder.stages), torch.float32
        if type(network).__name__ in PRUNABLE or _is_vit(network):
            network.prune_intermediate_layers(list(self.stages), prune_norm=False)
        _load(network, state, known, encoder)
        self.network = network.eval()
        self.listed: nn.Module | None = None  # the same layers, for a network that can't stop at its stages
        if not hasattr(network, "forward_intermediates"):
            self.listed = load_timm().models.FeatureListNet(network, self.stages, flatten_sequential=True)
        self.register_buffer("mean", 255 * torch.tensor(encoder.mean), persistent=False)
        self.register_buffer("scale", 1 / (255 * torch.tensor(encoder.std)), persistent=False)
        with torch.no_grad():
            self.widths = [each.shape[1] for each in self(torch.zeros(1, 3, *[self.tile_px or 96] * 2))]

    def for_inference(self, device: Device) -> "Backbone":
        if type(self.network).__name__ == "ResNet":  # elsewhere a neighbour need not be the next to run
            _fold_batch_norms(self.network)
        self.requires_grad_(False).to(device.torch_device)
        self.network.to(dtype=device.dtype, memory_format=torch.channels_last)
        self.dtype = device.dtype
        return self

    def normalised(self, windows: torch.Tensor) -> torch.Tensor:
        """From RGB in 0 to 255, as (N, H, W, 3)."""
        # Rows of interleaved RGB vectorise; a last axis of three does not.
        mean, scale = (each.repeat(windows.shape[2]) for each in (self.mean, self.scale))
        rows = windows.to(mean.device).flatten(2).float().sub_(mean).mul_(scale).to(self.dtype)
        return rows.view(windows.shape).permute(0, 3, 1, 2)

    def forward(self, images: torch.Tensor) -> Sequence[torch.Tensor]:
        if self.listed is not None:
            return self.listed(images)
        options = {"norm": True, "return_prefix_tokens": True} if self.has_class_token else {}
        maps = self.network.forward_intermediates(
            images, indices=list(self.stages), stop_early=True, intermediates_only=True, **options
        )
        return [maps[0][0], maps[0][1][:, 0, :, None, None]] if self.has_class_token else maps


def _built(encoder: Encoder, state: State) -> Any:
    timm, name = load_timm(), encoder.architecture
    if (
        not timm.is_model(name)
        or ":" in name
        or any(each.startswith(UNSAFE_ARGUMENTS) for each in encoder.arguments)
    ):
        raise EmbedderError(f"This version of timm can't build “{name}” as described. Upgrading it may help.")
    implied = implied_arguments(state) if name.startswith("vit_") and "pos_embed" in state else {}
    build = partial(
        timm.create_model, name, pretrained=False, **encoder.arguments | implied | {"num_classes": 0}
    )
    try:
        if encoder.arguments and _is_oversized(build, encoder.arguments):
            raise ValueError(f"it would have over {MAX_LAYERS} layers or {MAX_PARAMETERS:,} parameters")
        return build()
    except (TypeError, ValueError, AssertionError, RuntimeError) as error:
        raise EmbedderError(f"timm can't build “{name}” as described ({error}).") from error


def _is_oversized(build: Callable[[], nn.Module], arguments: dict[str, Any]) -> bool:
    """A few bytes of description could otherwise ask for all memory."""
    if any(
        np.sum(each) > MAX_LAYERS for name, each in arguments.items() if name.startswith(("depth", "layers"))
    ):
        return True
    with torch.device("meta"):
        return sum(each.numel() for each in build().parameters()) > MAX_PARAMETERS


def _is_vit(network: Any) -> bool:
    return isinstance(network, load_timm().models.VisionTransformer)


def _tile_px(network: Any) -> int | None:
    facts = network.pretrained_cfg
    if _is_vit(network):
        native, step = network.patch_embed.img_size[0], network.patch_embed.patch_size[0]
        return min(native, USUAL_TILE_PX // step * step) if network.dynamic_img_size else native
    attends = any("Attention" in type(each).__name__ for each in network.modules())
    return facts["input_size"][-1] if attends or facts.get("fixed_input_size") else None


def _stages(network: Any, wanted: tuple[int, ...] | str) -> tuple[int, ...]:
    facts = getattr(network, "feature_info", None)
    if not facts:
        raise EmbedderError(f"{type(network).__name__} gives no feature maps. Choose another network.")
    strides = [each["reduction"] for each in (facts if isinstance(facts, list) else facts.info)]
    if wanted == FINAL:
        return (len(strides) - 1,)
    if wanted == GENERAL and len(set(strides)) == 1:
        return tuple(sorted({max(len(strides) * quarter // 4 - 1, 0) for quarter in (1, 2, 3)}))
    if wanted == GENERAL:
        return tuple(index for index, each in enumerate(strides) if each <= GENERAL_STRIDE or not index)
    if isinstance(wanted, str) or not wanted or not 0 <= min(wanted) <= max(wanted) < len(strides):
        raise EmbedderError(f"The network has the stages 0 to {len(strides) - 1}, not {wanted}.")
    return wanted


def _load(network: nn.Module, state: State, known: set[str], encoder: Encoder) -> None:
    """A layer without weights, or weights without a layer, would give vectors that only look right."""
    wanted = {
        name: each for name, each in network.state_dict().items() if not name.endswith("num_batches_tracked")
    }
    faults = [f"lack {name}" for name in wanted if name not in state and not name.startswith(HEAD_NAMES)]
    faults += [
        f"have no place for {name}" for name in state if name not in known and not name.startswith(HEAD_NAMES)
    ]
    given = {name: state[name] for name in wanted if name in state and not name.startswith(HEAD_NAMES)}
    faults += [
        f"differ in the shape of {name}" for name, each in given.items() if each.shape != wanted[name].shape
    ]
    if faults:
        more = f", and {len(faults) - 1} more" * (len(faults) > 1)
        raise EmbedderError(f"The weights don't fit {encoder.architecture}: they {faults[0]}{more}.")
    network.load_state_dict(given, strict=False)


def _fold_batch_norms(network: nn.Module) -> None:
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
