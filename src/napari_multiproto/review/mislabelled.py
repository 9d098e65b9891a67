"""Finding supports that other strokes contradict.

By nearest neighbours, and not by prototypes: one wrong stroke gets a prototype of its own, which
would make all the right ones look wrong.
"""

import numpy as np
import torch

from ..prototypes.supports import spread_out
from ..threads import one_core

NEIGHBOURS = 10
MOST_WITNESSES = 4000
OWN_SHARE, RIVAL_SHARE = 0.1, 0.7
REMOTE = 1.25  # times the rival's own usual distance: beyond it, a support is a new look and no mistake


def rival_classes(points: np.ndarray, class_ids: np.ndarray, strokes: np.ndarray) -> np.ndarray:
    """For each support, the class that its neighbours in other strokes would give it instead, or 0."""
    witnesses = spread_out(len(points), MOST_WITNESSES)
    rivals, distances = np.zeros(len(points), int), np.full(len(points), np.nan)
    for stroke in np.unique(strokes):
        rows, others = strokes == stroke, witnesses[strokes[witnesses] != stroke]
        own = class_ids[rows][0]
        if not len(others):
            continue
        # A class with few other supports can't be expected to fill all the places.
        count = min(NEIGHBOURS, (class_ids[others] == own).sum() or len(others))
        with one_core():
            nearest = torch.cdist(torch.from_numpy(points[rows]), torch.from_numpy(points[others])).topk(
                count, largest=False
            )
        votes = torch.nn.functional.one_hot(torch.from_numpy(class_ids[others]).long(), 256).float()
        shares = votes[nearest.indices].mean(1).numpy()
        rivals[rows] = shares.argmax(1) * ((shares[:, own] <= OWN_SHARE) & (shares.max(1) >= RIVAL_SHARE))
        distances[rows] = nearest.values.mean(1).numpy()
    for rival in np.unique(rivals[rivals > 0]):
        rivals[(rivals == rival) & (distances > REMOTE * np.nanmedian(distances[class_ids == rival]))] = 0
    return rivals
