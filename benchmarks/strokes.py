"""Derive a few brush strokes from a ground-truth mask, as QuPath-style GeoJSON.

Usage: strokes.py MASK OUT.geojson NAME [NAME ...]
Mask value i is the i-th NAME; other values are ignored. Needs numpy, pillow, scipy, shapely.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from shapely.geometry import LineString, mapping
from shapely.geometry.base import BaseGeometry


def feature(shape: BaseGeometry, name: str) -> dict:
    return {
        "type": "Feature",
        "geometry": mapping(shape),
        "properties": {"objectType": "annotation", "classification": {"name": name}},
    }


def write_features(path: Path, features: list[dict]) -> None:
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def rasterise(path: Path, shape: tuple[int, int], names: Sequence[str]) -> np.ndarray:
    """Paint a file written here as a label image: 0 is unpainted, i + 1 the i-th name."""
    image = Image.new("L", shape[::-1])
    for item in json.loads(path.read_text())["features"]:
        outline = [(x - 0.5, y - 0.5) for x, y in item["geometry"]["coordinates"][0]]
        value = names.index(item["properties"]["classification"]["name"]) + 1
        ImageDraw.Draw(image).polygon(outline, fill=value)
    return np.array(image)


def ridge_walk(depth: np.ndarray, radius: int, steps: int, step: int = 6) -> list[tuple[int, int]]:
    """Walk from the deepest pixel along the ridge of `depth`, returning (x, y) points."""
    y, x = np.unravel_index(depth.argmax(), depth.shape)
    points, turns, heading = [(int(x), int(y))], np.linspace(-np.pi, np.pi, 16), 0.0
    for _ in range(steps):
        angles = heading + turns
        ys = np.clip(np.rint(y + step * np.sin(angles)), 0, depth.shape[0] - 1).astype(int)
        xs = np.clip(np.rint(x + step * np.cos(angles)), 0, depth.shape[1] - 1).astype(int)
        best = depth[ys, xs].argmax()
        if depth[ys[best], xs[best]] <= radius + 1:
            break
        y, x, heading = ys[best], xs[best], angles[best]
        points.append((int(x), int(y)))
        turns = np.linspace(-0.6, 0.6, 5)
    return points


def strokes(mask: np.ndarray, names: Sequence[str], count: int = 2, radius: int = 4) -> list[dict]:
    """Up to `count` strokes of about 60 px for each class that covers 5% of the mask."""
    features = []
    for value, name in enumerate(names):
        inside = mask == value
        if inside.mean() < 0.05:
            continue
        depth = ndimage.distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1]
        for _ in range(count):
            if depth.max() <= radius + 1:
                break
            points = ridge_walk(depth, radius, steps=10)
            line = LineString([(x + 0.5, y + 0.5) for x, y in points + points[-1:]])
            features.append(feature(line.buffer(radius, quad_segs=2).simplify(0.3), name))
            for x, y in points:
                depth[max(y - 50, 0) : y + 50, max(x - 50, 0) : x + 50] = 0
    return features


if __name__ == "__main__":
    mask_path, out_path, *class_names = sys.argv[1:]
    write_features(Path(out_path), strokes(np.asarray(Image.open(mask_path)), class_names))
