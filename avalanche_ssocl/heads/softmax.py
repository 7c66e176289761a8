"""Online softmax with replay (Gallardo et al. 2021)."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avalanche_ssocl.buffers import ClassBalancedStore
from avalanche_ssocl.heads.base import OnlineHead
from avalanche_ssocl.runtime.checks import at_least
from avalanche_ssocl.runtime.tensors import all_finite

# These are Gallardo et al.'s settings.
MEM_SIZE = 735_000
REPLAY = 50
LR = 0.1


class OnlineSoftmax(OnlineHead):
    """A linear layer that takes one SGD step on each new sample and ``replay`` stored ones.

    A step is far too small for a GPU or for autograd, so it runs on the CPU with the gradient
    written out. ``weight`` has a column for each class, and the bias as its last row.
    """

    saved = ("weight", "velocity", "store")

    def __init__(
        self,
        mem_size: int = MEM_SIZE,
        replay: int = REPLAY,
        lr: float = LR,
        momentum: float = 0.9,
        weight_decay: float = 1e-5,
        seed: int = 0,
    ) -> None:
        super().__init__()
        at_least(0, replay=replay, lr=lr)
        self.replay, self.lr, self.momentum, self.weight_decay = replay, lr, momentum, weight_decay
        self.store = ClassBalancedStore(mem_size, seed)
        self.weight = self.velocity = torch.zeros(0)

    def learn(self, features: Tensor, labels: Tensor) -> None:
        self.check(features, labels)
        samples = F.pad(features.detach().float(), (0, 1), value=1).cpu()
        if not self.rows:
            self.weight = self.velocity = samples[:0].T
        block = torch.empty(self.replay + 1, samples.shape[1])
        x, places = block.numpy(), np.arange(self.replay + 1)
        for sample, label in zip(samples.numpy(), labels.tolist(), strict=True):
            row = self.row_of(label)
            if row == self.weight.shape[1]:
                self.weight, self.velocity = (
                    F.pad(t, (0, 1)) for t in (self.weight, self.velocity)
                )
            slots = self.store.draw(self.replay)
            n = len(slots)
            if n:
                self.store.rows.take(slots, axis=0, out=x[:n], mode="clip")
            x[n] = sample
            batch = block[: n + 1]
            error = torch.mm(batch, self.weight).softmax(dim=1)
            error.numpy()[places[:n], self.store.classes[slots]] -= 1
            error.numpy()[n, row] -= 1
            self.velocity.addmm_(batch.T, error, beta=self.momentum, alpha=1 / (n + 1))
            self.velocity.add_(self.weight, alpha=self.weight_decay)
            self.weight.sub_(self.velocity, alpha=self.lr)
            self.store.add(sample, row)
        if not all_finite([self.weight]):
            raise FloatingPointError("online softmax diverged: lower the learning rate")

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        return [(self.weight[:-1].T, self.weight[-1])]

    def stored_counts(self) -> list[int]:
        return self.store.counts.tolist()

    def row_scores(self, features: Tensor) -> Tensor:
        weight = self.weight.to(features.device)
        return torch.addmm(weight[-1], features.float(), weight[:-1])
