"""From an embedder's name to its network and weights."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from ..errors import EmbedderError
from ..files import read_bytes, sha256_of
from ..settings import DEFAULTS, EMBEDDER_MPP_RANGE
from .bundle import DESCRIPTION_NAME, PREFIX, Bundle
from .layouts import described_by, in_timm_layout, is_from_transformers
from .network import load_timm
from .presets import GENERAL, PRESETS, Encoder, Preset
from .weights import (
    WEIGHT_FILES,
    State,
    access_advice,
    hub_file,
    read_weights,
    web_file,
    weights_bytes,
)

GENERAL_CELL_PX = 32

Find = Callable[..., Path | None]
"""The first of some files that a repository or a folder has."""


@dataclass(frozen=True)
class Source:
    encoder: Encoder
    sha256: str  # of the weights
    weights: Path | Bundle = field(compare=False)
    is_default: bool = False  # the default preset's network, at any resolution

    @property
    def bundle(self) -> Bundle | None:
        return self.weights if isinstance(self.weights, Bundle) else None

    def state(self) -> State:
        return in_timm_layout(
            read_weights(self.weights if isinstance(self.weights, Path) else self.weights.weights)
        )


def find_source(name: str) -> Source:
    """A preset, a timm or hub name, or a folder. `name@0.5` sets the resolution in µm/px."""
    plain, _, suffix = name.rpartition("@")
    if plain and not Path(name).is_dir():
        return _at(find_source(plain), suffix)
    if name.lower() in PRESETS and (name in PRESETS or not Path(name).is_dir()):
        return _preset(PRESETS[name.lower()])
    if name and (folder := Path(name).expanduser()).is_dir():
        stamps = tuple((each.name, each.stat().st_mtime_ns) for each in folder.iterdir())
        return _bundled(_folder(folder.resolve(), stamps))
    if name.startswith(PREFIX):
        return _bundled(Bundle.named(name))
    repository = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    if repository.count("/") == 1 and repository[0].isalnum():
        known = (
            each
            for each in PRESETS.values()
            if each.is_restricted and each.origin.lower() == repository.lower()
        )
        if preset := next(known, None):
            return _preset(preset)
        try:
            return _hub(repository)
        except EmbedderError as error:
            raise EmbedderError(
                f"There is no folder {name}, so it was taken for a hub name. {error}"
            ) from error
    if name and "/" not in name and "\\" not in name and load_timm().is_model(name):
        return _timm(name)
    raise EmbedderError(
        f"There is no embedder called “{name}”. Give a preset ({', '.join(PRESETS)}), a timm or Hugging Face "
        "name, or an embedder's folder."
    )


def _at(source: Source, text: str) -> Source:
    low, high = EMBEDDER_MPP_RANGE
    if not (text.replace(".", "", 1).isdecimal() and low <= float(text) <= high):
        raise EmbedderError(
            f"After @ comes the embedder's resolution, from {low:g} to {high:g} µm/px, not “{text}”."
        )
    encoder = source.encoder.at(float(text))
    return (
        _bundled(Bundle.of(encoder, source.bundle.weights))
        if source.bundle
        else replace(source, encoder=encoder)
    )


def _bundled(bundle: Bundle) -> Source:
    return Source(bundle.encoder, bundle.sha256, bundle)


@lru_cache(8)
def _preset(preset: Preset) -> Source:
    if "://" in preset.origin:
        path = web_file(preset.origin, preset.notice)
        return Source(preset.encoder, sha256_of(path), path)
    find, encoder = partial(hub_file, preset.origin), preset.encoder
    try:
        path = _weights(partial(find, notice=preset.notice * preset.is_restricted), preset.origin)
    except EmbedderError as error:
        if not preset.is_gated or "is gated" in str(error):
            raise
        raise EmbedderError(f"{error} The model is also gated. {access_advice(preset.origin)}") from error
    if not encoder.architecture:
        published = _described(find, preset.origin, {"image_mean": encoder.mean, "image_std": encoder.std})
        encoder = replace(encoder, architecture=published.architecture, arguments=published.arguments)
    return Source(encoder, sha256_of(path), path, preset == PRESETS[DEFAULTS.embedder])


def _timm(name: str) -> Source:
    try:
        repository = getattr(load_timm().get_pretrained_cfg(name), "hf_hub_id", None)
    except RuntimeError:  # an unknown tag
        repository = None
    if not repository:
        raise EmbedderError(
            f"timm has no pretrained weights called “{name}”, and random ones are never used."
        )
    return _hub(repository)


@lru_cache(8)
def _hub(repository: str) -> Source:
    encoder = _described(find := partial(hub_file, repository), repository)
    if repository.startswith("timm/"):
        encoder = replace(encoder, cell_px=GENERAL_CELL_PX, stages=GENERAL)
    notice = f"{repository}. Its licence is at https://huggingface.co/{repository}"
    path = _weights(
        partial(find, notice=notice),
        repository,
    )
    return Source(encoder, sha256_of(path), path)


@lru_cache(2)
def _folder(folder: Path, stamps: object) -> Bundle:
    def find(*names: str) -> Path | None:
        return next((folder / each for each in names if (folder / each).is_file()), None)

    if find(DESCRIPTION_NAME):
        return Bundle.load(folder)
    if not find("config.json"):
        raise EmbedderError(
            f"{folder} holds neither {DESCRIPTION_NAME} nor config.json. If its training was cut short, "
            "run the same command again."
        )
    encoder = _described(find, str(folder))
    return Bundle.of(encoder, weights_bytes(in_timm_layout(read_weights(_weights(find, str(folder))))))


def _weights(find: Find, name: str) -> Path:
    if not (path := find(*WEIGHT_FILES)):
        raise EmbedderError(f"{name} has no {' or '.join(WEIGHT_FILES)}, and random weights are never used.")
    return path


def _described(find: Find, name: str, preprocessing: dict[str, Any] | None = None) -> Encoder:
    def read(file_name: str) -> Any:
        if not (path := find(file_name)):
            raise EmbedderError(f"{name} has no {file_name}, so how to run it is unknown.")
        return json.loads(read_bytes(path, "a model's configuration"))

    try:
        config = read("config.json")
        if is_from_transformers(config) and config.get("model_type") in ("vit", "dinov2"):
            preprocessing = preprocessing or read("preprocessor_config.json")
        return described_by(config, preprocessing or {}, name)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise EmbedderError(f"The configuration of {name} is damaged or incomplete ({error}).") from error
