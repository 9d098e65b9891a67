"""A slide that can be read at any resolution."""

import copy
import math
import re
from collections.abc import Callable, Container
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import MultiprotoError, PixelSizeError, SlideError
from ..geometry import Box, CellGrid, shape_at
from ..settings import MAX_SLIDE_SIDE_PX, MAX_SLIDE_SIDE_UM, PLAUSIBLE_MPP, UNKNOWN_SCANNER
from .colour import conversion_from
from .damage import Damage
from .fingerprint import fingerprint_of
from .source import Level, Source

SLACK = 1.02
PIECE_PX = 2048  # the most that is decoded at once, along each side


def _plausible(mpp: float) -> bool:
    return PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]


def typed_pixel_size(text: str, where: str = "µm/px") -> float | None:
    """No pixel size has thousands, so a comma is the decimal mark."""
    if text.strip().lower() in ("", "na", "n/a", "nan", "null", "none", "-"):
        return None
    with suppress(ValueError):
        if (mpp := float(re.sub(r"(?i)[uµμ]m(/px)?\s*$", "", text).replace(",", "."))) > 0:
            return mpp
    raise MultiprotoError(f"{where}: “{text}” is not a pixel size. Write it like 0.25.")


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
        self._file, self._content = (*source.files, path)[0], fingerprint
        self._stamp = _stamp(self._file)
        self.damage = Damage.of((path, self._stamp), path.name, self.shape)
        self._to_srgb = conversion_from(source.icc_profile) if source.icc_profile else None

    @property
    def name(self) -> str:
        """What its results are called."""
        is_whole = self.source.files and (self.path.is_dir() or self.path.suffix.lower() != ".dcm")
        return self.path.name if is_whole else self.path.stem

    @property
    def revision(self) -> str:
        """What decides the pixels besides the fingerprint, whose samples can miss an edit in place."""
        return f"{self._stamp[0] * self.source.editable_in_place} {self._to_srgb and self._to_srgb.digest}"

    def in_colours(self, icc: bool) -> "Slide":
        """Without `icc`, the same slide with its colours as they are stored."""
        return self if icc or not self._to_srgb else self._as_stored

    @cached_property
    def _as_stored(self) -> "Slide":
        (twin := copy.copy(self))._to_srgb = None
        return twin

    @property
    def other_fingerprints(self) -> list[str]:
        """Projects of formats 1 and 2 know a DICOM slide by whichever of its files was opened."""
        return [fingerprint_of(each, self.source) for each in self.source.files[1:]]

    def known_as(self, fingerprints: Container[str]) -> "Slide":
        """The slide under the one of `fingerprints` that means it, if any does."""
        others = [] if self.fingerprint in fingerprints else self.other_fingerprints
        if not (known := [each for each in others if each in fingerprints]):
            return self
        (twin := copy.copy(self)).fingerprint = known[0]
        return twin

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
        self, box: Box, downsample: float = 1, *, mirror: bool = False, slack: float = SLACK
    ) -> np.ndarray:
        """sRGB pixels of `box`, on the grid whose pixels are `downsample` level-0 pixels wide.

        Beyond the slide lies its background colour or, with `mirror`, its reflection. A stored
        level up to `slack` times too coarse is used in preference to a finer one.
        """
        inside = box.clip(Box.of_shape(shape_at(self.shape, downsample)))
        usable = [index for index, each in enumerate(self.downsamples) if each <= downsample * slack]
        self._check_unchanged()
        try:
            found = self._stored(usable[-1] if usable else 0, inside, downsample)
        except (SlideError, MemoryError):
            raise
        except Exception as error:  # each decoder has exceptions of its own for damaged input
            raise SlideError(
                f"{self.path.name} is damaged, truncated or out of reach near x = "
                f"{inside.left * downsample:.0f}, y = {inside.top * downsample:.0f} ({error}). "
                "Check its drive, or copy it again."
            ) from error
        found = self._to_srgb(found) if self._to_srgb else found
        if inside == box:
            return found
        if mirror:
            return np.pad(found, (*inside.margins(box), (0, 0)), "symmetric")
        pixels = np.full((*box.shape, 3), self.source.background, np.uint8)
        if inside.area:
            pixels[inside.within(box)] = found
        return pixels

    def _stored(self, index: int, box: Box, downsample: float) -> np.ndarray:
        """From one of the file's levels."""
        level, factor = self.source.levels[index], downsample / self.downsamples[index]
        reduction = max((each for each in level.reduced if each <= factor), default=1)
        level, factor = level.reduced.get(reduction, level), factor / reduction
        read = partial(self._despite_damage, level, index, self.downsamples[index] * reduction)
        pixels, side = np.empty((*box.shape, 3), np.uint8), max(int(PIECE_PX / factor), 1)
        for piece in box.split(side) if box.area > side * side else [box] * bool(box.area):
            pixels[piece.within(box)] = _resampled(read, level.shape, piece, factor)
        return pixels

    def _despite_damage(self, level: Level, index: int, downsample: float, box: Box) -> np.ndarray:
        """A tile that can't be decoded comes from the next finer level or, failing that, stays blank."""
        try:
            return level.read(box)
        except (OSError, MemoryError):  # no fault of the tile's
            raise
        except Exception as error:
            if level.tile is None:
                raise
            tiles = [Box.of_tile(*each, *level.tile) for each in box.tile_indices(*level.tile)]
            pixels = np.full((*box.shape, 3), self.source.background, np.uint8)
            if len(tiles) > 1:
                for part in (each.clip(box) for each in tiles):
                    pixels[part.within(box)] = self._despite_damage(level, index, downsample, part)
            elif index:
                return self._stored(index - 1, box, downsample)
            else:
                self.damage.note(tiles[0].scale(downsample).clip(Box.of_shape(self.shape)), error)
            return pixels

    def _check_unchanged(self) -> None:
        """Another slide's pixels must not be shown, or cached, under this one's name."""
        with suppress(OSError):  # an open file may still be readable
            if (stamp := _stamp(self._file)) != self._stamp:
                if fingerprint_of(self._file, self.source) != self._content:
                    raise SlideError(
                        f"{self.path.name} was replaced while it was open. Open it again: your marks stay "
                        "with the original."
                    )
                self._stamp = stamp

    def _downsample_of(self, level: Level) -> float:
        """Scanners halve and round; the ratio of the sizes, such as 16.0018, would shift every read."""
        ratio = max(self.shape) / max(level.shape)
        for whole in (2 ** round(math.log2(ratio)), round(ratio)):
            if all(abs(full / whole - side) <= 1 for full, side in zip(self.shape, level.shape, strict=True)):
                return whole
        return ratio


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def _resampled(
    read: Callable[[Box], np.ndarray], shape: tuple[int, int], box: Box, factor: float
) -> np.ndarray:
    """Pixels of `box` on a grid `factor` times coarser than the level's, whatever window holds them."""
    whole = float(factor).is_integer()
    wanted = box.scale(factor).grow(0 if whole else math.ceil(factor) + 2)
    height, width = shape
    # A level whose size was rounded down can end just before the last pixel that is asked for.
    stored = Box(min(wanted.top, height - 1), min(wanted.left, width - 1), *wanted[2:])
    inside = stored.clip(Box.of_shape(shape))
    pixels = read(inside)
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
