"""napari's own Shapes, Points and Labels layers as annotations. They count where they lie on screen."""

from collections.abc import Callable
from typing import Any

import numpy as np
import shapely
from napari.layers import Labels, Points, Shapes
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from ..annotations.classes import TissueClass, hex_color
from ..annotations.imported import Annotation, Imported
from ..annotations.masks import LabelImage, Legend, mask_annotations
from ..errors import AnnotationError
from ..slide import Slide
from .layers import role_of

NAME_COLUMNS = ("class", "classification", "label", "name")


def importable(viewer: Any) -> list[Any]:
    return [
        each for each in viewer.layers if isinstance(each, Labels | Shapes | Points) and not role_of(each)
    ]


def layer_reader(layer: Any, image: Any, selected: TissueClass | None) -> Callable[[Slide], Imported]:
    """Looks at the layer now, and gives the slow part for another thread. Unnamed shapes are `selected`."""
    source = f"The layer “{layer.name}”"
    if layer.ndim != 2:
        raise AnnotationError(f"{source} has {layer.ndim} dimensions, and a slide has two.")
    # napari puts pixel centres on whole coordinates; we put corners there.
    start = -0.5 if isinstance(layer, Labels) else 0
    corner, across, down = (
        np.asarray(image.world_to_data(layer.data_to_world(np.add(each, start))))[::-1] + 0.5
        for each in ((0, 0), (0, 1), (1, 0))
    )
    to_slide = np.column_stack([across - corner, down - corner, corner]).round(9)
    columns = {str(each).lower(): layer.features[each] for each in layer.features}
    names: list[str] = next(
        (
            columns[each].astype(object).fillna("").astype(str).tolist()
            for each in NAME_COLUMNS
            if each in columns
        ),
        [],
    )
    if isinstance(layer, Labels):
        levels = list(layer.data) if layer.multiscale else [layer.data]
        named = {
            int(value): name
            for value, name in zip(columns.get("index", range(len(names))), names, strict=False)
            if value and name
        }
        colors = {
            value: hex_color(np.rint(255 * layer.colormap.map(value)[:3]))
            for value in {*range(1, 256), *named}
        }
        return lambda slide: mask_annotations(
            LabelImage(levels), Legend(named, colors), to_slide, slide, source
        )
    imported, matrix = Imported(source), [*to_slide[:, :2].ravel(), *to_slide[:, 2]]
    for index, (shape, width) in enumerate(_shapes(layer)):
        name = names[index].strip() if any(names) else selected.name if selected else layer.name
        radius = width / 2 * float(np.abs(to_slide[:, :2]).max())
        imported.annotations.append(Annotation(name, None, affinity.affine_transform(shape, matrix), radius))
    return lambda slide: imported


def _shapes(layer: Any) -> list[tuple[BaseGeometry, float]]:
    """Each with its width, if it has no area."""
    if isinstance(layer, Points):
        return [
            (shapely.Point(each[::-1]), float(size))
            for each, size in zip(layer.data, layer.size, strict=True)
        ]
    shapes = []
    for corners, kind, width in zip(layer.data, layer.shape_type, layer.edge_width, strict=True):
        points = np.asarray(corners, float)[:, ::-1]
        if kind == "ellipse":  # given by the corners of its box, which may be turned
            angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
            points = (
                points.mean(0)
                + np.column_stack([np.cos(angles), np.sin(angles)]) @ (points[[1, 3]] - points[0]) / 2
            )
        is_line = kind in ("line", "path") or len(points) < 3
        shapes.append((shapely.LineString(points), float(width)) if is_line else (shapely.Polygon(points), 0))
    return shapes
