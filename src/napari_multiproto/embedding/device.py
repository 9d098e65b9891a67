"""Where the network runs, and in what precision."""

import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch

from ..errors import EmbedderError

CPUS = "cpu", "cpu:float", "cpu:float32"
GPU_BATCH_BLOCKS = 4
CPU_BATCH_PIXELS = 576**2  # a block of the fast preset; more at once is slower
GPU_BATCH_PIXELS = (
    GPU_BATCH_BLOCKS * 1088**2
)  # whole batches down to 0.5 µm/px, to share each kernel's launch

_gpu = threading.Lock()


@dataclass(frozen=True)
class Device:
    torch_device: torch.device
    dtype: torch.dtype
    int8: bool = False  # for the networks that have an integer form

    @property
    def is_cpu(self) -> bool:
        return self.torch_device.type == "cpu"

    @property
    def batch_blocks(self) -> int:
        return 1 if self.is_cpu else GPU_BATCH_BLOCKS

    @property
    def batch_pixels(self) -> int:
        return CPU_BATCH_PIXELS if self.is_cpu else GPU_BATCH_PIXELS

    @property
    def training_dtype(self) -> torch.dtype:
        if self.torch_device.type == "cuda":
            return (
                torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
            )
        return self.dtype if self.is_cpu else torch.float32

    def turn(self) -> AbstractContextManager[object]:
        """A GPU runs one batch at a time, while the other threads read the next ones."""
        return nullcontext() if self.is_cpu else _gpu

    def __str__(self) -> str:
        name = {"cpu": "CPU", "mps": "Apple GPU"}.get(self.torch_device.type)
        name = name or torch.cuda.get_device_name(self.torch_device)
        return f"{name}, {'int8' if self.int8 else str(self.dtype).removeprefix('torch.')}"


def choose_device(name: str, *, int8: bool = False) -> Device:
    """`auto` takes CUDA, then Apple's MPS, then the CPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    available = [*gpus, *(["mps"] if torch.backends.mps.is_available() else []), *CPUS]
    chosen = {"auto": available[0], "cuda": "cuda:0"}.get(name.lower(), name.lower())
    if chosen not in available:
        raise EmbedderError(f"There is no device “{name}” here. Choose auto or {' or '.join(available)}.")
    if chosen not in CPUS:
        return Device(torch.device(chosen), torch.float16)
    # Without instructions of its own, bf16 is emulated and slower than fp32.
    has_bf16 = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
    return Device(
        torch.device("cpu"),
        torch.bfloat16 if has_bf16 and chosen != "cpu:float32" else torch.float32,
        int8 and chosen == "cpu",
    )
