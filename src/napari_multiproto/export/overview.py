"""A picture of the result: the slide, the classes over it, a legend and a scale bar."""

import io
import math
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..annotations.classes import TissueClass
from ..geometry import Box, halvings
from ..mask import Mask, read_whole
from ..settings import OVERLAY_OPACITY
from ..slide import Slide
from .output import Frame

LONGEST_SIDE_PX = 1600
MARGIN, ROW = 12, 24
LEGEND_NAME_CHARACTERS = 60


def picture_frame(frame: Frame) -> Frame:
    """Of the picture, which lies to the left of its key."""
    return frame.at(halvings(frame.box.shape, LONGEST_SIDE_PX)[-1])


def overview_png(slide: Slide, mask: Mask, frame: Frame, classes: Sequence[TissueClass]) -> bytes:
    frame = picture_frame(frame)
    (height, width), (left, top) = frame.shape, (int(each // frame.downsample) for each in frame.origin)
    pixels = slide.read(Box(top, left, top + height, left + width), frame.downsample)
    picture, encoded = tinted(pixels, read_whole(frame.of(mask)), classes), io.BytesIO()
    _with_key(picture, classes, slide.require_mpp()[1] * frame.downsample).save(
        encoded, "PNG", compress_level=1
    )
    return encoded.getvalue()


def tinted(pixels: np.ndarray, labels: np.ndarray, classes: Sequence[TissueClass]) -> Image.Image:
    picture, palette = Image.fromarray(pixels), np.zeros((256, 4), np.uint8)
    for each in classes:
        palette[each.id] = *each.rgb, 255 * OVERLAY_OPACITY
    overlay = Image.fromarray(palette.take(labels, axis=0))
    picture.paste(overlay, mask=overlay)
    return picture


def _with_key(picture: Image.Image, classes: Sequence[TissueClass], mpp: float) -> Image.Image:
    names = [" ".join(each.name.split())[:LEGEND_NAME_CHARACTERS] for each in classes]
    key_width = max(200, ROW + math.ceil(max(map(_font().getlength, names))))
    bar_top = MARGIN + ROW * (len(classes) + 1)
    size = picture.width + key_width + 2 * MARGIN, max(picture.height, bar_top + 2 * ROW)
    page = Image.new("RGB", size, "white")
    page.paste(picture)
    draw, left = ImageDraw.Draw(page), picture.width + MARGIN
    for row, (each, name) in enumerate(zip(classes, names, strict=True)):
        top = MARGIN + row * ROW
        draw.rectangle((left, top, left + 16, top + 16), each.color, "black")
        draw.text((left + ROW, top), name, "black", _font())
    longest = key_width * mpp
    decade = 10 ** math.floor(math.log10(longest))
    microns = max(decade * factor for factor in (1, 2, 5) if decade * factor <= longest)
    draw.rectangle((left, bar_top, left + round(microns / mpp) - 1, bar_top + 4), "black")
    draw.text(
        (left, bar_top + 10),
        f"{microns / 1000:g} mm" if microns >= 1000 else f"{microns:g} µm",
        "black",
        _font(),
    )
    return page


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Pillow's own font has no accents or Greek. Matplotlib's does, and is found without importing it."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", 14)
