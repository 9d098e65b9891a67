"""The user's work: classes, slides and marks. A project never changes; each edit gives a new one."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .annotations.classes import TissueClass, check_distinct, find_class, new_class
from .annotations.geojson import read_geojson
from .annotations.marks import ERASER, Mark, Painting
from .errors import AnnotationError, SlideError
from .files import PathLike
from .settings import DEFAULTS, Settings
from .slide import Slide, open_slide

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MarkedSlide:
    path: Path
    fingerprint: str
    mpp: float | None = None  # given by the user, in place of the file's
    marks: tuple[Mark, ...] = ()

    @cached_property
    def painting(self) -> Painting:
        return Painting(self.marks)

    def open(self) -> Slide:
        slide = open_slide(self.path, self.mpp)
        if slide.fingerprint != self.fingerprint:
            raise SlideError(f"{self.path} is no longer the slide that was marked. Put the original back.")
        return slide


@dataclass(frozen=True)
class Project:
    classes: tuple[TissueClass, ...] = ()
    slides: tuple[MarkedSlide, ...] = ()
    settings: Settings = DEFAULTS

    def __post_init__(self) -> None:
        check_distinct(self.classes)

    def entry(self, slide: Slide) -> MarkedSlide:
        """What the project holds for a slide, which is nothing if it is new."""
        known = (each for each in self.slides if each.fingerprint == slide.fingerprint)
        return next(known, MarkedSlide(slide.path, slide.fingerprint))

    def with_slide(self, slide: Slide) -> "Project":
        """Add a slide, or note its new place and pixel size."""
        entry = self.entry(slide)
        return self._with_entry(replace(entry, path=slide.path, mpp=slide.given_mpp or entry.mpp))

    def with_settings(self, **changes: Any) -> "Project":
        return replace(self, settings=replace(self.settings, **changes))

    def with_class(self, name: str | None = None, color: str | None = None) -> "Project":
        return replace(self, classes=(*self.classes, new_class(self.classes, name, color)))

    def with_class_changed(self, class_id: int, **changes: Any) -> "Project":
        """Change a class's `name`, `color` or `background`."""
        classes = (replace(each, **changes) if each.id == class_id else each for each in self.classes)
        return replace(self, classes=tuple(classes))

    def without_class(self, class_id: int) -> "Project":
        """Remove a class and its marks. What those had painted over shows again."""
        slides = (
            replace(each, marks=tuple(mark for mark in each.marks if mark.class_id != class_id))
            for each in self.slides
        )
        classes = tuple(each for each in self.classes if each.id != class_id)
        return replace(self, classes=classes, slides=tuple(slides))

    def with_marks(self, slide: Slide, *marks: Mark) -> "Project":
        if unknown := {mark.class_id for mark in marks} - {ERASER, *(each.id for each in self.classes)}:
            raise AnnotationError(f"There is no class with the id {min(unknown)}. Add the class first.")
        entry = self.with_slide(slide).entry(slide)
        return self._with_entry(replace(entry, marks=entry.marks + marks))

    def with_annotations(self, slide: Slide, path: PathLike) -> "Project":
        """Add the classes and shapes of a QuPath GeoJSON file. What is skipped is logged as a warning."""
        annotations, notes = read_geojson(Path(path), slide)
        for note in notes:
            log.warning("%s", note)
        project, ids = self, {}
        for name, color in sorted({each.name: each.color for each in annotations}.items()):
            if not (known := find_class(project.classes, name)):
                project = project.with_class(name, color)
            ids[name] = (known or project.classes[-1]).id
        return project.with_marks(
            slide, *(Mark(ids[each.name], each.geometry, each.radius) for each in annotations)
        )

    def marked_classes(self) -> tuple[TissueClass, ...]:
        """The classes that have some paint left on some slide."""
        ids = set().union(*(each.painting.class_ids for each in self.slides))
        return tuple(each for each in self.classes if each.id in ids)

    def _with_entry(self, entry: MarkedSlide) -> "Project":
        by_fingerprint = {each.fingerprint: each for each in (*self.slides, entry)}
        return replace(self, slides=tuple(by_fingerprint.values()))
