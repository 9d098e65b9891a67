"""GeoJSON as QuPath writes and reads it. Its coordinates count from the slide's scanned area."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from ..errors import AnnotationError
from ..files import read_bytes
from ..slide import Slide
from .classes import UNSURE_COLOR, UNSURE_NAME, TissueClass, hex_color

LINE_RADIUS_PX = 2.0  # lines and points have no width of their own
DETECTIONS = {"detection", "cell", "tile", "PathDetectionObject", "PathCellObject", "PathTileObject"}


@dataclass(frozen=True)
class Annotation:
    name: str
    color: str | None
    geometry: BaseGeometry
    radius: float


def read_geojson(path: Path, slide: Slide) -> tuple[list[Annotation], list[str]]:
    """The annotations in painting order, and a note on each kind of object that was skipped."""
    try:
        features = _features(json.loads(read_bytes(path, "annotations")))
        annotations, skipped = _annotations(features, slide)
    except json.JSONDecodeError as error:
        raise AnnotationError(
            f"{path.name} is not GeoJSON, or is truncated (line {error.lineno}: {error.msg}). "
            "In QuPath, use File > Export objects as GeoJSON."
        ) from error
    except UnicodeDecodeError as error:
        raise AnnotationError(f"{path.name} is not UTF-8 text. Export it from QuPath as GeoJSON.") from error
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RecursionError,
        shapely.errors.ShapelyError,
    ) as error:
        raise AnnotationError(
            f"{path.name} does not hold valid GeoJSON features ({error}). Export it from QuPath again."
        ) from error
    notes = [f"{path.name}: skipped {count} {reason}." for reason, count in skipped.items()]
    if not annotations:
        found = " ".join(notes) or f"{path.name} holds no annotations."
        raise AnnotationError(f"{found} Mark two or more classes on this slide and export them again.")
    # QuPath nests objects, so a small one inside a large one has to win.
    return sorted(annotations, key=lambda each: -each.geometry.area), notes


def _features(document: Any) -> list[dict[str, Any]]:
    if isinstance(document, list):
        return [feature for item in document for feature in _features(item)]
    if document.get("type") not in ("Feature", "FeatureCollection"):
        raise ValueError("found neither a Feature nor a FeatureCollection")
    return _features(document["features"]) if document["type"] == "FeatureCollection" else [document]


def _annotations(features: list[dict[str, Any]], slide: Slide) -> tuple[list[Annotation], Counter[str]]:
    annotations, skipped = [], Counter[str]()
    labels = [_classification(feature.get("properties") or {}) for feature in features]
    if not any(name for name, _ in labels):  # some labs name their objects instead of classifying them
        labels = [_name_and_color(feature.get("properties") or {}) for feature in features]
    has_regions = any(
        name and not _is_detection(each) for each, (name, _) in zip(features, labels, strict=True)
    )
    extent = shapely.box(0, 0, slide.shape[1], slide.shape[0])
    for feature, (name, color) in zip(features, labels, strict=True):
        if not name:
            skipped["without a class"] += 1
        elif name.startswith(UNSURE_NAME) and color == UNSURE_COLOR:
            skipped["that a prediction left unsure"] += 1
        elif has_regions and _is_detection(feature):
            skipped["detections, because the file also has classified annotations"] += 1
        elif (geometry := _geometry(feature, slide.source.origin)).is_empty:
            skipped["without a shape"] += 1
        elif (inside := geometry if extent.covers(geometry) else geometry & extent).is_empty:
            skipped[f"outside {slide.path.name}, which may belong to another slide"] += 1
        else:
            annotations.append(Annotation(name, color, inside, 0 if inside.area else LINE_RADIUS_PX))
    return annotations, skipped


def _is_detection(feature: dict[str, Any]) -> bool:
    properties = feature.get("properties") or {}
    return (properties.get("objectType") or properties.get("object_type") or feature.get("id")) in DETECTIONS


def _classification(properties: dict[str, Any]) -> tuple[str, str | None]:
    classification = properties.get("classification") or {}
    return _name_and_color({"name": classification} if isinstance(classification, str) else classification)


def _name_and_color(entry: dict[str, Any]) -> tuple[str, str | None]:
    name = ": ".join(entry.get("names") or ()) if entry.get("name") is None else str(entry["name"])
    color = entry.get("color", entry.get("colorRGB"))
    if isinstance(color, int):  # Java's packed, signed ARGB
        color = list((color & 0xFFFFFF).to_bytes(3))
    return name.strip(), hex_color(color[:3]) if isinstance(color, list) else None


def _geometry(feature: dict[str, Any], origin: tuple[int, int]) -> BaseGeometry:
    geometry = shape(feature["geometry"]) if feature.get("geometry") else shapely.Polygon()
    if not np.isfinite(shapely.get_coordinates(geometry)).all():
        raise ValueError("a coordinate is not a number")
    moved = shapely.transform(geometry, lambda points: points + origin)
    return moved if moved.is_valid else shapely.make_valid(moved, method="structure")


def geojson_bytes(shapes: Iterable[tuple[TissueClass, BaseGeometry]], origin: tuple[int, int]) -> bytes:
    """A FeatureCollection that QuPath imports as classified annotations."""
    features = []
    for tissue_class, geometry in shapes:
        classification = {"name": tissue_class.name, "color": tissue_class.rgb}
        properties = json.dumps({"objectType": "annotation", "classification": classification})
        moved = shapely.to_geojson(shapely.transform(geometry, lambda points: points - origin))
        features.append(f'{{"type":"Feature","geometry":{moved},"properties":{properties}}}')
    return ('{"type":"FeatureCollection","features":[\n' + ",\n".join(features) + "\n]}\n").encode()
