"""File > Open and File > Open Sample. Each gives napari the slide, which the dock then takes over."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari
from napari.utils.notifications import show_error
from qtpy.QtCore import QTimer

from ..errors import MultiprotoError
from ..progress import drain
from ..settings import cache_folder
from ..slide.pyramid import SlidePyramid
from .document import open_work
from .jobs import run_without_freezing
from .launch import open_dock
from .layers import slide_layer_data

NOTHING = [(None,)]  # napari's sign for "read, and there is no layer to add"


def get_reader(path: str | list[str]) -> Callable[[str], list[Any]] | None:
    return _read if isinstance(path, str) else None


def synthetic_sample() -> list[Any]:
    from ..samples.synthetic import synthetic_slide

    return _layers(*run_without_freezing(lambda: synthetic_slide(cache_folder() / "samples")))


def second_scanner_sample() -> list[Any]:
    """It comes without strokes, to be classified by a model of the first."""
    from ..samples.synthetic import synthetic_slide

    slide, _ = run_without_freezing(lambda: synthetic_slide(cache_folder() / "samples", second_scanner=True))
    return _layers(slide, None)


def skin_sample() -> list[Any]:
    from ..samples.skin import skin_slide

    try:
        return _layers(*run_without_freezing(lambda: skin_slide(cache_folder() / "samples")))
    except MultiprotoError as error:
        # napari takes nothing but a layer or a traceback from a sample.
        _show(error, " Opening the synthetic sample instead.")
        return synthetic_sample()


def _read(path: str) -> list[Any]:
    try:
        return _layers(Path(path).absolute(), None)
    except MultiprotoError as error:
        _show(error)
        return NOTHING


def _show(error: MultiprotoError, more: str = "") -> None:
    """A user gets a message; a script without a window gets the exception."""
    if napari.current_viewer() is None:
        raise error
    show_error(f"{error}{more}")


def _layers(path: Path, strokes: Path | None) -> list[Any]:
    slide = drain(open_work(path)).slide
    if (viewer := napari.current_viewer()) is not None:
        viewer.canvas.overlays.scale_bar.visible = bool(slide.mpp)
        QTimer.singleShot(0, lambda: viewer is napari.current_viewer() and open_dock(viewer))
    return [slide_layer_data(slide, SlidePyramid(slide, lambda error: None), path, strokes)]
