"""Folders of patches."""

import os
from pathlib import Path

from ..errors import AnnotationError
from ..slide.opening import IMAGE_SUFFIXES
from .classes import TissueClass, find_class, new_class


def find_patches(folder: Path) -> list[Path]:
    """Every image at or below `folder`, leaving out hidden and stray files."""
    if not folder.is_dir():
        raise AnnotationError(f"There is no folder {folder}. Check the path.")
    paths = sorted(
        Path(parent, name)
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
        if name.lower().endswith(IMAGE_SUFFIXES)
        and not any(
            part.startswith((".", "__MACOSX")) for part in Path(parent, name).relative_to(folder).parts
        )
    )
    if not paths:
        raise AnnotationError(f"{folder} holds no patches. They should be PNG, JPEG or TIFF files.")
    return paths


def patches_by_class(folder: Path) -> dict[TissueClass, list[Path]]:
    """Each folder in `folder` is a class."""
    patches: dict[TissueClass, list[Path]] = {}
    for path in find_patches(folder):
        name, *below = path.relative_to(folder).parts
        if below:
            tissue_class = find_class([*patches], name) or new_class([*patches], name)
            patches.setdefault(tissue_class, []).append(path)
    if len(patches) < 2:
        raise AnnotationError(f"{folder} needs a folder of patches for each of two or more classes.")
    return patches
