"""A fitted model and its file: safetensors, with a JSON description in the header."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from .annotations.classes import TissueClass, check_distinct, name_key
from .documents import Document, damaged, parse_document
from .embedding.bundle import Bundle
from .embedding.presets import Encoder
from .errors import MultiprotoError, StorageError
from .files import PathLike, read_bytes, require_suffix, write_bytes
from .settings import FEW_SHOT, MAX_FILE_BYTES, MODEL_SUFFIX, UNKNOWN_SCANNER, Settings

HEADER_KEY = "napari-multiproto"
BUNDLE_KEY = "embedder"
PER_CLASS = ("supports", "evidence", "context")  # each followed by a class id
PROTOTYPE_AXES = {"prototypes.weights": 1, "prototypes.offsets": 0, "metric.centres": 0, "novelty.centres": 0}

Profile = Mapping[str, np.ndarray]
"""The arrays that classify one scanner's slides."""


class _Description(Document):
    format: str = "napari-multiproto model"
    version: int = 3
    classes: tuple[TissueClass, ...]
    settings: Settings
    scanners: tuple[str, ...] = (UNKNOWN_SCANNER,)
    mpp: float | None = None
    bundled_encoder: Encoder | None = None
    weights_sha256: str | None
    arrays_sha256: str


@dataclass(frozen=True, eq=False)
class Model:
    """All that is needed to classify other slides. It holds no pixels, paths or slide names."""

    classes: tuple[TissueClass, ...]
    settings: Settings
    weights_sha256: str | None
    profiles: Mapping[str, Profile] = field(repr=False)  # by scanner
    mpp: float | None = None  # at which its network sees a slide
    bundle: Bundle | None = None  # its embedder, unless a hub has that

    @property
    def scanners(self) -> tuple[str, ...]:
        return tuple(self.profiles)

    @property
    def arrays(self) -> Profile:
        """The first profile, which after `for_scanner` is the only one."""
        return next(iter(self.profiles.values()))

    def for_scanner(self, scanner: str) -> "Model":
        """This model with one profile, and the classes that it knows."""
        if not (name := find_scanner(self.scanners, scanner)):
            known = ", ".join(f"“{each}”" for each in self.scanners)
            raise MultiprotoError(f"The model has no profile for “{scanner}”. It has {known}.")
        ids = self.profiles[name].get("prototypes.class_ids")
        classes = tuple(each for each in self.classes if ids is None or each.id in ids)
        return replace(self, classes=classes, profiles={name: self.profiles[name]})

    def renumbered(self, new_ids: Mapping[int, int]) -> "Model | None":
        """Without the classes that get no new id; None if no profile has two left."""
        profiles = {name: _renumbered(each, new_ids) for name, each in self.profiles.items()}
        profiles = {name: each for name, each in profiles.items() if len({*each["prototypes.class_ids"]}) > 1}
        classes = tuple(replace(each, id=new_ids[each.id]) for each in self.classes if each.id in new_ids)
        return replace(self, classes=classes, profiles=profiles) if profiles else None

    @cached_property
    def digest(self) -> str:
        """The same for models that were fitted to the same numbers."""
        return _digest(self._flat())

    def _flat(self) -> dict[str, np.ndarray]:
        return {
            f"{index}/{name}" if index else name: np.ascontiguousarray(array)
            for index, profile in enumerate(self.profiles.values())
            for name, array in profile.items()
        }

    def to_bytes(self) -> bytes:
        description = _Description(
            classes=self.classes,
            settings=self.settings,
            scanners=self.scanners,
            mpp=self.mpp,
            bundled_encoder=self.bundle.encoder if self.bundle else None,
            weights_sha256=self.weights_sha256,
            arrays_sha256=self.digest,
        )
        bundled = {BUNDLE_KEY: np.frombuffer(self.bundle.weights, np.uint8)} if self.bundle else {}
        return safetensors.numpy.save(self._flat() | bundled, {HEADER_KEY: description.model_dump_json()})

    def save(self, path: PathLike) -> None:
        require_suffix(Path(path), MODEL_SUFFIX, "a model")
        if len(content := self.to_bytes()) > MAX_FILE_BYTES:
            raise StorageError(
                f"With its embedder, the model would be over {MAX_FILE_BYTES >> 30} GiB. Fit it with the "
                "embedder's name on the hub in place of a folder."
            )
        write_bytes(Path(path), content)

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        return cls.from_bytes(read_bytes(Path(path), "a model"), Path(path))

    @classmethod
    def from_bytes(cls, content: bytes, path: Path) -> "Model":
        try:
            arrays = safetensors.numpy.load(content)
            # The library gives the metadata of files only, and a project holds its model as bytes.
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            text = header["__metadata__"][HEADER_KEY]
        except (SafetensorError, KeyError, TypeError) as error:
            raise StorageError(
                f"{path} is not a model, or is truncated. Choose a {MODEL_SUFFIX} file, or fit it again."
            ) from error
        stored = parse_document(_Description, text, path, "model")
        check_distinct(stored.classes)
        weights = arrays.pop(BUNDLE_KEY, np.empty(0)).tobytes()
        bundle = Bundle.of(stored.bundled_encoder, weights) if stored.bundled_encoder else None
        if bundle and bundle.name != stored.settings.embedder:
            raise damaged(path, "model", "its embedder's checksum is wrong")
        profiles: dict[str, dict[str, np.ndarray]] = {}
        for key, array in arrays.items():
            index, _, name = key.rpartition("/")
            profiles.setdefault(index or "0", {})[name] = array
        named = {name: profiles.get(str(index), {}) for index, name in enumerate(stored.scanners)}
        # Before format 3, no slide's ICC profile was applied.
        settings = (
            stored.settings if stored.version >= 3 else replace(stored.settings.from_format_2(), icc=False)
        )
        model = cls(stored.classes, settings, stored.weights_sha256, named, stored.mpp, bundle)
        if model.digest != stored.arrays_sha256 or not (named and all(named.values())):
            raise damaged(path, "model", "its checksum is wrong")
        if settings.method in FEW_SHOT and not all(
            _is_usable(each, model.classes) for each in named.values()
        ):
            raise damaged(path, "model", "its arrays don't fit together")
        return model


def find_scanner(scanners: Sequence[str], name: str) -> str | None:
    return next((each for each in scanners if name_key(each) == name_key(name)), None)


def _is_usable(profile: Profile, classes: Sequence[TissueClass]) -> bool:
    ids, weights, offsets = (
        profile.get(f"prototypes.{each}", np.empty(())) for each in ("class_ids", "weights", "offsets")
    )
    return (
        ids.ndim == 1
        and weights.shape[1:] == offsets.shape == ids.shape
        and {*ids.tolist()} <= {each.id for each in classes}
    )


def _digest(arrays: Profile) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.shape} {array.dtype}".encode() + array.tobytes())
    return digest.hexdigest()


def _renumbered(profile: Profile, new_ids: Mapping[int, int]) -> Profile:
    ids = np.array([new_ids.get(each, 0) for each in profile["prototypes.class_ids"].tolist()], np.uint8)
    order = np.argsort(ids, kind="stable")[(ids == 0).sum() :]
    arrays = {}
    for name, array in profile.items():
        kind, _, suffix = name.partition(".")
        if kind not in PER_CLASS:
            arrays[name] = array.take(order, PROTOTYPE_AXES[name]) if name in PROTOTYPE_AXES else array
        elif int(suffix) in new_ids:
            arrays[f"{kind}.{new_ids[int(suffix)]}"] = array
    return arrays | {"prototypes.class_ids": ids[order]}
