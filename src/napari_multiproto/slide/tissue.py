"""Telling tissue from glass, one cell at a time.

Fat and mucus are nearly as bright as glass on average. So a cell is judged by its darkest
pixels, where membranes show, and by its tint; then the gaps between membranes are closed.
"""

import threading
from dataclasses import dataclass
from functools import reduce

import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage

from ..geometry import Box
from ..progress import Progress, Steps
from ..settings import PIXELS_PER_CELL
from ..threads import WORKER_COUNT, workers
from .slide import Slide

SAMPLES_PER_CELL = 4
PIECE_LEVEL_PX = 2048

DARKEST_GLASS = 170  # anything darker is tissue, even where it fills the image
FLAT_SPREAD = 5
MIN_DARKENING = 7  # of 255, against the glass
MIN_TINT = 4
SURE_DARKENING = 30
BLACK = 12  # areas that were not scanned, in files that have no transparency
GRAZED_SHARE = 0.25
SPECK_CELLS = 6
GAP_CELLS = 5
HOLE_CELLS = 30
STAIN_BLUR_PX = 3


@dataclass(frozen=True, eq=False)
class Tissue:
    cells: np.ndarray  # mostly tissue
    filled: np.ndarray  # tissue even where they are white: inside the section, or fat
    reach: np.ndarray  # may hold some tissue
    glass: int  # its dimmest channel

    def pixels(self, slide: Slide, cells: Box) -> np.ndarray:
        """Which pixels of a segmentation are tissue. At a dense border, the stained ones."""
        frame = cells.grow(1)
        inside = frame.clip(Box.of_shape(self.cells.shape))
        filled = np.pad(self.filled[inside.slices], inside.margins(frame), "edge")
        box = cells.scale(PIXELS_PER_CELL)
        if filled.all():
            return np.ones(box.shape, bool)
        rounded = Image.fromarray(filled * np.uint8(255)).resize(
            box.shape[::-1], Image.Resampling.BILINEAR, (1, 1, frame.shape[1] - 1, frame.shape[0] - 1)
        )
        window = box.grow(4 * STAIN_BLUR_PX)
        colours = slide.read(window, slide.grid.pixel_downsample, mirror=True)
        dimmest = Image.fromarray(reduce(np.minimum, np.moveaxis(colours, 2, 0)))
        blurred = np.asarray(dimmest.filter(ImageFilter.GaussianBlur(STAIN_BLUR_PX)))[box.within(window)]
        reach = self.reach[cells.slices].repeat(PIXELS_PER_CELL, 0).repeat(PIXELS_PER_CELL, 1)
        return (np.asarray(rounded) >= 128) | (
            reach & (blurred < self.glass - SURE_DARKENING) & (blurred > BLACK)
        )


class TissueFinder:
    """Keeps what it has read, so that a cancelled search goes on from where it stopped."""

    def __init__(self, slide: Slide) -> None:
        self._slide, self._grid = slide, slide.grid
        self._mean, self._darkest = np.empty((2, *self._grid.shape, 3), np.uint8)
        coarsest = max(each for each in slide.downsamples if each <= max(self._grid.cell_px / 2, 1))
        side = max(int(PIECE_LEVEL_PX * coarsest / self._grid.cell_px), 1)
        self._pieces = list(
            Box.of_shape(self._grid.shape).split(min(side, PIECE_LEVEL_PX // SAMPLES_PER_CELL))
        )
        self._done = 0
        self._tissue: Tissue | None = None
        self._lock = threading.Lock()

    def find(self) -> Steps[Tissue]:
        while self._done < len(self._pieces):
            yield Progress("Finding tissue", self._done, len(self._pieces))
            with self._lock:
                batch = self._pieces[self._done : self._done + WORKER_COUNT]
                self._done += len(list(workers().map(self._measure, batch)))
        with self._lock:
            if self._tissue is None:
                self._tissue = find_tissue(self._mean, self._darkest)
            return self._tissue

    def _measure(self, cells: Box) -> None:
        step = SAMPLES_PER_CELL
        pixels = self._slide.read(cells.scale(step), self._grid.cell_px / step, mirror=True, slack=1.5)
        self._mean[cells.slices] = np.asarray(Image.fromarray(pixels).reduce(step))
        rows = reduce(np.minimum, (pixels[offset::step] for offset in range(step)))
        self._darkest[cells.slices] = reduce(np.minimum, (rows[:, offset::step] for offset in range(step)))


def find_tissue(mean: np.ndarray, darkest: np.ndarray) -> Tissue:
    """Decide from each cell's mean colour and its darkest value in each channel."""
    mean, darkest = (np.moveaxis(each, 2, 0).astype(np.int16, order="C") for each in (mean, darkest))
    glass = _glass_colour(mean, darkest)[:, None, None]
    darkening, shading = glass - darkest, glass - mean
    deepest = darkening.max(0)
    tinted = (np.maximum(np.ptp(darkening, axis=0), np.ptp(shading, axis=0)) >= MIN_TINT) & (
        deepest >= MIN_DARKENING
    )
    scanned = mean.max(0) > BLACK
    stained = (tinted | (deepest >= SURE_DARKENING)) & scanned
    shade = shading.max(0)
    # Dust is small and faint; a few stray cells are small but well stained.
    solid = (shade >= SURE_DARKENING) & tinted
    tissue = stained & (solid | ~_smaller_than(stained, SPECK_CELLS, diagonal=True))
    # A cell that dense tissue only grazes is glass, or every border would swell by a cell.
    nearby_shade = ndimage.maximum_filter(shade, 3)
    beside_dense = nearby_shade >= 2 * SURE_DARKENING
    tissue &= ~(beside_dense & (shade < GRAZED_SHARE * nearby_shade) & ndimage.maximum_filter(~tissue, 3))
    # Close gaps from sizeable faint areas only, so that clefts and frayed borders stay glass.
    faint = tissue & ~beside_dense
    near_faint = ndimage.maximum_filter(faint & ~_smaller_than(faint, SPECK_CELLS, diagonal=True), GAP_CELLS)
    tissue |= near_faint & _closed(tissue)
    tissue &= solid | ~_smaller_than(tissue, SPECK_CELLS, diagonal=True)
    if tissue.any():
        tissue |= _smaller_than(~tissue, HOLE_CELLS, diagonal=False)
    tissue &= scanned
    filled = tissue & (near_faint & ~beside_dense | ndimage.minimum_filter(tissue, 3))
    return Tissue(tissue, filled, ndimage.maximum_filter(tissue, 3) & scanned, int(glass.min()))


def _closed(mask: np.ndarray) -> np.ndarray:
    grown = ndimage.maximum_filter(np.pad(mask, GAP_CELLS), GAP_CELLS)
    return ndimage.minimum_filter(grown, GAP_CELLS)[GAP_CELLS:-GAP_CELLS, GAP_CELLS:-GAP_CELLS]


def _glass_colour(mean: np.ndarray, darkest: np.ndarray) -> np.ndarray:
    """The usual colour of bright, flat, nearly grey cells, or white where there are too few."""
    dimmest = mean.min(0)
    flat = (
        ((mean - darkest).max(0) <= FLAT_SPREAD) & (dimmest >= DARKEST_GLASS) & (np.ptp(mean, axis=0) <= 25)
    )
    # Scanners fill what they skip with pure white, which is brighter than their glass.
    glass = mean[:, flat & (dimmest < 254)]
    if glass.shape[1] < max(0.02 * flat.sum(), 1):
        return np.full(3, 255, np.int16)
    return np.median(glass[:, :: glass.shape[1] // 50_000 + 1], axis=1).astype(np.int16)


def _smaller_than(mask: np.ndarray, cells: int, *, diagonal: bool) -> np.ndarray:
    components, _ = ndimage.label(mask, np.ones((3, 3)) if diagonal else None)
    return (np.bincount(components.ravel()) < cells)[components] & mask
