"""The strategy that learns from views, an objective and a buffer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from avalanche_ssocl.buffers import BUFFERS, Buffer, CosineBuffer, Rehearser
from avalanche_ssocl.buffers.cosine import MOMENTUM
from avalanche_ssocl.buffers.repeats import RepeatFilter
from avalanche_ssocl.buffers.simple import NoBuffer
from avalanche_ssocl.data.adapters import image_sets
from avalanche_ssocl.data.embedding import embed_shared
from avalanche_ssocl.data.images import UNLABELLED, ImageSet
from avalanche_ssocl.heads import knn
from avalanche_ssocl.learning.gentle import HELD_SHARE, GentleTuning
from avalanche_ssocl.learning.learner import Learner
from avalanche_ssocl.learning.linear_probe import LinearProbe
from avalanche_ssocl.learning.probe import KNNProbe
from avalanche_ssocl.learning.roles import LabelFree
from avalanche_ssocl.models import Encoder, FastNet
from avalanche_ssocl.models.backbones import named_backbone
from avalanche_ssocl.models.blend import Blend
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.models.memory import check_buffer_fits
from avalanche_ssocl.models.preprocessing import STATISTICS
from avalanche_ssocl.models.readout import HalvesReadout, Readout
from avalanche_ssocl.models.taps import FIRST_RELEASE
from avalanche_ssocl.models.wrapping import InputSpec
from avalanche_ssocl.objectives import Objective, Outcome
from avalanche_ssocl.optim import UpdateGuard
from avalanche_ssocl.plugins import StoragePolicy
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.checks import LIMITS, at_least, at_most, one_of
from avalanche_ssocl.runtime.device import autocast, send
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.runtime.tensors import in_chunks
from avalanche_ssocl.strategies import stock
from avalanche_ssocl.strategies.base import StreamStrategy
from avalanche_ssocl.strategies.settings import Depends, choose
from avalanche_ssocl.views import BatchedViews, PerImageViews, Recipe, Views, lightly_transform
from avalanche_ssocl.views.framing import CENTRE, SMALL_IMAGE, Framing, as_framing, fit
from avalanche_ssocl.views.pixels import to_uint8

# Imai et al.'s K, M and rate, which a method has unless it says otherwise.
REHEARSALS = 3
MEM_SIZE = 1024
LR = 0.01


class NotBuiltError(AttributeError, ValueError):
    """Something was asked for that needs the size of the images, before any has come."""


def _make_buffer(buffer: StoragePolicy | Buffer | str, mem_size: int, momentum: float) -> Buffer:
    if isinstance(buffer, StoragePolicy):
        return buffer.store
    if isinstance(buffer, Buffer):
        return buffer
    if buffer == "none":
        return NoBuffer()
    kind = BUFFERS[one_of("buffer", buffer, [*BUFFERS, "none"])]
    return CosineBuffer(mem_size, momentum) if kind is CosineBuffer else kind(mem_size)


class SelfSupervisedStrategy(StreamStrategy, LabelFree):
    """Learns without labels, and is scored by k-NN. A method sets the defaults and picks the parts.

    Every method takes these arguments, and Avalanche's.

    Args:
        model: Any module from images to ``(batch, features)``, a classifier, or an `Encoder`.
        optimizer: Our heads follow its parameter group with the highest rate.
        backbone: The new network, if there is no ``model``.
        rehearsals: K, the updates for each stream batch of ``train_mb_size``. It may be a fraction.
        n_views: N, the views of each image.
        mem_size: M, the buffer's capacity.
        buffer: A name, ``"none"``, a `Buffer` or a `StoragePolicy`.
        buffer_momentum: Alpha, for the cosine buffer.
        mode: ``"buffer-only"`` or ``"stream+replay"``; see `Rehearser`.
        replay_size: Images drawn from the buffer for an update. By default ``train_mb_size``.
        fresh: In ``"stream+replay"``, the stream images in an update. By default all.
        by_images: Give a short batch only its share of the K updates; see `Rehearser`.
        skip_repeats: Spend no update and no memory on an image that repeats a recent one; see
            `RepeatFilter`.
        lr: The rate of the method's own optimiser.
        average_decay: Score a moving average of the weights. Zero scores the latest ones.
        readout: End the encoder in a `Readout`, or a pre-trained one in a `Blend`, fitted to the
            buffer. ``"auto"`` does so for `FastNet`, and an encoder that is pre-trained or had one.
            ``"halves"`` is 0.1.0's form; see `HalvesReadout`.
        gentle: Train only the last quarter of the tensors, with batch-norm statistics fixed.
        head_lr: When ``gentle``, the heads' rate. By default ``lr``.
        statistics: ``"half"`` or ``"imagenet"``, for a model that brings no normalisation.
        transform: Any Lightly multi-view transform, or ``"lightly"`` for the method's own as one.
        objective: Builds an `Objective` from the encoder and the views.
        probe: What scores the features: ``"knn"``, or ``"linear"`` for a `LinearProbe`.
        validation: Labelled images for that linear probe.
        knn_bank: A labelled dataset or stream. See `KNNProbe` for this, ``knn_k`` and
            ``knn_temperature``.
        feature_layer: The layer whose output is the features; see `Features`.
        image_size: By default the encoder's, or else the short side of the first image.
        framing: ``"whole"`` or ``"centre"``. By default the encoder's, or else the data's.

    Attributes:
        learner: Made as soon as the size of the images is known.
    """

    needs_labels = False
    unmeasured = (*stock.PREDICTION_METRICS, *stock.LABEL_METRICS)

    def __init__(
        self,
        *,
        model: nn.Module | None = None,
        optimizer: torch.optim.Optimizer | None = None,
        backbone: str = "resnet18",
        rehearsals: float | Depends[float] = REHEARSALS,
        n_views: int = 2,
        mem_size: int = MEM_SIZE,
        buffer: StoragePolicy | Buffer | str = "cosine",
        buffer_momentum: float = MOMENTUM,
        mode: str = "buffer-only",
        replay_size: int | None = None,
        fresh: int | None = None,
        by_images: bool = False,
        skip_repeats: bool = False,
        lr: float | Depends[float] = LR,
        average_decay: float = 0.0,
        readout: bool | str = False,
        gentle: bool | Depends[bool] = False,
        head_lr: float | None = None,
        statistics: str = "half",
        transform: Any = None,
        objective: Callable[[Encoder, Views], Objective] | None = None,
        probe: str = "knn",
        validation: Any = None,
        knn_bank: Any = None,
        knn_k: int = knn.K,
        knn_temperature: float = knn.TEMPERATURE,
        feature_layer: str | None = None,
        image_size: int | None = None,
        framing: Framing | str | None = None,
        **shared: Any,
    ) -> None:
        at_least(2, n_views=n_views)
        at_least(1, image_size=image_size)
        at_least(0, lr=None if isinstance(lr, Depends) else lr, head_lr=head_lr)
        at_most(LIMITS["views"], n_views=n_views)
        at_most(LIMITS["image_size"], image_size=image_size)
        if optimizer is not None and (model is None or self.given.get("lr") is not None):
            raise ValueError("with optimizer=, pass its model too, and leave lr out")
        if model is not None and "backbone" in self.given:
            raise ValueError("pass model= or backbone=, and not both")
        if not (transform is None or transform == "lightly" or callable(transform)):
            raise ValueError("transform must be a multi-view transform or 'lightly'")
        if callable(transform) and "n_views" in self.given:
            raise ValueError("transform decides the number of views: leave n_views out")
        if readout not in (True, False, "auto", "halves"):
            raise ValueError(f"readout must be true, false or 'auto', got {readout!r}")
        super().__init__(
            model=nn.Identity() if model is None else model, optimizer=optimizer, **shared
        )
        self.backbone = backbone
        self.n_views = n_views
        self.lr = lr
        self.head_lr = head_lr
        self.average_decay = average_decay
        self.readout = readout
        self.gentle = gentle
        self.transform = transform
        usual = STATISTICS[one_of("statistics", statistics, STATISTICS)]
        self.spec = InputSpec.choose(model, usual, image_size, as_framing(framing), feature_layer)
        size = self.spec.size or SMALL_IMAGE
        rehearsals = choose(rehearsals, size, self.spec.pretrained, self.train_mb_size)
        per_images = self.train_mb_size if by_images else 0
        store = _make_buffer(buffer, mem_size, buffer_momentum)
        self.rehearsal = Rehearser(store, rehearsals, replay_size, mode, fresh, per_images)
        self.repeats = RepeatFilter() if skip_repeats else None
        if one_of("probe", probe, ("knn", "linear")) == "linear":
            self.probe = LinearProbe(knn_bank, validation)
        else:
            self.probe = KNNProbe(knn_bank, knn_k, knn_temperature)
        if readout is True and not store.capacity:
            raise ValueError("a readout is fitted to the buffer, so it needs one")
        self.loss_terms = {}
        self.learner: Learner | None = None
        self._given_model = model
        self._own_optimizer = False
        self._make_objective = objective

    def constructed(self) -> None:
        if self._given_model is None:  # Until an image says otherwise, the form for small ones.
            self.model = self.make_model(self.spec.size or SMALL_IMAGE // 2)
        if self.spec.size is not None:
            self.build(self.spec.size)

    # The parts, which a method chooses

    def make_model(self, size: int) -> nn.Module:
        """The new ``backbone`` for images of ``size`` pixels."""
        return named_backbone(self.backbone, size, self.seed)

    def make_recipes(self, encoder: Encoder) -> list[Recipe]:
        """The augmentations. By default SimCLR's for CIFAR: crop, flip, jitter and greyscale."""
        return [Recipe(self.n_views, encoder.size)]

    def make_objective(self, encoder: Encoder, views: Views) -> Objective:
        """The head and the loss."""
        raise NotImplementedError(f"{type(self).__name__} needs make_objective or objective=")

    def default_optimizer(self, parameters: list[Any], lr: float) -> torch.optim.Optimizer:
        """The optimiser for some parameters or parameter groups, when the user passes none."""
        return torch.optim.SGD(parameters, lr, momentum=0.9, weight_decay=1e-4, foreach=True)

    def objective_inputs(self) -> tuple[Tensor, ...]:
        """What the objective takes in the current update."""
        return (self.mb_x,)

    # Assembly

    def resolve(self, value: Any) -> Any:
        if self.spec.size is None:
            return value
        return choose(value, self.spec.size, self.spec.pretrained, self.train_mb_size)

    def build(self, size: int) -> Objective:
        """Make the `learner` for images of ``size`` pixels, unless that is done."""
        if self.learner is None:
            if self._given_model is None and self.spec.size is None and size > SMALL_IMAGE:
                self.model = self.make_model(size).train(self.model.training)
            self.spec = replace(self.spec, size=self.spec.size or size)
            self.learner = self._make_learner()
            self.optimizer = self.learner.optimizer
        return self.learner.objective

    def _make_learner(self) -> Learner:
        source = self._given_model if isinstance(self._given_model, Encoder) else self.model
        theirs = None if self._own_optimizer else self.optimizer
        self._own_optimizer = theirs is None
        with seeded(self.seed, "objective"), torch.enable_grad():
            encoder = self.spec.wrap(source.to(self.device), theirs is not None)
            encoder.from_stream = not encoder.pretrained
            self.spec = InputSpec.of(encoder)
            make_objective = self._make_objective or self.make_objective
            objective = make_objective(encoder, self._make_views(encoder)).to(self.device)
        earlier_readout = None
        if isinstance(source, Encoder):
            self.model, earlier_readout = encoder, source.readout
        is_fastnet = isinstance(encoder.backbone, FastNet)
        blended_layer = earlier_readout.layer if isinstance(earlier_readout, Blend) else None
        if self.readout and encoder.pretrained and earlier_readout is None and not is_fastnet:
            blended_layer = encoder.middle_layer()
        readout = bool(self.readout)
        if self.readout == "auto":
            readout = earlier_readout is not None or is_fastnet or blended_layer is not None
        was_halves = self.readout == "halves" or isinstance(earlier_readout, HalvesReadout)
        form = HalvesReadout if was_halves else Readout
        gentle = None
        if self.resolve(self.gentle):  # A user's optimiser says for itself what learns.
            gentle = GentleTuning(encoder, HELD_SHARE if theirs is None else 0)
        learner = Learner(
            objective,
            theirs or self._make_optimizer(objective, gentle is not None),
            self.precision,
            average_decay=self.average_decay,
            readout=form if readout else None,
            blended_layer=blended_layer,
            gentle=gentle,
        )
        if learner.encoder.readout is not None and earlier_readout is not None:
            learner.encoder.readout.load_state_dict(earlier_readout.state_dict())
        return learner

    def _make_views(self, encoder: Encoder) -> Views:
        if callable(self.transform):
            return PerImageViews(self.transform)
        recipes = self.make_recipes(encoder)
        return (
            PerImageViews(lightly_transform(recipes)) if self.transform else BatchedViews(recipes)
        )

    def _make_optimizer(self, objective: Objective, gentle: bool) -> torch.optim.Optimizer:
        lr = self.resolve(self.lr)
        trainable = [p for p in objective.parameters() if p.requires_grad]
        if not gentle:
            return self.default_optimizer(trainable, lr)
        in_encoder = set(objective.encoder.parameters())
        backbone = {"params": [p for p in trainable if p in in_encoder]}
        heads = {"params": [p for p in trainable if p not in in_encoder]}
        head_lr = lr if self.head_lr is None else self.head_lr
        return self.default_optimizer([backbone, heads | {"lr": head_lr}], lr)

    def _built(self) -> Learner:
        if self.learner is None:
            raise NotBuiltError("the image size is not known yet: train first, or pass image_size=")
        return self.learner

    @property
    def objective(self) -> Objective | None:
        """The encoder that is being trained, with its head and loss."""
        return None if self.learner is None else self.learner.objective

    @property
    def guard(self) -> UpdateGuard:
        """Counts the updates that were refused as not finite."""
        return self._built().guard

    @property
    def encoder(self) -> Encoder:
        """What is evaluated and saved: raw images to features."""
        return self._built().encoder

    @property
    def embed(self) -> Embedder:
        """Call ``strategy.embed(images)`` for the features of uint8 or [0, 1] images."""
        return Embedder(self.encoder, self.device, self.precision)

    @property
    def settings(self) -> dict[str, Any]:
        in_effect = {
            "backbone": self.backbone if self._given_model is None else None,
            "rehearsals": self.rehearsal.rehearsals,
            "mem_size": self.rehearsal.store.capacity,
            "replay_size": self.rehearsal.replayed(self.train_mb_size),
            "fresh": self.rehearsal.fresh,
            "image_size": self.spec.size,
            "framing": self.spec.framing and self.spec.framing.part,
        }
        if self.learner is not None and self.readout != "halves":
            in_effect["readout"] = self.encoder.readout is not None
        return super().settings | in_effect

    def what_learns(self) -> str:
        learner = self._built()
        known = {p for group in learner.optimizer.param_groups for p in group["params"]}
        known -= set(learner.gentle.held if learner.gentle else ())
        weights = list(learner.objective.encoder.parameters())
        total = sum(p.numel() for p in weights)
        learning = sum(p.numel() for p in weights if p in known)
        share = "all" if learning == total else f"the last {learning:,} of"
        statistics = ", with batch-norm statistics fixed" if learner.gentle else ""
        rate = learner.optimizer.param_groups[0]["lr"]
        readout = "" if learner.encoder.readout is None else "; and a readout"
        weights_learn = f"{share} {total:,} weights of the encoder, at a rate of {rate:g}"
        return weights_learn + statistics + readout

    def summary(self, classes: list[str]) -> dict[str, Any]:
        labels = self.probe.buffer_labels
        counts = labels[labels >= 0].bincount(minlength=len(classes)).tolist()
        return {
            "updates": self.clock.train_iterations,
            "skipped_updates": self.guard.skipped,
            "repeated_images": self.repeats and self.repeats.dropped,
            "backward_passes": self._built().backward_passes,
            "pretrained": self.spec.pretrained,
            "bank_size": self.probe.size,
            "feature_width": self.encoder.width,
            "buffer_classes": dict(zip(classes, counts, strict=True)) if classes else None,
        }

    # Training

    def read(self, data: Any) -> list[ImageSet]:
        parts = image_sets(data, size=self.spec.size, framing=self.spec.framing)
        if self.spec.framing is None:
            self.spec = replace(self.spec, framing=parts[0].source.framing)
        return parts

    def prepare(self, size: int) -> Learner:
        """`build`, then check that the buffer and an update fit in memory."""
        self.build(size)
        learner, store = self._built(), self.rehearsal.store
        if self.optimizer is not learner.optimizer:  # A script or a plugin has replaced it.
            learner.use_optimizer(self.optimizer)
        if not learner.prepared:
            check_buffer_fits(store.capacity - len(store), learner.encoder.size, self.device)
            self.model.train()
            with seeded(self.seed, "prepare"):
                learner.prepare(sum(self.rehearsal.update_sizes(self.train_mb_size)))
        return learner

    def passes_per_update(self) -> int:
        """The views that go through the backward pass in an update, once the buffer is full."""
        objective = self._built().objective
        with seeded(self.seed, "prepare"):
            views = sum(count for count, _ in objective.views.shapes(objective.encoder.size))
        return views * objective.trained_images(*self.rehearsal.update_sizes(self.train_mb_size))

    def updates_for(self, batches: int, images: int) -> int:
        return self.rehearsal.updates_for(batches, images)

    def learn(self, x: Tensor, y: Tensor, tasks: Tensor) -> None:
        x = to_uint8(x)
        learner = self.prepare(min(x.shape[2:]))
        x = fit(x, learner.encoder.size, learner.encoder.framing)
        is_new = torch.ones(len(x), dtype=torch.bool)
        if self.repeats is not None:
            is_new = self.repeats.are_new(x)
        with seeded(self.seed, "batch", self.batches):
            if is_new.any():
                self._rehearse(learner, x if is_new.all() else x[is_new])
            # Last, so that labels cannot affect even the random numbers.
            self.probe.observe(x, y, tasks, self.rehearsal.store, is_new)

    def _rehearse(self, learner: Learner, x: Tensor) -> None:
        """Store a batch, and make the updates that it brings."""
        rehearsal = self.rehearsal
        rehearsal.batches = self.batches
        # The objective makes every view of an image, where the backbone alone takes just one.
        at_once = self.eval_mb_size if rehearsal.store.backbone_features else self.train_mb_size
        embed = partial(in_chunks, self._buffer_features, size=at_once)
        minibatches = rehearsal.rehearse([send(x, self.device)], self.train_mb_size, embed)
        for turn, (images,) in enumerate(minibatches):
            if turn == 0:
                learner.objective.new_stream_batch(rehearsal.n_stream)
            self._iterate(learner, images)
        learner.outdate_readout(rehearsal.store, self.eval_mb_size)

    def _buffer_features(self, images: Tensor) -> Tensor:
        """The features that the buffer's rule compares."""
        objective = self._built().objective
        distributed.agree_on_statistics(objective)
        if self.rehearsal.store.backbone_features:
            return embed_shared(Embedder(objective.encoder, self.device, self.precision), images)
        with autocast(self.device, self.precision):
            return objective.embed(images)

    def _iterate(self, learner: Learner, images: Tensor) -> None:
        """One update, with Avalanche's hooks around its parts."""

        def after_forward(outcome: Outcome) -> Tensor:
            self.mb_output = outcome.features
            self._after_forward()
            self.loss = self.loss + outcome.loss
            self._before_backward()
            return self.loss

        def after_backward() -> None:
            self._after_backward()
            self._before_update()

        no_labels = torch.full((len(images),), UNLABELLED, device=self.device)
        self.mbatch = [images, no_labels, torch.zeros_like(no_labels)]
        self._before_training_iteration()
        self.loss = self._make_empty_loss()
        self._before_forward()
        step = learner.step(
            *self.objective_inputs(), after_forward=after_forward, after_backward=after_backward
        )
        self.loss_terms = step.terms
        if step.applied:
            self.rehearsal.record(self.mb_output)
            learner.outdate_readout(self.rehearsal.store, self.eval_mb_size)
        self._after_update()
        self._after_training_iteration()

    # Evaluation

    def _before_eval(self, **kwargs: Any) -> None:
        if self.learner is None:
            first = self.read(next(iter(self.current_eval_stream)))[0]
            self.build(next(batch for batch in first.batches(1) if len(batch.y)).x.shape[-1])
        distributed.agree_on_statistics(self._built().objective)
        self.probe.refresh(
            self.embed, self.eval_mb_size, self.current_eval_stream, self.class_numbers
        )
        self.publish("KNN_BankSize/eval_phase", self.probe.size)
        super()._before_eval(**kwargs)

    def predict(self, x: Tensor, n_classes: int, tasks: Tensor | None = None) -> Tensor:
        self.mb_features = embed_shared(self.embed, x)
        return self.probe.scores(self.mb_features, n_classes, tasks=tasks)

    # State

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        state["buffer"] = self.rehearsal.store.state_dict()
        state["waiting"] = self.rehearsal.waiting
        state["repeats"] = self.repeats and self.repeats.state_dict()
        state["probe"] = self.probe.state_dict()
        if self.learner is None:
            return state | {"model": self.model.state_dict()}
        state |= {"image_size": self.spec.size, "input": self.spec.as_data()}
        return state | self.learner.state_dict()

    def rebuild_for(self, state: dict[str, Any]) -> None:
        if "objective" not in state:
            return
        size = state["image_size"]
        if isinstance(self._given_model, Encoder):
            # An encoder has made its own choices. In format 1, a gentle run has two groups.
            was_gentle = len(state["optimizer"]["param_groups"]) > 1
            pretrained = state["input"]["pretrained"] if state["input"] else was_gentle
            stored = replace(self.spec, pretrained=pretrained)
        elif state["input"] is not None:
            stored = InputSpec.from_data(state["input"])
        else:  # Format 1 made these choices for every model.
            statistics = STATISTICS[self.arguments["statistics"]]
            tap = self.given.get("feature_layer")
            tap = FIRST_RELEASE if tap is None else tap
            stored = InputSpec(statistics, size, CENTRE, tap)
        if stored != self.spec:
            self.spec, self.learner = stored, None
            self.constructed()

    def load_learned(self, state: dict[str, Any]) -> None:
        self.rehearsal.store.load_state_dict(state["buffer"])
        self.rehearsal.waiting = state.get("waiting", 0)
        if self.repeats is not None and state.get("repeats"):
            self.repeats.load_state_dict(state["repeats"])
        self.probe.load_state_dict(state["probe"])
        if "objective" in state:
            self._built().load_state_dict(state)
            self._built().outdate_readout(self.rehearsal.store, self.eval_mb_size)
        else:
            self.model.load_state_dict(state["model"])
