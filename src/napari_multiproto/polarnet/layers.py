"""PolarNet's fixed layers.

Orientation bin b lies at 45 b degrees from the x axis towards the y axis, which points down.
No layer pads: its output is `reach` pixels smaller on each side, so blocks join without seams.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

ORIENTATIONS = 4
ANGLES = torch.arange(ORIENTATIONS) * math.pi / ORIENTATIONS


def crop(maps: torch.Tensor, margin: int) -> torch.Tensor:
    return maps[..., margin : maps.shape[-2] - margin, margin : maps.shape[-1] - margin]


def filter_each(maps: torch.Tensor, kernels: torch.Tensor) -> torch.Tensor:
    """Correlate every map of (..., H, W) with each of (K, h, w) kernels, giving (..., K, H', W')."""
    filtered = functional.conv2d(maps.reshape(-1, 1, *maps.shape[-2:]), kernels[:, None])
    return filtered.reshape(*maps.shape[:-2], *filtered.shape[1:])


def gaussian_blur(maps: torch.Tensor, sigma: float, reach: int) -> torch.Tensor:
    taps = torch.exp(-(torch.arange(-reach, reach + 1) ** 2) / (2 * sigma**2))
    for axis in (-2, -1):
        size = maps.shape[axis] - 2 * reach
        blurred = torch.zeros_like(maps.narrow(axis, 0, size))
        for start, tap in enumerate((taps / taps.sum()).tolist()):
            blurred.add_(maps.narrow(axis, start, size), alpha=tap)
        maps = blurred
    return maps


def maxpol_kernel(order: int, reach: int, exact_degree: int = 2) -> torch.Tensor:
    """Taps that give a derivative exactly on polynomials up to `exact_degree`.

    The freedom that is left makes the response maximally flat, and zero, at the highest frequency.
    """
    x = np.arange(-reach, reach + 1.0)
    moments = [x**power for power in range(exact_degree + 1)]
    flatness = [(-1) ** x * x**power for power in range(len(x) - len(moments))]
    wanted = math.factorial(order) * (np.arange(len(x)) == order)
    return torch.tensor(np.linalg.solve(np.array(moments + flatness), wanted), dtype=torch.float32)


class EdgeBarFilters(nn.Module):
    """First and second derivatives along each orientation: (N, C, H, W) to (N, C, 2, 4, H', W')."""

    reach = 3
    kernels: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        smooth, first, second = (maxpol_kernel(order, self.reach) for order in range(3))
        cos, sin = ANGLES.cos()[:, None, None], ANGLES.sin()[:, None, None]
        edges = cos * smooth.outer(first) + sin * first.outer(smooth)
        bars = (
            cos**2 * smooth.outer(second) + 2 * cos * sin * first.outer(first) + sin**2 * second.outer(smooth)
        )
        self.register_buffer("kernels", torch.cat([edges, bars]), persistent=False)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        edges, bars = filter_each(image, self.kernels).chunk(2, -3)
        return torch.stack([edges.abs(), bars], -4)  # half a turn flips an edge's sign but not its bin


class PolarPooling(nn.Module):
    """Sums under two opposed unit-sum Gaussians: (..., H, W) to (..., rings, 4, H', W')."""

    masks: torch.Tensor

    def __init__(self, rings: Sequence[tuple[float, float]]) -> None:
        """Each ring is a radius and the Gaussians' standard deviation."""
        super().__init__()
        self.reach = math.ceil(max(radius + 2 * sigma for radius, sigma in rings))
        axis = torch.arange(-self.reach, self.reach + 1.0)
        masks = []
        for radius, sigma in rings:
            y, x = (radius * each[:, None, None] for each in (ANGLES.sin(), ANGLES.cos()))
            lobe = torch.exp(-((axis[:, None] - y) ** 2 + (axis - x) ** 2) / (2 * sigma**2))
            lobe /= lobe.sum((1, 2), keepdim=True)
            masks.append(lobe + lobe.flip(1, 2))
        self.register_buffer("masks", torch.stack(masks), persistent=False)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return filter_each(maps, self.masks.flatten(0, 1)).unflatten(-3, self.masks.shape[:2])


class Orientator(nn.Module):
    """The direction to the centroid of the gradient's magnitude: (N, 3, H, W) to one-hot (N, 4, H', W')."""

    moments: torch.Tensor

    def __init__(self, radius: int) -> None:
        super().__init__()
        self.reach = radius + 1
        v, u = torch.meshgrid(*[torch.arange(-radius, radius + 1.0)] * 2, indexing="ij")
        # A round window, since a square one favours the diagonals.
        self.register_buffer("moments", torch.stack([u, v]) * (u.hypot(v) <= radius), persistent=False)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        u, v = filter_each(torch.hypot(*gradients(image.mean(1))), self.moments).unbind(1)
        bins = (v.atan2(u) * ORIENTATIONS / math.pi).round().long() % ORIENTATIONS
        return functional.one_hot(bins, ORIENTATIONS).movedim(-1, 1).to(image.dtype)


def gradients(maps: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Central differences along x and y. The reach is 1."""
    return (maps[..., 1:-1, 2:] - maps[..., 1:-1, :-2]) / 2, (maps[..., 2:, 1:-1] - maps[..., :-2, 1:-1]) / 2


def switch(features: torch.Tensor, orientation: torch.Tensor, axes: Sequence[int] = (-3,)) -> torch.Tensor:
    """Shift the orientation axes circularly, so that bin 0 is the dominant orientation at each pixel.

    `features` is (N, ..., H, W). `orientation` is (N, 4, H, W): one-hot, or weights that blend shifts.
    """
    weights = orientation.reshape(
        len(orientation), ORIENTATIONS, *[1] * (features.ndim - 3), *orientation.shape[2:]
    )
    switched = features * weights[:, 0]
    for shift in range(1, ORIENTATIONS):
        switched.addcmul_(features.roll([-shift] * len(axes), list(axes)), weights[:, shift])
    return switched
