"""Tissue classes."""

import colorsys
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count

from ..errors import AnnotationError, TooFewClassesError
from ..settings import MAX_CLASS_NAME, MAX_CLASSES, UNSURE_ID

# Okabe and Ito's colour-blind-safe set, those that stand out best on pink and purple first.
PALETTE = ("#e69f00", "#0072b2", "#009e73", "#f0e442", "#56b4e9", "#d55e00", "#000000", "#cc79a7")
UNSURE_NAME, UNSURE_COLOR = "Unsure", "#808080"


@dataclass(frozen=True)
class TissueClass:
    id: int  # its value in masks; 0 is no tissue
    name: str
    color: str  # "#rrggbb"
    background: bool = False  # such as brushed glass: classified, but not counted as tissue

    def __post_init__(self) -> None:
        if not 1 <= self.id <= MAX_CLASSES and self.id != UNSURE_ID:
            raise AnnotationError(f"There can be at most {MAX_CLASSES} classes. Merge or remove some.")
        if not 0 < len(self.name.strip()) <= MAX_CLASS_NAME:
            raise AnnotationError(f"Give the class a name of 1 to {MAX_CLASS_NAME} characters.")
        if not re.fullmatch("#[0-9a-fA-F]{6}", self.color):
            raise AnnotationError(f"{self.color!r} is not a colour. Write it like #e69f00.")

    @property
    def rgb(self) -> tuple[int, ...]:
        return tuple(bytes.fromhex(self.color[1:]))


def hex_color(rgb: Iterable[float]) -> str:
    return "#" + bytes(map(int, rgb)).hex()


def name_key(name: str) -> str:
    """Names that differ only in case, outer spaces or the encoding of accents are one class."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def find_class(classes: Sequence[TissueClass], name: str) -> TissueClass | None:
    return next((each for each in classes if name_key(each.name) == name_key(name)), None)


def check_distinct(classes: Sequence[TissueClass]) -> None:
    for each in classes:
        if find_class(classes, each.name) is not each:
            raise AnnotationError(f"There is already a class called “{each.name}”. Choose another name.")
    if len({each.id for each in classes} - {UNSURE_ID}) < len(classes):
        raise AnnotationError("Two classes have the same id.")


def new_class(
    classes: Sequence[TissueClass], name: str | None = None, color: str | None = None
) -> TissueClass:
    """A class whose id, and unless given its name and colour, none of `classes` has."""
    ids, colors = {each.id for each in classes}, {each.color.lower() for each in classes}
    class_id = next(number for number in count(1) if number not in ids)
    names = (f"Class {number}" for number in count(class_id))
    hues = (hex_color(colorsys.hsv_to_rgb(step * 0.618 % 1, 0.8, 220)) for step in count())
    return TissueClass(
        class_id,
        next(each for each in names if not find_class(classes, each)) if name is None else name.strip(),
        color or next(each for each in chain(PALETTE, hues) if each not in colors),
    )


def with_unsure(classes: Sequence[TissueClass], sensitivity: float = 1) -> tuple[TissueClass, ...]:
    """The labels that a mask can hold. The user may have a class called Unsure of their own."""
    name = free_name(UNSURE_NAME, [each.name for each in classes])
    return (*classes, TissueClass(UNSURE_ID, name, UNSURE_COLOR)) if sensitivity else tuple(classes)


def free_name(name: str, taken: Iterable[str]) -> str:
    keys = set(map(name_key, taken))
    names = chain([name], (f"{name} {number}" for number in count(2)))
    return next(each for each in names if name_key(each) not in keys)


def require_two_classes(marked: Sequence[TissueClass]) -> None:
    if not marked:
        raise TooFewClassesError("There are no strokes yet. Brush examples of two or more classes.")
    if len(marked) == 1:
        raise TooFewClassesError(f"Only “{marked[0].name}” is marked. Brush a second class to tell it from.")


def quoted_names(classes: Iterable[TissueClass]) -> str:
    return ", ".join(f"“{each.name}”" for each in classes)


def require_shared_class(known: Sequence[TissueClass], given: Sequence[TissueClass]) -> None:
    """`known` are a model's."""
    if not any(find_class(known, each.name) for each in given):
        raise AnnotationError(
            f"None of the classes given ({quoted_names(given)}) is one of the model's "
            f"({quoted_names(known)}). Use the same names."
        )
