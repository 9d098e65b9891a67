"""The embedders on offer by name. Importing this does not load torch."""

from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import EmbedderError
from ..settings import CELL_UM

Rgb = tuple[float, float, float]
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
GENERAL, FINAL = "general", "final"
MAX_CELL_PX = 320


@dataclass(frozen=True)
class Encoder:
    """A network and what it is fed: all that decides the vectors, apart from its weights."""

    architecture: str  # timm's name for it; empty where the repository's configuration tells
    cell_px: int  # network pixels a cell, which sets the working resolution
    # Whose outputs are pooled and joined. GENERAL is the early and middle ones, which suit tissue best in a
    # network trained on photographs. FINAL is the last, with the class token if there is one.
    stages: tuple[int, ...] | str = GENERAL
    mean: Rgb = IMAGENET_MEAN
    std: Rgb = IMAGENET_STD
    arguments: dict[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if not 1 <= self.cell_px <= MAX_CELL_PX:
            raise EmbedderError(f"An embedder has 1 to {MAX_CELL_PX} pixels a cell, not {self.cell_px}.")

    @property
    def mpp(self) -> float:
        return CELL_UM / self.cell_px

    def at(self, mpp: float | None) -> "Encoder":
        return replace(self, cell_px=round(CELL_UM / mpp)) if mpp else self


@dataclass(frozen=True)
class Preset:
    encoder: Encoder
    origin: str  # a Hugging Face repository, or the address of a file
    licence: str
    about: str
    is_restricted: bool = True
    is_gated: bool = False

    @property
    def notice(self) -> str:
        gate = " Access must be requested on its page." * self.is_gated
        return (
            f"{self.about}, at {self.encoder.mpp:.2g} µm/px. Licence: {self.licence}. From {self.page}.{gate}"
        )

    @property
    def page(self) -> str:
        return (
            self.origin.partition("/releases/")[0]
            if "://" in self.origin
            else f"https://huggingface.co/{self.origin}"
        )


PRESETS = {
    "fast": Preset(
        Encoder("resnet18", 32, (0, 1, 2, 3)),
        "timm/resnet18.a1_in1k",
        "Apache-2.0",
        "ImageNet's ResNet18",
        False,
    ),
    # At 42 px a cell, a block is exactly three by three of the network's tiles.
    "accurate": Preset(
        Encoder("vit_small_patch14_dinov2", 42, (2, 5)),
        "timm/vit_small_patch14_dinov2.lvd142m",
        "Apache-2.0",
        "The first half of DINOv2's ViT-S/14",
        False,
    ),
    "kaiko": Preset(
        Encoder("vit_small_patch16_224", 64, FINAL, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
        "https://github.com/kaiko-ai/towards_large_pathology_fms/releases/download/0.0.1/vits16.pth",
        "Kaiko Non-Commercial Public License",
        "kaiko.ai's ViT-S/16",
    ),
    "phikon": Preset(
        Encoder("", 64, FINAL), "owkin/phikon", "Owkin non-commercial licence", "Owkin's ViT-B/16"
    ),
    "h0-mini": Preset(
        Encoder("", 64, FINAL, (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)),
        "bioptimus/H0-mini",
        "CC BY-NC-ND 4.0 (non-commercial)",
        "Bioptimus's ViT-B/14",
        is_gated=True,
    ),
    "uni": Preset(
        Encoder("vit_large_patch16_224", 64, FINAL),
        "MahmoodLab/UNI",
        "CC BY-NC-ND 4.0 (non-commercial academic research)",
        "The Mahmood Lab's ViT-L/16",
        is_gated=True,
    ),
}
