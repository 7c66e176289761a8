"""Weighted k-nearest-neighbour voting."""

import torch
from torch import Tensor

from avalanche_ssocl.runtime.device import autocast
from avalanche_ssocl.runtime.tensors import unit

# These are the defaults of Imai et al.'s 2025 code.
K = 20
TEMPERATURE = 0.07
_BLOCK_VALUES = 2**25
_GROUP = 32


def _top(cosines: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Exactly ``topk`` along rows. The best k lie in the k column groups with the best maxima."""
    size = cosines.shape[1]
    groups = size // _GROUP
    if groups < 4 * k:
        return cosines.topk(k)
    maxima = cosines[:, : groups * _GROUP].unflatten(1, (_GROUP, groups)).amax(dim=1)
    members = torch.arange(_GROUP, device=cosines.device) * groups
    candidates = (maxima.topk(k, sorted=False).indices[:, :, None] + members).flatten(1)
    ungrouped = torch.arange(groups * _GROUP, size, device=cosines.device)
    candidates = torch.cat([candidates, ungrouped.expand(len(cosines), -1)], dim=1)
    values, places = cosines.gather(1, candidates).topk(k)
    return values, candidates.gather(1, places)


def nearest(queries: Tensor, bank: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The cosines and rows of each query's ``k`` nearest in a ``bank`` of unit vectors."""
    rows = max(1, min(len(queries), _BLOCK_VALUES // len(bank)))
    block = bank.new_empty(rows, len(bank))
    with autocast(bank.device, "float32"):
        found = [
            _top(torch.mm(unit(part), bank.T, out=block[: len(part)]), min(k, len(bank)))
            for part in queries.detach().split(rows)
        ]
    return torch.cat([values for values, _ in found]), torch.cat([places for _, places in found])


def knn_scores(
    queries: Tensor,
    bank: Tensor,
    labels: Tensor,
    n_classes: int,
    k: int = K,
    temperature: float = TEMPERATURE,
) -> Tensor:
    """Each class's share of the vote, ``(queries, n_classes)``. ``bank`` holds unit vectors.

    >>> bank, labels = torch.eye(2), torch.tensor([0, 1])
    >>> knn_scores(torch.tensor([[0.1, 3.0]]), bank, labels, 2).argmax(dim=1)
    tensor([1])
    """
    cosines, rows = nearest(queries, bank, k)
    votes = (cosines / temperature).softmax(dim=1)
    return votes.new_zeros(len(queries), n_classes).scatter_add_(1, labels[rows], votes)
