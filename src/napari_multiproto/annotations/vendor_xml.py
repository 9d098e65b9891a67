"""The XML of ASAP and of Aperio ImageScope. Both count from the slide's corner, as OpenSlide does."""

import io
import math
import re
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from defusedxml import DefusedXmlException, ElementTree
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from ..errors import AnnotationError
from ..settings import MAX_NESTING
from ..slide import Slide
from .classes import hex_color
from .imported import Annotation, Imported, check_vertex_count

ASAP_POINTS = ("Dot", "PointSet")
RECTANGLE, ELLIPSE, ARROW, RULER, COUNTER = "12345"  # ImageScope's types; 0 is freehand


def read_xml(content: bytes, source: str, slide: Slide) -> Imported:
    check_vertex_count(content.count(b"<"), source)
    try:
        root, imported = _parsed(content, source), Imported(source)
        if root.tag == "ASAP_Annotations":
            _read_asap(root, imported)
        elif root.tag == "Annotations":
            _read_imagescope(root, imported, slide)
        else:
            raise AnnotationError(f"{source} is XML, but neither ASAP's nor ImageScope's.")
    except DefusedXmlException as error:
        raise AnnotationError(f"{source} declares XML entities, which annotations never need.") from error
    except (
        ElementTree.ParseError,
        ValueError,
        LookupError,
        OverflowError,
        shapely.errors.ShapelyError,
    ) as error:
        raise AnnotationError(f"{source} is damaged or truncated ({error}). Save it again.") from error
    return imported


def _parsed(content: bytes, source: str) -> Element:
    depth, events = 0, ElementTree.iterparse(io.BytesIO(content), ("start", "end"))
    for event, element in events:
        if (depth := depth + (1 if event == "start" else -1)) > MAX_NESTING:
            raise AnnotationError(f"{source} is nested over {MAX_NESTING} deep, the limit.")
        root = element  # which is the last to end
    return root


def _number(text: str) -> float:
    """Both programs write the decimal mark of the computer's language, and never group digits."""
    if not math.isfinite(number := float(text.replace(",", "."))):
        raise ValueError(f"{text} is not a number")
    return number


def _points(elements: list[Element]) -> np.ndarray:
    return np.array([[_number(each.attrib[axis]) for axis in "XY"] for each in elements]).reshape(-1, 2)


def _area(points: np.ndarray) -> BaseGeometry:
    if len(points) < 3:
        return shapely.LineString(points) if len(points) == 2 else shapely.MultiPoint(points)
    return shapely.make_valid(shapely.Polygon(points), method="structure")


def _read_asap(root: Element, imported: Imported) -> None:
    colors = {each.get("Name"): each.get("Color", "") for each in root.iter("Group")}
    elements = list(root.iter("Annotation"))
    is_grouped = any(each.get("PartOfGroup", "None") != "None" for each in elements)
    for each in elements:
        if each.get("Type") == "Measurement":
            imported.skipped["measurements"] += 1
            continue
        name = each.get("PartOfGroup" if is_grouped else "Name", "")
        color = colors.get(name, each.get("Color", "")).lower()
        points = _points(sorted(each.iter("Coordinate"), key=lambda point: int(point.get("Order", 0))))
        imported.annotations.append(
            Annotation(
                "" if re.fullmatch(r"None|Annotation \d+", name) else name.strip(),
                color if re.fullmatch("#[0-9a-f]{6}", color) else None,
                shapely.MultiPoint(points) if each.get("Type") in ASAP_POINTS else _area(points),
            )
        )


def _read_imagescope(root: Element, imported: Imported, slide: Slide) -> None:
    stated = _number(root.get("MicronsPerPixel") or "0")
    if stated and slide.mpp and not math.isclose(stated, slide.mpp, rel_tol=0.02):
        imported.remarks.append(
            f"drawn at {stated:g} µm/px, not {slide.mpp:g}, so it may belong to another slide."
        )
    for layer in root.iter("Annotation"):
        color = hex_color((int(layer.get("LineColor", 0)) & 0xFFFFFF).to_bytes(3, "little"))
        regions = [each for each in layer.iter("Region") if each.get("Type") not in (ARROW, RULER)]
        imported.skipped["arrows and rulers"] += len(list(layer.iter("Region"))) - len(regions)
        negatives = shapely.STRtree([_region(each) for each in regions if each.get("NegativeROA") == "1"])
        for region in (each for each in regions if each.get("NegativeROA") != "1"):
            shape = _region(region)
            # A region drawn inside a negative one is an island, and stays.
            holes = [each for each in negatives.geometries[negatives.query(shape)] if not each.covers(shape)]
            name = layer.get("Name", "").strip() or region.get("Text", "").strip() or _described(layer)
            shape = shape.difference(shapely.union_all(holes)) if holes else shape
            imported.annotations.append(Annotation(name, color, shape))


def _region(region: Element) -> BaseGeometry:
    points, kind = _points(list(region.iter("Vertex"))), region.get("Type")
    if kind == ELLIPSE and len(points):
        low, high = points.min(0), points.max(0)
        return affinity.scale(shapely.Point((low + high) / 2).buffer(1, quad_segs=16), *(high - low) / 2)
    if kind == RECTANGLE and len(points) == 2:
        return shapely.box(*points.min(0), *points.max(0))
    return shapely.MultiPoint(points) if kind == COUNTER else _area(points)


def _described(layer: Element) -> str:
    """Users type a layer's meaning into either column of its attributes."""
    texts = (
        each.get(column, "").strip() for each in layer.findall("Attributes/*") for column in ("Value", "Name")
    )
    return next((each for each in texts if each not in ("", "Description")), f"Layer {layer.get('Id', 1)}")
