"""Opening the dock from outside it."""

from pathlib import Path
from typing import Any

import napari

from ..settings import APP_NAME


def open_dock(viewer: Any) -> Any:
    """The viewer's dock, which is made if it has none."""
    return viewer.window.add_plugin_dock_widget(APP_NAME)[1]


def run_viewer(path: Path | None, mpp: float | None, device: str) -> None:
    controller = open_dock(napari.Viewer(title=APP_NAME)).controller
    controller.device = device
    if path:
        controller.open(path, mpp)
    napari.run()
