"""The project that `multiproto demo` opens."""

from pathlib import Path

from ..project import Project
from ..project_file import load_project, save_project
from ..settings import PROJECT_SUFFIX
from ..slide import open_slide
from .synthetic import synthetic_slide


def demo_project(folder: Path) -> tuple[Project, Path]:
    """A second run goes on with the strokes that the user added in the first."""
    slide, strokes = synthetic_slide(folder)
    path = slide.with_suffix(PROJECT_SUFFIX)
    if not path.exists():
        save_project(Project().with_annotations(open_slide(slide), strokes), path)
    return load_project(path), path
