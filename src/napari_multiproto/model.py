"""A fitted model and its file: safetensors, with a JSON description in the header."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from .annotations.classes import TissueClass, check_distinct
from .documents import Document, damaged, parse_document
from .errors import StorageError
from .files import PathLike, read_bytes, require_suffix, write_bytes
from .settings import MODEL_SUFFIX, Settings

HEADER_KEY = "napari-multiproto"


class _Description(Document):
    format: str = "napari-multiproto model"
    version: int = 1
    classes: tuple[TissueClass, ...]
    settings: Settings
    weights_sha256: str | None
    arrays_sha256: str


@dataclass(frozen=True, eq=False)
class Model:
    """All that is needed to classify other slides. It holds no pixels, paths or slide names."""

    classes: tuple[TissueClass, ...]
    settings: Settings
    weights_sha256: str | None
    arrays: Mapping[str, np.ndarray] = field(repr=False)

    @property
    def digest(self) -> str:
        """The same for models that were fitted to the same numbers."""
        digest = hashlib.sha256()
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name} {array.shape} {array.dtype}".encode() + array.tobytes())
        return digest.hexdigest()

    def save(self, path: PathLike) -> None:
        require_suffix(Path(path), MODEL_SUFFIX, "a model")
        description = _Description(
            classes=self.classes,
            settings=self.settings,
            weights_sha256=self.weights_sha256,
            arrays_sha256=self.digest,
        )
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        write_bytes(Path(path), safetensors.numpy.save(arrays, {HEADER_KEY: description.model_dump_json()}))

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        path = Path(path)
        try:
            arrays = safetensors.numpy.load(read_bytes(path, "a model"))
            with safe_open(path, "numpy") as file:
                header = file.metadata()[HEADER_KEY]
        except (SafetensorError, KeyError, TypeError) as error:
            raise StorageError(
                f"{path} is not a model, or is truncated. Choose a {MODEL_SUFFIX} file, or fit it again."
            ) from error
        description = parse_document(_Description, header, path, "model")
        check_distinct(description.classes)
        model = cls(description.classes, description.settings, description.weights_sha256, arrays)
        if model.digest != description.arrays_sha256:
            raise damaged(path, "model", "its checksum is wrong")
        return model
