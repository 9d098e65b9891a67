"""What a file format has to provide to be a slide."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from ..geometry import Box

Colour = tuple[int, int, int]
WHITE: Colour = (255, 255, 255)
SCANNER_CHARACTERS = 80


@dataclass(frozen=True)
class Level:
    shape: tuple[int, int]
    read: Callable[[Box], np.ndarray]
    """RGB pixels of a box that lies inside the level. Safe to call from several threads."""
    tile: tuple[int, int] | None = None  # what is decoded as one, and so lost as one
    reduced: Mapping[int, "Level"] = field(default_factory=dict)  # by factor, where decoding less is quicker


@dataclass(frozen=True)
class Source:
    vendor: str
    levels: tuple[Level, ...]
    mpp: tuple[float, float] | None = None  # (y, x) as the file states it, plausible or not
    background: Colour = WHITE
    origin: tuple[int, int] = (0, 0)  # (x, y) of the scanned area, from which QuPath counts
    extent: tuple[int, int] | None = None  # its width and height, where it is not the whole slide
    scanner: str | None = None  # its make and model, and nothing that could name a patient
    identity: str = ""  # tells apart files whose sampled bytes agree
    editable_in_place: bool = False  # uncompressed, so an edit need not move any other byte
    icc_profile: bytes | None = None
    files: tuple[Path, ...] = ()  # where any of several opens the slide; the first gives the fingerprint


def scanner_name(*parts: object) -> str | None:
    """From a make, a model and the like. Files often repeat the make in the model."""
    words = " ".join(str(each) for each in parts if each).split()
    distinct = {word.casefold(): word for word in reversed(words)}
    return " ".join(dict.fromkeys(distinct[word.casefold()] for word in words))[:SCANNER_CHARACTERS] or None


def as_rgb(pixels: np.ndarray, background: Colour) -> np.ndarray:
    """From one, three or four channels along the last axis."""
    if pixels.shape[2] == 4:
        return flatten(Image.fromarray(pixels), background)
    return pixels if pixels.shape[2] == 3 else pixels.repeat(3, 2)


def flatten(rgba: Image.Image, background: Colour) -> np.ndarray:
    """RGB pixels, with the background showing through wherever the image is transparent."""
    flat = Image.new("RGB", rgba.size, background)
    flat.paste(rgba, mask=rgba)
    return np.asarray(flat)
