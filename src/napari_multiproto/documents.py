"""The versioned JSON inside projects and models."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from .errors import MultiprotoError, StorageError


class Document(BaseModel):
    format: str
    version: int


Schema = TypeVar("Schema", bound=Document)


def damaged(path: Path, kind: str, cause: object) -> StorageError:
    return StorageError(
        f"{path} is not a {kind}, or is damaged ({cause}). It was left as it is. "
        "Restore it from a backup, or move it away to start again."
    )


def parse_document(schema: type[Schema], text: bytes | str, path: Path, kind: str) -> Schema:
    """`schema` gives its format's name and newest version as the defaults of those fields."""
    name, newest = (schema.model_fields[field].default for field in ("format", "version"))
    try:
        header = Document.model_validate_json(text)
        if header.format == name and header.version <= newest:
            return schema.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(path, kind, " ".join(map(str, (*first["loc"], first["msg"])))) from error
    except MultiprotoError as error:
        raise damaged(path, kind, error) from error
    if header.format != name:
        raise damaged(path, kind, f"it says that it is a {header.format}")
    raise StorageError(f"{path} was saved by a newer napari-multiproto. Upgrade to open it.")
