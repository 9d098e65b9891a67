"""A ResNet's early stages in 8-bit integers: on a CPU, over twice as fast as in floats."""

import hashlib
import os
from contextlib import suppress

import numpy as np
import torch

from ..errors import StorageError
from ..files import write_bytes
from ..settings import __version__, cache_folder
from .presets import Encoder
from .quantising import BLOCK_COUNTS, FINEST_STRIDE, Quantiser
from .sources import Source

LAST_STAGE = 3


def suits_int8(encoder: Encoder) -> bool:
    is_plain = encoder.architecture in BLOCK_COUNTS and not encoder.arguments
    is_early = isinstance(encoder.stages, tuple) and {*encoder.stages} <= {*range(LAST_STAGE + 1)}
    return is_plain and is_early and bool(encoder.stages) and encoder.cell_px % (4 * FINEST_STRIDE) == 0


class Int8Backbone:
    """Stands in for a `Backbone`. Safe to share between threads."""

    def __init__(self, graph: bytes) -> None:
        # Its official builds report to Microsoft from their import on, unless told otherwise.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # where another plugin has imported it first
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.enable_mem_pattern = False  # it would keep a plan, and its memory, for every size of window
        options.enable_cpu_mem_arena = False  # with it, PolarNet's peak memory grows by half
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self.widths = [each.shape[1] for each in self(torch.zeros(1, 32, 32, 3, dtype=torch.uint8))]

    def normalised(self, windows: torch.Tensor) -> torch.Tensor:
        """The first layer does that itself."""
        return windows

    def __call__(self, windows: torch.Tensor) -> list[torch.Tensor]:
        # Squares of 2 x 2 pixels become channels: the first layer is slow on three.
        count, height = windows.shape[:2]
        squares = (
            windows.contiguous().numpy().reshape(count, height // 2, 2, -1).view("V6").swapaxes(2, 3).copy()
        )
        maps = self._session.run(None, {"pixels": squares.view(np.uint8)})
        return [torch.from_numpy(each).permute(0, 3, 1, 2) for each in maps]


def int8_graph(source: Source, identity: str) -> bytes:
    """Building it takes half a second, so it is kept, followed by its checksum."""
    name = hashlib.sha256(f"{__version__} {identity}".encode()).hexdigest()[:32]
    path = cache_folder() / "weights" / f"{name}.int8"
    with suppress(OSError):
        if hashlib.sha256(graph := (stored := path.read_bytes())[:-32]).digest() == stored[-32:]:
            return graph
    graph = Quantiser(source.state()).build(source.encoder)
    with suppress(StorageError):
        write_bytes(path, graph + hashlib.sha256(graph).digest())
    return graph
