"""Outlines of a mask. Neighbours share their borders exactly, so there are no gaps."""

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


def trace(mask: Mask, most_runs: int, finest_step: int = 1, *, cut: bool = False) -> Steps[Outlines]:
    """The non-zero areas, at the finest step whose borders have at most `most_runs` straight runs.

    To `cut` them where blocks meet takes a fraction of the memory.
    """
    first = next(2**level for level in count() if math.prod(mask.shape) <= FIRST_TRY_PIXELS * 4**level)
    step = first = max(first, finest_step)
    while (blocks := (yield from _borders(mask, step, most_runs, cut))) is None:
        step *= 2
    while first >= step > finest_step and 3 * sum(len(each.across) for each in blocks) <= most_runs:
        if (finer := (yield from _borders(mask, step // 2, most_runs, cut))) is None:
            break
        blocks, step = finer, step // 2
    if not blocks:
        return Outlines(np.empty(0, object), np.empty(0, int), step)
    parts = blocks if cut else [_Borders(*map(np.concatenate, zip(*blocks, strict=True)))]
    polygons, labels = map(np.concatenate, zip(*map(_polygons, parts), strict=True))
    return Outlines(shapely.transform(polygons, lambda points: points * step), labels, step)


def _polygons(borders: _Borders) -> tuple[np.ndarray, np.ndarray]:
    lines = shapely.linestrings(np.vstack([borders.across, borders.down]).astype(float))
    polygons = shapely.get_parts(shapely.polygonize(lines))
    # A polygon's first corner in reading order starts a run across, under which its own label lies.
    corners, owner = shapely.get_coordinates(polygons, return_index=True)
    in_reading_order = np.array([1, borders.across[..., 0].max() + 1])
    firsts = np.minimum.reduceat(corners @ in_reading_order, np.flatnonzero(np.diff(owner, prepend=-1)))
    order = np.argsort(starts := borders.across[:, 0] @ in_reading_order)
    labels = borders.below[order[np.searchsorted(starts, firsts, sorter=order)]]
    return polygons[labels != 0], labels[labels != 0]


def _borders(mask: Mask, step: int, most_runs: int, cut: bool) -> Steps[list[_Borders] | None]:
    extent, blocks, runs = Box.of_shape(shape_at(mask.shape, step)), [], 0
    boxes = list((extent if cut else Box(0, 0, extent.bottom + 1, extent.right + 1)).split(BLOCK_PX))
    for done, box in enumerate(boxes):
        frame = box.grow(1) if cut else Box(box.top - 1, box.left - 1, box.bottom, box.right)
        labels = mask.read(inside := box if cut else frame.clip(extent), step)
        if not labels.any():
            continue
        yield Progress("Tracing outlines", done, len(boxes))
        labels, corner = np.pad(labels, inside.margins(frame)), np.array([box.left, box.top])
        across, down = _runs(labels), _runs(np.ascontiguousarray(labels.T))
        blocks.append(_Borders(across[..., ::-1] + corner, down + corner, labels[*(across[:, 0] + 1).T]))
        if (runs := runs + len(across) + len(down)) > most_runs:
            return None
    return blocks


def _runs(labels: np.ndarray) -> np.ndarray:
    """Borders between rows, cut wherever another meets them, as (row, column) less the first of each."""
    rows, columns = np.divmod(np.flatnonzero(labels[:-1, 1:] != labels[1:, 1:]), labels.shape[1] - 1)
    is_start = columns == 0
    for row in (rows, rows + 1):
        is_start |= labels[row, columns] != labels[row, columns + 1]
    points = np.column_stack([rows, columns])
    return np.stack([points[is_start], points[np.roll(is_start, -1)] + (0, 1)], 1)
