"""Random changes that a scanner or a lab might make, on whole batches of RGB images in [0, 1]."""

import math

import torch
from torch.nn import functional

# Optical densities of haematoxylin, eosin and DAB in red, green and blue (Ruifrok and Johnston).
STAINS = torch.tensor([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
STAIN_GAIN, STAIN_BIAS = 0.35, 0.04
HUE_TURN, SATURATION_GAIN = 0.06, 0.4
DENSITY_GAIN, CROSSTALK, DIMMING, BLUR_SIGMA_UM = 0.6, 0.15, 0.05, 1.2
UNCHANGED_SHARE = 0.33  # colour does tell tissues apart, and should not be unlearnt
DARKEST = 1 / 256


def restain(images: torch.Tensor, gain: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    """Scale and offset the amount of each stain. `gain` and `bias` are (images, 3)."""
    stains = STAINS.to(images)
    mixing = torch.linalg.inv(STAINS).to(images) @ (gain[:, :, None] * stains)
    density = _mix(-images.clamp_min(DARKEST).log(), mixing) + (bias @ stains)[:, :, None, None]
    return density.neg_().exp_().clamp_(0, 1)


def recolour(images: torch.Tensor, turn: torch.Tensor, saturation: torch.Tensor) -> torch.Tensor:
    """Turn the hue about the grey axis, in whole turns, and scale the distance from it."""
    grey = torch.full((3, 3), 1 / 3).to(images)
    across = torch.tensor([[0, 1, -1], [-1, 0, 1], [1, -1, 0]]).to(images) / math.sqrt(3)
    angle = 2 * math.pi * turn[:, None, None]
    turned = angle.cos() * (torch.eye(3).to(images) - grey) + angle.sin() * across
    return _mix(images, grey + saturation[:, None, None] * turned).clamp_(0, 1)


def rephotograph(images: torch.Tensor, crosstalk: torch.Tensor, white: torch.Tensor) -> torch.Tensor:
    """Another camera and lamp: the channels' densities leak into each other, and white is tinted."""
    light = _mix(images.clamp_min(DARKEST).log(), torch.eye(3).to(images) + crosstalk).exp_()
    return light.mul_(white[:, :, None, None]).clamp_(0, 1)


def blur(images: torch.Tensor, sigma_px: torch.Tensor, reach: int) -> torch.Tensor:
    steps = torch.arange(-reach, reach + 1).to(images)
    kernels = (-0.5 * (steps / sigma_px[:, None].clamp_min(1e-3)) ** 2).softmax(1)[:, :, None, None, None]
    padded = functional.pad(images, (reach,) * 4, "reflect")
    for axis in (2, 3):
        blurred = torch.zeros_like(padded.narrow(axis, 0, images.shape[axis]))
        for at in range(len(steps)):
            blurred.addcmul_(padded.narrow(axis, at, images.shape[axis]), kernels[:, at])
        padded = blurred
    return padded


def change_colours(images: torch.Tensor, mpp: float, generator: torch.Generator) -> torch.Tensor:
    def around_zero(*shape: int) -> torch.Tensor:
        return (2 * torch.rand(len(images), *shape, generator=generator) - 1).to(images)

    gain = (STAIN_GAIN * around_zero(3) + DENSITY_GAIN * around_zero(1)).exp()
    changed = restain(images, gain, STAIN_BIAS * around_zero(3))
    changed = recolour(changed, HUE_TURN * around_zero(), (SATURATION_GAIN * around_zero()).exp())
    changed = rephotograph(changed, CROSSTALK * around_zero(3, 3), 1 - DIMMING * around_zero(3).abs())
    changed = blur(
        changed, BLUR_SIGMA_UM / mpp * around_zero().clamp_min(0), math.ceil(1.4 * BLUR_SIGMA_UM / mpp)
    )
    return torch.where(around_zero(1, 1, 1).abs() < UNCHANGED_SHARE, images, changed)


def _mix(images: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
    """Each pixel, as a row vector, times its image's matrix."""
    return (matrices.mT @ images.flatten(2)).view_as(images)
