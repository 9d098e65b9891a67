"""The embedders on offer. Importing this does not load torch."""

from dataclasses import dataclass

from ..errors import EmbedderError


@dataclass(frozen=True)
class Preset:
    timm_name: str
    stages: tuple[int, ...]  # whose outputs are pooled and joined
    cell_px: int  # network pixels a cell, which sets the working resolution
    halo_px: int = 32  # context around a block, so that its cells don't see its edge


PRESETS = {
    "fast": Preset("resnet18.a1_in1k", (0, 1, 2, 3), cell_px=32),
    "accurate": Preset("resnet18.a1_in1k", (0, 1, 2, 3), cell_px=64),
}


def preset_named(name: str) -> Preset:
    if name not in PRESETS:
        raise EmbedderError(f"There is no embedder called “{name}”. Choose {' or '.join(PRESETS)}.")
    return PRESETS[name]
