"""Class ids over a whole slide, read a window at a time."""

from typing import Protocol

import numpy as np

from .geometry import Box, shape_at

NO_TISSUE = 0
PENDING = 255  # not classified yet; never part of a finished mask


class Mask(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def downsample(self) -> float:
        """Level-0 pixels a mask pixel."""

    def read(self, box: Box, step: int = 1) -> np.ndarray:
        """A window of the mask that is left when every `step`-th row and column is kept."""


class ArrayMask:
    """A mask that is an array, in memory or lazy."""

    def __init__(self, labels: np.ndarray, downsample: float) -> None:
        self.labels, self.downsample = labels, downsample
        self.shape = labels.shape[0], labels.shape[1]

    def read(self, box: Box, step: int = 1) -> np.ndarray:
        top, left, bottom, right = box.scale(step)
        return np.asarray(self.labels[top:bottom:step, left:right:step])


def read_whole(mask: Mask, step: int = 1) -> np.ndarray:
    return mask.read(Box.of_shape(shape_at(mask.shape, step)), step)
