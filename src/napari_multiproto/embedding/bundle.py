"""An embedder that no hub has: its folder, and its copy inside a model."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

from ..documents import Document, parse_document
from ..errors import EmbedderError
from ..files import read_bytes, write_bytes
from .presets import PRESETS, Encoder

DESCRIPTION_NAME, WEIGHTS_NAME = "embedder.json", "model.safetensors"
PREFIX = "bundled-"

_alive: "WeakValueDictionary[str, Bundle]" = WeakValueDictionary()


class _Description(Document):
    format: str = "napari-multiproto embedder"
    version: int = 1
    encoder: Encoder


@dataclass(frozen=True, eq=False)
class Bundle:
    """While one exists, its `name` works wherever an embedder's does. That name holds no path."""

    encoder: Encoder
    weights: bytes = field(repr=False)  # a safetensors file

    @staticmethod
    def of(encoder: Encoder, weights: bytes) -> "Bundle":
        bundle = Bundle(encoder, weights)
        return _alive.setdefault(bundle.name, bundle)

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.weights).hexdigest()

    @cached_property
    def name(self) -> str:
        description = _Description(encoder=self.encoder).model_dump_json(exclude_defaults=True)
        return PREFIX + hashlib.sha256(f"{description} {self.sha256}".encode()).hexdigest()[:12]

    def save(self, folder: Path) -> None:
        """The description goes last, and makes the folder an embedder."""
        write_bytes(folder / WEIGHTS_NAME, self.weights)
        write_bytes(
            folder / DESCRIPTION_NAME, _Description(encoder=self.encoder).model_dump_json(indent=2).encode()
        )

    @staticmethod
    def load(folder: Path) -> "Bundle":
        text = read_bytes(path := folder / DESCRIPTION_NAME, "an embedder").decode("utf-8-sig", "replace")
        encoder = parse_document(_Description, text, path, "description of an embedder").encoder
        return Bundle.of(encoder, read_bytes(folder / WEIGHTS_NAME, "an embedder's weights"))

    @staticmethod
    def named(name: str) -> "Bundle":
        if (bundle := _alive.get(name)) is None:
            raise EmbedderError(
                f"The embedder {name} came with a model that is no longer in use. Choose another."
            )
        return bundle


def lasting_name(name: str) -> str:
    """A folder's name that holds wherever the program is started."""
    is_folder = name not in PRESETS and (folder := Path(name).expanduser()).is_dir() and bool(name)
    return str(folder.resolve()) if is_folder else name
