"""The commands train and embedders."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from ..embedding.presets import PRESETS
from ..settings import DEFAULT_DEVICE
from ..training.recipes import LOSSES, RECIPES, recipe_named
from .common import Device, MarkedInputs, Patches, SlideMpp, SlidePattern, gather, progress_bar


def train(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="EMBEDDER_DIR")],
    inputs: MarkedInputs = None,
    patches: Patches = None,
    slide_pattern: SlidePattern = None,
    recipe: Annotated[
        str, typer.Option(help=f"{', '.join(RECIPES)}. It sets the defaults below.")
    ] = "default",
    backbone: Annotated[
        str | None, typer.Option(help="The network to start from, as for --embedder.")
    ] = None,
    loss: Annotated[str | None, typer.Option(help=" or ".join(LOSSES))] = None,
    k: Annotated[int | None, typer.Option("-k", help="Prototypes a class in an episode.")] = None,
    rate: Annotated[float | None, typer.Option(help="Adam's learning rate.")] = None,
    episodes: Annotated[int | None, typer.Option(help="The most before early stopping.")] = None,
    mpp: Annotated[float | None, typer.Option(help="The embedder's resolution in µm/px.")] = None,
    patch_px: Annotated[int | None, typer.Option(help="The side of a patch at that resolution.")] = None,
    augment: Annotated[bool | None, typer.Option(help="Vary stain, hue, saturation and focus.")] = None,
    finish_on_all: Annotated[
        bool | None, typer.Option(help="After early stopping, train on the held-out slides too.")
    ] = None,
    seed: int | None = None,
    slide_mpp: SlideMpp = None,
    device: Device = DEFAULT_DEVICE,
) -> None:
    """Train an embedder. If it is cut short, the same command goes on from where it was."""
    from .. import api

    chosen = recipe_named(
        recipe,
        backbone=backbone,
        loss=loss,
        k=k,
        rate=rate,
        episodes=episodes,
        mpp=mpp,
        patch_px=patch_px,
        augment=augment,
        finish_on_all=finish_on_all,
        seed=seed,
    )
    project, is_first = gather(inputs, patches, slide_mpp), os.environ.get("RANK", "0") == "0"
    with progress_bar(shown=is_first) as on_progress:
        options: dict[str, Any] = {"recipe": chosen, "device": device, "on_progress": on_progress}
        if project:
            record = api.train(project, output, **options)
        elif patches:
            record = api.train_patches(patches, output, mpp=slide_mpp, slide_pattern=slide_pattern, **options)
    if is_first:
        typer.echo(f"{record.summary} Use it with: --embedder {output}")


def embedders() -> None:
    """List the presets of --embedder, with their licences."""
    for name, preset in PRESETS.items():
        typer.echo(f"{name:10}{preset.notice}")
