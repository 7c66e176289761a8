"""Making a classifier's confidence mean what it says, by temperature scaling (Guo et al. 2017)."""

import torch
import torch.nn.functional as F
from torch import Tensor

BINS = 15
_CANDIDATES = torch.logspace(-3, 2, 151)
"""The temperatures that are tried, as multiples of the logits' spread."""


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The divisor of ``(n, classes)`` held-out logits that makes their confidences most likely.

    Only whether the first guess was right counts. As in Platt scaling, one imagined miss and one
    imagined hit keep a few easy images from giving certainty.
    """
    right = (logits.argmax(dim=1) == labels).double()
    target = (right * len(right) + 1) / (len(right) + 2)
    temperatures = _CANDIDATES * max(float(logits.std(dim=1).nan_to_num().mean()), 1e-12)
    losses = [
        F.binary_cross_entropy((logits.double() / t).softmax(dim=1).amax(dim=1), target)
        for t in temperatures.tolist()
    ]
    return float(temperatures[torch.stack(losses).argmin()])


def calibration_error(confidence: Tensor, right: Tensor) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, over bins."""
    bins = (confidence * BINS).long().clamp(max=BINS - 1)
    gaps = torch.zeros(BINS).index_add_(0, bins, (confidence - right.float()).float())
    return float(gaps.abs().sum() / len(confidence))
