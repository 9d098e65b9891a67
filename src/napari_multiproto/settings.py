"""Every default and limit, written once."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from .errors import MultiprotoError

__version__ = "0.3.0"

APP_NAME = "napari-multiproto"
MODEL_SUFFIX = ".mproto"
PROJECT_SUFFIX = ".mproject"

# A slide is cut into cells, each with one embedding. Blocks of cells are the unit of work.
CELL_UM = 32
BLOCK_CELLS = 16
PIXELS_PER_CELL = 32  # of a segmentation, whose pixels are therefore 1 µm

# Finer than light microscopy resolves, or coarser than any scanner's: 2,400 dpi is 10.6 µm/px.
PLAUSIBLE_MPP = (0.05, 10.0)
TILES, POLARNET = "prototypes", "polarnet"
FEW_SHOT = (TILES, POLARNET)  # the methods that work from supports
METHODS = (*FEW_SHOT, "polarnet-1", "polarnet-2", "fcn")
MARK_FORMATS = ("strokes", "patches")  # of the user's marks, which need no model
FORMATS = ("ome-tiff", "ome-zarr", "png", "confidence", "predicted-patches", *MARK_FORMATS)
EMBEDDER_MPP_RANGE = (0.2, 2.0)
K_RANGE = (1, 10)
TILE_UM_RANGE = (CELL_UM, CELL_UM * BLOCK_CELLS)
MAX_SLIDE_SIDE_UM = 500_000
MAX_SLIDE_SIDE_PX = 4_000_000
MAX_UNTILED_PIXELS = 400_000_000
MAX_REGION_PIXELS = 400_000_000
MAX_PNG_PIXELS = 80_000_000
MAX_COHORT_SLIDES = 100_000
MAX_DAMAGED_TILES = 1000
MAX_CLASSES = 64
UNSURE_ID = 254
MAX_CLASS_NAME = 200  # and a scanner's
MAX_FILE_BYTES = 1 << 30  # annotations, projects and models, which are read whole
MAX_NESTING = 256
MAX_FILE_VERTICES = 20_000_000  # in a file of annotations, with those that are skipped
MAX_IMPORTED_VERTICES = 4_000_000
MAX_IMPORTED_SHAPES = 200_000
MAX_MASK_PIXELS = 50 * 10**9

SUPPORTS_PER_CLASS = 1000
SITE_SUPPORTS_PER_CLASS = 300
MIN_CLUSTER_SUPPORTS = 3
COVARIANCE_SHRINKAGE = 0.7
SEED = 0
UNKNOWN_SCANNER = "Unknown scanner"

DEFAULT_DEVICE = "auto"
DEFAULT_CACHE_GB = 10.0
SPARE_DISK_BYTES = 200 << 20  # a cohort stops before it takes these
BAND_BLOCKS = 200  # the least of a slide's tissue that is worth a worker of its own: about 50 mm²
DECODED_TILE_BYTES = 64 << 20
DISPLAY_BYTES = 128 << 20
# The viewer relabels a whole slide from memory; a batch run visits each block once.
INTERACTIVE_MEMORY_BYTES = 640 << 20
BATCH_MEMORY_BYTES = 128 << 20
SCORE_MEMORY_BYTES = 96 << 20
TRAINING_PATCH_BYTES = 1 << 30

OVERLAY_OPACITY = 0.4
BRUSH_SCREEN_PX = 16
BRUSH_SCREEN_PX_RANGE = (2, 120)


@dataclass(frozen=True)
class Settings:
    """How a model is fitted and applied."""

    method: str = TILES
    embedder: str = "fast"
    k: int = 3
    tile_um: float = 96.0
    unsure: float = 0.5  # how readily tissue counts as unlike every class: 0 is never, 1 the most
    icc: bool = True  # whether the network sees sRGB, by a slide's ICC profile, or the colours as stored

    def __post_init__(self) -> None:
        object.__setattr__(self, "embedder", os.fspath(self.embedder))  # a folder may come as a Path
        if self.method not in METHODS:
            raise MultiprotoError(
                f"There is no method called “{self.method}”. Choose from {', '.join(METHODS)}."
            )
        if not K_RANGE[0] <= self.k <= K_RANGE[1]:
            raise MultiprotoError(f"k is {self.k}. Choose {K_RANGE[0]} to {K_RANGE[1]} prototypes a class.")
        if not TILE_UM_RANGE[0] <= self.tile_um <= TILE_UM_RANGE[1]:
            raise MultiprotoError(
                f"The tile size is {self.tile_um:g} µm. Choose {TILE_UM_RANGE[0]} to {TILE_UM_RANGE[1]} µm."
            )
        if not 0 <= self.unsure <= 1:
            raise MultiprotoError(f"Unsure's sensitivity is {self.unsure:g}. Choose 0 (off) to 1.")

    def from_format_2(self) -> "Settings":
        """Up to that format, the preset `accurate` was the network of `fast` at twice the resolution."""
        preset, _, mpp = self.embedder.partition("@")
        return replace(self, embedder=f"fast@{mpp or 0.5}") if preset.lower() == "accurate" else self

    @property
    def patch_cells(self) -> float:
        """The side of what a clicked patch stands for."""
        return self.tile_um / CELL_UM if self.method == TILES else 2

    @property
    def vector_space(self) -> tuple[object, ...]:
        """Supports can be compared only where this is the same."""
        return self.method, self.embedder, self.icc, self.tile_um if self.method == TILES else None


DEFAULTS = Settings()


def cache_folder() -> Path:
    """Where things that can be computed again are kept."""
    return Path(os.environ.get("MULTIPROTO_CACHE") or platformdirs.user_cache_dir(APP_NAME)).expanduser()


def cache_limit_bytes() -> int:
    text = os.environ.get("MULTIPROTO_CACHE_GB") or DEFAULT_CACHE_GB
    try:
        return int(float(text) * 1e9)
    except (ValueError, OverflowError):
        raise MultiprotoError(f"MULTIPROTO_CACHE_GB is {text!r}. Set it to a number, such as 2.5.") from None


def autosave_folder() -> Path:
    """Where projects are kept until the user names a place. Never the cache, which may be emptied."""
    default = platformdirs.user_data_path(APP_NAME) / "projects"
    return Path(os.environ.get("MULTIPROTO_PROJECTS") or default).expanduser()
