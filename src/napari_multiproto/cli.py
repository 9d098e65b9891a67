"""The `multiproto` command: arguments, progress bars and exit status.

Commands import what they need when they run, so that `--help` and `info` answer at once.
"""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .embedding.presets import PRESETS, preset_named
from .errors import MultiprotoError, PixelSizeError
from .files import check_writable, require_suffix
from .progress import OnProgress, Progress
from .settings import DEFAULT_DEVICE, DEFAULTS, METHODS, MODEL_SUFFIX, PROJECT_SUFFIX, __version__

if TYPE_CHECKING:
    from .export.results import Results
    from .project import Project

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

SlideMpp = Annotated[
    float | None, typer.Option(help="The input's pixel size in µm, where it has none or a wrong one.")
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
Patches = Annotated[Path | None, typer.Option(metavar="DIR", help="Read loose patches instead of slides.")]


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Classify whole-slide images from a few brush strokes. For research use."""


@app.command()
def demo(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR")] = Path("multiproto-demo"),
    device: Device = DEFAULT_DEVICE,
) -> None:
    """Classify a synthetic slide, write the results and, with a display, open it in napari."""
    from . import api
    from .samples.demo import demo_project

    project, path = demo_project(output)
    with _progress_bar() as on_progress:
        results = api.predict_project(project, output, device=device, on_progress=on_progress)
    _report(results[0])
    if obstacle := _why_no_viewer():
        typer.echo(f"{obstacle} The results are in {output.absolute()}")
    else:
        view(path, None, device)


@app.command()
def view(
    path: Annotated[Path | None, typer.Argument(metavar="[SLIDE | PROJECT]")] = None,
    slide_mpp: SlideMpp = None,
    device: Device = DEFAULT_DEVICE,
) -> None:
    """Open napari with the plugin, on a slide or a project."""
    if path and _is_project(path):
        _load_project(path, slide_mpp)
    elif path:
        from .slide import open_slide

        open_slide(path, slide_mpp)
    if obstacle := _why_no_viewer():
        raise MultiprotoError(f"{obstacle} `fit` and `predict` work without it.")
    from .gui.launch import run_viewer

    run_viewer(path, slide_mpp, device)


@app.command()
def info(
    slide: Path,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    slide_mpp: SlideMpp = None,
) -> None:
    """Print a slide's size, pixel size, levels and vendor."""
    from .slide import open_slide

    facts = open_slide(slide, slide_mpp).describe()
    lines = (f"{key:8}{'unknown' if value is None else value}" for key, value in facts.items())
    typer.echo(json.dumps(facts) if as_json else "\n".join(lines))


@app.command()
def fit(
    output: Annotated[Path, typer.Option("-o", "--output", metavar=f"MODEL{MODEL_SUFFIX}")],
    inputs: Annotated[list[Path] | None, typer.Argument(metavar="[SLIDE ANNOTATIONS]... | PROJECT")] = None,
    patches: Patches = None,
    method: Annotated[
        str | None, typer.Option(help=f"{', '.join(METHODS)}. Default: {DEFAULTS.method}.")
    ] = None,
    embedder: Annotated[
        str | None, typer.Option(help=f"{', '.join(PRESETS)}. Default: {DEFAULTS.embedder}.")
    ] = None,
    k: Annotated[int | None, typer.Option("-k", help=f"Prototypes a class. Default: {DEFAULTS.k}.")] = None,
    tile_um: Annotated[
        float | None, typer.Option(help=f"Tile size in µm. Default: {DEFAULTS.tile_um:g}.")
    ] = None,
    slide_mpp: SlideMpp = None,
    device: Device = DEFAULT_DEVICE,
) -> None:
    """Fit a model to QuPath GeoJSON annotations, a project, or patches with one folder a class."""
    from . import api

    require_suffix(output, MODEL_SUFFIX, "a model")
    given: dict[str, Any] = {"method": method, "embedder": embedder, "k": k, "tile_um": tile_um}
    changes = {name: value for name, value in given.items() if value is not None}
    settings = replace(DEFAULTS, **changes)
    preset_named(settings.embedder)
    if bool(patches) == bool(inputs):
        raise MultiprotoError("Give either slides with their annotations, or a project, or --patches DIR.")
    project = _gather(inputs, slide_mpp).with_settings(**changes) if inputs else None
    check_writable(output.parent)
    with _progress_bar() as on_progress:
        if project:
            model = api.fit(project, device=device, on_progress=on_progress)
        elif patches:
            model = api.fit_patches(
                patches, mpp=slide_mpp, settings=settings, device=device, on_progress=on_progress
            )
    model.save(output)
    typer.echo(f"Wrote {output}: {', '.join(each.name for each in model.classes)}")


@app.command()
def predict(
    source: Annotated[Path, typer.Argument(metavar="MODEL | PROJECT")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR")],
    slides: Annotated[list[Path] | None, typer.Argument(metavar="[SLIDE]...")] = None,
    patches: Patches = None,
    no_unsure: Annotated[
        bool,
        typer.Option("--no-unsure", help="Give every place its nearest class, as is always done at present."),
    ] = False,
    slide_mpp: SlideMpp = None,
    device: Device = DEFAULT_DEVICE,
) -> None:
    """Classify slides or patches with a model, or export a project as the viewer does."""
    from . import api
    from .model import Model
    from .slide import open_slide

    if _is_project(source):
        if slides or patches:
            raise MultiprotoError(
                "A project brings its own slides. For others, `fit` it and predict with the model."
            )
        with _progress_bar() as on_progress:
            project = _load_project(source, slide_mpp)
            exported = api.predict_project(project, output, device=device, on_progress=on_progress)
        for results in exported:
            _report(results)
        return
    model = Model.load(source)
    if bool(patches) == bool(slides):
        raise MultiprotoError("Give either slides or --patches DIR after the model.")
    if patches:
        with _progress_bar() as on_progress:
            rows = api.predict_patches(
                model, patches, output, mpp=slide_mpp, device=device, on_progress=on_progress
            )
        typer.echo(f"Classified {len(rows)} patches into {output / 'patches.csv'}")
    for path in slides or ():  # a slip in the last name should not wait for the first slide
        open_slide(path, slide_mpp).require_mpp()
    for path in slides or ():
        with _progress_bar() as on_progress:
            results = api.predict(
                model, open_slide(path, slide_mpp), output, device=device, on_progress=on_progress
            )
        _report(results)


def _is_project(path: Path) -> bool:
    return path.suffix.lower() == PROJECT_SUFFIX


def _load_project(path: Path, mpp: float | None) -> "Project":
    from .project_file import load_project

    project = load_project(path)
    return (
        replace(project, slides=tuple(replace(each, mpp=mpp) for each in project.slides)) if mpp else project
    )


def _gather(inputs: list[Path], mpp: float | None) -> "Project":
    from .project import Project
    from .slide import open_slide

    if len(inputs) == 1 and _is_project(inputs[0]):
        return _load_project(inputs[0], mpp)
    if len(inputs) % 2:
        raise MultiprotoError(
            f"Give each slide followed by its annotations, or one {PROJECT_SUFFIX} project."
        )
    project = Project()
    for slide, annotations in zip(inputs[::2], inputs[1::2], strict=True):
        project = project.with_annotations(open_slide(slide, mpp), annotations)
    return project


def _why_no_viewer() -> str | None:
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))):
        return "There is no display to open napari on."
    if not any(map(find_spec, ("PyQt6", "PySide6"))):
        return 'napari needs Qt to open a window: pip install "napari[pyqt6]".'
    return None


def _report(results: "Results") -> None:
    typer.echo(f"Wrote {results.mask} and the files beside it")
    for name, mm2, share in results.areas:
        typer.echo(f"  {mm2:9.3f} mm2  {'' if share is None else f'{share:.1%}':>6}  {name}")


@contextmanager
def _progress_bar() -> Iterator[OnProgress]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), transient=True) as bar:
        tasks: dict[str, Any] = {}

        def show(progress: Progress) -> None:
            if progress.stage not in tasks:
                if tasks:
                    bar.remove_task(tasks.popitem()[1])
                tasks[progress.stage] = bar.add_task(progress.stage, total=None)
            bar.update(tasks[progress.stage], completed=progress.done, total=progress.total or None)

        yield show


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # a pipe may lack a name's letters
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # its retries would bury our one message
    try:
        app(prog_name="multiproto")
    except MultiprotoError as error:
        hint = " Give the true size in µm with --slide-mpp." if isinstance(error, PixelSizeError) else ""
        typer.echo(f"Error: {error}{hint}", err=True)
        sys.exit(1)
