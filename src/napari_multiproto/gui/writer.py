"""File > Save Selected Layer, for Labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ..errors import StorageError
from ..export.mask_tiff import write_mask
from ..files import replacing
from ..geometry import Box
from ..mask import ArrayMask
from ..progress import drain
from .jobs import run_without_freezing
from .layers import TAG


class _LayerMask:
    """A layer's own levels, without their padding."""

    downsample, confidence = 1.0, None

    def __init__(self, levels: Sequence[Any], shape: tuple[int, int]) -> None:
        self._levels, self.shape = levels, shape

    def read(self, box: Box, step: int = 1) -> np.ndarray:
        index = min(step.bit_length() - 1, len(self._levels) - 1)
        return ArrayMask(self._levels[index], 1).read(box, step >> index)


def write_labels(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    levels = data if attributes.get("multiscale") else [data]
    tag = attributes.get("metadata", {}).get(TAG)
    if not tag:
        # Claiming .tif takes every Labels layer away from napari's own writer, whatever its shape and type.
        with replacing(Path(path)) as scratch:
            tifffile.imwrite(scratch, np.asarray(levels[0]), photometric="minisblack", compression="zlib")
        return [path]
    if not tag["complete"]:
        raise StorageError("The overlay is not finished. Wait for it, or use “Export mask” in the dock.")
    y, x = attributes["scale"]
    steps = write_mask(Path(path), _LayerMask(levels, tag["shape"]), (y, x) if tag["calibrated"] else None)
    run_without_freezing(lambda: drain(steps))
    return [path]
