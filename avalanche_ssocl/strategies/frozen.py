"""The strategy that learns labels on top of a frozen network."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from avalanche_ssocl.heads import OnlineHead
from avalanche_ssocl.heads.tasks import class_keys, label_of, task_of
from avalanche_ssocl.models import Encoder, Features
from avalanche_ssocl.models.backbones import named_backbone
from avalanche_ssocl.models.cache import FeatureCache, shared_cache
from avalanche_ssocl.models.frozen import FrozenFeatures
from avalanche_ssocl.models.preprocessing import (
    IMAGENET,
    pretrained_preprocessing,
    timm_preprocessing,
)
from avalanche_ssocl.models.taps import FIRST_RELEASE, Tap
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.strategies import stock
from avalanche_ssocl.strategies.base import StreamStrategy
from avalanche_ssocl.streams.adapters import image_sets
from avalanche_ssocl.streams.images import ImageSet
from avalanche_ssocl.views.pixels import to_float


class FrozenStrategy(StreamStrategy):
    """Feeds an `OnlineHead`. Plugins get the iteration, forward and update hooks once a batch.

    Arguments that are not listed are Avalanche's.

    Args:
        model: An `Encoder`, which brings its own preprocessing. Or any other module, which gets
            the dataset's eval transforms; ``nn.Identity()`` takes ready features. A pre-trained
            timm module gets raw images with its own preprocessing. By default an untrained
            ResNet-18.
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
        feature_layer: str | None = None,
        cache: FeatureCache | bool = True,
        precision: str = "auto",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        if distributed.world_size() > 1:
            raise ValueError(
                f"{type(self).__name__} learns one sample after another and cannot be distributed:"
                " run it in one process"
            )
        if kwargs.pop("optimizer", None) is not None:
            self.advise("remove optimizer: the method has its own update rule")
        self.own_model = model is None
        if precision == "auto" and not (self.own_model or isinstance(model, Encoder)):
            precision = "float32"
        super().__init__(
            model=nn.Identity() if model is None else model,
            precision=precision,
            seed=seed,
            **kwargs,
        )
        self.feature_layer: str | Tap | None = feature_layer
        self._timm = pretrained_preprocessing(self.model)
        self.cache = shared_cache() if cache is True else cache or None
        self._embed: FrozenFeatures | None = None
        self._size: int | None = None

    def build(self, size: int) -> None:
        """Set up for inputs whose last axis has ``size``. The first batch does this."""
        if self.own_model:
            self.model = Encoder(named_backbone("resnet18", size, self.seed), size, IMAGENET)
        self._embed = FrozenFeatures(
            self.model.to(self.device).eval(),
            self.device,
            self.precision,
            self.cache,
            self.feature_layer,
            self._timm.statistics if self._timm else None,
        )
        self._size = size

    def features(self, x: Tensor) -> Tensor:
        """What the head takes, for a batch of the model's input."""
        if self._size is None:
            self.build(x.shape[-1])
        assert self._embed is not None
        return self._embed(x)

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

        if (first := next(batches(), None)) is None:
            raise ValueError("the base data is empty")
        self.head.check(*first)
        self.head.fit_base(batches)
        if not self.head.streams_base:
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

    def learn(self, x: Tensor, y: Tensor, tasks: Tensor) -> None:
        self.mbatch = [x, y, tasks]
        self._before_training_iteration()
        self._before_forward()
        self.mb_output = self.features(self.mb_x)
        self._show_model_input()
        self._after_forward()
        self._before_update()
        self.head.learn(self.mb_output, class_keys(self.mb_y, tasks))
        self._after_update()
        self._after_training_iteration()

    def forward(self) -> Tensor:
        scores = super().forward()
        self._show_model_input()
        return scores

    def predict(self, x: Tensor, n_classes: int, tasks: Tensor | None = None) -> Tensor:
        features = self.features(x)
        self.mb_features = features if features.ndim == 2 else None
        return self.head.scores(features, n_classes, tasks)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | {"model": self.model.state_dict(), "size": self._size}
        reader = self._embed.model if self._embed else None
        tap = reader.tap if isinstance(reader, Features) else None
        state["input"] = {"tap": tap and tuple(tap), "timm": self._timm is not None}
        return state | {"head": self.head.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if state["size"] is not None:
            # The classifier has learned these features, so they are not looked for afresh.
            as_in_format_1 = FIRST_RELEASE if self.feature_layer is None else None
            stored = state.get("input", {"tap": as_in_format_1, "timm": False})
            self.feature_layer = Tap(*stored["tap"]) if stored["tap"] else self.feature_layer
            self._timm = timm_preprocessing(self.model) if stored["timm"] else None
            self.build(state["size"])
        self.head.load_state_dict(state["head"])
        self.model.load_state_dict(state["model"])
