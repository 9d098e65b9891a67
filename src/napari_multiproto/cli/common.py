"""Options and inputs that several commands share, and the progress bar."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import MultiprotoError
from ..progress import OnProgress, Progress
from ..settings import FORMATS, MODEL_SUFFIX, PROJECT_SUFFIX

if TYPE_CHECKING:
    from ..export.output import Output
    from ..export.results import Results
    from ..project import MarkedSlide, Project

SlideMpp = Annotated[
    float | None, typer.Option(help="The input's pixel size in µm, where it has none or a wrong one.")
]
Device = Annotated[str, typer.Option(help="auto, cpu, cpu:float, cpu:float32, cuda, cuda:N or mps.")]
Patches = Annotated[Path | None, typer.Option(metavar="DIR", help="Read loose patches instead of slides.")]
MarkedInputs = Annotated[list[Path] | None, typer.Argument(metavar="[SLIDE ANNOTATIONS]... | PROJECT")]
ModelOutput = Annotated[Path, typer.Option("-o", "--output", metavar=f"MODEL{MODEL_SUFFIX}")]
FolderOutput = Annotated[Path, typer.Option("-o", "--output", metavar="DIR")]
ProfileName = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The profile to use. Default: the one that the input looks like."),
]
SlidePattern = Annotated[
    str | None, typer.Option(metavar="REGEX", help="Finds the slide's id in a patch's file name.")
]
Formats = Annotated[
    list[str] | None,
    typer.Option("--format", metavar="NAME", help=f"Also write: {', '.join(FORMATS)}. Repeatable."),
]
RegionOption = Annotated[
    str | None,
    typer.Option(
        metavar="X,Y,W,H | N", help="Only this box of level-0 pixels, or a project's Nth drawn region."
    ),
]
OutputMpp = Annotated[float | None, typer.Option(help="The pixel size of masks and patches, in µm.")]


def output_of(formats: list[str] | None, region: str | None, mpp: float | None) -> "Output":
    from ..export.output import Output

    names, box = [name for each in formats or () for name in each.split(",")], None
    if region is not None:
        if not (found := re.fullmatch(r"\s*(\d+)" + r"[,\s]+(\d+)" * 3 + r"\s*", region)):
            raise MultiprotoError(
                f"“{region}” is not a region. Give x,y,width,height in whole level-0 pixels."
            )
        box = int(found[1]), int(found[2]), int(found[3]), int(found[4])
    return Output(names, box, mpp)


def project_outputs(
    project: "Project", formats: list[str] | None, region: str | None, mpp: float | None
) -> "tuple[Output, Sequence[MarkedSlide]]":
    """A drawn region belongs to one slide, and regions are numbered through the project."""
    if not (region and region.isdecimal()):
        return output_of(formats, region, mpp), project.slides
    drawn = [(entry, each) for entry in project.slides for each in entry.measured]
    if not 1 <= int(region) <= len(drawn):
        raise MultiprotoError(f"The project has {len(drawn)} drawn regions, so there is no region {region}.")
    entry, outline = drawn[int(region) - 1]
    return replace(output_of(formats, None, mpp), region=outline), [entry]


def is_project(path: Path) -> bool:
    return path.suffix.lower() == PROJECT_SUFFIX


def read_project(path: Path, mpp: float | None) -> "Project":
    from ..project_file import load_project

    project = load_project(path)
    return (
        replace(project, slides=tuple(replace(each, mpp=mpp) for each in project.slides)) if mpp else project
    )


def gather(inputs: list[Path] | None, patches: Path | None, mpp: float | None) -> "Project | None":
    """The annotated slides, or None if patches were given in their place."""
    from ..project import Project
    from ..slide import open_slide

    if bool(patches) == bool(inputs):
        raise MultiprotoError("Give either slides with their annotations, or a project, or --patches DIR.")
    if not inputs:
        return None
    if len(inputs) == 1 and is_project(inputs[0]):
        return read_project(inputs[0], mpp)
    if len(inputs) % 2:
        raise MultiprotoError(
            f"Give each slide followed by its annotations, or one {PROJECT_SUFFIX} project."
        )
    project = Project()
    for slide, annotations in zip(inputs[::2], inputs[1::2], strict=True):
        project = project.with_annotations(open_slide(slide, mpp), annotations)
    return project


def report_results(results: "Results", was_finished: bool = False) -> None:
    typer.echo(f"{'Kept' if was_finished else 'Wrote'} {results.mask} and the files beside it")
    for name, mm2, share in results.areas:
        typer.echo(f"  {mm2:9.3f} mm2  {'' if share is None else f'{share:.1%}':>6}  {name}")


@contextmanager
def progress_bar(shown: bool = True) -> Iterator[OnProgress]:
    if not (shown and sys.stderr.isatty()):
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, TaskProgressColumn, TextColumn
    from rich.progress import Progress as Bar

    with Bar(
        BarColumn(20),
        TaskProgressColumn(),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
    ) as bar:
        tasks: dict[str, Any] = {}

        def show(progress: Progress) -> None:
            if progress.stage not in tasks:
                if tasks:
                    bar.remove_task(tasks.popitem()[1])
                tasks[progress.stage] = bar.add_task(progress.stage, total=None)
            task, text = tasks[progress.stage], progress.detail or progress.stage
            bar.update(task, description=text, completed=progress.done, total=progress.total or None)

        yield show
