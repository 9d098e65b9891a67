"""Pretrained weights from the Hugging Face hub."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors import SafetensorError, safe_open

from ..errors import EmbedderError

FILE_NAME = "model.safetensors"


@dataclass(frozen=True)
class Weights:
    path: Path
    sha256: str


def fetch_weights(timm_name: str) -> Weights:
    """Download once; after that, never ask the network."""
    repository = f"timm/{timm_name}"
    with suppress(LocalEntryNotFoundError, SafetensorError):
        return _checked(huggingface_hub.hf_hub_download(repository, FILE_NAME, local_files_only=True))
    try:
        return _checked(huggingface_hub.hf_hub_download(repository, FILE_NAME, force_download=True))
    except Exception as error:  # the hub's client passes on those of its HTTP library
        cause = type(error.__cause__ or error).__name__
        raise EmbedderError(
            f"Can't download the weights {repository} from huggingface.co ({cause}). "
            "Connect to the internet once and try again, or copy the Hugging Face cache folder "
            f"({huggingface_hub.constants.HF_HUB_CACHE}) from a computer that has them."
        ) from error


def _checked(path: str) -> Weights:
    with safe_open(path, "numpy"), Path(path).open("rb") as file:
        return Weights(Path(path), hashlib.file_digest(file, "sha256").hexdigest())
