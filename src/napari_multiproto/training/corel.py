"""The k-means step and the multi-prototype COREL loss of Deuschel et al. (algorithm 1, equations 1 to 3)."""

import torch
from torch.nn import functional

ATTRACTION, SHARPNESS = 0.5, 0.5  # the paper's lambda and gamma
MOST_ITERATIONS = 20


def squared_distances(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    return (points[:, None] - centres).square().sum(2)


def k_means(supports: torch.Tensor, k: int, generator: torch.Generator) -> torch.Tensor:
    """Up to `k` centres. The assignment is a constant, and the gradient flows through the means."""
    with torch.no_grad():
        centres, members = supports[torch.randperm(len(supports), generator=generator)[:k]], None
        for _ in range(MOST_ITERATIONS):
            nearest = functional.one_hot(squared_distances(supports, centres).argmin(1)).T.to(supports)
            nearest = nearest[nearest.any(1)]
            if members is not None and torch.equal(members, nearest):
                break
            members = nearest
            centres = members @ supports / members.sum(1, keepdim=True)
    assert members is not None
    return members @ supports / members.sum(1, keepdim=True)


def class_distances(
    supports: torch.Tensor, classes: torch.Tensor, queries: torch.Tensor, k: int, generator: torch.Generator
) -> torch.Tensor:
    """Squared, from each query to the nearest prototype of each class, as (queries, classes)."""
    prototypes = (k_means(supports[classes == each], k, generator) for each in range(int(classes.max()) + 1))
    return torch.stack([squared_distances(queries, each).amin(1) for each in prototypes], 1)


def corel_loss(
    distances: torch.Tensor, classes: torch.Tensor, attraction: float = ATTRACTION
) -> torch.Tensor:
    """The mean over the queries, where the paper sums: Adam doesn't tell them apart."""
    attractive = SHARPNESS * distances.gather(1, classes[:, None])[:, 0]
    repulsive = (-SHARPNESS * distances).logsumexp(1)
    return (attraction * attractive + (1 - attraction) * repulsive).mean()
