"""From scores for each site to classes for each pixel, with borders drawn to the image's edges."""

import torch
from torch.nn import functional

from .layers import gaussian_blur
from .sites import SITE_PX

GUIDE_BLUR_PX, _BLUR_REACH = 1.5, 3
HALO_PX = SITE_PX + _BLUR_REACH
DISTANCE_SIGMA_PX = 4.5
COLOUR_SIGMA = 0.2

_offsets = (torch.arange(SITE_PX) - (SITE_PX - 1) / 2)[:, None] - SITE_PX * torch.arange(-1, 2)
_along_one_axis = -(_offsets**2) / (2 * DISTANCE_SIGMA_PX**2)
_NEARNESS = (_along_one_axis[:, None, :, None] + _along_one_axis[None, :, None, :]).reshape(SITE_PX**2, 9)


def upsample_classes(scores: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
    """Joint bilateral upsampling: a pixel listens to the nearby sites whose colour is like its own.

    `scores` (classes, H, W) has a halo of one site and `image` (3, h, w) one of HALO_PX.
    """
    winners = scores.max(0).indices.to(torch.uint8)
    near = winners.unfold(0, 3, 1).unfold(1, 3, 1).flatten(2)
    height, width = near.shape[:2]
    classes = near[:, :, 4, None].repeat(1, 1, SITE_PX**2)
    # Where all nine sites agree, so does every blend of them.
    rows, columns = (near != near[:, :, 4:5]).any(2).nonzero(as_tuple=True)
    if len(rows):
        guide = gaussian_blur(image, GUIDE_BLUR_PX, _BLUR_REACH) / COLOUR_SIGMA
        site_colours, site_scores = (
            each.unfold(1, 3, 1).unfold(2, 3, 1)[:, rows, columns].flatten(2).transpose(0, 1)
            for each in (functional.avg_pool2d(guide, SITE_PX), scores)
        )
        tiles = guide.unfold(1, SITE_PX, SITE_PX).unfold(2, SITE_PX, SITE_PX)
        pixels = tiles[:, rows + 1, columns + 1].flatten(2).transpose(0, 1)
        # Minus half the squared colour distance, less a term that is the same for all nine sites.
        likeness = site_colours.transpose(1, 2) @ pixels - site_colours.square().sum(1)[..., None] / 2
        blended = site_scores @ (likeness + _NEARNESS.T).softmax(1)
        classes[rows, columns] = blended.max(1).indices.to(torch.uint8)
    return classes.view(height, width, SITE_PX, SITE_PX).transpose(1, 2).reshape(height * SITE_PX, -1)
