"""Polar pooling of sites, aligned with the tissue: it reaches along fibres and borders, not across them."""

import torch
from torch.nn import functional

from .layers import ANGLES, PolarPooling, switch

_POOLING = PolarPooling([(1.4, 0.7)])  # in sites
REACH = _POOLING.reach
SIDE = 2 * REACH + 1

CENTRE_SHARE = 0.25
# By bin, counted from the gradient's direction: across the structure, oblique, along it, oblique.
RING_SHARES = (0.06, 0.12, 0.45, 0.12)
DECISIVENESS = 12.0  # where no direction dominates, the bins blend and nothing flips at random


def pooling_weights(direction: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
    """For sites with directions (2, N), the weights (SIDE², N) of those neighbours that are `present`."""
    orientation = (
        DECISIVENESS * torch.stack([(2 * ANGLES).cos(), (2 * ANGLES).sin()], 1) @ direction
    ).softmax(0)
    # Switching the masks, and weighting their bins, gives one mask for each dominant orientation.
    masks = _POOLING.masks[0].flatten(1)[None, :, :, None].expand(-1, -1, -1, len(ANGLES))
    aligned = switch(masks, torch.eye(len(ANGLES))[None, :, None])[0]
    by_orientation = torch.tensordot(torch.tensor(RING_SHARES) / 2, aligned, 1)
    by_orientation[SIDE**2 // 2] += CENTRE_SHARE
    weights = (by_orientation @ orientation) * present
    return weights / weights.sum(0).clamp_min(1e-9)


def pool_maps(maps: torch.Tensor, direction: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
    """Pool (C, H, W) maps, given (2, H, W) directions and (H, W) presence. The result is REACH smaller."""
    height, width = (side - 2 * REACH for side in present.shape)
    inner = direction[:, REACH:-REACH, REACH:-REACH].flatten(1)
    weights = pooling_weights(inner, functional.unfold(present[None], SIDE)).view(SIDE, SIDE, height, width)
    pooled = torch.zeros(len(maps), height, width)
    for down in range(SIDE):
        for across in range(SIDE):
            pooled.addcmul_(maps[:, down : down + height, across : across + width], weights[down, across])
    return pooled
