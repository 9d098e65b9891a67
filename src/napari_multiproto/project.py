"""The user's work: classes, slides and marks. A project never changes; each edit gives a new one."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path, PureWindowsPath
from typing import Any

import shapely
from shapely.geometry.base import BaseGeometry

from .annotations.classes import TissueClass, check_distinct, find_class, name_key, new_class
from .annotations.imported import Imported
from .annotations.importing import read_annotations
from .annotations.marks import ERASER, Mark, Painting
from .annotations.masks import LabelImage, Legend, covering, mask_annotations
from .embedding.bundle import lasting_name
from .errors import AnnotationError, MultiprotoError, SlideError
from .files import PathLike
from .model import Model, find_scanner
from .settings import DEFAULTS, MAX_CLASS_NAME, UNKNOWN_SCANNER, Settings
from .slide import Slide, open_slide

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MarkedSlide:
    path: Path
    fingerprint: str
    mpp: float | None = None  # given by the user, in place of the file's
    marks: tuple[Mark, ...] = ()
    scanner: str = UNKNOWN_SCANNER
    scanner_is_guess: bool = True  # from the metadata: while nothing is marked, appearance decides
    measured: tuple[BaseGeometry, ...] = ()  # regions whose areas are reported

    @cached_property
    def painting(self) -> Painting:
        return Painting(self.marks)

    def open(self) -> Slide:
        if not self.path.exists():
            raise SlideError(
                f"The project's slide {self.path} is missing. Connect its drive, or relink it in the "
                "viewer's slide list."
            )
        slide = open_slide(self.path, self.mpp).known_as([self.fingerprint])
        if slide.fingerprint != self.fingerprint:
            raise SlideError(f"{self.path} is no longer the slide that was marked. Put the original back.")
        return slide


@dataclass(frozen=True)
class Project:
    classes: tuple[TissueClass, ...] = ()
    slides: tuple[MarkedSlide, ...] = ()
    settings: Settings = DEFAULTS
    base: Model | None = None  # a model that the marks add to, with the project's class ids
    new_supports_only: frozenset[str] = field(default_factory=frozenset)  # scanners that carry nothing over

    def __post_init__(self) -> None:
        check_distinct(self.classes)
        if self.base and self.base.settings.vector_space != self.settings.vector_space:
            raise MultiprotoError(
                "The project's model fixes the method, the embedder and the tile size. Remove the model to "
                "change them."
            )

    @cached_property
    def marked_scanners(self) -> tuple[str, ...]:
        """In the order of their slides, but those with clicked patches alone come last."""
        marked = [each for each in self.slides if each.painting.regions]
        marked.sort(key=lambda entry: all(each.clicked for each in entry.painting.regions))
        return tuple(dict.fromkeys(each.scanner for each in marked))

    @property
    def scanners(self) -> tuple[str, ...]:
        """Those that have a profile."""
        return tuple(dict.fromkeys((*(self.base.scanners if self.base else ()), *self.marked_scanners)))

    def slides_of(self, scanner: str) -> list[MarkedSlide]:
        return [each for each in self.slides if each.scanner == scanner]

    def patch_count(self, scanner: str) -> int:
        return sum(region.clicked for each in self.slides_of(scanner) for region in each.painting.regions)

    def settled_scanner(self, slide: Slide) -> str | None:
        """The profile for a slide, unless that is left to its appearance."""
        entry = self.entry(slide)
        is_named = not entry.scanner_is_guess and entry.scanner in self.scanners
        return entry.scanner if entry.painting.regions or is_named else None

    def entry(self, slide: Slide) -> MarkedSlide:
        """What the project holds for a slide, which is nothing if it is new."""
        known = (each for each in self.slides if each.fingerprint == slide.fingerprint)
        return next(known, MarkedSlide(slide.path, slide.fingerprint, scanner=slide.scanner))

    def recognised(self, slide: Slide) -> Slide:
        """The slide under the fingerprint that this project has for it."""
        return slide.known_as({each.fingerprint for each in self.slides})

    def entry_by(self, fingerprint: str) -> MarkedSlide:
        return next(each for each in self.slides if each.fingerprint == fingerprint)

    def with_slide(self, slide: Slide) -> "Project":
        """Add a slide, or note its new place and pixel size."""
        entry = self.entry(slide)
        return self._with_entry(replace(entry, path=slide.path, mpp=slide.given_mpp or entry.mpp))

    def without_slide(self, fingerprint: str) -> "Project":
        return replace(self, slides=tuple(each for each in self.slides if each.fingerprint != fingerprint))

    def relinked(self, path: Path) -> "Project":
        """Point a slide at its new place, and with it the other missing ones that lie beside it."""
        known = {each.fingerprint for each in self.slides}
        found = [open_slide(path).known_as(known)]
        if found[0].fingerprint not in known:
            raise SlideError(f"{path.name} is none of the project's slides: its content differs.")
        for entry in self.slides:
            # The project may come from a system with the other kind of slash.
            if (
                not entry.path.exists()
                and (beside := path.with_name(PureWindowsPath(entry.path).name)).exists()
            ):
                with suppress(SlideError):
                    found.append(open_slide(beside).known_as(known))
        return reduce(Project.with_slide, (each for each in found if each.fingerprint in known), self)

    def without_mark(self, slide: Slide, mark: Mark | None) -> "Project":
        if mark is None:
            return self
        return self.with_slide_changed(
            slide, marks=tuple(each for each in self.entry(slide).marks if each is not mark)
        )

    def with_slide_changed(self, slide: Slide, **changes: Any) -> "Project":
        return self._with_entry(replace(self.with_slide(slide).entry(slide), **changes))

    def with_scanner(self, slide: Slide, name: str) -> "Project":
        """Say which scanner a slide is from. The name goes into the model."""
        return self.with_slide_changed(slide, scanner=self.scanner_named(name), scanner_is_guess=False)

    def scanner_named(self, name: str) -> str:
        """The spelling that the project already uses for a name, if any."""
        if not 0 < len(name.strip()) <= MAX_CLASS_NAME:
            raise AnnotationError(f"Give the scanner a name of 1 to {MAX_CLASS_NAME} characters.")
        return find_scanner([*self.scanners, *(each.scanner for each in self.slides)], name) or name.strip()

    def with_model(self, model: Model | None) -> "Project":
        """Build on a model, taking its settings, and its classes by name."""
        if model is None:
            return self._based_on(None)
        if "prototypes.class_ids" not in model.arrays:
            raise MultiprotoError(
                f"A {model.settings.method} model has no supports to build on. Fit one with the method "
                "prototypes or polarnet."
            )
        project, ids = self.with_classes_of(model.classes)
        return replace(project, base=model.renumbered(ids), settings=model.settings)

    def with_work_from(self, other: "Project", slide: Slide) -> "Project":
        """Add a slide with the marks that another project has on it."""
        entry = other.with_slide(slide).entry(slide)
        used = {mark.class_id for mark in entry.marks}
        project, ids = self.with_classes_of(each for each in other.classes if each.id in used)
        marks = tuple(replace(mark, class_id=ids.get(mark.class_id, ERASER)) for mark in entry.marks)
        return project._with_entry(replace(entry, marks=marks))

    def without_patches(self, scanner: str) -> "Project":
        """Undo the adaptation to one scanner."""
        project = replace(self, new_supports_only=self.new_supports_only - {scanner})
        for entry in self.slides_of(scanner):
            marks = tuple(mark for mark in entry.marks if not mark.clicked)
            project = project._with_entry(replace(entry, marks=marks))
        return project

    def without_support(
        self, fingerprint: str, class_id: int, x: float, y: float, side: float | None
    ) -> "Project":
        """Rub out a square of a class's stroke nearest to a point or, without `side`, all of it."""
        entry, point = self.entry_by(fingerprint), shapely.Point(x, y)
        own = (each for each in entry.painting.regions if each.class_id == class_id)
        if not (region := min(own, key=lambda each: each.shape.distance(point), default=None)):
            return self
        if region.clicked:
            marks = tuple(
                each for each in entry.marks if not (each.clicked and each.geometry.intersects(point))
            )
            return self._with_entry(replace(entry, marks=marks))
        rubbed = region.shape
        if side:
            rubbed = rubbed.intersection(point.buffer(side / 2, cap_style="square"))
        # A hair wider, or rounding would leave slivers that count as strokes.
        return self._with_entry(replace(entry, marks=(*entry.marks, Mark(ERASER, rubbed, 0.01))))

    def with_settings(self, **changes: Any) -> "Project":
        if "embedder" in changes:
            changes["embedder"] = lasting_name(str(changes["embedder"]))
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
        base = self.base and self.base.renumbered({each.id: each.id for each in classes})
        return replace(self._based_on(base), classes=classes, slides=tuple(slides))

    def with_marks(self, slide: Slide, *marks: Mark) -> "Project":
        if unknown := {mark.class_id for mark in marks} - {ERASER, *(each.id for each in self.classes)}:
            raise AnnotationError(f"There is no class with the id {min(unknown)}. Add the class first.")
        entry = self.with_slide(slide).entry(slide)
        return self._with_entry(replace(entry, marks=entry.marks + marks))

    def with_annotations(self, slide: Slide, path: PathLike) -> "Project":
        """Add the classes and shapes of QuPath's GeoJSON, ASAP's or ImageScope's XML, or a label mask."""
        return self.with_imported(slide, read_annotations(Path(path).expanduser(), slide))

    def with_mask(self, slide: Slide, labels: Any, names: Mapping[int, str] | None = None) -> "Project":
        """Add an array of labels that covers the slide, at any scale. 0 is unmarked, unless it is named."""
        image, source = LabelImage([labels]), "The array"
        to_slide = covering(image.shape, slide, source)
        return self.with_imported(
            slide, mask_annotations(image, Legend(names or {}), to_slide, slide, source)
        )

    def with_imported(self, slide: Slide, imported: Imported) -> "Project":
        """What is skipped is logged as a warning."""
        imported = imported.onto(slide)
        for note in imported.notes:
            log.warning("%s", note)
        project, colors = self, set[str | None]()
        for name, each in sorted({each.name: each for each in imported.annotations}.items()):
            if not find_class(project.classes, name):
                project = project.with_class(name, None if each.color in colors else each.color)
                project = project.with_class_changed(project.classes[-1].id, background=each.background)
                colors.add(each.color)
        ids = {name_key(each.name): each.id for each in project.classes}
        tiling = imported.is_tiling * (1 + max((each.tiling for each in self.entry(slide).marks), default=0))
        marks = (
            Mark(ids[name_key(each.name)], each.geometry, each.radius, tiling=tiling)
            for each in imported.annotations
        )
        return project.with_marks(slide, *marks)

    def marked_classes(self) -> tuple[TissueClass, ...]:
        """The classes that have some paint left on some slide, or supports in the project's model."""
        ids = {each.id for each in self.base.classes} if self.base else set()
        ids = ids.union(*(each.painting.class_ids for each in self.slides))
        return tuple(each for each in self.classes if each.id in ids)

    def with_classes_of(self, classes: Iterable[TissueClass]) -> tuple["Project", dict[int, int]]:
        """The project with the classes that it lacks added, and the id here of each one given."""
        project, ids = self, {}
        for each in classes:
            if not (known := find_class(project.classes, each.name)):
                is_free = all(each.color != other.color for other in project.classes)
                known = new_class(project.classes, each.name, each.color if is_free else None)
                if all(each.id != other.id for other in project.classes):
                    known = replace(known, id=each.id)
                known = replace(known, background=each.background)
                project = replace(project, classes=(*project.classes, known))
            ids[each.id] = known.id
        return project, ids

    def _based_on(self, base: Model | None) -> "Project":
        """A bundled embedder leaves with its model, and so does its treatment of colour."""
        settings = self.settings
        if self.base and not base:
            embedder = DEFAULTS.embedder if self.base.bundle else settings.embedder
            settings = replace(settings, embedder=embedder, icc=DEFAULTS.icc)
        return replace(self, base=base, settings=settings)

    def _with_entry(self, entry: MarkedSlide) -> "Project":
        by_fingerprint = {each.fingerprint: each for each in (*self.slides, entry)}
        return replace(self, slides=tuple(by_fingerprint.values()))
