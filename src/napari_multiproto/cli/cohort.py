"""Telling how a run over slides goes, and how it ended."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from ..errors import MultiprotoError
from ..progress import Progress
from .common import progress_bar, report_results

if TYPE_CHECKING:
    from ..model import Model


def predict_slides(model: "Model", slides: list[Path], folder: Path, **options: Any) -> None:
    from .. import api
    from ..cohort.running import Cohort
    from ..slide import SLIDE_SUFFIXES, open_slide

    is_single = len(slides) == 1 and slides[0].suffix.lower() in SLIDE_SUFFIXES and not slides[0].is_dir()
    if is_single:
        open_slide(slides[0], options["mpp"]).require_mpp()  # a slip leaves no folder behind
    told = 0
    with progress_bar() as show:

        def on_progress(progress: Progress) -> None:
            nonlocal told
            if show:
                show(progress)
            for each in progress.partial.outcomes[told:] if isinstance(progress.partial, Cohort) else ():
                told += 1
                if not is_single:
                    print(each.summary if show else f"{each.summary} [{progress.detail}]", flush=True)

        try:
            cohort = api.predict_cohort(model, slides, folder, on_progress=on_progress, **options)
        except KeyboardInterrupt:
            print(
                "Stopped. What was finished is kept, and the same command goes on from there.",
                file=sys.stderr,
            )
            raise typer.Exit(130) from None
    if failures := cohort.failures:
        several = f"{len(failures)} of {len(cohort.outcomes)} slides failed. {cohort.report} says why."
        if any(each.needs_pixel_size for each in failures):
            several += " Give missing pixel sizes with --slide-mpp, or in a CSV list's column mpp."
        raise MultiprotoError(failures[0].failure if is_single else several)
    if is_single and (results := cohort.outcomes[0].results):
        report_results(results, cohort.outcomes[0].was_finished)
        for flag in cohort.outcomes[0].flags:
            typer.echo(f"Note: {flag}.")
    else:
        typer.echo(f"Wrote {cohort.report} and the files beside it")
