"""A network in training: one step, its averaged weights, and all that a checkpoint must hold."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ..embedding.bundle import Bundle
from ..embedding.device import Device
from ..embedding.network import Backbone
from ..embedding.sources import Source
from ..embedding.weights import State, weights_bytes
from ..errors import EmbedderError, is_out_of_memory
from .augmentation import change_colours
from .episodes import Score, cut_at_random, draw_episode, episode_loss, standardised
from .patch_set import PatchSet
from .recipes import CLASSIC, Recipe

EMBEDDED_AT_ONCE = 128
HEAD_RATE = 3e-3


class Network(nn.Module):
    """From RGB in [0, 1] to one vector a patch, with the classic baseline's linear layer beside it."""

    def __init__(self, backbone: Backbone, class_count: int | None) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Linear(sum(backbone.widths), class_count) if class_count else None
        for each in self.head.parameters() if self.head else ():
            nn.init.zeros_(each)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if (side := self.backbone.tile_px) and side != images.shape[2]:  # it will only ever see that size
            places = np.pad(np.arange(images.shape[2]), side, "symmetric")[
                side + (images.shape[2] - side) // 2 :
            ][:side]
            images = images[:, :, places][..., places]
        maps = self.backbone(self.backbone.normalised(255 * images.permute(0, 2, 3, 1)))
        return torch.cat([each.float().mean((2, 3)) for each in maps], 1)


class Learner:
    def __init__(self, source: Source, patches: PatchSet, recipe: Recipe, device: Device) -> None:
        self.patches, self.recipe, self._device = patches, recipe, device.torch_device
        self.encoder = replace(source.encoder.at(recipe.mpp), stages=recipe.stages or source.encoder.stages)
        class_count = len(patches.class_names) if recipe.loss == CLASSIC else None
        self.network = Network(Backbone(self.encoder, source.state()), class_count)
        self.network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.averaged = copy.deepcopy(self.network.requires_grad_(True)).requires_grad_(False).eval()
        self.best = copy.deepcopy(self.averaged)
        groups = [{"params": list(self.network.backbone.parameters()), "lr": recipe.rate}]
        groups += (
            [{"params": list(self.network.head.parameters()), "lr": HEAD_RATE}] if self.network.head else []
        )
        self._optimiser = torch.optim.Adam(groups, fused=self._device.type != "mps")
        self._dtype = device.training_dtype
        self._scaler = torch.GradScaler(self._device.type, enabled=self._dtype == torch.float16)

    def step(self, number: int, usable: np.ndarray, rank: int = 0, process_count: int = 1) -> Score:
        """Its randomness follows from the seed and the episode's number, so a resumed run is the same run."""
        recipe, rng = self.recipe, np.random.default_rng((self.recipe.seed, number, rank))
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        episode = draw_episode(self.patches, usable, recipe, rng)
        with _memory_advice():
            images = self._images(cut_at_random(self.patches.pixels[episode.rows], recipe.patch_px, rng))
            images = change_colours(images, recipe.mpp, generator) if recipe.augment else images
            with self._mixed_precision():
                features = self.network.train()(images)
            if self.network.head:
                logits = self.network.head(standardised(features) if recipe.standardise else features).cpu()
                truth = torch.from_numpy(self.patches.classes[episode.rows])
                loss, accuracy = (
                    functional.cross_entropy(logits, truth),
                    float((logits.argmax(1) == truth).float().mean()),
                )
            else:  # on the CPU, since k-means would wait for a GPU at every iteration
                loss, accuracy = episode_loss(features.cpu(), episode, recipe, generator)
            if not loss.isfinite():
                raise EmbedderError(
                    "Training has diverged. Start again in another folder, with a lower rate."
                )
            self._optimiser.zero_grad()
            self._scaler.scale(loss.to(self._device)).backward()
        if process_count > 1:
            _average(
                [each.grad for each in self.network.parameters() if each.grad is not None], process_count
            )
            _average([each for each in self.network.buffers() if each.is_floating_point()], process_count)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        with torch.no_grad():
            torch._foreach_lerp_(
                _floats(self.averaged),
                _floats(self.network),
                1 - min(recipe.averaging, number / (number + 5)),
            )
        return Score(loss.item(), accuracy)

    def embed(self, pixels: np.ndarray) -> torch.Tensor:
        """The middle of each patch, through the averaged weights."""
        start, parts = (pixels.shape[1] - self.recipe.patch_px) // 2, []
        middle = slice(start, start + self.recipe.patch_px)
        for first in range(0, len(pixels), EMBEDDED_AT_ONCE):
            with _memory_advice(), torch.no_grad(), self._mixed_precision():
                parts.append(
                    self.averaged(
                        self._images(pixels[first : first + EMBEDDED_AT_ONCE, middle, middle])
                    ).cpu()
                )
        return torch.cat(parts)

    def keep_as_best(self) -> None:
        self.best.load_state_dict(self.averaged.state_dict())

    def return_to_best(self) -> None:
        for each in (self.network, self.averaged):
            each.load_state_dict(self.best.state_dict())

    def bundle(self) -> Bundle:
        return Bundle.of(self.encoder, weights_bytes(self.averaged.backbone.network.state_dict()))

    def state(self) -> State:
        state = {
            f"{part}/{name}": each
            for part, network in self._networks.items()
            for name, each in network.state_dict().items()
        }
        for index, moments in self._optimiser.state_dict()["state"].items():
            state |= {f"adam/{index}/{name}": each for name, each in moments.items()}
        return {
            name: each.detach().cpu().clone(memory_format=torch.contiguous_format)
            for name, each in state.items()
        }

    def load(self, state: State) -> None:
        for part, network in self._networks.items():
            network.load_state_dict({name: state[f"{part}/{name}"] for name in network.state_dict()})
        parameters, moments = (
            [each for group in self._optimiser.param_groups for each in group["params"]],
            dict[int, State](),
        )
        for key in (each for each in state if each.startswith("adam/")):
            _, index, name = key.split("/")
            # The fused step takes the moments to be laid out as their parameter is.
            like = (
                state[key] if name == "step" else torch.empty_like(parameters[int(index)]).copy_(state[key])
            )
            moments.setdefault(int(index), {})[name] = like
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})

    @property
    def _networks(self) -> dict[str, Network]:
        return {"network": self.network, "averaged": self.averaged, "best": self.best}

    def _images(self, pixels: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(pixels).to(self._device).permute(0, 3, 1, 2).contiguous() / 255

    def _mixed_precision(self) -> AbstractContextManager[object]:
        return torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32)


def _floats(network: nn.Module) -> list[torch.Tensor]:
    return [each for each in (*network.parameters(), *network.buffers()) if each.is_floating_point()]


def _average(tensors: list[torch.Tensor], process_count: int) -> None:
    """Over the processes, in one message."""
    flat = torch.cat([each.flatten() for each in tensors])
    torch.distributed.all_reduce(flat)
    for each, mean in zip(
        tensors, flat.div_(process_count).split([each.numel() for each in tensors]), strict=True
    ):
        each.copy_(mean.view(each.shape))


@contextmanager
def _memory_advice() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise EmbedderError(
            "The GPU ran out of memory. Close other programs that use it and run this again, which "
            "resumes; or choose smaller patches or a smaller backbone."
        ) from error
