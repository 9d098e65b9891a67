"""File > Save Selected Layer, for Labels."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ..errors import StorageError
from ..export.mask_tiff import write_mask
from ..files import replacing
from ..mask import ArrayMask
from ..progress import drain
from ..slide.pyramid import LazyLevel
from .layers import TAG


def write_labels(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    labels = data[0] if attributes.get("multiscale") else data  # as an array, it would be the coarsest level
    tag = attributes.get("metadata", {}).get(TAG)
    if not tag:
        # Claiming .tif takes every Labels layer away from napari's own writer, whatever its shape and type.
        with replacing(Path(path)) as scratch:
            tifffile.imwrite(scratch, np.asarray(labels), photometric="minisblack", compression="zlib")
        return [path]
    if not tag["complete"]:
        raise StorageError("The overlay is not finished. Wait for it, or use “Export mask” in the dock.")
    unpadded: Any = LazyLevel(tuple(tag["shape"]), lambda box: np.asarray(labels[box.slices]))
    y, x = attributes["scale"]
    drain(write_mask(Path(path), ArrayMask(unpadded, 1), (y, x) if tag["calibrated"] else None))
    return [path]
