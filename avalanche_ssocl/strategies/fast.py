"""Our own recipe: the most accuracy for the least time."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from avalanche_ssocl.losses import MCCLoss
from avalanche_ssocl.models import Encoder, FastNet
from avalanche_ssocl.models.features import evaluating, frozen
from avalanche_ssocl.models.readout import Readout
from avalanche_ssocl.objectives import MultiCrop, Objective
from avalanche_ssocl.optim import Muon
from avalanche_ssocl.plugins import RehearsalPlugin
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.device import autocast
from avalanche_ssocl.strategies.self_supervised import SelfSupervisedStrategy
from avalanche_ssocl.views import Recipe, Views


class FastSSOCLStrategy(SelfSupervisedStrategy):
    """MCC on a few half-size views, with `FastNet`, `Muon` and a reservoir.

    What is evaluated and saved, ``strategy.encoder``, is a moving average of the weights. On the
    default network it ends in a `Readout`, fitted to the buffer. ``rehearsals`` scales the compute.
    See `SelfSupervisedStrategy` for the arguments.
    """

    default_rehearsals = 4
    default_views = 3
    default_buffer = "reservoir"
    default_mode = "stream+replay"
    default_lr = 0.012
    pretrained_lr = 0.0001
    update_shares = (0.14, 0.42)
    """An update's new and replayed images, as shares of the stream batch."""
    average_decay = 0.99

    _average: Encoder
    _fitted_at = -1
    _held: tuple[nn.Parameter, ...] = ()

    def make_model(self, size: int) -> nn.Module:
        return FastNet.for_size(size)

    def make_recipes(self, encoder: Encoder) -> list[Recipe]:
        half = encoder.size // 2
        size = half if half >= 14 and encoder.accepts(half) else encoder.size
        return [Recipe(self.n_views, size, (0.2, 1.0), jitter=(0.5, 0.5, 0.5, 0.1), grey_p=0.3)]

    def make_objective(self, encoder: Encoder, views: Views) -> Objective:
        return MultiCrop(encoder, views, {"mcc": (1.0, MCCLoss(0.18))}, widths=(512, 128))

    def default_optimizer(self, parameters: list[nn.Parameter], lr: float) -> torch.optim.Optimizer:
        """Of a pre-trained encoder, only the last quarter of the tensors learn, at rate ``lr``."""
        groups: list[dict[str, Any]] = [{"params": parameters}]
        if self._pretrained:
            known = set(self.model.parameters())
            backbone = [p for p in parameters if p in known]
            head = [p for p in parameters if p not in known]
            self._held = tuple(backbone[: len(backbone) * 3 // 4])
            groups = [{"params": backbone}, {"params": head, "lr": self.default_lr}]
        return Muon(groups, lr, bfloat16=self.precision == "bfloat16")

    def make_rehearsal(
        self, buffer: Any, rehearsals: float, mem_size: int, mode: str, batch_size: int
    ) -> RehearsalPlugin:
        # Small stream batches still get enough replayed images to contrast with.
        fresh = max(1, round(self.update_shares[0] * batch_size))
        replayed = round(self.update_shares[1] * max(batch_size, 50))
        replayed = batch_size if mode == "buffer-only" else replayed
        return RehearsalPlugin(buffer, rehearsals, mem_size, replayed, mode, fresh)

    def build(self, size: int) -> Objective:
        new, readout = self.objective is None, getattr(self.model, "readout", None)
        objective = super().build(size)
        if new:
            self._average = copy.deepcopy(objective.encoder).eval()
            if isinstance(readout, Readout):
                self._average.add_readout().load_state_dict(readout.state_dict())
            elif isinstance(self._average.backbone, FastNet):
                self._average.add_readout()
        return objective

    def prepare(self, size: int) -> Objective:
        objective = super().prepare(size)
        if objective.encoder.pretrained:  # The statistics of small views would ruin it.
            for layer in objective.encoder.modules():
                if isinstance(layer, nn.BatchNorm2d | nn.SyncBatchNorm):
                    layer.eval()
        return objective

    def _rehearse(self, objective: Objective, images: Tensor) -> None:
        with frozen(self._held):
            super()._rehearse(objective, images)

    def optimizer_step(self) -> None:
        super().optimizer_step()
        assert self.objective is not None
        distributed.agree_on_statistics(self.objective.encoder)
        average, current = (
            [t for t in (*net.parameters(), *net.buffers()) if t.is_floating_point()]
            for net in (self._average.backbone, self.objective.encoder.backbone)
        )
        weight = max(1 - self.average_decay, 5 / (6 + self.clock.train_iterations))
        with torch.no_grad():
            torch._foreach_lerp_(average, current, weight)
        self._fitted_at = -1

    @property
    def encoder(self) -> Encoder:
        """The averaged encoder, with its readout brought up to date."""
        super().encoder  # noqa: B018
        average, store = self._average, self.rehearsal.store
        if (readout := average.readout) is not None and len(store) > 1:
            if self._fitted_at != store.seen + len(store):
                with evaluating(average), autocast(self.device, self.precision):
                    maps = map(average.feature_maps, store.images[:2048].split(self.eval_mb_size))
                    readout.fit(torch.cat([readout.pool(part) for part in maps]))
            self._fitted_at = store.seen + len(store)
        return average

    def state_dict(self) -> dict[str, Any]:
        average = {} if self.objective is None else {"average": self._average.backbone.state_dict()}
        return super().state_dict() | average

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if "average" in state:
            self._average.backbone.load_state_dict(state["average"])
        self._fitted_at = -1
