"""A slide that can be read at any resolution."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import PixelSizeError, SlideError
from ..geometry import Box, CellGrid, shape_at
from ..settings import MAX_SLIDE_SIDE_PX, MAX_SLIDE_SIDE_UM, PLAUSIBLE_MPP, UNKNOWN_SCANNER
from .source import Level, Source

PIECE_PX = 2048  # the most that is decoded at once, along each side


def _plausible(mpp: float) -> bool:
    return PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]


class Slide:
    """Pixels and calibration of one slide. Safe to share between threads."""

    def __init__(self, path: Path, source: Source, fingerprint: str, mpp: float | None) -> None:
        if mpp is not None and not _plausible(mpp):
            raise SlideError(
                f"{mpp:g} µm is not a plausible pixel size. Give one from {PLAUSIBLE_MPP[0]:g} to "
                f"{PLAUSIBLE_MPP[1]:g}: about 0.5 for a 20x scan and 0.25 for 40x."
            )
        self.path, self.source, self.fingerprint, self.given_mpp = path, source, fingerprint, mpp
        self.shape = source.levels[0].shape
        self.downsamples = [self._downsample_of(level) for level in source.levels]
        stated = source.mpp if source.mpp and all(map(_plausible, source.mpp)) else None
        self.mpp_yx = stated if mpp is None else (mpp, mpp)
        """Microns a pixel along y and x, or None where unknown."""
        if max(self.shape) > min(MAX_SLIDE_SIDE_PX, MAX_SLIDE_SIDE_UM / (self.mpp or PLAUSIBLE_MPP[0])):
            raise SlideError(
                f"{path.name} is over {MAX_SLIDE_SIDE_UM // 1000} mm or {MAX_SLIDE_SIDE_PX:,} pixels "
                "across, the limit for a slide. Check its pixel size."
            )
        # An edit to uncompressed pixels can slip between the fingerprint's samples.
        self.revision = path.stat().st_mtime_ns if source.editable_in_place else 0

    @property
    def mpp(self) -> float | None:
        """The side of a square with a pixel's area, in microns."""
        return math.sqrt(math.prod(self.mpp_yx)) if self.mpp_yx else None

    @property
    def scanner(self) -> str:
        return self.source.scanner or UNKNOWN_SCANNER

    def holds(self, x: float, y: float) -> bool:
        return bool(Box.of_shape(self.shape).holds(y, x))

    def require_mpp(self) -> tuple[float, float]:
        if self.mpp_yx:
            return self.mpp_yx
        stated = f"an implausible pixel size ({self.source.mpp[1]:.4g} µm)" if self.source.mpp else ""
        raise PixelSizeError(f"{self.path.name} states {stated or 'no pixel size'}.")

    @property
    def grid(self) -> CellGrid:
        return CellGrid.for_slide(self.shape, math.sqrt(math.prod(self.require_mpp())))

    def describe(self) -> dict[str, Any]:
        return {
            "width": self.shape[1],
            "height": self.shape[0],
            "mpp": self.mpp,
            "levels": len(self.downsamples),
            "vendor": self.source.vendor,
            "scanner": self.source.scanner,
        }

    def read(
        self, box: Box, downsample: float = 1, *, mirror: bool = False, slack: float = 1.02
    ) -> np.ndarray:
        """RGB pixels of `box`, on the grid whose pixels are `downsample` level-0 pixels wide.

        Beyond the slide lies its background colour or, with `mirror`, its reflection. A stored
        level up to `slack` times too coarse is used in preference to a finer one.
        """
        inside = box.clip(Box.of_shape(shape_at(self.shape, downsample)))
        usable = [index for index, each in enumerate(self.downsamples) if each <= downsample * slack]
        index = usable[-1] if usable else 0
        level, factor = self.source.levels[index], downsample / self.downsamples[index]
        pixels = np.empty((*box.shape, 3), np.uint8)
        if inside != box and not mirror:
            pixels[:] = self.source.background
        if inside.area:
            side = max(int(PIECE_PX / factor), 1)
            try:
                for piece in [inside] if inside.area <= side * side else inside.split(side):
                    pixels[piece.within(box)] = _resampled(level, piece, factor)
            except Exception as error:  # each decoder has exceptions of its own for damaged input
                raise SlideError(
                    f"{self.path.name} is damaged or truncated near x = {inside.left * downsample:.0f}, "
                    f"y = {inside.top * downsample:.0f} ({error}). Copy or scan it again."
                ) from error
        if inside != box and mirror:
            return np.pad(pixels[inside.within(box)], (*inside.margins(box), (0, 0)), "symmetric")
        return pixels

    def _downsample_of(self, level: Level) -> float:
        """Scanners halve and round; the ratio of the sizes, such as 16.0018, would shift every read."""
        ratio = max(self.shape) / max(level.shape)
        for whole in (2 ** round(math.log2(ratio)), round(ratio)):
            if all(abs(full / whole - side) <= 1 for full, side in zip(self.shape, level.shape, strict=True)):
                return whole
        return ratio


def _resampled(level: Level, box: Box, factor: float) -> np.ndarray:
    """Pixels of `box` on a grid `factor` times coarser than the level's, whatever window holds them."""
    whole = float(factor).is_integer()
    wanted = box.scale(factor).grow(0 if whole else math.ceil(factor) + 2)
    height, width = level.shape
    # A level whose size was rounded down can end just before the last pixel that is asked for.
    stored = Box(min(wanted.top, height - 1), min(wanted.left, width - 1), *wanted[2:])
    inside = stored.clip(Box.of_shape(level.shape))
    pixels = level.read(inside)
    if inside != wanted:
        pixels = np.pad(pixels, (*inside.margins(stored), (0, 0)), "edge")[wanted.within(stored)]
    if factor == 1:
        return pixels
    image = Image.fromarray(pixels)
    if whole:
        return np.asarray(image.reduce(int(factor)))
    top, left = box.top * factor - wanted.top, box.left * factor - wanted.left
    window = left, top, left + box.shape[1] * factor, top + box.shape[0] * factor
    # Hamming is as sharp as the block means above, so the scanner's pixel size changes little.
    kernel = Image.Resampling.HAMMING if factor > 1 else Image.Resampling.BICUBIC
    return np.asarray(image.resize(box.shape[::-1], kernel, window))
