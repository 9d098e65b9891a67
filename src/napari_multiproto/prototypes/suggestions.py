"""Which patches are most worth a click.

With a handful of clicks, typical patches teach more than borderline ones. So each pick is the
patch that best stands for tissue that no support stands for yet, taking the classes in turn.
"""

from collections.abc import Mapping

import numpy as np
import torch

from ..threads import one_core
from .classifier import Classifier

HEAD_START = 2


def suggest(
    classifier: Classifier, vectors: np.ndarray, supports: Mapping[int, np.ndarray], count: int
) -> list[int]:
    """Indices into `vectors`, best first. `supports` are those from the same scanner, by class id."""
    predicted = classifier.classify(vectors).class_ids
    have = {class_id: len(supports.get(class_id, ())) for class_id in np.unique(predicted).tolist()}
    # A class with few supports goes first, but it may be rare, and must not crowd out the others.
    have = {class_id: min(known - min(have.values()), HEAD_START) for class_id, known in have.items()}
    chosen: list[int] = []
    with one_core():
        points = torch.from_numpy(classifier.metric.whiten(np.vstack([vectors, *supports.values()])))
        points, known = points[: len(vectors)], points[len(vectors) :]
        members = {class_id: np.flatnonzero(predicted == class_id) for class_id in have}
        apart = {class_id: torch.cdist(points[rows], points[rows]) for class_id, rows in members.items()}
        uncovered = {class_id: each.amax(1) + 1e-3 for class_id, each in apart.items()}
        for class_id, rows in members.items():
            if len(known):
                uncovered[class_id] = uncovered[class_id].minimum(torch.cdist(points[rows], known).amin(1))
        while have and len(chosen) < count:
            class_id = min(have, key=have.__getitem__)
            gains = (uncovered[class_id] - apart[class_id]).relu_().sum(1)
            best = int(gains.argmax())
            if gains[best] <= 0 or members[class_id][best] in chosen:
                del have[class_id]
                continue
            chosen.append(int(members[class_id][best]))
            uncovered[class_id] = uncovered[class_id].minimum(apart[class_id][best])
            have[class_id] += 1
    return chosen
