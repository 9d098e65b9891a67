"""How an embedder is trained. Importing this does not load torch."""

from dataclasses import dataclass, replace
from typing import Any

from ..embedding.presets import FINAL
from ..errors import MultiprotoError
from ..settings import EMBEDDER_MPP_RANGE, K_RANGE, MAX_CLASSES, SEED

COREL, CLASSIC = "corel", "classic"
LOSSES = (COREL, CLASSIC)
OTHER_BACKBONE_RATE = 1e-4  # the default's own weights are unusually large, and bear more

RANGES = {
    "mpp": EMBEDDER_MPP_RANGE,
    "patch_px": (32, 512),
    "rate": (1e-8, 0.1),
    "k": K_RANGE,
    "ways": (2, MAX_CLASSES),
    "supports": (1, 100),
    "queries": (1, 100),
    "episodes": (1, 10_000_000),
    "check_every": (1, 100_000),
    "patience": (1, 100_000),
    "patches_per_slide": (2, 1_000_000),
    "averaging": (0, 0.9999),
    "seed": (0, 2**32),
}


@dataclass(frozen=True)
class Recipe:
    backbone: str = "fast"  # any embedder's name
    stages: tuple[int, ...] | str | None = (2, 3)  # None keeps the backbone's own
    mpp: float = 1.0
    patch_px: int = 64
    loss: str = COREL
    rate: float = 1e-3
    k: int = 3
    ways: int = 8  # classes in an episode, at most
    supports: int = 20
    queries: int = 5
    episodes: int = 1000  # at most
    check_every: int = 50  # episodes
    patience: int = 4  # checks without a better one
    augment: bool = True
    standardise: bool = True  # the features in each episode, so that the loss sees no scale
    rotate_queries: bool = True  # each fifth of an episode is the queries in turn
    averaging: float = 0.97  # of the weights over episodes; 0 keeps the last
    finish_on_all: bool = True  # go on with the held-out slides too, once they have told when to stop
    patches_per_slide: int = 1000  # of each class
    seed: int = SEED

    def __post_init__(self) -> None:
        if self.loss not in LOSSES:
            raise MultiprotoError(f"There is no loss called “{self.loss}”. Choose {' or '.join(LOSSES)}.")
        for name, (low, high) in RANGES.items():
            if not low <= (value := getattr(self, name)) <= high:
                raise MultiprotoError(f"{name} is {value:g}. Choose {low:g} to {high:,}.")


PAPER = Recipe(
    "resnet34.a1_in1k",
    FINAL,
    mpp=0.22,
    patch_px=224,
    rate=1e-5,
    ways=7,
    episodes=20_000,
    check_every=200,
    patience=10,
    standardise=False,
    rotate_queries=False,
    averaging=0,
    finish_on_all=False,
    patches_per_slide=10_000,
)
RECIPES = {"default": Recipe(), "paper": PAPER, "paper-classic": replace(PAPER, loss=CLASSIC, rate=1e-3)}


def recipe_named(name: str, **changes: Any) -> Recipe:
    """Changes that are None are left out. Another backbone brings its own stages, and a careful rate."""
    if name not in RECIPES:
        raise MultiprotoError(f"There is no recipe called “{name}”. Choose from {', '.join(RECIPES)}.")
    changes = {key: value for key, value in changes.items() if value is not None}
    if name == "paper" and changes.get("loss") == CLASSIC:
        name = "paper-classic"
    if name == "default" and changes.get("backbone", Recipe.backbone) != Recipe.backbone:
        changes = {"stages": None, "rate": OTHER_BACKBONE_RATE} | changes
    return replace(RECIPES[name], **changes)
