"""The offline linear probe."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avalanche_ssocl.runtime.checks import at_least


def fit_linear_probe(
    features: Tensor,
    labels: Tensor,
    n_classes: int,
    epochs: int = 100,
    lr: float = 0.1,
    weight_decay: float = 1e-5,
    milestones: tuple[float, ...] = (0.6, 0.8),
) -> nn.Linear:
    """Softmax regression as in Gallardo et al.: SGD in batches of 256.

    The rate falls tenfold at each of the ``milestones``, given as shares of the epochs.
    """
    at_least(1, epochs=epochs)
    probe = nn.Linear(features.shape[1], n_classes, device=features.device)
    optimizer = torch.optim.SGD(probe.parameters(), lr, 0.9, weight_decay=weight_decay, fused=True)
    with torch.enable_grad():
        for epoch in range(epochs):
            drops = sum(epoch >= round(share * epochs) for share in milestones)
            optimizer.param_groups[0]["lr"] = lr * 0.1**drops
            for rows in torch.randperm(len(labels)).to(features.device).split(256):
                optimizer.zero_grad()
                F.cross_entropy(probe(features[rows]), labels[rows]).backward()
                optimizer.step()
    return probe.requires_grad_(False)
