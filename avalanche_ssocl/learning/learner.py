"""An objective with everything that trains it."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from avalanche_ssocl.buffers import Buffer
from avalanche_ssocl.data.synthetic import synthetic_data
from avalanche_ssocl.learning.average import WeightAverage
from avalanche_ssocl.learning.gentle import GentleTuning
from avalanche_ssocl.learning.guests import Guests
from avalanche_ssocl.models.blend import Blend
from avalanche_ssocl.models.features import evaluating
from avalanche_ssocl.models.memory import fit_in_memory
from avalanche_ssocl.models.readout import Readout
from avalanche_ssocl.objectives import Objective, Outcome
from avalanche_ssocl.optim.guard import Losses, Step, UpdateGuard, require_finite
from avalanche_ssocl.optim.state import restore_optimizer
from avalanche_ssocl.runtime import compat, distributed
from avalanche_ssocl.runtime.device import autocast, send

READOUT_SAMPLE = 2048
"""The most images that a readout is fitted to. Its cost grows with their cube."""
FOREIGN_PER_SHAPE = 6
"""A `Blend` is shown so many drawings of each synthetic shape, as images that no encoder knows."""
BLANK_LEVELS = 4
"""Images that are all one colour, to within this many of the 255 levels, are blank."""


def _are_blank(images: Tensor) -> Tensor:
    """Whether ``(batch, 3, H, W)`` uint8 images show nothing, as under a lens cap."""
    pixels = images.flatten(2)
    spread = pixels.amax(dim=2).amax(dim=0) - pixels.amin(dim=2).amin(dim=0)
    return spread.max() <= BLANK_LEVELS


def _buffers_in_use(objective: Objective) -> Iterator[tuple[str, Tensor]]:
    """Lightly keeps its memory banks in buffers that ``state_dict`` leaves out.

    Beside a bank that is still empty, its other buffers hold uninitialised memory.
    """
    for path, module in objective.named_modules():
        own = dict(module.named_buffers(path, recurse=False))
        if all(buffer.numel() for buffer in own.values()):
            yield from own.items()


class Learner:
    """Takes guarded gradient steps on an objective, online or offline.

    Args:
        objective: It is already on its device.
        optimizer: Any of the objective's heads that it lacks join it for each step; see `Guests`.
        precision: ``"float32"`` or ``"bfloat16"``.
        average_decay: Score a `WeightAverage` with this decay. Zero scores the latest weights.
        readout: End the scored encoder in one of these; see `outdate_readout`.
        blended_layer: Make that a `Blend` with this layer.
        gentle: What to hold still in a pre-trained encoder.

    Attributes:
        encoder: What is scored and saved.
        updates: Steps tried so far, including those that the guard refused.
        backward_passes: Views that have gone through a backward pass. ``None`` if the run began
            in a release that did not count them.
    """

    def __init__(
        self,
        objective: Objective,
        optimizer: torch.optim.Optimizer,
        precision: str = "float32",
        *,
        average_decay: float = 0.0,
        readout: type[Readout] | None = None,
        blended_layer: str | None = None,
        gentle: GentleTuning | None = None,
    ) -> None:
        self.objective = objective
        self.use_optimizer(optimizer)
        self.precision = precision
        self.device = objective.encoder.mean.device
        self.gentle = gentle
        self.guard = UpdateGuard()
        self.updates = 0
        self.backward_passes: int | None = 0
        self._convolutions = compat.SafeConvolutions(precision)
        self._runner: nn.Module | None = None

        self.average = WeightAverage(objective.encoder, average_decay) if average_decay else None
        if self.average is not None:
            self.encoder = self.average.encoder
        else:
            self.encoder = objective.encoder.twin() if readout else objective.encoder
        if readout and blended_layer is not None:
            self.encoder.add_blend(blended_layer)
        elif readout:
            self.encoder.add_readout(readout)

    def use_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        """Take the next steps with ``optimizer``."""
        known = {p for group in optimizer.param_groups for p in group["params"]}
        known |= set(self.objective.encoder.parameters())
        named = self.objective.named_parameters()
        left_out = {name: p for name, p in named if p.requires_grad and p not in known}
        self.optimizer = optimizer
        self._guests = Guests(optimizer, left_out)

    @property
    def prepared(self) -> bool:
        """Whether `prepare` has run."""
        return self._runner is not None

    def prepare(self, batch: int) -> None:
        """Make updates of ``batch`` images fit in memory, and share them among any ranks."""
        if self.prepared:
            return
        objective, ranks = self.objective, distributed.world_size()
        shapes = objective.views.shapes(objective.encoder.size)
        objective.check_views(sum(count for count, _ in shapes))
        share = math.ceil(batch / ranks)
        fit_in_memory(objective.encoder, [(n * share, side) for n, side in shapes], self.precision)
        if ranks == 1:
            self._runner = objective
            return
        if self.device.type == "cuda":
            compat.synchronise_batch_norm(objective.encoder)
        self._runner = DistributedDataParallel(objective, find_unused_parameters=True)

    def step(
        self,
        *inputs: Tensor,
        after_forward: Callable[[Outcome], Tensor] | None = None,
        after_backward: Callable[[], None] | None = None,
    ) -> Step:
        """One update on ``(batch, 3, H, W)`` uint8 images, and labels if the objective takes them.

        Args:
            after_forward: Gets the objective's outcome, and returns the loss to descend.
            after_backward: May look at the gradients, or change them.
        """
        self.prepare(len(inputs[0]))
        runner, trainee = self._runner, self.objective.encoder
        assert runner is not None
        views_before = trainee.trained_views

        def forward() -> Losses:
            with autocast(self.device, self.precision), self._convolutions.applied():
                outcome: Outcome = runner(*inputs)
            loss = after_forward(outcome) if after_forward else outcome.loss
            # Blank images teach nothing, and batch norm would blow their rounding errors up into
            # a gradient that ruins the weights.
            return torch.where(_are_blank(inputs[0]), loss.detach(), loss), outcome.terms

        with self._guests.joined(), self.gentle.applied() if self.gentle else nullcontext():
            step = self.guard.step(self.objective, forward, self._update, after_backward)
        self.updates += 1
        if self.backward_passes is not None:
            views = trainee.trained_views - views_before
            self.backward_passes += views * distributed.world_size()
        return step

    def _update(self) -> None:
        self.optimizer.step()
        self.objective.after_step()
        if self.average is not None:
            self.average.update(self.updates)

    def outdate_readout(self, sample: Buffer, batch_size: int) -> None:
        """Have any readout fitted to the images in ``sample`` before it is next used."""
        if self.encoder.readout is not None and len(sample) > 1:
            self.encoder.outdate_readout(partial(self._fit_readout, sample, batch_size))

    def _fit_readout(self, sample: Buffer, batch_size: int) -> None:
        encoder, readout = self.encoder, self.encoder.readout
        if readout is None or len(sample) < 2:
            return

        def pooled(images: Tensor) -> Tensor:
            batches = images.split(batch_size)
            with evaluating(encoder), autocast(self.device, self.precision):
                return torch.cat([readout.pool(encoder.feature_maps(x)) for x in batches])

        stored = pooled(sample.images[:READOUT_SAMPLE])
        arrival = send(sample.ids[:READOUT_SAMPLE].argsort(), self.device)
        if isinstance(readout, Blend):
            shapes = synthetic_data(FOREIGN_PER_SHAPE, 1).train.read().x
            readout.fit(stored[arrival], pooled(shapes))
        else:
            readout.fit(stored[arrival])

    def state_dict(self) -> dict[str, Any]:
        """Everything needed to carry on. A readout is fitted afresh."""
        require_finite(self.objective)
        with self._guests.joined():
            optimizer = self.optimizer.state_dict()
        weights = self.objective.state_dict()
        state = {
            "objective": weights,
            "buffers": {k: v for k, v in _buffers_in_use(self.objective) if k not in weights},
            "optimizer": optimizer,
            "guard": self.guard.state_dict(),
            "updates": self.updates,
            "backward_passes": self.backward_passes,
        }
        if self.average is not None:
            state["average"] = self.average.encoder.backbone.state_dict()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state_dict`."""
        self.objective.load_state_dict(state["objective"])
        for name, buffer in state.get("buffers", {}).items():
            owner, _, attribute = name.rpartition(".")
            setattr(
                self.objective.get_submodule(owner), attribute, buffer.to(self.device, copy=True)
            )
        with self._guests.joined():
            restore_optimizer(self.optimizer, state["optimizer"])
        self.guard.load_state_dict(state["guard"])
        self.updates = state["updates"]
        self.backward_passes = state["backward_passes"]
        if self.average is not None:
            self.average.encoder.backbone.load_state_dict(state["average"])

    def __getstate__(self) -> dict[str, Any]:
        """A process group cannot be pickled, so `prepare` runs again."""
        return vars(self) | {"_runner": None}
