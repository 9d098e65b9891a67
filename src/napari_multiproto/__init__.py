"""Brush a few strokes on a whole-slide image and see it classified live."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import MultiprotoError
from .settings import Settings, __version__

if TYPE_CHECKING:
    from .annotations.marks import ERASER, Mark
    from .api import (
        adapt,
        adapt_patches,
        evaluate,
        evaluate_patches,
        export_marks,
        fit,
        fit_patches,
        predict,
        predict_cohort,
        predict_patches,
        predict_project,
        predict_region,
        train,
        train_patches,
    )
    from .export.output import Output
    from .model import Model
    from .project import Project
    from .project_file import load_project, save_project
    from .slide import open_slide
    from .slide.pyramid import dask_pyramid
    from .training.recipes import Recipe, recipe_named

# Loaded on first use: napari imports this package at start-up, and `--help` should be instant.
_LAZY = {
    "annotations.marks": ("ERASER", "Mark"),
    "api": (
        "adapt",
        "adapt_patches",
        "evaluate",
        "evaluate_patches",
        "export_marks",
        "fit",
        "fit_patches",
        "predict",
        "predict_cohort",
        "predict_patches",
        "predict_project",
        "predict_region",
        "train",
        "train_patches",
    ),
    "training.recipes": ("Recipe", "recipe_named"),
    "export.output": ("Output",),
    "model": ("Model",),
    "project": ("Project",),
    "project_file": ("load_project", "save_project"),
    "slide": ("open_slide",),
    "slide.pyramid": ("dask_pyramid",),
}

__all__ = [
    "ERASER",
    "Mark",
    "Model",
    "MultiprotoError",
    "Output",
    "Project",
    "Recipe",
    "Settings",
    "__version__",
    "adapt",
    "adapt_patches",
    "dask_pyramid",
    "evaluate",
    "evaluate_patches",
    "export_marks",
    "fit",
    "fit_patches",
    "load_project",
    "open_slide",
    "predict",
    "predict_cohort",
    "predict_patches",
    "predict_project",
    "predict_region",
    "recipe_named",
    "save_project",
    "train",
    "train_patches",
]


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
