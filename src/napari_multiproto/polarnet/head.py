"""The 1 x 1 convolution of the default PolarNet. It starts as the prototypes, and is then trained."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from ..embedding.network import load_torch_compiler
from ..prototypes.classifier import by_class, soft_class_scores
from ..prototypes.fitting import Metric, Prototypes, Summaries, fit_prototypes, pooled_context
from ..threads import one_core
from .sites import COLOUR_FEATURES

COLOUR_WEIGHT = 3.0  # against 1 for each of the embedder's stages, in standard deviations summed in squares
CLASS_GAP = 3.0  # the score by which a class's mean beats the other classes, before training
STEPS, PULL_TO_PROTOTYPES = 10, 1e-3


def feature_scales(classes: Summaries, stage_widths: Sequence[int]) -> np.ndarray:
    """Z-scores, but with each stage weighing the same: the deepest has the most and coarsest features."""
    deviations = np.sqrt(pooled_context([each.context for each in classes.values()])[1])
    *stages, colour = np.split(deviations, np.cumsum(stage_widths))
    scales = [(each + 0.1 * each.mean() + 1e-4) * np.sqrt(len(each)) for each in stages]
    scales.append((colour + 0.3 * colour.mean() + 1e-4) * np.sqrt(COLOUR_FEATURES) / COLOUR_WEIGHT**0.5)
    return (np.concatenate(scales) / np.sqrt(len(deviations) / len(scales))).astype(np.float32)


def fit_head(classes: Summaries, metric: Metric) -> tuple[Prototypes, np.ndarray]:
    """The head, and its loss and balanced accuracy at each step."""
    start = fit_prototypes(classes, metric)
    with one_core():
        weights, offsets = torch.from_numpy(start.weights), torch.from_numpy(start.offsets)
        means = torch.from_numpy(np.stack([each.mean for each in classes.values()]))
        at_means = torch.stack(
            [each.amax(0) for each in by_class(torch.addmm(offsets, means, weights).T, start.class_ids)]
        )
        gap = (at_means.diag() - at_means).sum() / (len(means) * (len(means) - 1))
        weights, offsets = (each * CLASS_GAP / gap.clamp_min(1e-6) for each in (weights, offsets))

        supports = torch.from_numpy(np.vstack([each.supports for each in classes.values()])).float()
        counts = torch.tensor([len(each.supports) for each in classes.values()])
        centre, scale = means.mean(0), torch.from_numpy(metric.spread)
        scale = scale * ((supports - centre) / scale).norm(dim=1).mean().clamp_min(1e-6)
        inputs = functional.pad((supports - centre) / scale, (0, 1), value=1.0)
        change, history = _train(torch.addmm(offsets, supports, weights), inputs, counts, start.class_ids)
        learned = change[:-1] / scale[:, None]
        head = Prototypes(
            start.class_ids, (weights + learned).numpy(), (offsets + change[-1] - centre @ learned).numpy()
        )
    return head, history


def _train(
    first_scores: torch.Tensor, inputs: torch.Tensor, counts: torch.Tensor, class_ids: np.ndarray
) -> tuple[torch.Tensor, np.ndarray]:
    """The change to the weights that lowers the cross-entropy, every class counting the same."""
    targets, share = (
        torch.repeat_interleave(counts),
        torch.repeat_interleave(1 / counts / len(counts), counts),
    )
    change, history = torch.zeros(inputs.shape[1], len(class_ids), requires_grad=True), []
    load_torch_compiler()
    optimiser = torch.optim.LBFGS([change], max_iter=STEPS, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        scores = soft_class_scores(torch.addmm(first_scores, inputs, change).T, class_ids).T
        error = functional.cross_entropy(scores, targets, reduction="none") @ share
        history.append((error.item(), share[scores.argmax(1) == targets].sum().item()))
        total = error + PULL_TO_PROTOTYPES * change.square().sum()
        total.backward()
        return total.detach()

    optimiser.step(loss)
    return change.detach(), np.array(history, np.float32)
