"""REMIND (Hayes et al. 2020)."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avalanche_ssocl.buffers import ClassBalancedStore, ReservoirBuffer
from avalanche_ssocl.heads.base import Batches, OnlineHead, with_rows
from avalanche_ssocl.heads.quantiser import Quantiser
from avalanche_ssocl.models.features import evaluating
from avalanche_ssocl.models.stages import pooled
from avalanche_ssocl.optim import UpdateGuard
from avalanche_ssocl.optim.lars import momentum_step
from avalanche_ssocl.runtime.checks import at_least
from avalanche_ssocl.runtime.device import autocast
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.views import geometry

FIT_POSITIONS = 256 * 256
"""faiss uses at most 256 points for each centroid."""
RATE_DECAY = 0.01 ** (1 / 13)


def crop_operators(count: int, shape: torch.Size) -> Tensor:
    """Random resized crops of a feature map, as ``(count, positions, positions)`` matrices."""
    uniform = torch.rand(count, geometry.CROP_DRAWS)
    corner, extent = geometry.crop_boxes(uniform, shape, (2 / 7, 1.0), (3 / 4, 4 / 3))
    rows, columns = (
        geometry.resize_matrices(corner[:, i], extent[:, i], shape[i], shape[i]) for i in (0, 1)
    )
    # The Kronecker product, arranged so that the innermost axis is long.
    rows, columns = rows.repeat_interleave(shape[1], dim=2), columns.repeat(1, 1, shape[0])
    return (rows[:, :, None] * columns[:, None]).flatten(1, 2)


class REMIND(OnlineHead):
    """Trains a network's last layers on each new feature map and on replayed, compressed ones.

    Args:
        top: The trainable layers, from feature maps to features.
        replay: Mixed pairs in each step; twice as many maps are drawn.
        lr: Each class's first rate. It falls by 30% with every 100 of that class's samples.
        prefix: Without base classes, the quantiser is fitted on this many first samples, which
            are held until then, within ``mem_size``, and learned afterwards in order.
    """

    feature_axes = 3
    saved = (
        "top",
        "quantiser",
        "store",
        "guard",
        "classifier",
        "momenta",
        "learned",
        "base_rows",
        "held",
    )

    def __init__(
        self,
        top: nn.Module,
        mem_size: int = 959_665,
        replay: int = 50,
        lr: float = 0.1,
        prefix: int = 256,
        precision: str = "float32",
        seed: int = 0,
    ) -> None:
        super().__init__()
        at_least(1, prefix=prefix, replay=replay)
        self.top = top.requires_grad_(True)
        self.replay, self.lr, self.prefix = replay, lr, min(prefix, mem_size)
        self.precision, self.seed = precision, seed
        self.quantiser = Quantiser()
        self.store = ClassBalancedStore(mem_size, seed)
        self.guard = UpdateGuard()
        self.classifier = torch.zeros(0)
        self.momenta: list[Tensor] = []
        self.learned: list[int] = []
        self.base_rows = 0
        self.held: list[tuple[Tensor, Tensor]] = []
        self._rehearsed: REMIND | None = None

    def fit_base(self, batches: Batches) -> None:
        """Fit the quantiser on a uniform sample of the base maps, and store all their codes."""
        sample = None
        with seeded(self.seed, "base"):
            for maps, labels in batches():
                self.check(maps, labels)
                if sample is None:
                    sample = ReservoirBuffer(-(-FIT_POSITIONS // maps[0, 0].numel()))
                sample.add([maps])
                sample.evict(pooled)
        assert sample is not None
        self.quantiser.fit(sample.images, self.seed)
        for maps, labels in batches():
            for codes, label in zip(
                self.quantiser.encode(maps).cpu(), labels.tolist(), strict=True
            ):
                self.store.add(codes.numpy(), self.row_of(label))
        self.base_rows = len(self.rows)

    def learn(self, features: Tensor, labels: Tensor) -> None:
        self.check(features, labels)
        self._rehearsed = None
        if self.quantiser.fitted:
            for codes, label in zip(self.quantiser.encode(features), labels.tolist(), strict=True):
                with seeded(self.seed, "step", sum(self.learned)):
                    self._step(codes, self.row_of(label))
            return
        self.held.append((features.detach().cpu().clone(), labels.cpu().clone()))
        if sum(len(labels) for _, labels in self.held) >= self.prefix:
            self._release(features.device)

    def _release(self, device: torch.device) -> None:
        maps, labels = (torch.cat(column) for column in zip(*self.held, strict=True))
        self.quantiser.fit(maps[: self.prefix], self.seed)
        self.held = []
        self.learn(maps.to(device), labels)

    def _logits(self, maps: Tensor) -> Tensor:
        """The classifier's last column is its bias. New classes start at zero."""
        with autocast(maps.device, self.precision):
            features = pooled(self.top(maps)).float()
        if len(self.classifier) < len(self.rows):
            if not self.momenta:
                self.classifier = features.new_zeros(0, features.shape[1] + 1)
                self.momenta = [self.classifier, *map(torch.zeros_like, self.top.parameters())]
            self.classifier = with_rows(self.classifier, len(self.rows))
            self.momenta[0] = with_rows(self.momenta[0], len(self.rows))
        self.classifier = self.classifier.detach().to(maps.device).requires_grad_()
        return F.linear(features, self.classifier[:, :-1], self.classifier[:, -1])

    def minibatch(self, codes: Tensor, row: int) -> tuple[Tensor, Tensor]:
        """The new map, then mixed pairs of stored ones, all cropped, with their soft targets."""
        slots = self.store.draw(2 * self.replay)
        if len(slots) % 2:  # An odd map out is paired with the first.
            slots = slots[[*range(len(slots)), 0]]
        pairs, mix = len(slots) // 2, float(self.store.rng.beta(0.1, 0.1))
        stored = torch.from_numpy(self.store.rows[slots]).view(-1, *codes.shape).to(codes)
        maps = self.quantiser.decode(
            torch.cat([codes[None], stored]), getattr(torch, self.precision)
        )
        weights = torch.tensor([1.0] + [mix] * pairs + [1 - mix] * pairs)
        operators = crop_operators(len(maps), maps.shape[2:]).mul_(weights[:, None, None])
        rows = torch.tensor([row, *self.store.classes[slots].tolist()])
        targets = (F.one_hot(rows, len(self.rows)) * weights[:, None]).to(codes.device)
        first, second = slice(pairs + 1), slice(pairs + 1, None)
        operators, positions = operators.to(maps), maps.flatten(2).mT
        mixed = operators[first] @ positions[first]
        mixed[1:].baddbmm_(operators[second], positions[second])
        targets[1 : pairs + 1] += targets[second]
        return mixed.mT.unflatten(2, maps.shape[2:]), targets[first]

    def _step(self, codes: Tensor, row: int) -> None:
        maps, targets = self.minibatch(codes, row)
        self.learned += [0] * (len(self.rows) - len(self.learned))
        if maps[:, 0].numel() == 1:  # Batch norm needs two values.
            maps, targets = maps.repeat(2, 1, 1, 1), targets.repeat(2, 1)
        self.top.train().zero_grad()
        self.guard.begin(self.top)
        with torch.enable_grad():
            loss = F.cross_entropy(self._logits(maps), targets)
            loss.backward()
        if self.guard.approve(self.top, loss):
            params = [self.classifier, *self.top.parameters()]
            self.momenta = [m.to(codes.device) for m in self.momenta]
            rate = self.lr * RATE_DECAY ** (self.learned[row] // 100)
            with torch.no_grad():
                momentum_step(params, [p.grad for p in params], self.momenta, rate, 0.9, 1e-5)
        self.classifier = self.classifier.detach()
        self.learned[row] += 1
        if row >= self.base_rows:
            self.store.add(codes.cpu().numpy(), row)

    def scores(self, features: Tensor, n_classes: int = 0, tasks: Tensor | None = None) -> Tensor:
        """Inside the prefix a copy answers, so that evaluating never changes later training."""
        if not self.held:
            return super().scores(features, n_classes, tasks)
        if self._rehearsed is None:
            rehearsed = copy.deepcopy(self)
            rehearsed._release(features.device)
            self._rehearsed = rehearsed
        return self._rehearsed.scores(features, n_classes, tasks)

    def row_scores(self, features: Tensor) -> Tensor:
        with evaluating(self.top):
            return self._logits(self.quantiser.decode(self.quantiser.encode(features)))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._rehearsed = None
        # Files store tensors contiguously; the layout decides which kernel steps them.
        for index, p in enumerate(self.top.parameters() if self.momenta else (), start=1):
            self.momenta[index] = torch.empty_like(p).copy_(self.momenta[index])
