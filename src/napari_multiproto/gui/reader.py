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

    return _layers(lambda: synthetic_slide(cache_folder() / "samples"), [])


def skin_sample() -> list[Any]:
    from ..samples.skin import skin_slide

    return _layers(lambda: skin_slide(cache_folder() / "samples"), [])


def _read(path: str) -> list[Any]:
    return _layers(lambda: (Path(path).absolute(), None), NOTHING)


def _layers(find: Callable[[], tuple[Path, Path | None]], on_failure: list[Any]) -> list[Any]:
    viewer = napari.current_viewer()
    try:
        path, strokes = run_without_freezing(find) if viewer else find()
        slide = drain(open_work(path)).slide
    except MultiprotoError as error:
        if viewer is None:
            raise
        show_error(str(error))  # an exception would reach the user as a traceback
        return on_failure
    if viewer is not None:
        viewer.canvas.overlays.scale_bar.visible = bool(slide.mpp)
        QTimer.singleShot(0, lambda: viewer is napari.current_viewer() and open_dock(viewer))
    return [slide_layer_data(slide, SlidePyramid(slide, lambda error: None), path, strokes)]
