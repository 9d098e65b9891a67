"""From a ResNet's weights to an ONNX graph in 8-bit integers.

The graph is built in the same pass that measures each channel's range on a generated picture, so no
one's slides go into it.
"""

import platform
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from ..settings import SEED
from .presets import Encoder
from .weights import State

BLOCK_COUNTS = {"resnet18": (2, 2, 2), "resnet34": (3, 4, 6)}  # in the stages that have an integer form
FINEST_STRIDE = 8  # the first two stages are pooled to this inside the graph
HEADROOM, GREY = 1.3, 116
# Without VNNI, x86 adds pairs of products in 16 bits, which 8-bit weights would overflow.
WEIGHT_LEVELS = (
    126 if torch.cpu._is_vnni_supported() or platform.machine().lower() in ("arm64", "aarch64") else 63
)
PICTURE_PX, PICTURE_PANELS = 96, 12


class _Value(NamedTuple):
    """An output of the graph. A channel's real value is `step * (stored - zero)`."""

    name: str
    seen: torch.Tensor  # on the picture, in floats
    step: torch.Tensor
    zero: int = 0


class Quantiser:
    def __init__(self, state: State) -> None:
        self._state, self._nodes, self._constants = state, list[Any](), list[Any]()
        self._used = set[str]()

    def build(self, encoder: Encoder) -> bytes:
        """Raises KeyError if a layer has no weights, or weights have no layer."""
        from onnx import TensorProto, helper

        weight, bias = self._folded("conv1", "bn1")
        weight = weight / (255 * torch.tensor(encoder.std))[:, None, None]
        bias = bias + (weight * (GREY - 255 * torch.tensor(encoder.mean))[:, None, None]).sum((1, 2, 3))
        seen = _convolved(picture := _picture() - GREY, weight, bias, 2).relu()
        value = _Value(self._node("Transpose", "pixels", perm=(0, 3, 1, 2)), picture, torch.ones(3), GREY)
        stages = [value := self._conv(value, weight, bias, 2, seen)]
        name = self._node("MaxPool", value.name, kernel_shape=(3, 3), strides=(2, 2), pads=(1, 1, 1, 1))
        value = _Value(name, functional.max_pool2d(value.seen, 3, 2, 1), value.step)
        wanted = sorted(map(int, encoder.stages))
        for layer in range(1, wanted[-1] + 1):
            stages.append(value := self._layer(value, layer, BLOCK_COUNTS[encoder.architecture][layer - 1]))
        unused = (*(f"layer{each}." for each in range(wanted[-1] + 1, 5)), "fc.")
        if surplus := [each for each in self._state if not each.startswith((*self._used, *unused))]:
            raise KeyError(surplus[0])
        ports = []
        for index, each in ((index, stages[index]) for index in wanted):
            name = self._node("Transpose", self._pooled(each, FINEST_STRIDE >> index + 1), perm=(0, 2, 3, 1))
            name = self._node(
                "Mul", self._node("Cast", name, to=TensorProto.FLOAT), self._constant(each.step.numpy())
            )
            ports.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
        pixels = helper.make_tensor_value_info("pixels", TensorProto.UINT8, ["n", "y", "x", 12])
        graph = helper.make_graph(self._nodes, "resnet", [pixels], ports, self._constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=versions, ir_version=8).SerializeToString()

    def _layer(self, value: _Value, layer: int, block_count: int) -> _Value:
        """A layer's sums share one step for each channel, so floats go through all of it first."""
        seen, sums = value.seen, []
        for number in range(block_count):
            block, projects = f"layer{layer}.{number}", layer > 1 and not number
            stride = 2 if projects else 1
            inner = _convolved(seen, *self._folded(f"{block}.conv1", f"{block}.bn1"), stride).relu()
            branch = _convolved(inner, *self._folded(f"{block}.conv2", f"{block}.bn2"), 1)
            skip = (
                _convolved(seen, *self._folded(f"{block}.downsample.0", f"{block}.downsample.1"), 2)
                if projects
                else seen
            )
            sums.append((block, stride, inner, branch, skip, seen := (branch + skip).relu()))
        shape = _steps(torch.cat([each[-1] for each in sums])) if layer > 1 else value.step
        for block, stride, inner, branch, skip, seen in sums:
            first = self._conv(value, *self._folded(f"{block}.conv1", f"{block}.bn1"), stride, inner)
            added = self._conv(first, *self._folded(f"{block}.conv2", f"{block}.bn2"), 1, branch, shape)
            if stride > 1:
                value = self._conv(
                    value, *self._folded(f"{block}.downsample.0", f"{block}.downsample.1"), 2, skip, shape
                )
            step = shape * _coarse((seen.amax((0, 2, 3)) / shape).max() * HEADROOM / 255)
            terms = [
                part
                for each in (added, value)
                for part in (each.name, *self._scale(each.step[0] / step[0], each.zero))
            ]
            value = _Value(
                self._node("QLinearAdd", *terms, *self._scale(1, 0), domain="com.microsoft"), seen, step
            )
        return value

    def _conv(
        self,
        value: _Value,
        weight: torch.Tensor,
        bias: torch.Tensor,
        stride: int,
        seen: torch.Tensor,
        shape: torch.Tensor | None = None,
    ) -> _Value:
        """A rectified output has steps of its own. Any other's are a multiple of `shape`, to be added."""
        if shape is None:
            step, zero = _steps(seen), 0
        else:
            low, high = (float(each) * HEADROOM for each in (seen / shape[:, None, None]).aminmax())
            # Below minus the most that the other term can be, the sum is rectified to zero anyway.
            low, high = max(min(low, 0), -255), max(high, 1)
            step, zero = shape * _coarse(torch.tensor((high - low) / 255)), round(255 * low / (low - high))
        weight, bias = weight * value.step[:, None, None] / step[:, None, None, None], bias / step
        unit = (weight.abs().amax((1, 2, 3)) / WEIGHT_LEVELS).clamp_min(bias.abs() / 2**24).clamp_min(1e-9)
        exact = weight / unit[:, None, None, None]
        levels = _rounded(exact)
        # What rounding the weights adds on average is taken off the bias.
        usual = value.seen.mean((0, 2, 3)) / value.step
        bias = (bias / unit - ((levels - exact).sum((2, 3)) * usual).sum(1)).round()
        pads = (weight.shape[-1] // 2,) * 4
        if weight.shape[-1] == 7:  # the stem
            squares = functional.pad(levels, (1, 0, 1, 0)).view(-1, 3, 4, 2, 4, 2)
            levels, stride, pads = squares.permute(0, 3, 5, 1, 2, 4).flatten(1, 3), 1, (2, 2, 1, 1)
        name = self._node(
            "QLinearConv",
            value.name,
            *self._scale(1, value.zero),
            *map(self._constant, (levels.to(torch.int8).numpy(), unit.numpy(), np.zeros(len(unit), np.int8))),
            *self._scale(1, zero),
            self._constant(bias.int().numpy()),
            kernel_shape=levels.shape[2:],
            strides=(stride, stride),
            pads=pads,
        )
        return _Value(name, seen, step, zero)

    def _pooled(self, value: _Value, side: int) -> str:
        """As a convolution, which is several times faster than the runtime's own pooling."""
        if side < 2:
            return value.name
        ones = np.ones((len(value.step), 1, side, side), np.int8)
        weights = map(self._constant, (ones, np.array(side**-2, np.float32), np.zeros((), np.int8)))
        options = {"kernel_shape": (side, side), "strides": (side, side), "group": len(ones)}
        return self._node(
            "QLinearConv", value.name, *self._scale(1, 0), *weights, *self._scale(1, 0), **options
        )

    def _folded(self, conv: str, norm: str) -> tuple[torch.Tensor, torch.Tensor]:
        self._used |= {f"{conv}.weight", f"{norm}."}
        gain, shift, mean, variance = (
            self._state[f"{norm}.{each}"].float()
            for each in ("weight", "bias", "running_mean", "running_var")
        )
        gain = gain / (variance + 1e-5).sqrt()
        return self._state[f"{conv}.weight"].float() * gain[:, None, None, None], shift - mean * gain

    def _scale(self, step: Any, zero: int) -> tuple[str, str]:
        return self._constant(np.array(float(step), np.float32)), self._constant(np.array(zero, np.uint8))

    def _constant(self, array: Any) -> str:
        from onnx import numpy_helper

        self._constants.append(numpy_helper.from_array(array, name := f"constant{len(self._constants)}"))
        return name

    def _node(self, kind: str, *inputs: str, **options: Any) -> str:
        from onnx import helper

        self._nodes.append(helper.make_node(kind, inputs, [name := f"value{len(self._nodes)}"], **options))
        return name


def _convolved(maps: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, stride: int) -> torch.Tensor:
    return functional.conv2d(maps, weight, bias, stride, weight.shape[-1] // 2)


def _rounded(exact: torch.Tensor) -> torch.Tensor:
    """Neighbouring pixels are alike, so a weight's rounding error is passed on to the next in its kernel."""
    totals = exact.flatten(2).cumsum(2).round()
    return totals.diff(dim=2, prepend=torch.zeros_like(totals[..., :1])).view(exact.shape)


def _steps(seen: torch.Tensor) -> torch.Tensor:
    """A channel that the picture hardly stirs may still respond to tissue."""
    highest = seen.amax((0, 2, 3))
    return _coarse(highest.clamp_min(highest.median() * 0.75).clamp_min(1e-6) * HEADROOM / 255)


def _coarse(steps: torch.Tensor) -> torch.Tensor:
    """Rounded up to a few values an octave, so that a processor's last digits don't change the graph."""
    return (steps.log2() * 8).ceil().div(8).exp2()


def _picture() -> torch.Tensor:
    """Panels of nuclei, fibres and gaps in various stains, sharper and bolder than any slide."""
    rng, panels = np.random.default_rng(SEED), []

    def field(down: float, across: float) -> np.ndarray:
        noise = rng.standard_normal((int(PICTURE_PX / down) + 1, int(PICTURE_PX / across) + 1), np.float32)
        return np.asarray(Image.fromarray(noise).resize((PICTURE_PX, PICTURE_PX), Image.Resampling.BICUBIC))

    for number, size in enumerate(np.geomspace(2, 12, PICTURE_PANELS)):
        stains = np.array([[0.65, 0.75, 0.3], [0.1, 0.8, 0.3]]) * rng.uniform(0.4, 1.7, (2, 3))
        stains = stains if number % 2 else np.roll(stains, number // 2, 1)  # brown, green and blue ones too
        fibres = field(*rng.permutation([size / 1.5, size * 3])).clip(0, 1.2)
        amounts = np.dstack([(3 * field(size, size) - 1.5).clip(0, 2.5), fibres + 0.15 * field(1.5, 1.5)])
        panels.append(245 * np.exp(-(amounts * (field(30, 30) > -0.7)[..., None]).clip(0) @ stains))
    return torch.from_numpy(np.array(panels, np.float32).round()).permute(0, 3, 1, 2)
