"""Opening the dock from outside it."""

from pathlib import Path
from typing import Any

import napari

from ..settings import APP_NAME

# As in napari.yaml.
CLASSIFY, ADAPT, REVIEW, TRAIN = "Classify slide", "Adapt to a scanner", "Review", "Train an embedder"
COHORT = "Apply to folder"


def open_dock(viewer: Any, name: str = CLASSIFY) -> Any:
    """One of the viewer's docks, which is made if it has none."""
    frame, dock = viewer.window.add_plugin_dock_widget(APP_NAME, name)
    if name != CLASSIFY:
        frame.show()
        frame.raise_()
    return dock


def run_viewer(path: Path | None, mpp: float | None, device: str) -> None:
    controller = open_dock(napari.Viewer(title=APP_NAME)).controller
    controller.device = device
    if path:
        controller.open(path, mpp)
    napari.run()
