"""Dense embedding: one pass of the network gives every cell of a block its vector."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property

import numpy as np
import torch
from torch.nn import functional

from ..errors import EmbedderError
from ..geometry import Box
from ..slide import Slide
from ..threads import one_core
from .device import Device, choose_device
from .network import Backbone
from .presets import preset_named
from .weights import fetch_weights

_loading = threading.RLock()


class Embedder:
    """Safe to share between threads. The network is built when a block first needs it."""

    def __init__(self, name: str, device: Device) -> None:
        self.name, self.preset, self.device = name, preset_named(name), device
        self.weights = fetch_weights(self.preset.timm_name)
        self._backbone: Backbone | None = None

    @property
    def identity(self) -> str:
        """All that decides the vectors, apart from the pixels."""
        return f"{self.preset} {self.weights.sha256} {self.device.dtype}"

    @contextmanager
    def running(self) -> Iterator[Backbone]:
        try:
            with _loading:
                self._backbone = self._backbone or Backbone(self.preset, self.weights, self.device)
            with self.device.turn(), one_core(), torch.inference_mode():
                yield self._backbone
        except torch.OutOfMemoryError as error:
            raise EmbedderError(
                f"The GPU ({self.device}) ran out of memory. Close other programs that use it, or choose "
                "the device cpu. What was embedded so far is kept."
            ) from error

    @cached_property
    def stage_widths(self) -> list[int]:
        with self.running() as backbone:
            return backbone.widths

    def read(self, slide: Slide, cells: Box) -> np.ndarray:
        """The pixels of a box of cells at the working resolution, with their halo."""
        frame = cells.scale(self.preset.cell_px).grow(self.preset.halo_px)
        return slide.read(frame, slide.grid.cell_px / self.preset.cell_px, mirror=True)

    def embed(self, windows: Sequence[np.ndarray]) -> list[np.ndarray]:
        """For each window from `read`, its cells' float16 vectors as (rows, columns, features)."""
        by_shape = defaultdict(list)
        for index, window in enumerate(windows):
            by_shape[window.shape].append(index)
        vectors: dict[int, np.ndarray] = {}
        for (height, width, _), indices in by_shape.items():
            size = max(self.device.batch_pixels // (height * width), 1)
            for batch in (indices[start : start + size] for start in range(0, len(indices), size)):
                with self.running() as backbone:
                    pixels = torch.from_numpy(np.stack([windows[index] for index in batch]))
                    pooled = self.pooled(backbone(pixels), height, self.preset.cell_px)
                    vectors.update(zip(batch, pooled.permute(0, 2, 3, 1).half().cpu().numpy(), strict=True))
        return [np.ascontiguousarray(vectors[index]) for index in range(len(windows))]

    def pooled(self, stages: Sequence[torch.Tensor], height_px: int, side_px: int) -> torch.Tensor:
        """The stages without their halo, averaged over squares of `side_px` input pixels and joined."""
        joined = []
        for features in stages:
            stride = height_px // features.shape[2]
            halo = self.preset.halo_px // stride
            if stride > side_px:
                finer = functional.interpolate(features, scale_factor=stride // side_px, mode="bilinear")
                features, stride, halo = finer, side_px, self.preset.halo_px // side_px
            joined.append(functional.avg_pool2d(features[:, :, halo:-halo, halo:-halo], side_px // stride))
        return torch.cat(joined, 1)


@cache
def _embedder(name: str, device: Device) -> Embedder:
    return Embedder(name, device)


def load_embedder(name: str, device: str) -> Embedder:
    """One instance a process for each name and device."""
    with _loading:
        return _embedder(name, choose_device(device))
