"""Files of weights: fetching them, and reading them without running anything in them."""

import logging
import pickle
from contextlib import suppress
from pathlib import Path

import huggingface_hub
import safetensors.torch
import torch
from huggingface_hub import errors
from safetensors import SafetensorError, safe_open

from ..errors import EmbedderError
from ..settings import cache_folder

log = logging.getLogger(__name__)

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")

State = dict[str, torch.Tensor]


def hub_file(repository: str, *names: str, notice: str = "") -> Path | None:
    """The first of `names` that a repository has. Once it is downloaded, the network is never asked again."""
    try:
        cached = [huggingface_hub.try_to_load_from_cache(repository, name) for name in names]
        for path in (Path(each) for each in cached if isinstance(each, str)):
            with suppress(SafetensorError):
                return _checked(path)
        if notice:
            log.warning("Downloading %s", notice)
        for name in names:
            with suppress(errors.RemoteEntryNotFoundError):
                return _checked(
                    Path(huggingface_hub.hf_hub_download(repository, name, force_download=any(cached)))
                )
    except Exception as error:  # the hub's client passes on those of its HTTP library
        raise EmbedderError(_download_advice(repository, error)) from error
    return None


def _download_advice(repository: str, error: BaseException) -> str:
    causes = (error, error.__cause__)
    if any(isinstance(each, errors.GatedRepoError) for each in causes):
        return f"{repository} is gated. {access_advice(repository)}"
    if any(isinstance(each, errors.RepositoryNotFoundError | errors.HFValidationError) for each in causes):
        return f"There is no public model {repository} on huggingface.co. Check the name."
    cause = type(error.__cause__ or error).__name__
    return (
        f"Can't download the weights {repository} from huggingface.co ({cause}). "
        "Connect to the internet once and try again, or copy the Hugging Face cache folder "
        f"({huggingface_hub.constants.HF_HUB_CACHE}) from a computer that has them."
    )


def access_advice(repository: str) -> str:
    return (
        f"Request access at https://huggingface.co/{repository}, and once it is granted, log in with "
        "`hf auth login` or set HF_TOKEN."
    )


def web_file(address: str, notice: str) -> Path:
    import pooch

    path = cache_folder() / "weights" / address.rpartition("/")[2]
    if not path.exists():
        log.warning("Downloading %s", notice)
        try:
            pooch.retrieve(address, None, path.name, path.parent)
        except OSError as error:
            raise EmbedderError(
                f"Can't download {address} ({type(error).__name__}). Check the connection and try again, or "
                f"save the file as {path} yourself."
            ) from error
    return path


def _checked(path: Path) -> Path:
    if path.suffix == ".safetensors":
        with safe_open(path, "numpy"):
            pass
    return path


def read_weights(source: Path | bytes) -> State:
    try:
        if isinstance(source, bytes):
            return safetensors.torch.load(source)
        if source.suffix == ".safetensors":
            return safetensors.torch.load_file(source)
        state = torch.load(source, "cpu", weights_only=True)  # refuses anything but tensors and plain values
        if not all(isinstance(each, torch.Tensor) for each in dict(state).values()):
            raise TypeError
    except (
        SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        OSError,
        TypeError,
        ValueError,
    ) as error:
        name = source if isinstance(source, Path) else "The embedder's file"
        raise EmbedderError(
            f"{name} is damaged, or holds more than weights. Fetch or train it again."
        ) from error
    return state


def weights_bytes(state: State) -> bytes:
    """In half precision, which is all that running a network uses. A variance can overflow it."""
    halved = {name: each.half() if each.ndim > 1 else each for name, each in state.items()}
    return safetensors.torch.save({name: each.detach().cpu().contiguous() for name, each in halved.items()})
