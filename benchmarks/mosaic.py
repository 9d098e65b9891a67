"""Build a slide of any size from labelled 150 px patches, with ground truth and strokes.

Usage: mosaic.py PATCH_DIR OUT_STEM [--size WIDTH HEIGHT] [--tissue 0.3] [--seed 0] [--scanner NAME]
       [--codec jpeg|jpeg2000] [--magnification 20|40]     (40 enlarges the same patches)
PATCH_DIR needs an EMPTY class for the glass.
Writes OUT_STEM.svs (Aperio-style JPEG pyramid, 0.495 um/px), OUT_STEM.geojson (three support
boxes a class) and OUT_STEM.truth.npz (`cells`: one class index per 150 px cell; `names`).

The pixels are real but the layout is not: patches repeat and neighbours are unrelated. Use it
for speed, memory and alignment, never for an accuracy claim. Content repeats far more than on
a real slide, so a speed-up that relies on repeated content does not count.
Needs numpy, pillow, scipy, shapely, tifffile, imagecodecs.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from scanners import SCANNERS
from scipy import ndimage
from shapely.geometry import box
from strokes import feature, write_features

CELL, TILE, MPP, GLASS = 150, 256, 0.495, "EMPTY"
CODECS = {
    "jpeg": (
        partial(imagecodecs.jpeg8_encode, level=80, subsampling="420"),
        {"compression": "jpeg", "photometric": "ycbcr", "subsampling": (2, 2)},
    ),
    "jpeg2000": (
        partial(imagecodecs.jpeg2k_encode, level=36, codecformat="j2k", reversible=False),
        {"compression": 33005, "photometric": "rgb"},
    ),
}


def class_map(
    shape: tuple[int, int], names: list[str], tissue: float, rng: np.random.Generator
) -> np.ndarray:
    """Smooth random regions of tissue classes inside one blob of tissue, on glass."""

    def field(sigma: float) -> np.ndarray:
        noise = ndimage.gaussian_filter(rng.normal(size=shape), sigma, mode="wrap")
        return (noise - noise.mean()) / noise.std()

    classes = np.array([i for i, name in enumerate(names) if name != GLASS])
    cells = classes[np.argmax([field(min(4, min(shape) / 12)) for _ in classes], axis=0)]
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    radius = np.hypot(y, x) + 0.12 * field(min(shape) / 10)
    cells[radius > np.quantile(radius, tissue)] = names.index(GLASS)
    return cells.astype(np.uint8)


def support_boxes(cells: np.ndarray, names: list[str], zoom: int, count: int = 3) -> list[dict]:
    features = []
    for value, name in enumerate(names):
        depth = ndimage.distance_transform_cdt(np.pad(cells == value, 1))[1:-1, 1:-1]
        for _ in range(count):
            y, x = map(int, np.unravel_index(depth.argmax(), depth.shape))
            if depth[y, x] == 0:
                break
            reach = min(int(depth[y, x]) - 1, 1)
            corners = np.array([x - reach, y - reach, x + reach + 1, y + reach + 1]) * CELL * zoom
            features.append(feature(box(*corners.tolist()), name))
            depth[max(y - 5, 0) : y + 6, max(x - 5, 0) : x + 6] = 0
    return features


def level_tiles(strip: Callable[[int], np.ndarray], height: int, width: int, codec: str) -> Iterator[bytes]:
    """Encode one level, whose pixels arrive one row of cells at a time."""
    rows, pending = 0, np.empty((0, width, 3), np.uint8)
    for top in range(0, height, TILE):
        while len(pending) < min(TILE, height - top):
            pending, rows = np.concatenate([pending, strip(rows)]), rows + 1
        band, pending = pending[:TILE], pending[TILE:]
        band = np.pad(band, ((0, TILE - len(band)), (0, -width % TILE), (0, 0)), mode="edge")
        for left in range(0, width, TILE):
            tile = np.ascontiguousarray(band[:, left : left + TILE])
            yield CODECS[codec][0](tile)


def write_slide(path: Path, patches: np.ndarray, choice: np.ndarray, codec: str, zoom: int) -> None:
    height, width = np.multiply(choice.shape, CELL * zoom)
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for downsample in (1, 4, 16):
            full = (height // downsample, width // downsample)

            def strip(row: int, d: int = downsample, w: int = full[1]) -> np.ndarray:
                # Eight rows of cells are a whole number of pixels at every level.
                rows = [np.hstack(patches[r]) for r in choice[8 * row : 8 * row + 8]]
                return np.asarray(Image.fromarray(np.vstack(rows)).reduce(d))[:, :w]

            tiff.write(
                level_tiles(strip, *full, codec),
                shape=(*full, 3),
                dtype=np.uint8,
                tile=(TILE, TILE),
                **CODECS[codec][1],
                metadata=None,
                description=f"Aperio Image Library mosaic\n{width}x{height}|"
                f"AppMag = {20 * zoom}|MPP = {MPP / zoom}",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patch_dir", type=Path)
    parser.add_argument("stem")
    parser.add_argument("--size", type=int, nargs=2, default=(15000, 12000))
    parser.add_argument("--tissue", type=float, default=0.3, help="share of the slide that is tissue")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scanner", choices=SCANNERS)
    parser.add_argument("--codec", choices=CODECS, default="jpeg")
    parser.add_argument("--magnification", type=int, choices=(20, 40), default=20)
    args = parser.parse_args()
    zoom = args.magnification // 20

    rng = np.random.default_rng(args.seed)
    paths = sorted(args.patch_dir.glob("*/*.jpg"))
    names = sorted({path.parent.name for path in paths})
    labels = np.array([names.index(path.parent.name) for path in paths])
    scan = SCANNERS[args.scanner].scan if args.scanner else np.asarray
    patches = np.stack([scan(np.asarray(Image.open(path).convert("RGB"))) for path in paths])
    patches = np.stack([Image.fromarray(each).resize((CELL * zoom,) * 2) for each in patches])

    cells = class_map((args.size[1] // CELL, args.size[0] // CELL), names, args.tissue, rng)
    choice = np.empty(cells.shape, int)
    for value in range(len(names)):
        choice[cells == value] = rng.choice(np.flatnonzero(labels == value), (cells == value).sum())

    write_slide(Path(f"{args.stem}.svs"), patches, choice, args.codec, zoom)
    write_features(Path(f"{args.stem}.geojson"), support_boxes(cells, names, zoom))
    np.savez_compressed(f"{args.stem}.truth.npz", cells=cells, names=names)
    tissue_mm2 = (cells != names.index(GLASS)).sum() * (CELL * MPP / 1000) ** 2
    print(
        f"{cells.shape[1] * CELL * zoom} x {cells.shape[0] * CELL * zoom} px, {tissue_mm2:.1f} mm2 of tissue"
    )


if __name__ == "__main__":
    main()
