"""REMIND (Hayes et al. 2020)."""

import copy
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avalanche_ssocl.buffers import ClassBalancedStore, ReservoirBuffer
from avalanche_ssocl.heads.base import Batches, OnlineHead, with_rows
from avalanche_ssocl.heads.quantiser import Quantiser
from avalanche_ssocl.models.features import evaluating
from avalanche_ssocl.models.stages import pooled
from avalanche_ssocl.optim.guard import Losses, UpdateGuard
from avalanche_ssocl.optim.lars import momentum_step
from avalanche_ssocl.runtime.checks import at_least
from avalanche_ssocl.runtime.compat import SafeConvolutions
from avalanche_ssocl.runtime.device import autocast, send
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.views import geometry

FIT_POSITIONS = 256 * 256
"""faiss uses at most 256 points for each centroid."""

# These are Gallardo et al.'s settings, and otherwise those of Hayes et al.'s code.
MEM_SIZE = 959_665
REPLAY = 50
LR = 0.1
MOMENTUM = 0.9
WEIGHT_DECAY = 1e-5
SAMPLES_PER_DECAY = 100
RATE_DECAY = 0.01 ** (1 / 13)
"""The rate falls a hundredfold over the 1,300 images of an ImageNet class."""
CROP_AREA = (2 / 7, 1.0)
MIXUP_ALPHA = 0.1
PREFIX = 256
"""Ours: enough positions to fit 256 centroids, even on maps of one position."""


def crop_operators(count: int, shape: torch.Size) -> Tensor:
    """Random resized crops of a feature map, as ``(count, positions, positions)`` matrices."""
    uniform = torch.rand(count, geometry.CROP_DRAWS)
    corner, extent = geometry.crop_boxes(uniform, shape, CROP_AREA, (3 / 4, 4 / 3))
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
    on_host = False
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
        mem_size: int = MEM_SIZE,
        replay: int = REPLAY,
        lr: float = LR,
        prefix: int = PREFIX,
        precision: str = "float32",
        seed: int = 0,
    ) -> None:
        super().__init__()
        at_least(1, prefix=prefix, replay=replay)
        self.top = top.requires_grad_(True)
        self.replay = replay
        self.lr = lr
        self.prefix = min(prefix, mem_size)
        self.precision = precision
        self.seed = seed
        self.quantiser = Quantiser()
        self.store = ClassBalancedStore(mem_size, seed)
        self.guard = UpdateGuard()
        self._convolutions = SafeConvolutions(precision)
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
                    sample = ReservoirBuffer(math.ceil(FIT_POSITIONS / maps[0, 0].numel()))
                sample.add([maps])
                sample.evict()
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
            encoded = self.quantiser.encode(features).cpu()  # The store is on the host.
            for codes, label in zip(encoded, labels.tolist(), strict=True):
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
        pairs = len(slots) // 2
        mix = float(self.store.rng.beta(MIXUP_ALPHA, MIXUP_ALPHA))
        device = self.quantiser.centroids.device
        stored = torch.from_numpy(self.store.rows[slots]).view(-1, *codes.shape).to(codes)
        dtype = torch.bfloat16 if self.precision == "bfloat16" else torch.float32
        maps = self.quantiser.decode(send(torch.cat([codes[None], stored]), device), dtype)
        weights = torch.tensor([1.0] + [mix] * pairs + [1 - mix] * pairs)
        operators = crop_operators(len(maps), maps.shape[2:]).mul_(weights[:, None, None])
        rows = torch.tensor([row, *self.store.classes[slots].tolist()])
        targets = send(F.one_hot(rows, len(self.rows)) * weights[:, None], device)
        first, second = slice(pairs + 1), slice(pairs + 1, None)
        operators = send(operators.to(dtype), device)
        positions = maps.flatten(2).mT
        mixed = operators[first] @ positions[first]
        mixed[1:].baddbmm_(operators[second], positions[second])
        targets[1 : pairs + 1] += targets[second]
        return mixed.mT.unflatten(2, maps.shape[2:]), targets[first]

    def _step(self, codes: Tensor, row: int) -> None:
        maps, targets = self.minibatch(codes, row)
        self.learned += [0] * (len(self.rows) - len(self.learned))
        if maps[:, 0].numel() == 1:  # Batch norm needs two values.
            maps, targets = maps.repeat(2, 1, 1, 1), targets.repeat(2, 1)
        rate = self.lr * RATE_DECAY ** (self.learned[row] // SAMPLES_PER_DECAY)

        def forward() -> Losses:
            with self._convolutions.applied():
                return F.cross_entropy(self._logits(maps), targets), {}

        self.guard.step(self.top.train(), forward, lambda: self._descend(rate))
        self.classifier = self.classifier.detach()
        self.learned[row] += 1
        if row >= self.base_rows:
            self.store.add(codes.numpy(), row)

    @torch.no_grad()
    def _descend(self, rate: float) -> None:
        params = [self.classifier, *self.top.parameters()]
        self.momenta = [m.to(self.classifier.device) for m in self.momenta]
        gradients = [p.grad for p in params]
        momentum_step(params, gradients, self.momenta, rate, MOMENTUM, WEIGHT_DECAY)

    def scores(self, features: Tensor, n_classes: int = 0, tasks: Tensor | None = None) -> Tensor:
        """Inside the prefix a copy answers, so that evaluating never changes later training."""
        if not self.held:
            return super().scores(features, n_classes, tasks)
        if self._rehearsed is None:
            rehearsed = copy.deepcopy(self)
            rehearsed._release(features.device)
            self._rehearsed = rehearsed
        return self._rehearsed.scores(features, n_classes, tasks)

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """The classifier after ``top``. Any samples that are still held are learned first."""
        if self.held:
            self._release(next(self.top.parameters()).device)
        return [(self.classifier[:, :-1], self.classifier[:, -1])]

    def stored_counts(self) -> list[int]:
        return self.store.counts.tolist()

    def row_scores(self, features: Tensor) -> Tensor:
        with evaluating(self.top):
            return self._logits(self.quantiser.decode(self.quantiser.encode(features)))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._rehearsed = None
        # Files store tensors contiguously; the layout decides which kernel steps them.
        for index, p in enumerate(self.top.parameters() if self.momenta else (), start=1):
            self.momenta[index] = torch.empty_like(p).copy_(self.momenta[index])
