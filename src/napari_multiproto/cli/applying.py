"""The commands that use a model: predict and evaluate; and export, which needs none."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import MultiprotoError
from ..settings import DEFAULT_DEVICE, DEFAULTS
from .cohort import predict_slides
from .common import (
    Device,
    FolderOutput,
    Formats,
    MarkedInputs,
    OutputMpp,
    Patches,
    ProfileName,
    RegionOption,
    SlideMpp,
    SlidePattern,
    gather,
    is_project,
    output_of,
    progress_bar,
    project_outputs,
    read_project,
    report_results,
)


def predict(
    source: Annotated[Path, typer.Argument(metavar="MODEL | PROJECT")],
    output: FolderOutput,
    slides: Annotated[list[Path] | None, typer.Argument(metavar="[SLIDE | FOLDER | LIST.csv]...")] = None,
    patches: Patches = None,
    no_unsure: Annotated[
        bool,
        typer.Option("--no-unsure", help="Give every place its nearest class."),
    ] = False,
    unsure: Annotated[
        float | None,
        typer.Option(help=f"Unsure's sensitivity, 0 to 1. Default: the model's, at first {DEFAULTS.unsure}."),
    ] = None,
    scanner: ProfileName = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this dask scheduler's workers.")
    ] = None,
    ratio: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="CLASS CLASS", help="The report's ratio. Default: tumour to stroma."),
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Also classify the slides that are finished.")
    ] = False,
    formats: Formats = None,
    region: RegionOption = None,
    output_mpp: OutputMpp = None,
    slide_mpp: SlideMpp = None,
    device: Device = DEFAULT_DEVICE,
) -> None:
    """Classify slides or patches with a model, or export a project as the viewer does."""
    from .. import api
    from ..model import Model
    from ..pipeline import as_applied

    unsure = 0 if no_unsure else unsure
    if ((scheduler or ratio) and not slides) or (patches and (formats or region or output_mpp)):
        raise MultiprotoError(
            "--scheduler and --ratio go with a model and slides, and --patches gives a table alone."
        )
    if is_project(source):
        if slides or patches or scanner:
            raise MultiprotoError(
                "A project brings its own slides and scanners. For others, `fit` it and use the model."
            )
        with progress_bar() as on_progress:
            project = read_project(source, slide_mpp)
            project = project if unsure is None else project.with_settings(unsure=unsure)
            chosen, entries = project_outputs(project, formats, region, output_mpp)
            exported = api.predict_project(
                project, output, output=chosen, slides=entries, device=device, on_progress=on_progress
            )
        for results in exported:
            report_results(results)
        return
    model = as_applied(Model.load(source), scanner, unsure)
    if bool(patches) == bool(slides):
        raise MultiprotoError("Give either slides or --patches DIR after the model.")
    if patches:
        with progress_bar() as on_progress:
            rows = api.predict_patches(
                model, patches, output, mpp=slide_mpp, device=device, on_progress=on_progress
            )
        typer.echo(f"Classified {len(rows)} patches into {output / 'patches.csv'}")
        return
    options: dict[str, Any] = {"scheduler": scheduler, "ratio": ratio, "again": again, "device": device}
    predict_slides(
        model, slides or [], output, output=output_of(formats, region, output_mpp), mpp=slide_mpp, **options
    )


def export(
    inputs: Annotated[list[Path], typer.Argument(metavar="PROJECT | SLIDE ANNOTATIONS...")],
    output: FolderOutput,
    formats: Annotated[
        list[str] | None, typer.Option("--format", metavar="NAME", help="strokes (the default) or patches.")
    ] = None,
    region: RegionOption = None,
    output_mpp: OutputMpp = None,
    slide_mpp: SlideMpp = None,
) -> None:
    """Write your own marks, as outlines and a mask or as patches, without classifying anything."""
    from .. import api

    project = gather(inputs, None, slide_mpp)
    assert project
    chosen, entries = project_outputs(project, formats, region, output_mpp)
    with progress_bar() as on_progress:
        paths = api.export_marks(
            replace(project, slides=tuple(entries)), output, output=chosen, on_progress=on_progress
        )
    for path in paths:
        typer.echo(f"Wrote {path}")


def evaluate(
    source: Annotated[Path, typer.Argument(metavar="MODEL | PROJECT")],
    output: FolderOutput,
    inputs: MarkedInputs = None,
    patches: Patches = None,
    slide_pattern: SlidePattern = None,
    scanner: ProfileName = None,
    slide_mpp: SlideMpp = None,
    device: Device = DEFAULT_DEVICE,
) -> None:
    """Write a confusion matrix and F1 scores, never from what the model was fitted to."""
    from .. import api
    from ..export.accuracy import TOO_FEW
    from ..model import Model

    if is_project(source) and (inputs or patches):
        raise MultiprotoError(
            "A project is tested on its own marks. For others, `fit` it and give the model."
        )
    model = None if is_project(source) else Model.load(source)
    project = gather(inputs if model else [source], patches, slide_mpp)
    with progress_bar() as on_progress:
        options: dict[str, Any] = {"scanner": scanner, "device": device, "on_progress": on_progress}
        if project:
            accuracy = api.evaluate(model, project, output, **options)
        elif model and patches:
            accuracy = api.evaluate_patches(
                model, patches, output, mpp=slide_mpp, slide_pattern=slide_pattern, **options
            )
    typer.echo(f"{accuracy.headline} {accuracy.basis}")
    for each in accuracy.scores:
        typer.echo(f"  {TOO_FEW if each.f1 is None else f'F1 {each.f1:.2f}':>15}  {each.class_name}")
    typer.echo(f"Wrote {output / 'evaluation.png'} and the tables beside it")
