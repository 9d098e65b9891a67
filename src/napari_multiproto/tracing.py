"""Outlines of a mask. Neighbours share their borders exactly, and nothing is cut where blocks meet."""

import math
from itertools import count
from typing import NamedTuple

import numpy as np
import shapely

from .geometry import Box, shape_at
from .mask import Mask
from .progress import Progress, Steps

BLOCK_PX = 1024
FIRST_TRY_PIXELS = 4_000_000


class Outlines(NamedTuple):
    polygons: np.ndarray  # valid, with holes: one for each connected area, in the mask's pixels
    labels: np.ndarray
    step: int  # every this many rows and columns were traced


class _Borders(NamedTuple):
    across: np.ndarray  # straight runs, as (runs, 2, 2) of (x, y)
    down: np.ndarray
    below: np.ndarray  # the label under the start of each run across
    step: int


def trace(mask: Mask, most_runs: int, finest_step: int = 1) -> Steps[Outlines]:
    """The non-zero areas, at the finest step whose borders have at most `most_runs` straight runs."""
    first = next(2**level for level in count() if math.prod(mask.shape) <= FIRST_TRY_PIXELS * 4**level)
    step = first = max(first, finest_step)
    while not (borders := (yield from _borders(mask, step, most_runs))):
        step *= 2
    while step == first and borders.step > finest_step and 3 * len(borders.across) <= most_runs:
        if not (finer := (yield from _borders(mask, borders.step // 2, most_runs))):
            break
        borders = finer
    if not len(borders.across):
        return Outlines(np.empty(0, object), borders.below, borders.step)
    lines = shapely.linestrings(np.vstack([borders.across, borders.down]).astype(float))
    polygons = shapely.get_parts(shapely.polygonize(lines))
    # A polygon's first corner in reading order starts a run across, under which its own label lies.
    corners, owner = shapely.get_coordinates(polygons, return_index=True)
    in_reading_order = np.array([1, mask.shape[1] + 2])
    firsts = np.minimum.reduceat(corners @ in_reading_order, np.flatnonzero(np.diff(owner, prepend=-1)))
    order = np.argsort(starts := borders.across[:, 0] @ in_reading_order)
    labels = borders.below[order[np.searchsorted(starts, firsts, sorter=order)]]
    kept = shapely.transform(polygons[labels != 0], lambda points: points * borders.step)
    return Outlines(kept, labels[labels != 0], borders.step)


def _borders(mask: Mask, step: int, most_runs: int) -> Steps[_Borders | None]:
    extent = Box.of_shape(shape_at(mask.shape, step))
    boxes, runs = list(Box(0, 0, extent.bottom + 1, extent.right + 1).split(BLOCK_PX)), 0
    across, down, below = [np.empty((0, 2, 2), int)], [np.empty((0, 2, 2), int)], [np.empty(0, int)]
    for done, box in enumerate(boxes):
        frame = Box(box.top - 1, box.left - 1, box.bottom, box.right)
        labels = mask.read(inside := frame.clip(extent), step)
        if not labels.any():
            continue
        yield Progress("Tracing outlines", done, len(boxes))
        labels, corner = np.pad(labels, inside.margins(frame)), np.array([box.left, box.top])
        along_rows = _runs(labels)
        across.append(along_rows[..., ::-1] + corner)
        down.append(_runs(np.ascontiguousarray(labels.T)) + corner)
        below.append(labels[*(along_rows[:, 0] + 1).T])
        if (runs := runs + len(across[-1]) + len(down[-1])) > most_runs:
            return None
    return _Borders(np.vstack(across), np.vstack(down), np.concatenate(below), step)


def _runs(labels: np.ndarray) -> np.ndarray:
    """Borders between rows, cut wherever another meets them, as (row, column) less the first of each."""
    rows, columns = np.divmod(np.flatnonzero(labels[:-1, 1:] != labels[1:, 1:]), labels.shape[1] - 1)
    is_start = columns == 0
    for row in (rows, rows + 1):
        is_start |= labels[row, columns] != labels[row, columns + 1]
    points = np.column_stack([rows, columns])
    return np.stack([points[is_start], points[np.roll(is_start, -1)] + (0, 1)], 1)
