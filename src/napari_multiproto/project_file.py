"""A project on disk: one JSON file, replaced atomically."""

import base64
import codecs
import json
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import shapely
from pydantic import BaseModel, Field
from shapely.geometry import mapping, shape

from .annotations.classes import TissueClass
from .annotations.marks import ERASER, Mark
from .documents import Document, damaged, parse_document
from .files import PathLike, read_bytes, require_suffix, write_bytes
from .model import Model
from .project import MarkedSlide, Project
from .settings import PROJECT_SUFFIX, UNKNOWN_SCANNER, Settings


class _Mark(BaseModel):
    class_id: int
    radius: float = Field(ge=0, allow_inf_nan=False)
    geometry: dict[str, Any]
    clicked: bool = False


class _Slide(BaseModel):
    path: str
    relative_path: str | None
    fingerprint: str
    mpp: float | None
    scanner: str = UNKNOWN_SCANNER
    scanner_is_guess: bool = True
    measured: tuple[dict[str, Any], ...] = ()
    marks: tuple[_Mark, ...] = ()


class _Project(Document):
    format: str = "napari-multiproto project"
    version: int = 2
    classes: tuple[TissueClass, ...]
    settings: Settings
    new_supports_only: tuple[str, ...] = ()
    slides: tuple[_Slide, ...] = ()
    model: str | None = None  # its file, in base64


def save_project(project: Project, path: PathLike) -> None:
    require_suffix(Path(path), PROJECT_SUFFIX, "a project")
    write_bytes(Path(path), project_bytes(project, Path(path)))


def load_project(path: PathLike) -> Project:
    return parse_project(read_bytes(Path(path), "a project"), Path(path))


def project_bytes(project: Project, path: Path) -> bytes:
    """Each mark keeps its own JSON, so that saving after a stroke encodes that stroke alone."""
    slides = []
    for each in project.slides:
        relative = None
        with suppress(ValueError):  # on another drive
            relative = Path(os.path.relpath(each.path, path.parent)).as_posix()
        head = _Slide(
            path=str(each.path),
            relative_path=relative,
            fingerprint=each.fingerprint,
            mpp=each.mpp,
            scanner=each.scanner,
            scanner_is_guess=each.scanner_is_guess,
            measured=tuple(map(mapping, each.measured)),
        )
        slides.append(_with_list(head, "marks", [_mark_json(mark) for mark in each.marks]))
    whole = _Project(
        classes=project.classes,
        settings=project.settings,
        new_supports_only=tuple(sorted(project.new_supports_only)),
    )
    text = _with_list(whole, "slides", slides).encode()
    return b"".join([text[:-1], b', "model": "', _base64(project.base), b'"}']) if project.base else text


@lru_cache(1)
def _base64(model: Model) -> bytes:
    return base64.b64encode(model.to_bytes())


def _with_list(head: BaseModel, key: str, items: list[str]) -> str:
    return (
        json.dumps(head.model_dump(exclude={key, "model"}))[:-1]
        + f', "{key}": [\n'
        + ",\n".join(items)
        + "\n]}"
    )


def _mark_json(mark: Mark) -> str:
    if "json" not in mark.memo:
        entry = {"class_id": mark.class_id, "radius": mark.radius, "geometry": mapping(mark.geometry)}
        mark.memo["json"] = json.dumps(
            entry | ({"clicked": True} if mark.clicked else {}), separators=(",", ":")
        )
    return mark.memo["json"]


def parse_project(content: bytes, path: Path) -> Project:
    stored = parse_document(_Project, content.removeprefix(codecs.BOM_UTF8), path, "project")
    known = {ERASER, *(each.id for each in stored.classes)}
    slides = []
    for each in stored.slides:
        try:
            marks = tuple(
                Mark(mark.class_id, shape(mark.geometry), mark.radius, mark.clicked) for mark in each.marks
            )
            measured = tuple(map(shape, each.measured))
        except (ValueError, TypeError, LookupError, AttributeError, shapely.errors.ShapelyError) as error:
            raise damaged(path, "project", f"a mark's shape: {error}") from error
        if not {mark.class_id for mark in marks} <= known:
            raise damaged(path, "project", "a mark has no class")
        slide_path = Path(each.path)
        if not slide_path.exists() and each.relative_path and (path.parent / each.relative_path).exists():
            slide_path = (path.parent / each.relative_path).resolve()  # the folder was moved as a whole
        slides.append(
            MarkedSlide(
                slide_path, each.fingerprint, each.mpp, marks, each.scanner, each.scanner_is_guess, measured
            )
        )
    try:
        base = Model.from_bytes(base64.b64decode(stored.model), path) if stored.model else None
    except ValueError as error:
        raise damaged(path, "project", f"its model: {error}") from error
    return Project(stored.classes, tuple(slides), stored.settings, base, frozenset(stored.new_supports_only))
