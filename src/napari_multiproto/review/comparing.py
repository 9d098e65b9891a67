"""A view of a slide before and after adapting."""

from typing import NamedTuple

import numpy as np

from .. import pipeline
from ..annotations.classes import with_unsure
from ..annotations.marks import Painting
from ..export.overview import tinted
from ..geometry import Box
from ..mask import resample
from ..methods.profiles import Profiles
from ..progress import Steps
from ..settings import BLOCK_CELLS, TILES
from ..slide import Slide
from .holding_out import held_out_chances, stroke_folds, support_table

PICTURE_PX = 480
WIDEST_PIXEL_BLOCKS = 4  # PolarNet would take minutes over a wider view


class Comparison(NamedTuple):
    before: np.ndarray  # RGB
    after: np.ndarray
    changed: float  # the share of the tissue in them
    tested: int  # clicked patches
    right_before: int
    right_after: int  # each when held out


def compare(profiles: Profiles, slide: Slide, view: Box) -> Steps[Comparison]:
    project, workspace, scanner = profiles.project, profiles.workspace, profiles.project.entry(slide).scanner
    if not (view := view.clip(Box.of_shape(slide.shape))).area:
        view = Box.of_shape(slide.shape)
    if profiles.settings.method != TILES:
        row, column = (view.top + view.bottom) // 2, (view.left + view.right) // 2
        view = view.clip(
            Box(row, column, row, column).grow(WIDEST_PIXEL_BLOCKS * BLOCK_CELLS * slide.grid.cell_px // 2)
        )
    downsample = max(view.shape) / PICTURE_PX
    box, models, labels = view.scale(1 / downsample), [], []
    for each in (project.without_patches(scanner), project):
        models.append(model := (yield from pipeline.fit(each, workspace, slide)))
        mask = yield from profiles.method.label(model, slide, Painting([]), workspace, None, view)
        labels.append(resample(mask, box, downsample))
    pixels, classes = slide.read(box, downsample), with_unsure(project.classes)
    before, after = (np.asarray(tinted(pixels, each, classes)) for each in labels)
    changed = float((labels[0] != labels[1]).sum() / max((labels[1] > 0).sum(), 1))
    if not project.patch_count(scanner):
        return Comparison(before, after, changed, 0, 0, 0)
    table = yield from support_table(profiles)
    regions = (
        project.entry_by(each).painting.region_at(*place)
        for each, place in zip(table.slides, table.places, strict=True)
    )
    clicked = (table.scanners == scanner) & [bool(each and each.clicked) for each in regions]
    chances = yield from held_out_chances(
        profiles, table, np.where(clicked, stroke_folds(profiles, table), -1)
    )
    rows, count = chances.any(1), project.patch_count(scanner)
    if not rows.any():
        return Comparison(before, after, changed, 0, 0, 0)
    earlier = (
        (yield from profiles.method.classifier(models[0], workspace)).classify(table.vectors[rows]).class_ids
    )
    tested = round(count * rows.sum() / clicked.sum())  # PolarNet has several supports in a patch
    right = (
        round(tested * float((each == table.class_ids[rows]).mean()))
        for each in (earlier, chances[rows].argmax(1))
    )
    return Comparison(before, after, changed, tested, *right)
