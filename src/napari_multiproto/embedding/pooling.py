"""From a window of pixels to a vector for each square in it, whatever the network's strides."""

import math

import numpy as np
import torch
from torch.nn import functional

from .int8 import Int8Backbone
from .network import Backbone

HALO_PX = 32  # context around a block, so that its cells don't see its edge
TILES_AT_ONCE = 32


def pooled_features(backbone: Backbone | Int8Backbone, windows: torch.Tensor, side_px: float) -> torch.Tensor:
    """The stages, averaged over squares of `side_px` and joined, for uint8 windows that have a halo."""
    images, sizes = backbone.normalised(windows), windows.shape[1:3]
    if isinstance(backbone, Backbone) and backbone.tile_px:
        return _tile_by_tile(backbone, backbone.tile_px, images, side_px)
    joined = []
    for maps in backbone(images):
        stride = 2 ** round(math.log2(sizes[0] / maps.shape[2]))
        is_aligned = all(size == count * stride for size, count in zip(sizes, maps.shape[2:], strict=True))
        if is_aligned and side_px % stride == 0 and stride <= HALO_PX:
            halo = HALO_PX // stride
            joined.append(functional.avg_pool2d(maps[:, :, halo:-halo, halo:-halo], int(side_px // stride)))
        else:
            starts = [np.arange(count) * stride for count in maps.shape[2:]]
            joined.append(_resampled(maps, starts, stride, sizes, side_px))
    return torch.cat(joined, 1)


def _tile_by_tile(backbone: Backbone, tile_px: int, images: torch.Tensor, side_px: float) -> torch.Tensor:
    """A transformer sees as few tiles of its own size as cover the window, overlapping evenly."""
    sizes, corners = images.shape[2:], []
    for size in sizes:
        count = math.ceil((size - 2 * HALO_PX) / tile_px)
        span = max(min(count * tile_px, size), tile_px)
        corners.append(np.linspace(0, span - tile_px, count).round().astype(int) + (size - span) // 2)
    rows, columns = (
        torch.from_numpy(
            np.pad(np.arange(size), tile_px, "symmetric")[tile_px + each[:, None] + np.arange(tile_px)]
        )
        for size, each in zip(sizes, corners, strict=True)
    )
    tiles = images[:, :, rows][..., columns].permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
    joined = []
    for parts in zip(*map(backbone, tiles.split(TILES_AT_ONCE)), strict=True):
        maps = torch.cat(parts).unflatten(0, (len(images), len(rows), len(columns)))
        stride = tile_px / maps.shape[-1]
        starts = [(each[:, None] + stride * np.arange(maps.shape[-1])).ravel() for each in corners]
        joined.append(
            _resampled(
                maps.permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3), starts, stride, sizes, side_px
            )
        )
    return torch.cat(joined, 1)


def _resampled(
    maps: torch.Tensor, starts: list[np.ndarray], stride: float, sizes: torch.Size, side_px: float
) -> torch.Tensor:
    """Each place of the maps counts by its overlap with a square. Coarser maps are so interpolated."""
    weights, half = [], max(side_px, min(stride, HALO_PX)) / 2
    for size, each in zip(sizes, starts, strict=True):
        middles = HALO_PX + (np.arange(round((size - 2 * HALO_PX) / side_px))[:, None] + 0.5) * side_px
        overlap = (np.minimum(middles + half, each + stride) - np.maximum(middles - half, each)).clip(1e-9)
        weights.append(torch.from_numpy(overlap / overlap.sum(1, keepdims=True)).to(maps))
    rows = weights[0] @ maps.permute(0, 2, 3, 1).flatten(2)
    return (weights[1] @ rows.unflatten(2, (maps.shape[3], -1))).permute(0, 3, 1, 2)
