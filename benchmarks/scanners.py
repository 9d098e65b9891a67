"""Simulated scanners, for evaluation only: never train or augment with these settings.

Usage: scanners.py NAME IN_DIR OUT_DIR   (rewrites every JPEG below IN_DIR as a PNG)
"""

import io
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter


@dataclass(frozen=True)
class Scanner:
    density_mix: tuple[tuple[float, float, float], ...]
    gamma: float
    white: tuple[float, float, float]
    blur_px: float
    jpeg_quality: int

    def scan(self, rgb: np.ndarray) -> np.ndarray:
        density = -np.log((rgb + 1.0) / 256) @ np.array(self.density_mix).T
        light = np.exp(-density).clip(0, 1) ** self.gamma * self.white
        image = Image.fromarray((255 * light).astype(np.uint8))
        encoded = io.BytesIO()
        image.filter(ImageFilter.GaussianBlur(self.blur_px)).save(encoded, "JPEG", quality=self.jpeg_quality)
        return np.asarray(Image.open(encoded))


SCANNERS = {
    "dusk": Scanner(((1.25, 0.12, 0), (-0.05, 0.8, 0.1), (0.05, 0.15, 0.75)), 1.2, (0.96, 0.93, 1), 0.9, 70),
    "pale": Scanner(((0.5, 0.05, 0), (0, 0.6, 0.05), (0.1, 0.1, 0.55)), 0.9, (1, 0.98, 0.93), 0.4, 80),
}


def rescan_folder(scanner: Scanner, source: Path, target: Path) -> None:
    for path in sorted(source.rglob("*.jpg")):
        out = (target / path.relative_to(source)).with_suffix(".png")
        out.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(scanner.scan(np.asarray(Image.open(path).convert("RGB")))).save(out)


if __name__ == "__main__":
    rescan_folder(SCANNERS[sys.argv[1]], Path(sys.argv[2]), Path(sys.argv[3]))
