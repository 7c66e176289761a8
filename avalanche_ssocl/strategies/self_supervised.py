"""The strategy that learns from views, an objective and a buffer."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from avalanche_ssocl.buffers import Buffer
from avalanche_ssocl.evaluation.defaults import default_evaluator
from avalanche_ssocl.evaluation.probe import KNNProbe, embed_shared
from avalanche_ssocl.models import Encoder, ResNet18
from avalanche_ssocl.models.backbones import channels_last
from avalanche_ssocl.models.frozen import FrozenFeatures
from avalanche_ssocl.models.memory import check_buffer_fits
from avalanche_ssocl.models.preprocessing import HALF, pretrained_preprocessing
from avalanche_ssocl.models.taps import FIRST_RELEASE, Tap
from avalanche_ssocl.objectives import Objective
from avalanche_ssocl.optim import UpdateGuard
from avalanche_ssocl.optim.guard import require_finite
from avalanche_ssocl.optim.state import restore_optimizer
from avalanche_ssocl.plugins import RehearsalPlugin, StoragePolicy
from avalanche_ssocl.plugins.storage import in_chunks
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.checks import LIMITS, at_least, at_most
from avalanche_ssocl.runtime.device import autocast
from avalanche_ssocl.runtime.seeding import resolve_seed, seeded
from avalanche_ssocl.strategies import stock
from avalanche_ssocl.strategies.base import StreamStrategy
from avalanche_ssocl.streams.adapters import image_sets
from avalanche_ssocl.streams.images import UNLABELLED, ImageSet
from avalanche_ssocl.views import BatchedViews, PerImageViews, Recipe, Views, lightly_transform
from avalanche_ssocl.views.framing import CENTRE, WHOLE, Framing, as_framing, fit
from avalanche_ssocl.views.pixels import to_uint8
from avalanche_ssocl.views.recipes import SMALL_IMAGE


class SelfSupervisedStrategy(StreamStrategy):
    """Learns without labels, and is scored by k-NN. A method sets the defaults and picks the parts.

    Arguments that are not listed are Avalanche's. ``None`` takes the method's default.

    Args:
        model: Any module from images to ``(batch, features)``, a classifier, or an `Encoder`.
        optimizer: The heads that we add join its parameter group with the highest rate.
        train_mb_size: The stream batch, and the draw from the buffer.
        mem_size: The buffer's capacity.
        rehearsals: K, the updates for each stream batch. It may be a fraction.
        n_views: N, the views of each image.
        transform: Any Lightly multi-view transform, or ``"lightly"`` for the method's own as one.
        buffer: A name, `Buffer` or `StoragePolicy`.
        mode: ``"buffer-only"`` or ``"stream+replay"``; see `RehearsalPlugin`.
        objective: Builds an `Objective` from the encoder and the views.
        lr: The rate of the method's own optimiser.
        knn_bank: A labelled dataset or stream; see `KNNProbe`.
        feature_layer: The layer whose output is the features; see `Features`.
        image_size: By default the encoder's, or else the short side of the first image.
        framing: ``"whole"`` or ``"centre"``. By default the encoder's, or else the data's.
        precision: ``"auto"``, ``"float32"`` or ``"bfloat16"``.
        seed: By default drawn from torch's generator.

    Attributes:
        objective: The encoder, head and loss, once the first image has been seen.
        loss_terms: The parts of the latest loss.
    """

    label_free = True
    unmeasured = (*stock.PREDICTION_METRICS, *stock.LABEL_METRICS)
    default_rehearsals = 3
    default_views = 2
    default_buffer = "cosine"
    default_mode = "buffer-only"
    default_lr = pretrained_lr = 0.01
    statistics = HALF

    def __init__(
        self,
        *,
        model: nn.Module | None = None,
        optimizer: torch.optim.Optimizer | None = None,
        criterion: Any = None,
        train_mb_size: int = 100,
        train_epochs: int = 1,
        eval_mb_size: int | None = 256,
        device: str | torch.device | None = "cpu",
        plugins: Sequence[Any] | None = None,
        evaluator: Any = default_evaluator,
        mem_size: int = 1024,
        rehearsals: float | None = None,
        n_views: int | None = None,
        transform: Any = None,
        buffer: StoragePolicy | Buffer | str | None = None,
        mode: str | None = None,
        objective: Callable[[Encoder, Views], Objective] | None = None,
        lr: float | None = None,
        knn_bank: Any = None,
        feature_layer: str | None = None,
        image_size: int | None = None,
        framing: Framing | str | None = None,
        precision: str = "auto",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        at_least(2, n_views=n_views)
        at_least(1, image_size=image_size, train_mb_size=train_mb_size)
        at_least(0, lr=lr)
        at_most(LIMITS["views"], n_views=n_views)
        at_most(LIMITS["image_size"], image_size=image_size)
        if optimizer is not None and (model is None or lr is not None):
            raise ValueError("with optimizer=, pass its model too, and leave lr out")
        if not (transform is None or transform == "lightly" or callable(transform)):
            raise ValueError("transform must be a multi-view transform or 'lightly'")
        if callable(transform) and n_views is not None:
            raise ValueError("transform decides the number of views: leave n_views out")
        seed, self.own_model = resolve_seed(seed), model is None
        self.image_size = image_size or (model.size if isinstance(model, Encoder) else None)
        self.n_views, self.transform = n_views or self.default_views, transform
        self.lr = lr
        self.feature_layer: str | Tap | None = feature_layer
        self.rehearsal = self.make_rehearsal(
            self.default_buffer if buffer is None else buffer,
            self.default_rehearsals if rehearsals is None else rehearsals,
            mem_size,
            mode or self.default_mode,
            train_mb_size,
        )
        self.rehearsal.supports_distributed = True
        if model is None:
            model = self._own_model(image_size or SMALL_IMAGE // 2, seed)
        super().__init__(
            model=model,
            optimizer=optimizer,
            criterion=criterion,
            train_mb_size=train_mb_size,
            train_epochs=train_epochs,
            eval_mb_size=eval_mb_size,
            device=device,
            plugins=[self.rehearsal, *(plugins or ())],
            evaluator=evaluator,
            precision=precision,
            seed=seed,
            **kwargs,
        )
        own = model if isinstance(model, Encoder) else pretrained_preprocessing(model)
        self.framing = as_framing(framing) or (own.framing if own else None)
        self.statistics = own.statistics if own else self.statistics
        self._pretrained = own is not None
        self.probe, self.guard = KNNProbe(knn_bank), UpdateGuard()
        self.loss_terms: dict[str, Tensor] = {}
        self.objective: Objective | None = None
        self._objective_factory = objective
        self._runner: nn.Module | None = None

    # The parts, which a method chooses

    def make_model(self, size: int) -> nn.Module:
        """The default backbone for images of ``size`` pixels."""
        return ResNet18.for_size(size)

    def make_recipes(self, encoder: Encoder) -> list[Recipe]:
        """The augmentations."""
        raise NotImplementedError

    def make_objective(self, encoder: Encoder, views: Views) -> Objective:
        """The head and the loss."""
        raise NotImplementedError

    def default_optimizer(self, parameters: list[nn.Parameter], lr: float) -> torch.optim.Optimizer:
        """The optimiser, when the user passes none."""
        return torch.optim.SGD(parameters, lr, momentum=0.9, weight_decay=1e-4, foreach=True)

    def make_rehearsal(
        self, buffer: Any, rehearsals: float, mem_size: int, mode: str, batch_size: int
    ) -> RehearsalPlugin:
        """The buffer, and how updates draw from it."""
        return RehearsalPlugin(buffer, rehearsals, mem_size, mode=mode)

    # Assembly

    def _own_model(self, size: int, seed: int) -> nn.Module:
        with seeded(seed, "model"):
            return channels_last(self.make_model(size))

    def _make_encoder(self, size: int) -> Encoder:
        if isinstance(self.model, Encoder):
            framing = self.framing or self.model.framing
            encoder = self.model.for_training(size, framing, self.optimizer is not None)
            self.model, self._pretrained = encoder, encoder.pretrained
            return encoder.to(self.device)
        encoder = Encoder(
            self.model.to(self.device),
            size,
            self.statistics,
            feature_layer=self.feature_layer,
            framing=self.framing or WHOLE,
        )
        encoder.pretrained = self._pretrained
        return encoder

    def build(self, size: int) -> Objective:
        """Assemble the parts for images of ``size`` pixels. The first image does this."""
        if self.objective is not None:
            return self.objective
        if self.own_model and self.image_size is None and size > SMALL_IMAGE:
            self.model = self._own_model(size, self.seed).train(self.model.training)
        size = self.image_size or size
        with seeded(self.seed, "objective"), torch.enable_grad():
            encoder = self._make_encoder(size)
            views: Views = BatchedViews(recipes := self.make_recipes(encoder))
            if self.transform is not None:
                own = self.transform == "lightly"
                views = PerImageViews(lightly_transform(recipes) if own else self.transform)
            objective = (self._objective_factory or self.make_objective)(encoder, views)
        objective.to(self.device)
        if self.optimizer is None:
            trainable = [p for p in objective.parameters() if p.requires_grad]
            lr = self.pretrained_lr if encoder.pretrained else self.default_lr
            lr = lr if self.lr is None else self.lr
            self.optimizer = self.default_optimizer(trainable, lr)
        else:
            # A new group would not be known to a scheduler that already exists.
            group = max(self.optimizer.param_groups, key=lambda group: group["lr"])
            theirs = set(self.model.parameters())
            added = {n: p for n, p in objective.named_parameters() if p.requires_grad}
            added = {name: p for name, p in added.items() if p not in theirs}
            group["params"] += added.values()
            group.get("param_names", []).extend(added)
        self.objective, self.image_size, self.framing = objective, size, encoder.framing
        return objective

    @property
    def encoder(self) -> Encoder:
        """What is evaluated and saved: raw images to features."""
        if self.objective is None and self.image_size is None:
            raise ValueError("the image size is not known yet: train first, or pass image_size=")
        return self.build(self.image_size or 0).encoder

    @property
    def embed(self) -> FrozenFeatures:
        """Call ``strategy.embed(images)`` for the features of uint8 or [0, 1] images."""
        return FrozenFeatures(self.encoder, self.device, self.precision)

    def read(self, data: Any) -> list[ImageSet]:
        parts = image_sets(data, size=self.image_size, framing=self.framing)
        self.framing = self.framing or parts[0].source.framing
        return parts

    # Training

    def prepare(self, size: int) -> Objective:
        """`build`, then check that an update fits in memory. The first batch does this."""
        objective, plugin = self.build(size), self.rehearsal
        if self._runner is None:
            batch = min(plugin.batch_size or self.train_mb_size, plugin.store.capacity)
            batch += 0 if plugin.mode == "buffer-only" else plugin.fresh or self.train_mb_size
            check_buffer_fits(
                plugin.store.capacity - len(plugin.store), objective.encoder.size, self.device
            )
            self.model.train()
            with seeded(self.seed, "prepare"):
                self._runner = objective.prepare(batch, self.device, self.precision)
        return objective

    def updates_for(self, batches: int) -> int:
        return self.rehearsal.updates_for(batches)

    def learn(self, x: Tensor, y: Tensor, tasks: Tensor) -> None:
        x = to_uint8(x)
        objective = self.prepare(min(x.shape[2:]))
        x = fit(x, objective.encoder.size, objective.encoder.framing)
        with seeded(self.seed, "batch", self.batches):
            self._rehearse(objective, x.to(self.device, non_blocking=True))
            # Last, so that labels cannot affect even the random numbers.
            self.probe.observe(x, y, tasks, self.rehearsal.store)

    def _rehearse(self, objective: Objective, images: Tensor) -> None:
        def embed(stored: Tensor) -> Tensor:
            distributed.agree_on_statistics(objective)
            if self.rehearsal.store.backbone_features:
                features = FrozenFeatures(objective.encoder, self.device, self.precision)
                return embed_shared(features, stored)
            with autocast(self.device, self.precision):
                return objective.embed(stored)

        size, self.rehearsal.batches = self.train_mb_size, self.batches
        minibatches = self.rehearsal.rehearse([images], size, in_chunks(embed, size))
        for turn, (drawn,) in enumerate(minibatches):
            if turn == 0:
                objective.new_stream_batch(self.rehearsal.n_stream)
            no_labels = torch.full((len(drawn),), UNLABELLED)
            self.mbatch = [drawn, no_labels, torch.zeros_like(no_labels)]
            with objective.updating():
                self._update(objective)

    def _update(self, objective: Objective) -> None:
        assert self._runner is not None
        self._before_training_iteration()
        objective.zero_grad()
        self.guard.begin(objective)
        self.loss = self._make_empty_loss()
        self._before_forward()
        with autocast(self.device, self.precision):
            loss, self.mb_output, terms = self._runner(self.mb_x)
        self.loss_terms = {name: term.detach() for name, term in terms.items()}
        self._after_forward()
        self.loss = self.loss + loss
        self._before_backward()
        self.backward()
        self._after_backward()
        self._before_update()
        if self.guard.approve(objective, self.loss):
            self.optimizer_step()
            self.rehearsal.record(self.mb_output)
        self._after_update()
        self._after_training_iteration()

    # Evaluation

    def _before_eval(self, **kwargs: Any) -> None:
        if self.objective is None and self.image_size is None:
            first = next(iter(self.current_eval_stream))
            self.build(next(b for b in self.read(first)[0].batches(1) if len(b.y)).x.shape[-1])
        distributed.agree_on_statistics(self.build(self.image_size or 0))
        self.probe.refresh(
            self.embed, self.eval_mb_size, self.current_eval_stream, self.class_numbers
        )
        self.publish("KNN_BankSize/eval_phase", self.probe.size)
        super()._before_eval(**kwargs)

    def predict(self, x: Tensor, n_classes: int, tasks: Tensor | None = None) -> Tensor:
        self.mb_features = embed_shared(self.embed, x)
        return self.probe.scores(self.mb_features, n_classes, tasks=tasks)

    # State

    @staticmethod
    def _input_state(encoder: Encoder) -> dict[str, Any]:
        """What was chosen for the model, which must not be chosen afresh for trained weights."""
        return {
            "tap": tuple(encoder.features.tap or Tap()),
            "framing": tuple(encoder.framing),
            "statistics": [list(values) for values in encoder.statistics],
            "pretrained": encoder.pretrained,
        }

    def _restore_input(self, state: dict[str, Any] | None) -> None:
        if state is None:  # Format 1 made the same choices for every model.
            self.feature_layer = FIRST_RELEASE if self.feature_layer is None else self.feature_layer
            self.framing, self.statistics, self._pretrained = CENTRE, type(self).statistics, False
        else:
            self.feature_layer, self.framing = Tap(*state["tap"]), Framing(*state["framing"])
            self.statistics, self._pretrained = tuple(state["statistics"]), state["pretrained"]

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | {"model": self.model.state_dict()}
        if self.objective is not None:
            require_finite(self.objective)
            del state["model"]
            state["image_size"] = self.image_size
            state["input"] = self._input_state(self.objective.encoder)
            state["objective"] = self.objective.state_dict()
            state["optimizer"] = self.optimizer.state_dict()
        parts: dict[str, Any] = {
            "buffer": self.rehearsal.store,
            "probe": self.probe,
            "guard": self.guard,
        }
        return state | {name: part.state_dict() for name, part in parts.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if "model" in state:
            self.model.load_state_dict(state["model"])
        else:
            if self.objective is None and not isinstance(self.model, Encoder):
                self._restore_input(state.get("input"))
            self.build(state["image_size"]).load_state_dict(state["objective"])
            restore_optimizer(self.optimizer, state["optimizer"])
        self.rehearsal.store.load_state_dict(state["buffer"])
        self.probe.load_state_dict(state["probe"])
        self.guard.load_state_dict(state["guard"])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_runner": None}
