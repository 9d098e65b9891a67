"""Outlines of a label image. Neighbours share their borders exactly, so there are no gaps."""

import numpy as np
import shapely


def label_polygons(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A valid polygon, with its holes, for each connected area of a non-zero label; and those labels."""
    padded = np.pad(labels, 1)
    # Pixel corner (y, x) has a border to its right where across[y, x + 1], and below where down[y + 1, x].
    across, down = padded[:-1] != padded[1:], padded[:, :-1] != padded[:, 1:]
    corners = (across[:, :-1] | across[:, 1:]) & (down[:-1] | down[1:])
    segments = np.vstack([_runs(corners, across[:, 1:])[..., ::-1], _runs(corners.T, down[1:].T)])
    polygons = shapely.get_parts(shapely.polygonize(shapely.linestrings(segments.astype(float))))
    x, y = shapely.get_coordinates(shapely.point_on_surface(polygons)).astype(int).T
    values = labels[y, x]
    return polygons[values > 0], values[values > 0]


def _runs(corners: np.ndarray, border_follows: np.ndarray) -> np.ndarray:
    """Straight borders along rows, from each corner to the next, as (segments, 2, 2)."""
    points = np.argwhere(corners)
    starts = np.flatnonzero(border_follows[*points.T])
    return np.stack([points[starts], points[starts + 1]], 1)
