"""What an export covers, how finely, and in which formats."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from ..annotations.raster import Region
from ..errors import MultiprotoError
from ..geometry import Box, shape_at
from ..mask import PENDING, Mask, resample
from ..settings import FORMATS, MAX_PNG_PIXELS
from ..slide import Slide

COARSEST_MPP = 1000


@dataclass(frozen=True)
class Output:
    formats: Sequence[str] = ()  # besides those that are always written
    region: tuple[int, int, int, int] | BaseGeometry | None = None  # x, y, width and height, or a polygon
    mpp: float | None = None  # the size of the masks' and patches' pixels, in µm

    def __post_init__(self) -> None:
        names = [self.formats] if isinstance(self.formats, str) else self.formats
        object.__setattr__(self, "formats", tuple(dict.fromkeys(each.strip().lower() for each in names)))
        if unknown := [each for each in self.formats if each not in FORMATS]:
            raise MultiprotoError(f"There is no format “{unknown[0]}”. Choose from {', '.join(FORMATS)}.")
        if self.mpp is not None and not 0 < self.mpp <= COARSEST_MPP:
            raise MultiprotoError(f"The export's pixel size is {self.mpp:g} µm. Choose up to {COARSEST_MPP}.")

    def frame(self, slide: Slide, own_downsample: float) -> "Frame":
        """`own_downsample` is that of the labels. A region's outline needs fine pixels whatever that is."""
        slide_mpp, whole = math.sqrt(math.prod(slide.require_mpp())), Box.of_shape(slide.shape)
        downsample = own_downsample if self.region is None else slide.grid.pixel_downsample
        if self.mpp:
            # A pixel size typed as 0.5 for 0.499 means the slide's own pixels.
            nearest, downsample = max(round(self.mpp / slide_mpp), 1), self.mpp / slide_mpp
            downsample = nearest if abs(nearest / downsample - 1) <= 0.02 else max(downsample, 1)
        frame = Frame(whole, downsample) if self.region is None else self._of_region(slide, downsample)
        if "png" in self.formats:
            frame.check_fits_png()
        return frame

    def _of_region(self, slide: Slide, downsample: float) -> "Frame":
        if isinstance(self.region, BaseGeometry):
            outline = shapely.make_valid(self.region, method="structure")
            left, top, right, bottom = outline.bounds if outline.area else (0, 0, 0, 0)
        else:
            outline, (left, top, width, height) = None, self.region or (0, 0, 0, 0)
            right, bottom = left + width, top + height
        box = Box(top, left, bottom, right).scale(1).clip(Box.of_shape(slide.shape))
        if not box.area:
            raise MultiprotoError(
                f"The region is empty, or outside {slide.path.name} ({slide.shape[1]} x {slide.shape[0]} px)."
            )
        return Frame(box, downsample, outline)


STANDARD = Output()


@dataclass(frozen=True)
class Frame:
    """A grid over some of a slide."""

    box: Box  # in level-0 pixels
    downsample: float
    outline: BaseGeometry | None = None  # what lies outside it is left out

    @property
    def shape(self) -> tuple[int, int]:
        return shape_at(self.box.shape, self.downsample)

    @property
    def origin(self) -> tuple[int, int]:
        return self.box.left, self.box.top

    @property
    def needed(self) -> Box:
        """What must be classified. The coarse levels of a pyramid sample a little way outside the box."""
        return self.box.grow(math.ceil(max(2 * self.downsample, max(self.box.shape) / 64)))

    def at(self, downsample: float) -> "Frame":
        return replace(self, downsample=downsample)

    def check_fits_png(self) -> None:
        if math.prod(self.shape) > MAX_PNG_PIXELS:
            raise MultiprotoError(
                f"The PNG would be {self.shape[1]:,} x {self.shape[0]:,} px, and the limit is "
                f"{MAX_PNG_PIXELS // 10**6} million. Choose a region, larger pixels or another format."
            )

    def is_whole(self, slide: Slide) -> bool:
        return self.box == Box.of_shape(slide.shape) and self.outline is None

    def suffix(self, slide: Slide) -> str:
        """A region's files must not pass for the slide's."""
        height, width = self.box.shape
        return "" if self.is_whole(slide) else f".x{self.box.left}_y{self.box.top}_w{width}_h{height}"

    def of(self, mask: Mask) -> Mask:
        is_own = (self.origin, self.downsample, self.shape) == ((0, 0), mask.downsample, mask.shape)
        return mask if is_own and self.outline is None else _Framed(mask, self)


class _Framed:
    confidence = None

    def __init__(self, mask: Mask, frame: Frame) -> None:
        self._mask, self._origin, self.shape, self.downsample = (
            mask,
            frame.origin,
            frame.shape,
            frame.downsample,
        )
        self._inside = frame.outline and Region(
            1, affinity.translate(frame.outline, -frame.box.left, -frame.box.top)
        )

    def read(self, box: Box, step: int = 1) -> np.ndarray:
        labels = resample(self._mask, box, self.downsample * step, self._origin)
        if self._inside:
            self._inside.paint(inside := np.zeros_like(labels), box, self.downsample * step)
            labels = labels * inside
        assert self._mask.confidence is None or labels.max() != PENDING, "an export would be incomplete"
        return labels
