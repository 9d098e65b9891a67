"""Class ids over a whole slide, read a window at a time."""

import math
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

    @property
    def confidence(self) -> np.ndarray | None:
        """For each cell of the slide, in 255ths; 0 where nothing was predicted."""

    def read(self, box: Box, step: int = 1) -> np.ndarray:
        """A window of the mask that is left when every `step`-th row and column is kept."""


class ArrayMask:
    """A mask that is an array, in memory or lazy."""

    def __init__(self, labels: np.ndarray, downsample: float, confidence: np.ndarray | None = None) -> None:
        self.labels, self.downsample, self.confidence = labels, downsample, confidence
        self.shape = labels.shape[0], labels.shape[1]

    def read(self, box: Box, step: int = 1) -> np.ndarray:
        top, left, bottom, right = box.scale(step)
        return np.asarray(self.labels[top:bottom:step, left:right:step])

    def take_finished(self, newer: "ArrayMask") -> None:
        """Become `newer`, except where that is still pending."""
        labels = newer.labels.copy()  # a job is still writing to it
        np.copyto(self.labels, labels, where=labels != PENDING)
        if self.confidence is not None and newer.confidence is not None:
            np.copyto(self.confidence, newer.confidence, where=labels != PENDING)

    def take_rows(self, other: "ArrayMask", cells: slice) -> None:
        assert self.confidence is not None and other.confidence is not None
        self.labels[cells], self.confidence[cells] = other.labels[cells], other.confidence[cells]


def in_255ths(confidence: np.ndarray) -> np.ndarray:
    return (255 * confidence + 0.5).astype(np.uint8)


def read_whole(mask: Mask, step: int = 1) -> np.ndarray:
    return mask.read(Box.of_shape(shape_at(mask.shape, step)), step)


def resample(mask: Mask, box: Box, downsample: float, origin: tuple[int, int] = (0, 0)) -> np.ndarray:
    """A window of another grid, which starts at level-0 (x, y). A pixel takes the class under its centre."""
    step = 2 ** max(math.floor(math.log2(downsample / mask.downsample)), 0)
    rows, columns = (
        np.minimum(
            (start + (np.arange(span.start, span.stop) + 0.5) * downsample) // (mask.downsample * step),
            side - 1,
        ).astype(int)
        for span, side, start in zip(box.slices, shape_at(mask.shape, step), origin[::-1], strict=True)
    )
    labels = mask.read(Box(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1), step)
    if labels.min() == labels.max():  # as most windows are
        return np.full(box.shape, labels.flat[0])
    return labels.take(columns - columns[0], 1)[rows - rows[0]]
