"""The offline linear probes: softmax regression on frozen ``(n, dim)`` features."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avalanche_ssocl.runtime.checks import at_least
from avalanche_ssocl.runtime.device import in_float64

PENALTIES = (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
"""The weight penalties that are tried, on standardised features, until one does worse."""
FEW_IMAGES_PENALTY = 1e-2
"""For classes that are too small to leave any image out."""
VALIDATION_SHARE = 5
"""One training image in so many chooses the penalty."""

# These are Cignoni et al.'s.
ADAM_LR = 0.05
ADAM_LEAST_LR = 1e-4
ADAM_EPOCHS = 100
ADAM_PATIENCE = 5
ADAM_SLOWDOWN = 3

_ITERATIONS = 200
_TOLERANCE = 1e-5
_BLOCK_VALUES = 2**24
_BATCH = 256


class _Regression:
    """Penalised softmax regression on features that lie along their principal axes."""

    def __init__(self, features: Tensor, variances: Tensor, n_classes: int) -> None:
        self.features = features
        self.variances = variances
        self.weight = features.new_zeros(features.shape[1], n_classes)
        self.bias = features.new_zeros(n_classes)

    def logits(self, rows: Tensor) -> Tensor:
        return torch.addmm(self.bias, self.features[rows], self.weight)

    def solve(self, rows: Tensor, labels: Tensor, penalty: float) -> None:
        """Minimise the mean cross-entropy plus ``penalty / 2`` times the squared weights."""
        # L-BFGS works on weights divided by these, which gives every axis a like curvature.
        n_classes = len(self.bias)
        scales = (self.variances / n_classes + penalty).rsqrt()[:, None]
        bias_scale = n_classes**0.5
        weight = (self.weight / scales).requires_grad_()
        bias = (self.bias / bias_scale).requires_grad_()
        optimizer = torch.optim.LBFGS(
            [weight, bias],
            max_iter=_ITERATIONS,
            tolerance_change=_TOLERANCE,
            history_size=10,
            line_search_fn="strong_wolfe",
        )
        block = max(1, _BLOCK_VALUES // max(self.weight.shape))

        def objective() -> Tensor:
            optimizer.zero_grad()
            total = penalty / 2 * (weight * scales).square().sum()
            total.backward()
            for part in rows.split(block):
                logits = torch.addmm(bias * bias_scale, self.features[part], weight * scales)
                loss = F.cross_entropy(logits, labels[part], reduction="sum") / len(rows)
                loss.backward()
                total = total.detach() + loss.detach()
            return total

        optimizer.step(objective)
        self.weight = weight.detach() * scales
        self.bias = bias.detach() * bias_scale


def _choose_penalty(model: _Regression, labels: Tensor) -> float:
    """The penalty with the least loss on some training images that are left out."""
    by_class = labels.argsort(stable=True)
    # Each class's last images are left out together, since neighbouring frames are alike.
    ordered = labels[by_class]
    place = torch.arange(len(labels), device=labels.device) - torch.searchsorted(ordered, ordered)
    sizes = labels.bincount()[ordered]
    left_out = place >= sizes - sizes // VALIDATION_SHARE
    if not left_out.any():
        return FEW_IMAGES_PENALTY
    fitted, checked = by_class[~left_out], by_class[left_out]
    best, least = PENALTIES[0], torch.inf
    for penalty in PENALTIES:
        model.solve(fitted, labels, penalty)
        loss = F.cross_entropy(model.logits(checked), labels[checked]).item()
        if loss >= least:
            break
        best, least = penalty, loss
    return best


def solve_linear_probe(
    features: Tensor, labels: Tensor, n_classes: int, penalty: float | None = None
) -> nn.Linear:
    """Softmax regression solved to convergence, whatever the scale of the features.

    Each feature is standardised. By default the ``penalty`` on the weights is chosen from
    `PENALTIES` with the training images alone.
    """
    mean = features.mean(dim=0)
    spread = features.std(dim=0, correction=0)
    spread = torch.where(spread > 1e-6 * spread.max(), spread, torch.inf)  # Constants drop out.
    standard = (features - mean) / spread
    variances, axes = torch.linalg.eigh(in_float64(standard.T @ standard / len(standard)))
    variances = variances.clamp(min=0).float().to(features.device)
    axes = axes.float().to(features.device)
    model = _Regression(standard @ axes, variances, n_classes)
    if penalty is None:
        penalty = _choose_penalty(model, labels)
    model.solve(torch.arange(len(labels), device=labels.device), labels, penalty)

    weight = axes @ model.weight / spread[:, None]
    probe = nn.Linear(features.shape[1], n_classes, device=features.device).requires_grad_(False)
    probe.weight.copy_(weight.T)
    probe.bias.copy_(model.bias - mean @ weight)
    return probe


def fit_linear_probe(
    features: Tensor,
    labels: Tensor,
    n_classes: int,
    epochs: int = 100,
    lr: float = 0.1,
    weight_decay: float = 1e-5,
    milestones: tuple[float, ...] = (0.6, 0.8),
) -> nn.Linear:
    """Gallardo et al.'s probe: SGD in batches of 256. It underfits features of a small scale.

    The rate falls tenfold at each of the ``milestones``, given as shares of the epochs.
    """
    at_least(1, epochs=epochs)
    probe = nn.Linear(features.shape[1], n_classes, device=features.device)
    optimizer = torch.optim.SGD(probe.parameters(), lr, 0.9, weight_decay=weight_decay, fused=True)
    with torch.enable_grad():
        for epoch in range(epochs):
            drops = sum(epoch >= round(share * epochs) for share in milestones)
            optimizer.param_groups[0]["lr"] = lr * 0.1**drops
            for rows in torch.randperm(len(labels)).to(features.device).split(_BATCH):
                optimizer.zero_grad()
                F.cross_entropy(probe(features[rows]), labels[rows]).backward()
                optimizer.step()
    return probe.requires_grad_(False)


@torch.enable_grad()
def fit_validated_probe(
    train: tuple[Tensor, Tensor], validation: tuple[Tensor, Tensor], n_classes: int
) -> nn.Linear:
    """Cignoni et al.'s probe, on two pairs of features and labels: Adam in batches of 256.

    The rate falls whenever validation accuracy stalls, and the best epoch's weights are kept.
    """
    features, labels = train
    probe = nn.Linear(features.shape[1], n_classes, device=features.device)
    optimizer = torch.optim.Adam(probe.parameters(), ADAM_LR, fused=True)
    (group,) = optimizer.param_groups
    best, most_right, stalled = probe, -1, 0
    for _ in range(ADAM_EPOCHS):
        for rows in torch.randperm(len(labels)).to(features.device).split(_BATCH):
            optimizer.zero_grad()
            F.cross_entropy(probe(features[rows]), labels[rows]).backward()
            optimizer.step()
        right = int((probe(validation[0]).argmax(dim=1) == validation[1]).sum())
        stalled += 1
        if right > most_right:
            best, most_right, stalled = copy.deepcopy(probe), right, 0
        if stalled == ADAM_PATIENCE:
            group["lr"] /= ADAM_SLOWDOWN
            stalled = 0
        if group["lr"] < ADAM_LEAST_LR:
            break
    return best.requires_grad_(False)
