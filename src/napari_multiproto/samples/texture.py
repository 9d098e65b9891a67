"""H&E-like tissue, drawn as amounts of the two stains. Sizes are in microns."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy.spatial import KDTree


class Scanner(NamedTuple):
    haematoxylin: tuple[float, float, float]  # each stain's optical density in red, green and blue
    eosin: tuple[float, float, float]
    glass: tuple[int, int, int]
    blur_um: float


FIRST_SCANNER = Scanner((0.62, 0.80, 0.33), (0.10, 0.72, 0.30), (244, 243, 245), 0.4)
SECOND_SCANNER = Scanner((0.95, 1.0, 0.42), (0.48, 1.15, 0.42), (236, 238, 243), 1.1)


class Canvas:
    def __init__(self, shape: tuple[int, int], mpp: float, rng: np.random.Generator) -> None:
        self.shape, self.mpp, self.rng = shape, mpp, rng
        self._nuclei, self._fibres = Image.new("L", shape[::-1]), Image.new("L", shape[::-1])
        self._direction = 1.3 * self.noise(260)
        self.haematoxylin, self.eosin = np.zeros((2, *shape), np.float32)

    def noise(self, size_um: float) -> np.ndarray:
        """Smooth noise of about unit spread, with features of about that size."""
        coarse = self.rng.standard_normal(
            [int(side * self.mpp / size_um) + 2 for side in self.shape], np.float32
        )
        return np.asarray(Image.fromarray(coarse).resize(self.shape[::-1], Image.Resampling.BICUBIC))

    def stroma(self, where: np.ndarray) -> None:
        draw = ImageDraw.Draw(self._fibres)
        for y, x in self._scatter(where, 9):
            along = np.exp(1j * (self._direction[y, x] + self.rng.normal(0, 0.15)))
            steps = np.linspace(-1, 1, 9) * self.rng.uniform(10, 30)
            path = x + 1j * y + along * (steps + 1.6j * np.sin(steps / 4 + self.rng.uniform(0, 6))) / self.mpp
            draw.line(path.view(float).tolist(), int(self.rng.uniform(0, 255)), int(self.rng.integers(1, 5)))
        self.eosin += where * (0.16 + np.asarray(self._fibres, np.float32) / 400)
        self.haematoxylin += where * np.float32(0.05)
        for y, x in self._scatter(where, 27):
            self._nucleus(y, x, 6, 1.5, self._direction[y, x], 170)

    def lymphocytes(self, where: np.ndarray) -> None:
        self.eosin += where * np.float32(0.25)
        self.haematoxylin += where * np.float32(0.16)
        for y, x in self._scatter(where, 6.8):
            self._nucleus(y, x, 2.8, 2.6, self.rng.uniform(0, 3), 215)

    def tumour(self, where: np.ndarray) -> None:
        """Crowded glands, with long nuclei that point at each lumen."""
        ys, xs = np.nonzero(where)
        distances, nearest, centres = self._cells(ys, xs, 95)
        depth = np.zeros(self.shape, np.float32)  # 0 in the middle of a gland, 1 at its edge
        depth[ys, xs] = distances[:, 0] / distances[:, 1]
        gland = np.zeros(self.shape, np.int32)
        gland[ys, xs] = nearest
        lumen_size = self.rng.uniform(-0.05, 0.26, len(centres))[gland] + 0.035 * self.noise(12)
        cytoplasm = where & (depth > lumen_size)
        self.eosin += cytoplasm * (0.42 + 0.15 * (depth > 0.92))
        self.haematoxylin += (cytoplasm & (depth < 0.92)) * np.float32(0.3)
        for y, x in self._scatter(cytoplasm & (depth > lumen_size + 0.14) & (depth < 0.86), 8.5):
            self._nucleus(y, x, 5.6, 3.1, np.arctan2(*(centres[gland[y, x]] - (y, x))), 135)

    def fat(self, where: np.ndarray) -> None:
        ys, xs = np.nonzero(where)
        distances, _, _ = self._cells(ys, xs, 58)
        membrane = np.zeros(self.shape, np.float32)
        # Walls thicken towards the corners, which rounds the cells.
        width = 1 + (distances[:, 0] * self.mpp / 34) ** 4
        membrane[ys, xs] = np.exp(-(((distances[:, 1] - distances[:, 0]) * self.mpp / width / 1.5) ** 2))
        self.eosin += 0.55 * membrane
        self.haematoxylin += 0.12 * membrane
        for y, x in self._scatter(membrane > 0.8, 15):
            self._nucleus(y, x, 3.6, 1.6, self.rng.uniform(0, 3), 170)

    def scanned(self, scanner: Scanner) -> np.ndarray:
        """RGB pixels by the Beer-Lambert law, with chromatin, uneven stain and a scanner's blur."""
        chromatin = np.asarray(self._nuclei, np.float32) / 150 * (1 + 0.22 * self.noise(1.6))
        haematoxylin = (self.haematoxylin * (1 + 0.2 * self.noise(4)) + chromatin) * (
            1 + 0.08 * self.noise(200)
        )
        eosin = self.eosin * (1 + 0.2 * self.noise(2.5) + 0.12 * self.noise(120))
        channels = [
            (glass * np.exp(-(haematoxylin * blue + eosin * pink).clip(0))).astype(np.uint8)
            for glass, blue, pink in zip(scanner.glass, scanner.haematoxylin, scanner.eosin, strict=True)
        ]
        return np.asarray(
            Image.fromarray(np.dstack(channels)).filter(ImageFilter.GaussianBlur(scanner.blur_um / self.mpp))
        )

    def _lattice(self, spacing_um: float) -> np.ndarray:
        step = spacing_um / self.mpp
        points = np.mgrid[0 : self.shape[0] : step, 0 : self.shape[1] : step].reshape(2, -1).T
        return points + self.rng.uniform(-0.42, 0.42, points.shape) * step

    def _scatter(self, where: np.ndarray, spacing_um: float) -> Iterator[list[int]]:
        points = self._lattice(spacing_um).astype(int).clip(0, np.subtract(self.shape, 1))
        return iter(points[where[*points.T]].tolist())

    def _cells(self, ys: np.ndarray, xs: np.ndarray, spacing_um: float) -> tuple[np.ndarray, ...]:
        """Distances to the two nearest of some wobbly cells' centres, the nearest, and the centres."""
        centres = self._lattice(spacing_um)
        wobbled = [
            each + 0.05 * spacing_um / self.mpp * self.noise(spacing_um / 2)[ys, xs] for each in (ys, xs)
        ]
        distances, nearest = KDTree(centres).query(np.column_stack(wobbled), 2, workers=-1)
        return distances, nearest[:, 0], centres

    def _nucleus(self, y: int, x: int, length: float, width: float, angle: float, darkness: int) -> None:
        size, shade = self.rng.uniform(0.75, 1.2, 2)
        around = np.linspace(0, 2 * np.pi, 12)
        ellipse = (length * np.cos(around) + 1j * width * np.sin(around)) * size / self.mpp
        outline = (x + 1j * y + ellipse * np.exp(1j * angle)).view(float).tolist()
        fill = min(int(darkness * shade), 255)
        ImageDraw.Draw(self._nuclei).polygon(outline, fill, min(fill + 45, 255))
