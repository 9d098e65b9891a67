"""What every importer gives, and the checks that all of it goes through."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from ..errors import AnnotationError
from ..settings import MAX_CLASSES, MAX_FILE_VERTICES, MAX_IMPORTED_SHAPES, MAX_IMPORTED_VERTICES
from ..slide import Slide
from .classes import UNSURE_COLOR, UNSURE_NAME, name_key

LINE_RADIUS_PX = 2.0  # lines and points have no width of their own
SEPARATE_SHAPES, GROUPS_A_SIDE = 500, 8
CLASSLESS = "without a class"


@dataclass(frozen=True)
class Annotation:
    name: str  # empty if it has no class
    color: str | None
    geometry: BaseGeometry  # in level-0 pixels from the slide's corner
    radius: float = 0
    background: bool = False


@dataclass
class Imported:
    source: str  # the file or layer, for messages
    annotations: list[Annotation] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    remarks: list[str] = field(default_factory=list)
    is_tiling: bool = False  # no two overlap, so that none has to be cut out of another

    @property
    def notes(self) -> list[str]:
        skips = (f"skipped {count} {reason}." for reason, count in self.skipped.items() if count)
        return [f"{self.source}: {each}" for each in (*skips, *self.remarks)]

    def onto(self, slide: Slide) -> "Imported":
        """Valid, inside the slide, and in painting order."""
        skipped, shapes = Counter[str](), np.array([each.geometry for each in self.annotations], object)
        self._check_size(shapes)
        broken, extent = ~shapely.is_valid(shapes), shapely.box(0, 0, slide.shape[1], slide.shape[0])
        shapes[broken] = shapely.make_valid(shapes[broken], method="structure")
        kept, elsewhere = [], f"{slide.path.name}, which may belong to another slide"
        for each, shape, is_inside in zip(
            self.annotations, shapes, shapely.covers(extent, shapes), strict=True
        ):
            if not each.name:
                skipped[CLASSLESS] += 1
            elif each.name.startswith(UNSURE_NAME) and each.color == UNSURE_COLOR:
                skipped["that a prediction left unsure"] += 1
            elif shape.is_empty:
                skipped["without a shape"] += 1
            elif (part := shape if is_inside else shape & extent).is_empty or (shape.area and not part.area):
                skipped[f"outside {elsewhere}"] += 1
            else:
                # A mask's last pixels overhang the slide.
                is_mostly_outside = part.area < shape.area / 2 and not self.is_tiling
                skipped[f"in part, as lying mostly outside {elsewhere}"] += is_mostly_outside
                radius = each.radius or (0 if part.area else LINE_RADIUS_PX)
                kept.append(replace(each, geometry=part, radius=radius))
        result = replace(self, annotations=kept, skipped=self.skipped + skipped)
        if not kept:
            found = " ".join(result.notes) or f"{self.source} holds no annotations."
            raise AnnotationError(f"{found} Mark two or more classes on this slide and export them again.")
        if (count := len({name_key(each.name) for each in kept})) > MAX_CLASSES:
            raise AnnotationError(
                f"{self.source} has {count} classes, and there can be at most {MAX_CLASSES}."
            )
        # QuPath nests objects, so a small one inside a large one has to win.
        kept.sort(key=lambda each: -each.geometry.area)
        result.is_tiling = self.is_tiling or (len(kept) > SEPARATE_SHAPES and _is_tiling(kept))
        if result.is_tiling:
            kept[SEPARATE_SHAPES:] = _grouped(kept[SEPARATE_SHAPES:], slide)
        return result

    def _check_size(self, shapes: np.ndarray) -> None:
        if (
            len(shapes) > MAX_IMPORTED_SHAPES
            or shapely.get_num_coordinates(shapes).sum() > MAX_IMPORTED_VERTICES
        ):
            raise AnnotationError(
                f"{self.source} has over {MAX_IMPORTED_SHAPES:,} shapes or {MAX_IMPORTED_VERTICES:,} "
                "vertices, the limit. Simplify them, or export fewer: a few regions a class will do."
            )
        if not np.isfinite(shapely.get_coordinates(shapes)).all():
            raise AnnotationError(f"{self.source} has a coordinate that is not a number. Export it again.")


def check_vertex_count(count: int, source: str) -> None:
    """From a count of brackets, before a file is parsed."""
    if count > MAX_FILE_VERTICES:
        raise AnnotationError(
            f"{source} has over {MAX_FILE_VERTICES:,} vertices, the limit for a file. Export the annotations "
            "without the detections."
        )


def _is_tiling(annotations: list[Annotation]) -> bool:
    shapes = [each.geometry for each in annotations]
    return not any(each.radius for each in annotations) and bool(shapely.coverage_is_valid(shapes))


def _grouped(annotations: list[Annotation], slide: Slide) -> list[Annotation]:
    """Each mark costs time at every stroke, so specks are joined with their class's others nearby."""
    groups: dict[tuple[str, int, int], list[Annotation]] = {}
    side = max(slide.shape) / GROUPS_A_SIDE
    for each in annotations:
        left, top, _, _ = each.geometry.bounds
        groups.setdefault((each.name, int(left // side), int(top // side)), []).append(each)
    return [
        replace(group[0], geometry=shapely.union_all([each.geometry for each in group]))
        for group in groups.values()
    ]
