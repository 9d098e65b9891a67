"""The pooled vectors of the sites under a stroke, and of the tissue around it."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from ..annotations.raster import Region
from ..geometry import Block, Box
from ..prototypes.supports import spread_out
from ..settings import SITE_SUPPORTS_PER_CLASS
from ..threads import one_core
from .aligned_pooling import REACH, SIDE, pooling_weights
from .sites import DIRECTION_FEATURES, SITES_PER_CELL, SiteFeatures

MOST_BLOCKS = 6  # for one region, however large
CONTEXT_SITES = 144  # in each of them


@dataclass(frozen=True, eq=False)
class RegionSample:
    supports: np.ndarray  # float16 (sites, features)
    places: np.ndarray  # level-0 (x, y) of each
    context: np.ndarray  # the mean and the variance of each feature nearby


def sites_under(region: Region, features: SiteFeatures) -> dict[Block, tuple[np.ndarray, np.ndarray]]:
    """Rows and columns of the sites that stand for a region, by block."""
    grid = features.grid
    blocks, block_of_cell = grid.blocks_of(region.pixels(Box.of_shape(grid.shape), grid.cell_px))
    cells = np.bincount(block_of_cell)
    blocks = [block for block, count in zip(blocks, cells, strict=True) if 4 * count >= cells.max()]
    blocks = [blocks[index] for index in spread_out(len(blocks), MOST_BLOCKS)]
    chosen = {}
    for block in blocks:
        box = features.sites_of(block)
        rows, columns = np.divmod(region.pixels(box, grid.cell_px / SITES_PER_CELL), box.shape[1])
        rows, columns = rows + box.top, columns + box.left
        # Sites at the rim would have the neighbouring blocks embedded for them.
        if (inner := box.grow(-REACH).holds(rows, columns)).sum() > 0.75 * len(rows):
            rows, columns = rows[inner], columns[inner]
        if len(kept := spread_out(len(rows), SITE_SUPPORTS_PER_CLASS // len(blocks))):
            chosen[block] = rows[kept], columns[kept]
    return chosen


def sample_block(features: SiteFeatures, block: Block, rows: np.ndarray, columns: np.ndarray) -> RegionSample:
    """Strokes are too alike to show how much each feature varies, so the block around them tells."""
    box = features.sites_of(block)
    margins = (min(REACH, (side - 1) // 2) for side in box.shape)  # needs no neighbouring block
    lattice = np.meshgrid(
        *(
            np.linspace(span.start + margin, span.stop - 1 - margin, int(CONTEXT_SITES**0.5))
            .round()
            .astype(int)
            for span, margin in zip(box.slices, margins, strict=True)
        )
    )
    with one_core():
        pooled = pooled_vectors(features, block, np.append(rows, lattice[0]), np.append(columns, lattice[1]))
    context = pooled[len(rows) :]
    places = (np.column_stack([columns, rows]) + 0.5) * features.grid.cell_px / SITES_PER_CELL
    return RegionSample(
        pooled[: len(rows)].astype(np.float16), places, np.stack([context.mean(0), context.var(0)])
    )


def pooled_vectors(features: SiteFeatures, block: Block, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """What `pool_maps` would give at a few sites, without pooling hundreds of whole maps."""
    down, across = np.divmod(np.arange(SIDE**2), SIDE)
    frame = features.sites_of(block).grow(REACH)
    neighbours = (
        (rows - frame.top + down[:, None] - REACH) * frame.shape[1]
        + columns
        - frame.left
        + across[:, None]
        - REACH
    )
    distinct, index = np.unique(neighbours, return_inverse=True)
    index = index.reshape(neighbours.shape)
    vectors, present = features.vectors_at(
        block, distinct // frame.shape[1] + frame.top, distinct % frame.shape[1] + frame.left
    )
    direction = vectors[index[SIDE**2 // 2], -DIRECTION_FEATURES:].T
    weights = pooling_weights(direction, torch.from_numpy(present[index])).numpy()
    pooling = sparse.csr_array(
        (weights.T.ravel(), index.T.ravel(), np.arange(len(rows) + 1) * SIDE**2), (len(rows), len(distinct))
    )
    return (pooling @ vectors.numpy())[:, :-DIRECTION_FEATURES]
