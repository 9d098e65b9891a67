"""napari layers that lie exactly on a slide."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pint
from napari.layers import Image, Labels
from napari.utils import Colormap, DirectLabelColormap

from ..annotations.classes import TissueClass
from ..geometry import Box, shape_at
from ..mask import ArrayMask
from ..slide import Slide
from ..slide.pyramid import SMALLEST_SIDE_PX, LazyLevel, SlidePyramid, level_shapes
from ..threads import workers

TAG = "multiproto"  # in the metadata of our layers; plain values only, since napari copies and saves them


def placement(slide: Slide, downsample: float = 1) -> dict[str, Any]:
    """napari puts pixel centres on whole coordinates, so a coarser grid has to be shifted."""
    mpp = np.array(slide.mpp_yx or (1.0, 1.0))
    return {
        "scale": downsample * mpp,
        "translate": (downsample - 1) / 2 * mpp,
        "units": "um" if slide.mpp_yx else "px",
    }


def slide_layer_data(
    slide: Slide, pyramid: SlidePyramid, opened_from: Path, example_strokes: Path | None = None
) -> tuple[Any, dict[str, Any], str]:
    levels = pyramid.arrays()
    tag = {"role": "slide", "path": str(opened_from), "example_strokes": str(example_strokes or "")}
    options = {
        "name": slide.name,
        "rgb": True,
        "multiscale": len(levels) > 1,
        "contrast_limits": (0, 255),
        "interpolation2d": "linear",
        "cache": False,  # napari's would take a quarter of all memory; the pyramid has its own
        "metadata": {TAG: tag},
    }
    return levels if len(levels) > 1 else levels[0], options | placement(slide), "image"


def confidence_layer(slide: Slide, cells: ArrayMask) -> Image:
    """Red where the model is in doubt, and clear where it is sure or has said nothing."""
    clear, red, yellow = (0, 0, 0, 0), (0.85, 0, 0, 1), (1, 0.85, 0, 0.8)
    colors = Colormap(
        [clear, clear, red, red, yellow, (1, 0.85, 0, 0)],
        controls=[0, 0.005, 0.01, 0.5, 0.75, 1],
        name="doubt",
    )
    options = {"contrast_limits": (0, 255), "opacity": 0.7, "metadata": {TAG: {"role": "confidence"}}}
    return Image(
        cells.confidence, name="Confidence", colormap=colors, **options, **placement(slide, cells.downsample)
    )


def warm_up_napari() -> None:
    """Its first layers load pint and pandas, which can happen while the user is choosing a slide."""
    pint.get_application_registry().Unit("um")  # not safe on another thread
    workers().submit(import_module, "pandas")


def role_of(layer: Any) -> str | None:
    return layer.metadata.get(TAG, {}).get("role")


class LabelLayer:
    """A Labels layer whose windows come from `render(box, step)`, so it costs no memory at any size."""

    def __init__(
        self,
        name: str,
        role: str,
        slide: Slide,
        downsample: float,
        render: Callable[[Box, int], np.ndarray],
        smallest_side: int | None,
        opacity: float,
    ) -> None:
        shape = shape_at(slide.shape, downsample)
        # At least two levels, or napari would offer its own brush, whose paint we would never see.
        smallest_side = smallest_side or min(SMALLEST_SIDE_PX, max(max(shape) // 2, 1))
        *finer, (self._step, coarsest) = level_shapes(shape, smallest_side).items()
        # napari reads the coarsest level once and keeps it, so that one is a real array, changed in place.
        self.coarsest, self._render, self._classes = np.zeros(coarsest, np.uint8), render, tuple[Any, ...]()
        levels = [*(LazyLevel(each, partial(_at_step, render, step)) for step, each in finer), self.coarsest]
        placed = {"slide": str(slide.path), "mpp": slide.given_mpp, "downsample": downsample}
        self.layer = Labels(
            levels if finer else self.coarsest,
            multiscale=bool(finer),
            name=name,
            opacity=opacity,
            cache=False,
            metadata={TAG: {"role": role, "shape": shape, "complete": True, "classes": [], **placed}},
            **placement(slide, downsample),
        )
        self.layer.editable = False

    def set_classes(self, classes: Sequence[TissueClass]) -> None:
        if tuple(classes) != self._classes:
            self._classes = tuple(classes)
            self.layer.metadata[TAG]["classes"] = list(map(asdict, classes))
            colors = {None: "transparent", 0: "transparent"} | {each.id: each.color for each in classes}
            self.layer.colormap = DirectLabelColormap(color_dict=colors)
            self.layer.features = {
                "index": [0, *(each.id for each in classes)],
                # napari's status bar would read a name with a tag in it as HTML
                self.layer.metadata[TAG]["role"]: [
                    "none",
                    *(each.name.replace("<", "<\N{ZERO WIDTH SPACE}") for each in classes),
                ],
            }

    def redraw(self, *, coarsest_too: bool = True) -> None:
        if coarsest_too or self.layer.data_level == len(self.layer.level_shapes) - 1:
            self.coarsest[:] = self._render(Box.of_shape(self.coarsest.shape), self._step)
        self.layer.refresh(thumbnail=False, extent=False, highlight=False)


def _at_step(render: Callable[[Box, int], np.ndarray], step: int, box: Box) -> np.ndarray:
    return render(box, step)
