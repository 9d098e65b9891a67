"""The ways in which others publish a network: timm's, and the ViT and DINOv2 of transformers."""

import re
from typing import Any

import torch

from ..errors import EmbedderError
from .presets import FINAL, IMAGENET_MEAN, IMAGENET_STD, Encoder
from .weights import State

PUBLISHED_CELL_PX = 64  # 0.5 µm/px, as nearly all pathology encoders were trained
TRANSFORMERS_NAMES = (
    (r"^(vit|dinov2)\.", ""),
    (r"embeddings\.cls_token", "cls_token"),
    (r"embeddings\.position_embeddings", "pos_embed"),
    (r"embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"encoder\.layer\.", "blocks."),
    (r"attention\.output\.dense", "attn.proj"),
    (r"intermediate\.dense|mlp\.weights_in", "mlp.fc1"),
    (r"output\.dense|mlp\.weights_out", "mlp.fc2"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^layernorm", "norm"),
)


def is_from_transformers(config: dict[str, Any]) -> bool:
    return "architecture" not in config


def described_by(config: dict[str, Any], preprocessing: dict[str, Any], name: str) -> Encoder:
    """From config.json and, for transformers, preprocessor_config.json."""
    if not is_from_transformers(config):
        facts = config.get("pretrained_cfg", config)
        mean, std, arguments = (
            facts.get("mean", IMAGENET_MEAN),
            facts.get("std", IMAGENET_STD),
            config.get("model_args", {}),
        )
        return Encoder(config["architecture"], PUBLISHED_CELL_PX, FINAL, tuple(mean), tuple(std), arguments)
    if (
        config.get("model_type") not in ("vit", "dinov2")
        or "auto_map" in config
        or config["hidden_act"] != "gelu"
    ):
        raise EmbedderError(
            f"{name} is neither a timm model nor a plain ViT or DINOv2, and a model's code is never run. "
            "Look for its timm version."
        )
    width = config["hidden_size"]
    arguments = {
        "img_size": config["image_size"],
        "patch_size": config["patch_size"],
        "embed_dim": width,
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
    }
    mean, std = preprocessing["image_mean"], preprocessing["image_std"]
    return Encoder("vit_base_patch16_224", PUBLISHED_CELL_PX, FINAL, tuple(mean), tuple(std), arguments)


def in_timm_layout(state: State) -> State:
    if not any("attention.attention.query" in name for name in state):
        return state
    renamed = {}
    for name, tensor in state.items():
        for old, new in TRANSFORMERS_NAMES:
            name = re.sub(old, new, name)
        renamed[name] = tensor
    for name in [each for each in renamed if ".query." in each]:
        parts = [renamed.pop(name.replace("query", each)) for each in ("query", "key", "value")]
        renamed[name.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    return renamed


def implied_arguments(state: State) -> dict[str, Any]:
    """What a ViT's makers ask their users to pass by hand shows in the shapes of its weights."""
    from timm.layers import SwiGLUPacked

    if "blocks.0.mlp.fc1.weight" not in state or "blocks.0.mlp.fc2.weight" not in state:
        return {}
    hidden, width = state["blocks.0.mlp.fc1.weight"].shape[:2]
    arguments: dict[str, Any] = {"mlp_ratio": (hidden + 0.5) / width, "dynamic_img_size": True}
    if "blocks.0.ls1.gamma" in state:
        arguments["init_values"] = 1e-5
    if hidden == 2 * state["blocks.0.mlp.fc2.weight"].shape[1]:
        arguments |= {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}
    return arguments
