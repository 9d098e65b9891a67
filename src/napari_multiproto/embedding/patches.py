"""Loose patches, embedded as the tiny slides that they are."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..geometry import Box
from ..progress import Progress, Steps
from ..settings import BLOCK_CELLS
from ..slide import Slide, open_slide
from ..threads import WORKER_COUNT, workers
from .embedder import Embedder

CHUNK_PATCHES = 16


def embed_patches(
    paths: Sequence[Path], mpp: float | None, embedder: Embedder, turns: int = 1, icc: bool = True
) -> Steps[np.ndarray]:
    """The mean of each patch's cells, as (patches, turns, features), turned by 0, 90, ... degrees."""

    def embed(start: int) -> np.ndarray:
        slides = [open_slide(path, mpp).in_colours(icc) for path in paths[start : start + CHUNK_PATCHES]]
        return _mean_vectors(slides, embedder, turns)

    chunks, starts = list[np.ndarray](), range(0, len(paths), CHUNK_PATCHES)
    for first in range(0, len(starts), 4 * WORKER_COUNT):
        yield Progress("Embedding patches", starts[first], len(paths))
        chunks += workers().map(embed, starts[first : first + 4 * WORKER_COUNT])
    return np.concatenate(chunks)


def _mean_vectors(slides: list[Slide], embedder: Embedder, turns: int) -> np.ndarray:
    areas = [
        (slide, cells) for slide in slides for cells in Box.of_shape(slide.grid.shape).split(BLOCK_CELLS)
    ]
    sums: dict[Slide, np.ndarray | float] = dict.fromkeys(slides, 0.0)
    for start in range(0, len(areas), CHUNK_PATCHES):  # a "patch" may be a very large image
        batch = areas[start : start + CHUNK_PATCHES]
        windows = [embedder.read(*area) for area in batch]
        turned = iter(embedder.embed([np.rot90(each, turn) for each in windows for turn in range(turns)]))
        for slide, cells in batch:
            share = slide.grid.pixels_in(cells) / np.prod(slide.shape)
            sums[slide] += np.stack(
                [np.tensordot(np.rot90(share, turn), next(turned), 2) for turn in range(turns)]
            )
    return np.array(list(sums.values()), np.float32)
