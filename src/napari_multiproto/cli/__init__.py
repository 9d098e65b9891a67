"""The `multiproto` command: arguments, progress bars and exit status.

Commands import what they need when they run, so that `--help` and `info` answer at once.
"""

import atexit
import gc
import logging
import sys
from typing import Annotated

import typer

from ..errors import MultiprotoError, PixelSizeError
from ..settings import __version__
from .applying import evaluate, export, predict
from .fitting import adapt, fit
from .training import embedders, train
from .viewing import demo, info, view

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for _command in (demo, view, info, fit, adapt, predict, export, evaluate, train, embedders):
    app.command()(_command)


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


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # a pipe may lack a name's letters
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # its retries would bury our one message
    atexit.register(gc.freeze)  # Python would spend half a second collecting torch's objects on its way out
    try:
        app(prog_name="multiproto")
    except MultiprotoError as error:
        hint = " Give the true size in µm with --slide-mpp." if isinstance(error, PixelSizeError) else ""
        typer.echo(f"Error: {error}{hint}", err=True)
        sys.exit(1)
