"""A mask's areas as polygons for QuPath."""

from collections.abc import Sequence

import shapely

from ..annotations.classes import TissueClass
from ..annotations.geojson import geojson_bytes
from ..geometry import Box
from ..mask import Mask
from ..progress import Steps
from ..tracing import trace

MOST_RUNS = 400_000  # each is a vertex of two polygons; a mask with more is traced at a coarser level


def outlines_geojson(
    mask: Mask, box: Box, classes: Sequence[TissueClass], scanned_origin: tuple[int, int]
) -> Steps[bytes]:
    """`box` is the level-0 pixels that the mask covers."""
    polygons, ids, _ = yield from trace(mask, MOST_RUNS)
    corner, by_id = (box.left, box.top), {each.id: each for each in classes}
    polygons = shapely.transform(
        polygons, lambda points: (points * mask.downsample).clip(0, box.shape[::-1]) + corner
    )
    return geojson_bytes(zip(map(by_id.__getitem__, ids), polygons, strict=True), scanned_origin)
