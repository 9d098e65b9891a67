"""Folders of patches."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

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


def patches_by_class(folder: Path, at_least: int = 2) -> dict[TissueClass, list[Path]]:
    """Each folder in `folder` is a class."""
    patches: dict[TissueClass, list[Path]] = {}
    for path in find_patches(folder):
        name, *below = path.relative_to(folder).parts
        if below:
            name = unquote(name)  # as an export spells what no folder's name can hold
            tissue_class = find_class([*patches], name) or new_class([*patches], name)
            patches.setdefault(tissue_class, []).append(path)
    if len(patches) < at_least:
        classes = "each of two or more classes" if at_least > 1 else "each class, named after it"
        raise AnnotationError(f"{folder} needs a folder of patches for {classes}.")
    return patches


def slide_ids(paths: Sequence[Path], pattern: str) -> list[str]:
    """The slide of each patch: what `pattern`, or its first group, finds in the file's name."""
    try:
        matches = [re.search(pattern, path.name) for path in paths]
    except re.error as error:
        raise AnnotationError(
            f"The slide pattern {pattern} is not a regular expression ({error})."
        ) from error
    if None in matches:
        raise AnnotationError(
            f"The slide pattern {pattern} finds nothing in {paths[matches.index(None)].name}."
        )
    return [match[min(match.re.groups, 1)] or "" for match in matches if match]
