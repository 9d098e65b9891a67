"""What all pixel methods share: which blocks to segment, in what order, and what overrides the answer."""

import math
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path

import numpy as np
import shapely

from ..annotations.classes import TissueClass
from ..annotations.marks import Mark, Painting
from ..block_mask import BlockMask
from ..embedding.scheduling import BlockWork, Focus, blocks_holding, blocks_in_view, in_view_first
from ..geometry import Block, Box, shape_at
from ..mask import NO_TISSUE, in_255ths
from ..memory import return_freed_memory
from ..model import Model
from ..progress import Progress, Steps, drain
from ..project import MarkedSlide
from ..prototypes.classifier import Answers
from ..prototypes.supports import spread_out
from ..settings import PIXELS_PER_CELL
from ..slide import Slide, open_slide
from ..workspace import Workspace
from .method import Method

Segment = Callable[[Block, Callable[[], None]], Answers]
"""A class id for each pixel of a block, and a confidence for each cell.

It calls the second argument now and then, to be cancelled.
"""

PATCHES_PER_CLASS = 100
FIRST_DRAWING_S = 0.4
TIDY_EVERY_BLOCKS = 32
OUTWARDS_BLOCKS = 6  # a block needs its neighbours' scores, and a wider ring of them would not stay in memory


class PixelMethod(Method):
    @abstractmethod
    def segmenter(
        self, model: Model, slide: Slide, workspace: Workspace, focus: Focus | None
    ) -> Steps[Segment]: ...

    def label(
        self,
        model: Model,
        slide: Slide,
        painting: Painting,
        workspace: Workspace,
        focus: Focus | None,
        region: Box | None = None,
    ) -> Steps[BlockMask]:
        grid, tissue = slide.grid, (yield from workspace.tissue(slide))
        segment = yield from self.segmenter(model, slide, workspace, focus)
        on_tissue = set(blocks_holding(tissue.reach))
        blocks = sorted(on_tissue | painting.blocks(grid))
        mask, cancelled = BlockMask(grid, blocks), threading.Event()

        def checkpoint() -> None:
            if cancelled.is_set():
                raise CancelledError

        def finish(batch: Sequence[Block]) -> None:
            (block,) = batch
            with suppress(CancelledError):  # in the future, its traceback would pin this job's scores
                checkpoint()
                cells = grid.cells_of(block)
                labels = painting.rasterise(cells.scale(PIXELS_PER_CELL), grid.pixel_downsample)
                if block in on_tissue:
                    unmarked = (labels == NO_TISSUE) & tissue.pixels(slide, cells)
                    answers, middle = (
                        segment(block, checkpoint),
                        slice(PIXELS_PER_CELL // 2, None, PIXELS_PER_CELL),
                    )
                    if slide.damage.tiles:
                        unmarked &= ~slide.damage.mask(cells.scale(PIXELS_PER_CELL), grid.pixel_downsample)
                    np.copyto(labels, answers.class_ids, where=unmarked)
                    mask.confidence[cells.slices] = in_255ths(answers.confidence) * unmarked[middle, middle]
                mask.write(block, labels)

        if region:
            wanted = grid.blocks_under(region.grow(math.ceil(grid.pixel_downsample)))
            blocks = [block for block in blocks if wanted.holds(*block)]
        started, tidied = time.monotonic(), 0
        left, view = set(blocks), blocks_in_view(grid, focus)
        try:
            for batch in BlockWork(finish, 1).run(
                in_view_first(blocks, grid, focus, OUTWARDS_BLOCKS), lambda block: False
            ):
                view_was_open = any(view.holds(*block) for block in batch)
                left.difference_update(batch)
                if len(blocks) - len(left) >= tidied + TIDY_EVERY_BLOCKS:
                    tidied = len(blocks) - len(left)
                    return_freed_memory()
                view_done = view_was_open and not any(view.holds(*block) for block in left)
                # Drawing part of a view that is about to be finished would only delay the rest.
                worth_showing = view_done or time.monotonic() > started + FIRST_DRAWING_S
                partial = mask if worth_showing and len(left) < len(blocks) else None
                yield Progress("Segmenting", len(blocks) - len(left), len(blocks), partial, urgent=view_done)
        finally:
            cancelled.set()
        return mask

    def classify_patches(
        self, model: Model, paths: Sequence[Path], mpp: float | None, workspace: Workspace
    ) -> Steps[Answers]:
        """The class that covers most of a patch, and its share as the confidence."""
        counts = np.zeros((len(paths), 256))
        for index, path in enumerate(paths):
            yield Progress("Segmenting patches", index, len(paths))
            slide = open_slide(path, mpp)
            segment = drain(self.segmenter(model, slide, Workspace(workspace.device), None))
            extent = Box.of_shape(shape_at(slide.shape, slide.grid.pixel_downsample))
            for block in np.ndindex(slide.grid.block_shape):
                box = slide.grid.cells_of(block).scale(PIXELS_PER_CELL)
                counts[index] += np.bincount(
                    segment(block, lambda: None).class_ids[box.clip(extent).within(box)].ravel(),
                    minlength=256,
                )
        return Answers(counts.argmax(1), counts.max(1) / counts.sum(1))


def patches_as_slides(
    patches: Mapping[TissueClass, Sequence[Path]], mpp: float | None
) -> tuple[MarkedSlide, ...]:
    """Each is a small slide that is marked all over."""
    slides = []
    for tissue_class, paths in patches.items():
        for index in spread_out(len(paths), PATCHES_PER_CLASS):
            slide = open_slide(paths[index], mpp)
            mark = Mark(tissue_class.id, shapely.box(0, 0, *slide.shape[::-1]))
            slides.append(MarkedSlide(slide.path, slide.fingerprint, mpp, (mark,)))
    return tuple(slides)
