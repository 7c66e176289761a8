"""SCALE's two losses (Yu et al. 2023)."""

import torch
from torch import Tensor, nn

from avalanche_ssocl.runtime.device import autocast
from avalanche_ssocl.runtime.tensors import unit

TEMPERATURE = 0.1
THRESHOLD = 0.1
_BASE_TEMPERATURE = 0.07
"""The authors' code scales the loss by the temperature over this."""
# Finite, so that a batch of one, whose rows hold only the diagonal, gives no NaN.
_EXCLUDED = -1e9


def _logits(left: Tensor, right: Tensor, temperature: float) -> Tensor:
    """Pairwise cosines over ``temperature``, without the diagonal."""
    with autocast(left.device, "float32"):
        logits = unit(left) @ unit(right).mT / temperature
    diagonal = torch.eye(logits.shape[-1], dtype=torch.bool, device=logits.device)
    return logits.masked_fill(diagonal, _EXCLUDED)


class PseudoSupervisedLoss(nn.Module):
    """Supervised contrastive loss, in which similar stream images count as positives.

    Args:
        temperature: For both the similarities and the contrast.
        threshold: How far from the mean similarity towards the largest a pair must lie. The
            authors use 0.1, and 0.3 on shuffled streams.
    """

    def __init__(self, temperature: float = TEMPERATURE, threshold: float = THRESHOLD) -> None:
        super().__init__()
        self.temperature, self.threshold = temperature, threshold

    @torch.no_grad()
    def positives(self, h: Tensor, n_stream: int) -> Tensor:
        """A ``(batch, batch)`` mask of positive pairs. The reference leaves ``h`` unnormalised."""
        batch = h.shape[1]
        logits = _logits(h[:, None], h[None], self.temperature / 2)
        similarity = (logits.softmax(dim=2) + logits.softmax(dim=3)).mean(dim=(0, 1)) / 2
        mean = similarity.sum() / max(batch * (batch - 1), 1)
        similar = similarity > mean + self.threshold * (similarity.max() - mean)
        similar[n_stream:] = similar[:, n_stream:] = False
        return similar.fill_diagonal_(True)

    def forward(self, z: Tensor, h: Tensor, n_stream: int) -> Tensor:
        """Take ``(2, batch, dim)`` projections and backbone features, stream images first."""
        views, batch, _ = z.shape
        positive = self.positives(h, n_stream).repeat(views, views).fill_diagonal_(False)
        log_p = _logits(z.flatten(0, 1), z.flatten(0, 1), self.temperature).log_softmax(dim=1)
        per_anchor = -(log_p * positive).sum(dim=1) / positive.sum(dim=1)
        return (
            per_anchor.view(views, batch)[:, :n_stream].mean()
            * self.temperature
            / _BASE_TEMPERATURE
        )


class ForgettingLoss(nn.Module):
    """Cross-entropy between a teacher's and the student's similarities within a batch."""

    def __init__(self, temperature: float = 0.1, teacher_temperature: float = 0.01) -> None:
        super().__init__()
        self.temperature, self.teacher_temperature = temperature, teacher_temperature

    def forward(self, student: Tensor, teacher: Tensor) -> Tensor:
        """Take two ``(batch, dim)`` tensors. The reference does not detach the teacher; we do."""
        target = _logits(teacher, teacher, self.teacher_temperature).detach().softmax(dim=1)
        log_q = _logits(student, student, self.temperature).log_softmax(dim=1)
        return -(target * log_q).sum(dim=1).mean()
