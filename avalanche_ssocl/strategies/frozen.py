"""The strategy that learns labels on top of a frozen network."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from avalanche_ssocl.data.adapters import image_sets
from avalanche_ssocl.data.images import UNLABELLED, ImageSet
from avalanche_ssocl.heads import OnlineHead
from avalanche_ssocl.heads.tasks import class_keys, label_of, task_of
from avalanche_ssocl.models import Encoder, Features
from avalanche_ssocl.models.backbones import named_backbone
from avalanche_ssocl.models.cache import FeatureCache, shared_cache
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.models.preprocessing import (
    STATISTICS,
    pretrained_preprocessing,
    timm_preprocessing,
)
from avalanche_ssocl.models.taps import FIRST_RELEASE, Tap
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.checks import one_of
from avalanche_ssocl.runtime.choices import BACKBONES
from avalanche_ssocl.runtime.device import send
from avalanche_ssocl.strategies import stock
from avalanche_ssocl.strategies.base import StreamStrategy
from avalanche_ssocl.streams import OnlineBenchmark
from avalanche_ssocl.streams.live import LiveStream
from avalanche_ssocl.views.pixels import to_float

_OWN_PLUGINS = 3
"""Avalanche gives every strategy an evaluator, a periodic evaluation and a clock."""


class FrozenStrategy(StreamStrategy):
    """Feeds the `OnlineHead` that a subclass sets as ``head``.

    Plugins get the iteration, forward and update hooks once a batch. Arguments that are not listed
    are Avalanche's.

    Args:
        model: An `Encoder`, which brings its own preprocessing. Or any other module, which gets
            the dataset's eval transforms; ``nn.Identity()`` takes ready features. A pre-trained
            timm module gets raw images with its own preprocessing.
        backbone: The untrained network, if there is no ``model``.
        statistics: Its normalisation, ``"imagenet"`` or ``"half"``. By default the one it suits.
        feature_layer: The layer whose output is the features; see `Features`.
        cache: Where an `Encoder`'s features are kept. ``True`` shares a temporary cache among this
            process's strategies.
        precision: ``"auto"`` uses bfloat16 where it is native, and only for an `Encoder`.
        seed: By default drawn from torch's generator.
    """

    unmeasured = (*stock.PREDICTION_METRICS, *stock.LOSS_METRICS)
    head: OnlineHead

    def __init__(
        self,
        *,
        model: nn.Module | None = None,
        backbone: str = "resnet18",
        statistics: str | None = None,
        feature_layer: str | None = None,
        cache: FeatureCache | bool = True,
        precision: str = "auto",
        seed: int | None = None,
        **shared: Any,
    ) -> None:
        if distributed.world_size() > 1:
            raise ValueError(
                f"{type(self).__name__} learns one sample after another and cannot be distributed:"
                " run it in one process"
            )
        if shared.pop("optimizer", None) is not None:
            self.advise("remove optimizer: the method has its own update rule")
        if model is not None and ("backbone" in self.given or statistics):
            raise ValueError("backbone= and statistics= do not apply to a model that you pass")
        self.own_model = model is None
        self.backbone = one_of("backbone", backbone, BACKBONES)
        suited = "imagenet" if backbone == "resnet18" else "half"
        self.statistics = one_of("statistics", statistics or suited, STATISTICS)
        if precision == "auto" and not (self.own_model or isinstance(model, Encoder)):
            precision = "float32"
        super().__init__(
            model=nn.Identity() if model is None else model,
            precision=precision,
            seed=seed,
            **shared,
        )
        self.feature_layer: str | Tap | None = feature_layer
        self._timm = pretrained_preprocessing(self.model)
        self.cache = shared_cache() if cache is True else cache or None
        self._embed: Embedder | None = None
        self._size: int | None = None

    def build(self, size: int) -> None:
        """Set up for inputs whose last axis has ``size``. The first batch does this."""
        if self.own_model:
            network = named_backbone(self.backbone, size, self.seed)
            self.model = Encoder(network, size, STATISTICS[self.statistics])
        self._embed = Embedder(
            self.model.to(self.device).eval(),
            self.device,
            self.precision,
            self.cache,
            self.feature_layer,
            self._timm.statistics if self._timm else None,
        )
        self._size = size

    def prepare(self, size: int) -> Embedder:
        if self._size is None:
            self.build(size)
        assert self._embed is not None
        return self._embed

    @property
    def settings(self) -> dict[str, Any]:
        own = {"backbone": self.backbone, "statistics": self.statistics}
        return super().settings | (own if self.own_model else dict.fromkeys(own))

    def trained_weights(self) -> dict[str, Tensor] | None:
        """Any of the backbone's weights that it has trained a copy of."""
        return None

    def summary(self, classes: list[str]) -> dict[str, Any]:
        counts = self.head.stored_counts()
        if counts is None:
            return {}
        names = [classes[label] for label in self.head.rows]
        return {"buffer_classes": dict(zip(names, counts, strict=False))}

    def features(self, x: Tensor) -> Tensor:
        """What the head takes, where it takes it, for a batch of the model's input."""
        features = self.prepare(x.shape[-1]).unmoved(x)
        return features.cpu() if self.head.on_host else send(features, self.device)

    def read(self, data: Any) -> list[ImageSet]:
        if isinstance(self.model, Encoder):
            return image_sets(data, size=self.model.size, framing=self.model.framing)
        return image_sets(data, self.own_model, framing=self._timm.framing if self._timm else None)

    def fit_base(self, data: Any) -> None:
        """Initialise offline from the base classes: a dataset, an experience or a stream.

        SLDA has then learned them. The other learners take them again as the start of the stream.
        """
        if self.head.rows or self.batches:
            raise ValueError("fit_base must come before any other training")

        def batches() -> Iterator[tuple[Tensor, Tensor]]:
            for images in self.read(data):
                for batch in images.batches(self.eval_mb_size):
                    if len(batch.y):
                        labels = self.class_numbers.translate(batch.y, images.source.classes)
                        yield self.features(batch.x), class_keys(labels, batch.task)

        first = next(batches(), None)
        if first is None:
            raise ValueError("the base data is empty")
        self.head.check(*first)
        self.head.fit_base(batches)
        if not self.streams_base:
            keys = torch.tensor(list(self.head.rows))
            self.stream_labels, self.stream_tasks = label_of(keys), task_of(keys)
            self.evaluator.after_base_classes(self)

    def _before_training(self, **kwargs: Any) -> None:
        self.model.eval()
        super()._before_training(**kwargs)

    def _show_model_input(self) -> None:
        """Let metrics call the model on ``mb_x``. Only an `Encoder` takes uint8."""
        if not isinstance(self.model, Encoder):
            self.mbatch[0] = to_float(self.mb_x)

    def _refuse_a_stream_without_labels(self) -> None:
        stream, name = self.experience.origin_stream, type(self).__name__
        if isinstance(stream, LiveStream):
            raise ValueError(f"{name} needs labels, and a live stream has none")
        if isinstance(stream.benchmark, OnlineBenchmark):
            stream.benchmark.data.require_labels(name)

    def learn(self, x: Tensor, y: Tensor, tasks: Tensor) -> None:
        labelled = y != UNLABELLED
        if not labelled.any():
            self._refuse_a_stream_without_labels()
            return
        if not labelled.all():
            x, y, tasks = x[labelled], y[labelled], tasks[labelled]
        # Plugins see the batch on the device, as in Avalanche, and may change it. Without any, the
        # host's own copy is used, so that it does not wait to get the same values back.
        watched = self.device.type == "cpu" or len(self.plugins) > _OWN_PLUGINS
        self.mbatch = [send(field, self.device) for field in (x, y, tasks)]
        self._before_training_iteration()
        self._before_forward()
        features = self.features(self.mb_x if watched else x)
        self.mb_output = send(features, self.device)
        self._show_model_input()
        self._after_forward()
        self._before_update()
        if watched:
            features, y = self.mb_output.to(features.device), self.mb_y.cpu()
        self.head.learn(features, class_keys(y, tasks))
        self._after_update()
        self._after_training_iteration()

    def _before_eval(self, **kwargs: Any) -> None:
        if self.images and not self.head.rows:
            self.advise("no training image has had a label, so nothing has been learned")
        super()._before_eval(**kwargs)

    def forward(self) -> Tensor:
        scores = super().forward()
        self._show_model_input()
        return scores

    def predict(self, x: Tensor, n_classes: int, tasks: Tensor | None = None) -> Tensor:
        features = self.features(x)
        self.mb_features = send(features, self.device) if features.ndim == 2 else None
        return send(self.head.scores(features, n_classes, tasks), self.device)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | {"model": self.model.state_dict(), "size": self._size}
        reader = self._embed.model if self._embed else None
        tap = reader.tap if isinstance(reader, Features) else None
        state["input"] = {"tap": tap and tuple(tap), "timm": self._timm is not None}
        return state | {"head": self.head.state_dict()}

    def rebuild_for(self, state: dict[str, Any]) -> None:
        """The classifier has learned certain features, so they are not looked for afresh."""
        self.seed = state["seed"]
        if state["size"] is None:
            return
        as_in_format_1 = FIRST_RELEASE if self.feature_layer is None else None
        stored = state["input"] or {"tap": as_in_format_1, "timm": False}
        self.feature_layer = Tap(*stored["tap"]) if stored["tap"] else self.feature_layer
        self._timm = timm_preprocessing(self.model) if stored["timm"] else None
        self.build(state["size"])

    def load_learned(self, state: dict[str, Any]) -> None:
        self.head.load_state_dict(state["head"])
        self.model.load_state_dict(state["model"])
