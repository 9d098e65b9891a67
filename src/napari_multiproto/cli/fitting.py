"""The commands that make a model: fit and adapt."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ..embedding.presets import PRESETS
from ..errors import MultiprotoError
from ..files import check_writable, require_suffix
from ..settings import DEFAULT_DEVICE, DEFAULTS, METHODS, MODEL_SUFFIX
from .common import Device, MarkedInputs, ModelOutput, Patches, SlideMpp, gather, progress_bar


def fit(
    output: ModelOutput,
    inputs: MarkedInputs = None,
    patches: Patches = None,
    method: Annotated[
        str | None, typer.Option(help=f"{', '.join(METHODS)}. Default: {DEFAULTS.method}.")
    ] = None,
    embedder: Annotated[
        str | None,
        typer.Option(
            help=f"{', '.join(PRESETS)}, a timm or hub name, or a folder. Default: {DEFAULTS.embedder}."
        ),
    ] = None,
    k: Annotated[int | None, typer.Option("-k", help=f"Prototypes a class. Default: {DEFAULTS.k}.")] = None,
    tile_um: Annotated[
        float | None, typer.Option(help=f"Tile size in µm. Default: {DEFAULTS.tile_um:g}.")
    ] = None,
    icc: Annotated[bool | None, typer.Option(help="Apply slides' ICC profiles. Default: yes.")] = None,
    slide_mpp: SlideMpp = None,
    device: Device = DEFAULT_DEVICE,
) -> None:
    """Fit a model to annotations or label masks, a project, or patches with one folder a class."""
    from .. import api

    require_suffix(output, MODEL_SUFFIX, "a model")
    given: dict[str, Any] = {"method": method, "embedder": embedder, "k": k, "tile_um": tile_um, "icc": icc}
    changes = {name: value for name, value in given.items() if value is not None}
    settings = replace(DEFAULTS, **changes)
    project = gather(inputs, patches, slide_mpp)
    check_writable(output.parent)
    with progress_bar() as on_progress:
        if project:
            model = api.fit(project.with_settings(**changes), device=device, on_progress=on_progress)
        elif patches:
            model = api.fit_patches(
                patches, mpp=slide_mpp, settings=settings, device=device, on_progress=on_progress
            )
    model.save(output)
    typer.echo(f"Wrote {output}: {', '.join(each.name for each in model.classes)}")


def adapt(
    source: Annotated[Path, typer.Argument(metavar="MODEL")],
    output: ModelOutput,
    inputs: MarkedInputs = None,
    patches: Patches = None,
    unlabelled: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="With --patches: more from that scanner, without classes."),
    ] = None,
    scanner: Annotated[
        str | None, typer.Option(metavar="NAME", help="The profile to make or add to. Default: a new one.")
    ] = None,
    new_supports_only: Annotated[
        bool, typer.Option("--new-supports-only", help="Carry nothing over, as in the paper.")
    ] = False,
    slide_mpp: SlideMpp = None,
    device: Device = DEFAULT_DEVICE,
) -> None:
    """Add a profile for another scanner to a model, from a few annotations or patches."""
    from .. import api
    from ..model import Model

    require_suffix(output, MODEL_SUFFIX, "a model")
    model, project = Model.load(source), gather(inputs, patches, slide_mpp)
    if output.exists() and output.samefile(source):
        raise MultiprotoError(f"{output} is the model being adapted. Give the new one another name.")
    if unlabelled and project:
        raise MultiprotoError("--unlabelled goes with --patches. A slide brings its own unlabelled tissue.")
    check_writable(output.parent)
    with progress_bar() as on_progress:
        options: dict[str, Any] = {
            "scanner": scanner,
            "new_supports_only": new_supports_only,
            "device": device,
            "on_progress": on_progress,
        }
        if project:
            model = api.adapt(model, project, **options)
        elif patches:
            model = api.adapt_patches(model, patches, unlabelled=unlabelled, mpp=slide_mpp, **options)
    model.save(output)
    typer.echo(f"Wrote {output}, with profiles for: {', '.join(model.scanners)}")
