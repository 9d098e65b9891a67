"""A mask as a tiled, pyramidal BigTIFF, written a tile at a time.

Levels are top-level LZW pages with no XML: the one layout that OpenSlide and ASAP both accept.
"""

from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

from ..files import replacing
from ..geometry import Box, halvings, shape_at
from ..mask import Mask
from ..progress import Progress, Steps

TILE_PX = 512


def write_mask(path: Path, mask: Mask, mpp_yx: tuple[float, float] | None) -> Steps[None]:
    """`mpp_yx` is the size of the slide's pixels, not of the mask's."""
    steps = halvings(mask.shape, TILE_PX)
    boxes = {step: list(Box.of_shape(shape_at(mask.shape, step)).split(TILE_PX)) for step in steps}
    done, total = 0, sum(map(len, boxes.values()))
    with replacing(path) as scratch, tifffile.TiffWriter(scratch, bigtiff=True) as tiff:
        for step in steps:
            # The writer pulls tiles and can't pause, so each level is compressed first.
            tiles = []
            for box in boxes[step]:
                tiles.append(_encoded(mask.read(box, step)))
                if (done := done + 1) % 64 == 0:
                    yield Progress("Writing the mask", done, total)
            per_cm = [1e4 / (mpp * mask.downsample * step) for mpp in mpp_yx[::-1]] if mpp_yx else None
            tiff.write(
                iter(tiles),
                shape=shape_at(mask.shape, step),
                dtype=np.uint8,
                tile=(TILE_PX, TILE_PX),
                compression="lzw",
                photometric="minisblack",
                subfiletype=int(step > 1),
                resolution=(per_cm[0], per_cm[1]) if per_cm else None,
                resolutionunit="centimeter" if per_cm else None,
                metadata=None,
            )


def _encoded(labels: np.ndarray) -> bytes:
    if labels.min() == labels.max():
        return _constant_tile(int(labels.flat[0]))
    padding = [(0, TILE_PX - side) for side in labels.shape]
    return bytes(imagecodecs.lzw_encode(np.pad(labels, padding).tobytes()))


@cache
def _constant_tile(value: int) -> bytes:
    return bytes(imagecodecs.lzw_encode(bytes([value]) * TILE_PX**2))
