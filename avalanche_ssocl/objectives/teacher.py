"""A slowly moving copy of the network, which gives targets."""

import copy

import torch
from lightly.models.utils import update_momentum
from torch import nn

from avalanche_ssocl.models import Encoder
from avalanche_ssocl.runtime.checks import at_least, at_most


class MomentumTeacher(nn.Module):
    """Copies of an encoder and its projection head, whose weights trail theirs.

    As in Lightly, only parameters are averaged: batch norm keeps its own statistics.

    Args:
        momentum: The share of its own weights that the teacher keeps at each `follow`.
    """

    def __init__(self, encoder: Encoder, head: nn.Module, momentum: float) -> None:
        super().__init__()
        at_least(0, momentum=momentum)
        at_most(1, momentum=momentum)
        self.encoder = encoder.frozen_copy().train()
        self.head = copy.deepcopy(head).requires_grad_(False)
        self.momentum = momentum

    @torch.no_grad()
    def follow(self, encoder: Encoder, head: nn.Module) -> None:
        """Move towards the student. Call it from `Objective.after_step`."""
        update_momentum(encoder, self.encoder, self.momentum)
        update_momentum(head, self.head, self.momentum)
