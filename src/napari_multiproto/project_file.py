"""A project on disk: one JSON file, replaced atomically."""

import base64
import codecs
import json
import os
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any

import shapely
from pydantic import BaseModel, Field
from shapely.geometry import mapping, shape

from .annotations.classes import TissueClass
from .annotations.marks import ERASER, Mark
from .documents import Document, damaged, parse_document
from .files import PathLike, read_bytes, require_suffix, write_bytes
from .journal import unsaved_edits
from .model import Model
from .project import MarkedSlide, Project
from .settings import PROJECT_SUFFIX, UNKNOWN_SCANNER, Settings


class _Mark(BaseModel):
    class_id: int
    radius: float = Field(ge=0, allow_inf_nan=False)
    geometry: dict[str, Any]
    clicked: bool = False
    tiling: int = 0


class _Slide(BaseModel):
    path: str
    relative_path: str | None
    fingerprint: str
    mpp: float | None
    scanner: str = UNKNOWN_SCANNER
    scanner_is_guess: bool = True
    measured: tuple[dict[str, Any], ...] = ()
    marks: tuple[_Mark, ...] = ()
    kept: int = 0  # in an edit: how many of the earlier marks come before these


class _Project(Document):
    format: str = "napari-multiproto project"
    version: int = 3
    classes: tuple[TissueClass, ...]
    settings: Settings
    new_supports_only: tuple[str, ...] = ()
    slides: tuple[_Slide, ...] = ()
    model: str | None = None  # its file, in base64
    same_model: bool = False  # in an edit


def save_project(project: Project, path: PathLike) -> None:
    require_suffix(Path(path), PROJECT_SUFFIX, "a project")
    write_bytes(Path(path), project_bytes(project, Path(path)))


def load_project(path: PathLike) -> Project:
    """With any edits that a crash kept from being saved."""
    content = read_bytes(path := Path(path), "a project")
    return with_edits(parse_project(content, path), unsaved_edits(path, content)[1], path)


def with_edits(project: Project, edits: list[bytes], path: Path) -> Project:
    return reduce(lambda since, edit: parse_project(edit, path, since), edits, project)


def project_bytes(project: Project, path: Path, since: Project | None = None) -> bytes:
    """Given `since`, an edit: the project without the marks and model that it shares with that one."""
    slides, earlier = [], _marks_by_slide(since)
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
            kept=_shared_start(earlier.get(each.fingerprint, ()), each.marks),
        )
        slides.append(_with_list(head, "marks", [_mark_json(mark) for mark in each.marks[head.kept :]]))
    whole = _Project(
        classes=project.classes,
        settings=project.settings,
        new_supports_only=tuple(sorted(project.new_supports_only)),
        same_model=bool(project.base and since and since.base is project.base),
    )
    text = _with_list(whole, "slides", slides).encode()
    if not project.base or whole.same_model:
        return text
    return b"".join([text[:-1], b', "model": "', _base64(project.base), b'"}'])


def _marks_by_slide(project: Project | None) -> dict[str, tuple[Mark, ...]]:
    return {each.fingerprint: each.marks for each in project.slides} if project else {}


def _shared_start(earlier: tuple[Mark, ...], marks: tuple[Mark, ...]) -> int:
    if earlier == marks[: len(earlier)]:
        return len(earlier)
    return next(
        (at for at, (old, new) in enumerate(zip(earlier, marks, strict=False)) if old is not new), len(marks)
    )


@lru_cache(1)
def _base64(model: Model) -> bytes:
    return base64.b64encode(model.to_bytes())


def _with_list(head: BaseModel, key: str, items: list[str]) -> str:
    unused = {name for name in ("kept", "same_model") if not getattr(head, name, None)}
    return (
        json.dumps(head.model_dump(exclude={key, "model", *unused}))[:-1]
        + f', "{key}": [\n'
        + ",\n".join(items)
        + "\n]}"
    )


def _mark_json(mark: Mark) -> str:
    """Each mark keeps its own, so that saving after a stroke encodes that stroke alone."""
    if "json" not in mark.memo:
        entry = {"class_id": mark.class_id, "radius": mark.radius, "geometry": mapping(mark.geometry)}
        entry |= {name: value for name in ("clicked", "tiling") if (value := getattr(mark, name))}
        mark.memo["json"] = json.dumps(entry, separators=(",", ":"))
    return mark.memo["json"]


def parse_project(content: bytes, path: Path, since: Project | None = None) -> Project:
    stored = parse_document(_Project, content.removeprefix(codecs.BOM_UTF8), path, "project")
    known = {ERASER, *(each.id for each in stored.classes)}
    slides, earlier = [], _marks_by_slide(since)
    for each in stored.slides:
        try:
            marks = earlier.get(each.fingerprint, ())[: each.kept] + tuple(
                Mark(mark.class_id, shape(mark.geometry), mark.radius, mark.clicked, mark.tiling)
                for mark in each.marks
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
    base = since.base if since and stored.same_model else base
    settings = stored.settings if stored.version >= 3 else stored.settings.from_format_2()
    settings = replace(settings, icc=base.settings.icc) if base else settings
    return Project(stored.classes, tuple(slides), settings, base, frozenset(stored.new_supports_only))
