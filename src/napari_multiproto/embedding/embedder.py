"""Dense embedding: one pass of the network gives every cell of a block its vector."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import torch

from ..errors import EmbedderError
from ..geometry import Box
from ..slide import Slide
from ..threads import one_core
from .device import Device, choose_device
from .int8 import Int8Backbone, int8_graph, suits_int8
from .network import Backbone
from .pooling import HALO_PX, pooled_features
from .quantising import WEIGHT_LEVELS
from .sources import Source, find_source

_loading = threading.RLock()


class Embedder:
    """Safe to share between threads. The network is built when a block first needs it."""

    def __init__(self, source: Source, device: Device) -> None:
        self.source, self.encoder = source, source.encoder
        self.device = replace(device, int8=device.int8 and suits_int8(self.encoder))
        self._backbone: Backbone | Int8Backbone | None = None

    @property
    def identity(self) -> str:
        """All that decides the vectors, apart from the pixels."""
        precision = f"int8 {WEIGHT_LEVELS}" if self.device.int8 else self.device.dtype
        return f"{self.encoder} {self.source.sha256} {precision}"

    @contextmanager
    def running(self) -> Iterator[Backbone | Int8Backbone]:
        with _loading:
            if self._backbone is None:
                self._backbone = self._built()
        with self.device.turn(), one_core(), torch.inference_mode():
            yield self._backbone

    def _built(self) -> Backbone | Int8Backbone:
        if self.device.int8:
            # If the weights don't fit, the float network says why.
            with one_core(), suppress(KeyError, RuntimeError):
                return Int8Backbone(int8_graph(self.source, self.identity))
        return Backbone(self.encoder, self.source.state()).for_inference(self.device)

    @cached_property
    def stage_widths(self) -> list[int]:
        with self.running() as backbone:
            return backbone.widths

    def read(self, slide: Slide, cells: Box) -> np.ndarray:
        """The pixels of a box of cells at the working resolution, with their halo."""
        frame = cells.scale(self.encoder.cell_px).grow(HALO_PX)
        return slide.read(frame, slide.grid.cell_px / self.encoder.cell_px, mirror=True)

    def embed(self, windows: Sequence[np.ndarray]) -> list[np.ndarray]:
        """For each window from `read`, its cells' float16 vectors as (rows, columns, features)."""
        by_shape = defaultdict(list)
        for index, window in enumerate(windows):
            by_shape[window.shape].append(index)
        vectors: dict[int, np.ndarray] = {}
        for (height, width, _), indices in by_shape.items():
            size = max(self.device.batch_pixels // (height * width), 1)
            for batch in (indices[start : start + size] for start in range(0, len(indices), size)):
                pixels = torch.from_numpy(np.stack([windows[index] for index in batch]))
                with self.running() as backbone:
                    pooled = pooled_features(backbone, pixels, self.encoder.cell_px)
                    vectors.update(zip(batch, pooled.permute(0, 2, 3, 1).half().cpu().numpy(), strict=True))
        if not all(np.isfinite(each[0, 0]).all() for each in vectors.values()):
            raise EmbedderError(
                f"The network gave values that are not numbers on {self.device}. Try the device cpu."
            )
        return [np.ascontiguousarray(vectors[index]) for index in range(len(windows))]


@lru_cache(3)
def _embedder(source: Source, device: Device, is_bundled: bool) -> Embedder:
    return Embedder(source, device)


def load_embedder(name: str, device: str) -> Embedder:
    """One instance a process for each network and device, under whatever name."""
    with _loading:
        chosen, source = choose_device(device, int8=True), find_source(name)
        return _embedder(source, chosen, bool(source.bundle))
