"""GeoJSON as QuPath writes and reads it. Its coordinates count from the slide's scanned area."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from ..errors import AnnotationError
from ..settings import MAX_NESTING
from ..slide import Slide
from .classes import TissueClass, hex_color
from .imported import CLASSLESS, Annotation, Imported, check_vertex_count

DETECTIONS = {"detection", "cell", "tile", "PathDetectionObject", "PathCellObject", "PathTileObject"}
REGION_CLASS = "Region*"
ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def read_geojson(content: bytes, source: str, slide: Slide) -> Imported:
    check_vertex_count(content.count(b"["), source)
    brackets = np.frombuffer(content.translate(None, ALL_BUT_BRACKETS), np.uint8)
    if np.cumsum((brackets & 2).view(np.int8) - 1, dtype=np.int32).max(initial=0) > MAX_NESTING:
        raise AnnotationError(f"{source} is nested over {MAX_NESTING} deep, the limit.")
    try:
        return _imported(list(_features(json.loads(content))), source, slide.source.origin)
    except json.JSONDecodeError as error:
        raise AnnotationError(
            f"{source} is not GeoJSON, or is truncated (line {error.lineno}: {error.msg}). "
            "In QuPath, use File > Export objects as GeoJSON."
        ) from error
    except UnicodeDecodeError as error:
        raise AnnotationError(f"{source} is not UTF-8 text. Export it from QuPath as GeoJSON.") from error
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
        shapely.errors.ShapelyError,
    ) as error:
        raise AnnotationError(
            f"{source} does not hold valid GeoJSON features ({error}). Export it from QuPath again."
        ) from error


def _features(document: Any) -> Iterator[dict[str, Any]]:
    if isinstance(document, list):
        for item in document:
            yield from _features(item)
    elif document.get("type") == "FeatureCollection":
        yield from _features(document["features"])
    elif document.get("type") == "Feature":
        yield document
        yield from _features((document.get("properties") or {}).get("childObjects") or [])
    else:
        raise ValueError("found neither a Feature nor a FeatureCollection")


def _imported(features: list[dict[str, Any]], source: str, origin: tuple[int, int]) -> Imported:
    imported = Imported(source)
    labels = [_classification(feature.get("properties") or {}) for feature in features]
    if not any(name for name, _ in labels):  # some labs name their objects instead of classifying them
        labels = [_name_and_color(feature.get("properties") or {}) for feature in features]
    has_regions = any(
        name not in ("", REGION_CLASS) and not _is_detection(each)
        for each, (name, _) in zip(features, labels, strict=True)
    )
    for feature, (name, color) in zip(features, labels, strict=True):
        if not name:  # there may be a million, whose shapes need not be built
            imported.skipped[CLASSLESS] += 1
        elif name == REGION_CLASS:
            imported.skipped[
                f"of the class {REGION_CLASS}, which marks where to look and not what is there"
            ] += 1
        elif has_regions and _is_detection(feature):
            imported.skipped["detections, because the file also has classified annotations"] += 1
        else:
            geometry = shape(feature["geometry"]) if feature.get("geometry") else shapely.Polygon()
            moved = shapely.transform(geometry, lambda points: points + origin)
            # QuPath leaves classes that end in a star out of its measurements.
            imported.annotations.append(Annotation(name, color, moved, background=name.endswith("*")))
    return imported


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


def geojson_bytes(shapes: Iterable[tuple[TissueClass, BaseGeometry]], origin: tuple[int, int]) -> bytes:
    """A FeatureCollection that QuPath imports as classified annotations."""
    features, pairs = [], list(shapes)
    moved = shapely.transform(np.array([each for _, each in pairs], object), lambda points: points - origin)
    for (tissue_class, _), geometry in zip(pairs, shapely.to_geojson(moved), strict=True):
        classification = {"name": tissue_class.name, "color": tissue_class.rgb}
        properties = json.dumps({"objectType": "annotation", "classification": classification})
        features.append(f'{{"type":"Feature","geometry":{geometry},"properties":{properties}}}')
    return ('{"type":"FeatureCollection","features":[\n' + ",\n".join(features) + "\n]}\n").encode()
