"""The paper's three networks and their training. They differ only in their first layers."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from ..settings import SEED
from .layers import ORIENTATIONS, EdgeBarFilters, Orientator, PolarPooling, crop, switch

RINGS = ((2.0, 1.0), (5.0, 1.5))  # radius and width, in pixels
ORIENTATOR_RADIUS = 7
WIDTH = 32
EPOCHS, LEARNING_RATE = 100, 3e-3
HALO = 16  # even, so that every window is pooled on the same grid
IGNORED = -1


class _PolarNet1Features(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.filters, self.pooling = EdgeBarFilters(), PolarPooling(RINGS)
        self.orientator = Orientator(ORIENTATOR_RADIUS)
        self.reach = self.filters.reach + self.pooling.reach
        self.channels = 3 * 2 * ORIENTATIONS * len(RINGS) * ORIENTATIONS

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        orientation = crop(self.orientator(image), self.reach - self.orientator.reach)
        # Turning the image turns both the filters' orientations and the pooling bins.
        return switch(self.pooling(self.filters(image)), orientation, axes=(-5, -3)).flatten(1, -3)


class _PolarNet2Features(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pooling = PolarPooling(RINGS)
        self.reach, self.channels = self.pooling.reach, 3 * len(RINGS) * ORIENTATIONS

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.pooling(image).flatten(1, -3)


class _Pixels(nn.Identity):
    reach, channels = 0, 3


# The fixed layers, and the size of the first learned kernel.
FRONTS = {"polarnet-1": (_PolarNet1Features, 1), "polarnet-2": (_PolarNet2Features, 1), "fcn": (_Pixels, 3)}


class PaperNetwork(nn.Module):
    """Maps uint8 windows (N, H, W, 3) with even sides to class scores without their halo."""

    mean: torch.Tensor
    spread: torch.Tensor

    def __init__(self, method: str, class_count: int) -> None:
        super().__init__()
        front, kernel = FRONTS[method]
        layers: Any = front()
        self.front, self._fixed_reach, channels = layers, int(layers.reach), int(layers.channels)
        self._learned_reach = 4 + kernel // 2
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("spread", torch.ones(channels, 1, 1))
        self.learned = nn.Sequential(
            nn.Conv2d(channels, WIDTH, kernel),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(WIDTH, WIDTH, 3),
            nn.ReLU(),
            nn.ConvTranspose2d(WIDTH, WIDTH, 4, stride=2, padding=3),
            nn.ReLU(),
            nn.Conv2d(WIDTH, class_count, 1),
        )
        generator = torch.Generator().manual_seed(SEED)
        for name, parameter in self.learned.named_parameters():
            if name.endswith("weight"):
                nn.init.kaiming_normal_(parameter, generator=generator)
            else:
                nn.init.zeros_(parameter)

    def fixed_features(self, windows: torch.Tensor) -> torch.Tensor:
        image = windows.to(self.mean.device).permute(0, 3, 1, 2) / 255
        return self.front(crop(image, HALO - self._fixed_reach - self._learned_reach))

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        return self.learned((self.fixed_features(windows) - self.mean) / self.spread)


def train(
    network: PaperNetwork, windows: torch.Tensor, targets: torch.Tensor
) -> Iterator[tuple[float, float]]:
    """Full-batch Adam on the pixels that have a target. Yields each epoch's loss and balanced accuracy."""
    features = torch.cat([network.fixed_features(batch) for batch in windows.split(16)])
    network.mean[:, 0, 0], network.spread[:, 0, 0] = features.mean((0, 2, 3)), features.std((0, 2, 3)) + 1e-4
    features = ((features - network.mean) / network.spread).contiguous(memory_format=torch.channels_last)
    targets = targets.to(features.device)
    known = targets != IGNORED
    counts = targets[known].bincount()
    optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE)
    for _ in range(EPOCHS):
        optimiser.zero_grad()
        scores = network.learned(features)
        loss = functional.cross_entropy(scores, targets, weight=1 / counts, ignore_index=IGNORED)
        loss.backward()
        optimiser.step()
        right = targets[scores.detach().max(1).indices == targets].bincount(minlength=len(counts))
        yield loss.item(), (right / counts).mean().item()
