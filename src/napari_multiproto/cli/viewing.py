"""The commands demo, view and info."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from ..errors import MultiprotoError
from ..settings import DEFAULT_DEVICE
from .common import Device, FolderOutput, SlideMpp, is_project, progress_bar, read_project, report_results


def demo(
    output: FolderOutput = Path("multiproto-demo"),
    device: Device = DEFAULT_DEVICE,
) -> None:
    """Classify a synthetic slide, write the results and, with a display, open it in napari."""
    from .. import api
    from ..samples.demo import demo_project

    project, path = demo_project(output)
    with progress_bar() as on_progress:
        results = api.predict_project(project, output, device=device, on_progress=on_progress)
    report_results(results[0])
    if obstacle := _why_no_viewer():
        typer.echo(f"{obstacle} The results are in {output.absolute()}")
    else:
        view(path, None, device)


def view(
    path: Annotated[Path | None, typer.Argument(metavar="[SLIDE | PROJECT | RESULT.json]")] = None,
    slide_mpp: SlideMpp = None,
    device: Device = DEFAULT_DEVICE,
) -> None:
    """Open napari with the plugin, on a slide, a project or a result."""
    if path and is_project(path):
        read_project(path, slide_mpp)
    elif path:
        from ..cohort.reopening import is_result, result_at
        from ..slide import open_slide

        result_at(path) if is_result(path) else open_slide(path, slide_mpp)
    if obstacle := _why_no_viewer():
        raise MultiprotoError(f"{obstacle} `fit` and `predict` work without it.")
    from ..gui.launch import run_viewer

    run_viewer(path, slide_mpp, device)


def info(
    slide: Path,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    slide_mpp: SlideMpp = None,
) -> None:
    """Print a slide's size, pixel size, levels and vendor."""
    from ..slide import open_slide

    facts = open_slide(slide, slide_mpp).describe()
    lines = (f"{key:8}{'unknown' if value is None else value}" for key, value in facts.items())
    typer.echo(json.dumps(facts) if as_json else "\n".join(lines))


def _why_no_viewer() -> str | None:
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))):
        return "There is no display to open napari on."
    if not any(map(find_spec, ("PyQt6", "PySide6"))):
        return 'napari needs Qt to open a window: pip install "napari[pyqt6]".'
    return None
