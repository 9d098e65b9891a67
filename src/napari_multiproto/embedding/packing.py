"""Feature maps in memory take a byte a value, scaled to each feature's range within its block."""

from typing import Any

import numpy as np
import torch

CHUNK_ROWS = 256  # stays in a core's cache as float32
RANGE_ROWS = 8  # two float32 values a feature


def pack(vectors: torch.Tensor) -> np.ndarray:
    """From (places, features) to a single byte array, whose last rows hold the ranges."""
    vectors = vectors.float()
    low, high = vectors.amin(0), vectors.amax(0)
    step = ((high - low) / 255).clamp_min(1e-12)
    levels = ((vectors - low) / step).round_().to(torch.uint8)
    return torch.cat([levels, torch.stack([low, step]).view(torch.uint8).view(RANGE_ROWS, -1)]).numpy()


def unpack(packed: np.ndarray, places: Any = slice(None)) -> torch.Tensor:
    low, step = _ranges(packed)
    return torch.from_numpy(packed[:-RANGE_ROWS][places]).float().mul_(step).add_(low)


def project(packed: np.ndarray, weights: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    """`unpack(packed) @ weights + offsets`, with the ranges folded into the weights."""
    low, step = _ranges(packed)
    weights, offsets = weights * step[:, None], torch.addmv(offsets, weights.T, low)
    chunks = torch.from_numpy(packed[:-RANGE_ROWS]).split(CHUNK_ROWS)
    return torch.cat([torch.addmm(offsets, chunk.float(), weights) for chunk in chunks])


def _ranges(packed: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(packed[-RANGE_ROWS:].reshape(2, -1).view(np.float32))
