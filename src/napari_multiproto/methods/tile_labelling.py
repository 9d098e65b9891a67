"""Labelling a slide's tiles block by block: what is in view first, and what is in memory before the rest."""

from collections.abc import Callable
from itertools import chain, islice, product
from typing import Any

import numpy as np

from ..annotations.marks import Painting
from ..embedding.features import SlideFeatures
from ..embedding.scheduling import Focus, blocks_in_view, in_view_first
from ..geometry import Block, Box
from ..mask import NO_TISSUE, PENDING, ArrayMask, in_255ths
from ..progress import Progress, Steps
from ..prototypes.tiles import TileLabeller
from ..threads import workers

FIRST_ANSWER_BLOCKS, BATCH_BLOCKS = 96, 192
CHUNK_BLOCKS = 16  # stays in a core's cache


def label_blocks(
    labeller: TileLabeller,
    features: SlideFeatures,
    blocks: list[Block],
    painting: Painting,
    focus: Focus | None,
) -> Steps[ArrayMask]:
    """Label the cells of some blocks, those already in memory first."""
    grid, confidence = features.grid, np.zeros(features.grid.shape, np.uint8)
    painted = painting.on_cells(grid)
    is_open = painted == NO_TISSUE
    is_open &= features.tissue
    painted[is_open] = PENDING  # in place: on a large slide, fresh memory costs more than the arithmetic
    mask = ArrayMask(painted, grid.cell_px, confidence)

    def write(batch: list[Block]) -> None:
        ids, sureness = labeller.label(batch)
        for block, labels, levels in zip(batch, ids, in_255ths(sureness), strict=True):
            place = grid.cells_of(block).slices
            where = is_open[place]
            inside = Box.of_shape(where.shape).slices
            np.copyto(confidence[place], levels[inside], where=where)
            np.copyto(mask.labels[place], labels[inside], where=where)

    total = len(blocks)
    ready = {block for block in blocks if features.in_memory(block)}
    # While the workers are embedding, a chunk would wait in their queue for longer than it takes.
    spread: Callable[..., Any] = workers().map if len(ready) == total else map

    queue = in_view_first([block for block in blocks if block in ready], grid, focus)
    if focus and (seen := list(islice(queue, min(blocks_in_view(grid, focus).area, FIRST_ANSWER_BLOCKS)))):
        # The ring around them would double the wait, so their rim is labelled again with it afterwards.
        labeller.score(seen)
        list(map(write, _chunks(seen)))
        yield Progress("Classifying", len(seen), total, mask)
        queue = chain(seen, queue)
    while batch := list(islice(queue, BATCH_BLOCKS)):
        list(spread(labeller.score, _chunks(sorted((_with_neighbours(batch) & ready) - labeller.scored))))
        list(spread(write, _chunks(batch)))
        yield Progress("Classifying", len(labeller.scored), total, mask)
    waiting = [block for block in blocks if block not in ready]
    unscored = set(waiting)
    for batch in features.load(in_view_first(waiting, grid, focus)):
        if batch:
            labeller.score(batch)
            unscored.difference_update(batch)
            changed = sorted(_with_neighbours(batch) & labeller.scored)
            # With nobody watching, a block waits for its last neighbour and is labelled once.
            due = [each for each in changed if focus or unscored.isdisjoint(_with_neighbours([each]))]
            list(map(write, _chunks(due)))
            for each in _with_neighbours(batch, 2) & labeller.scored:
                if unscored.isdisjoint(_with_neighbours([each], 2)):
                    labeller.forget(each)
        yield Progress("Classifying", len(labeller.scored), total, mask if labeller.scored else None)
    return mask


def _chunks(blocks: list[Block]) -> list[list[Block]]:
    return [blocks[start : start + CHUNK_BLOCKS] for start in range(0, len(blocks), CHUNK_BLOCKS)]


def _with_neighbours(blocks: list[Block], reach: int = 1) -> set[Block]:
    return {
        (row + down, column + across)
        for row, column in blocks
        for down, across in product(range(-reach, reach + 1), repeat=2)
    }
