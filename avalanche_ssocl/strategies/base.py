"""The single-pass loop that all of our strategies share."""

import math
import warnings
from collections.abc import Iterator, Sequence, Sized
from typing import Any, ClassVar

import torch
from avalanche.benchmarks.scenarios import OnlineCLExperience
from avalanche.evaluation.metric_results import MetricValue
from avalanche.models import MultiTaskModule
from avalanche.training.utils import trigger_plugins
from torch import Tensor, nn

from avalanche_ssocl.avalanche_compat import Template, runs_in_training
from avalanche_ssocl.data.adapters import image_sets
from avalanche_ssocl.data.classes import ClassNumbers
from avalanche_ssocl.data.embedding import refuse_trained_on
from avalanche_ssocl.data.images import UNLABELLED, ImageSet, evenly_spread
from avalanche_ssocl.evaluation.defaults import default_evaluator, make_evaluator
from avalanche_ssocl.evaluation.forgetting import adapt_to_online_streams
from avalanche_ssocl.evaluation.state import evaluator_state, restore_evaluator
from avalanche_ssocl.heads.tasks import class_keys
from avalanche_ssocl.learning.roles import SinglePass
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.runtime.checks import at_least
from avalanche_ssocl.runtime.choices import RUN_SETTINGS
from avalanche_ssocl.runtime.device import resolve_device, resolve_precision
from avalanche_ssocl.runtime.seeding import resolve_seed, seeded
from avalanche_ssocl.strategies import stock
from avalanche_ssocl.strategies.settings import WIRING, Configured, as_data
from avalanche_ssocl.strategies.upgrades import upgraded_state

_LEAST_SHARE = -20.0
"""The log-probability that the evaluation loss gives a class with no vote."""
_FINGERPRINT_IMAGES = 8


def _fingerprint(images: ImageSet) -> list[int]:
    """What tells one experience from another: its length, and the hashes of a few images."""
    places = torch.tensor(evenly_spread(len(images), _FINGERPRINT_IMAGES), dtype=torch.long)
    return [len(images), *images[places].keys().tolist()]


def _metric_name(metric: Any) -> str:
    has_own_name = type(metric).__str__ is not object.__str__
    return str(metric) if has_own_name else type(metric).__name__


class _Loader:
    """Batches of an image set. Its length counts updates, as Avalanche's progress bar expects."""

    def __init__(
        self, images: ImageSet, size: int, workers: int, classes: ClassNumbers, length: int
    ) -> None:
        self.images = images
        self.size = size
        self.workers = workers
        self.classes = classes
        self.length = length

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[list[Tensor]]:
        for batch in self.images.batches(self.size, self.workers):
            yield [batch.x, self.classes.translate(batch.y, self.images.source.classes), batch.task]


class StreamStrategy(Configured, Template, SinglePass):
    """An Avalanche strategy that sees each batch once. Subclasses fill in `learn` and `predict`.

    Plugins may define ``on_stream_batch(strategy)``. It is called when a batch is finished, which
    is where `state_dict` is exact, even in the middle of an experience.
    """

    needs_labels = True
    streams_base = True
    """Whether an encoder's pre-training classes are streamed like any others."""
    for_order: ClassVar[dict[str, dict[str, Any]]] = {}
    """Defaults that `run` changes for a stream order, which a strategy cannot see for itself."""
    for_protocol: ClassVar[dict[str, Any]] = {}
    """Settings that the method keeps, where ``--protocol`` would give it others."""
    unmeasured: tuple[type, ...] = stock.PREDICTION_METRICS
    """The stock metrics that need something which its training does not compute."""

    model: nn.Module
    optimizer: Any
    dataloader: Any

    def __init__(
        self,
        *,
        model: nn.Module,
        optimizer: torch.optim.Optimizer | None = None,
        criterion: Any = None,
        train_mb_size: int = 100,
        train_epochs: int = 1,
        eval_mb_size: int | None = 256,
        device: str | torch.device | None = "cpu",
        plugins: Sequence[Any] | None = None,
        evaluator: Any = default_evaluator,
        eval_every: int = -1,
        peval_mode: str = "epoch",
        precision: str = "auto",
        seed: int | None = None,
    ) -> None:
        at_least(1, train_mb_size=train_mb_size, eval_mb_size=eval_mb_size)
        if not isinstance(model, nn.Module) or isinstance(model, MultiTaskModule):
            raise ValueError("model must be a torch module that needs no task labels")
        if criterion is not None:
            self.advise("remove criterion: the method has its own loss")
        if train_epochs != 1:
            self.advise("remove train_epochs: each image is seen once")
        super().__init__(
            model=model,
            optimizer=optimizer,
            criterion=stock.no_criterion,
            train_mb_size=train_mb_size,
            eval_mb_size=eval_mb_size,
            device=resolve_device(device),
            plugins=plugins,
            evaluator=make_evaluator if evaluator is None else evaluator,
            eval_every=eval_every,
            peval_mode=peval_mode,
        )
        self.precision = resolve_precision(precision, self.device)
        self.seed = resolve_seed(seed)
        self.batches = 0
        self.images = 0
        self.class_numbers = ClassNumbers()
        self.stream_labels = self.stream_tasks = self.mb_features = None
        self._done_in_experience = 0
        self._unfinished: ImageSet | list[int] | None = None
        """The experience that those batches came from, or its fingerprint."""
        self._n_classes = 0
        self._online = False
        self._check_stock_parts()

    def _check_stock_parts(self) -> None:
        stock.check_plugins(self, not self.needs_labels, self._online)
        stock.check_metrics(self, not self.needs_labels)
        self._n_classes = max(self._n_classes, stock.least_columns(self.evaluator))
        if self._online:
            adapt_to_online_streams(self.evaluator)

    def resolve(self, value: Any) -> Any:
        """An argument as it applies to this strategy's images and encoder; see `Depends`."""
        return value

    @property
    def settings(self) -> dict[str, Any]:
        """Every constructor argument that shapes the method, as it is in effect."""
        own = {k: as_data(self.resolve(v)) for k, v in self.arguments.items() if k not in WIRING}
        return own | {"seed": self.seed, "precision": self.precision}

    def prepare(self, size: int) -> object:
        """Get ready for images of ``size`` pixels. The first batch does this."""
        raise NotImplementedError

    def what_learns(self) -> str:
        """A phrase for the start of a run."""
        return "a classifier; the encoder stays as it is"

    def summary(self, classes: list[str]) -> dict[str, Any]:
        """Its own entries of ``result.json``, given the names of the classes."""
        return {}

    def learn(self, x: Tensor, y: Tensor, tasks: Tensor) -> None:
        """Learn from one stream batch, calling the iteration hooks."""
        raise NotImplementedError

    def predict(self, x: Tensor, n_classes: int, tasks: Tensor | None = None) -> Tensor:
        """Logits for a batch, at least ``n_classes`` wide."""
        raise NotImplementedError

    def updates_for(self, batches: int, images: int) -> int:
        """How many iterations the next so many stream batches take, with so many images in all."""
        return batches

    def read(self, data: Any) -> list[ImageSet]:
        """A dataset, experience or stream, as image sets for `learn` and `predict`."""
        return image_sets(data)

    def advise(self, message: str) -> None:
        """Say in one line what to change in a script."""
        warnings.warn(f"{type(self).__name__}: {message}", stacklevel=2)

    # Data

    def _current_images(self) -> ImageSet:
        return self.read(self.experience if self._adapted is None else self._adapted)[0]

    def _unfinished_print(self) -> list[int] | None:
        if isinstance(self._unfinished, ImageSet):
            self._unfinished = _fingerprint(self._unfinished)
        return self._unfinished

    def make_train_dataloader(
        self, num_workers: int = 0, shuffle: bool = True, **kwargs: Any
    ) -> None:
        """Online experiences keep their order. Others are shuffled, unless ``shuffle=False``."""
        images = self._current_images()
        interrupted = self._unfinished_print() if self._done_in_experience else None
        if interrupted is not None and interrupted != _fingerprint(images):
            self._done_in_experience = 0  # Only the interrupted experience carries on.
        self._unfinished = images
        if shuffle and not isinstance(self.experience, OnlineCLExperience):
            with seeded(self.seed, "shuffle", self.batches - self._done_in_experience):
                images = images[torch.randperm(len(images))]
        if self._done_in_experience:
            images = images[self._done_in_experience * self.train_mb_size :]
        updates = self.updates_for(math.ceil(len(images) / self.train_mb_size), len(images))
        self.dataloader = _Loader(
            images, self.train_mb_size, num_workers, self.class_numbers, updates
        )

    def make_eval_dataloader(self, num_workers: int = 0, **kwargs: Any) -> None:
        images = self._current_images()
        if isinstance(self.model, Encoder) and self.experience.origin_stream.name != "train":
            refuse_trained_on(self.model, images)
        count = math.ceil(len(images) / self.eval_mb_size)
        self.dataloader = _Loader(images, self.eval_mb_size, num_workers, self.class_numbers, count)

    # Training

    def train(self, experiences: Any, eval_streams: Any = None, **kwargs: Any) -> dict[str, Any]:
        """Learn from an experience or a stream, and return the latest metrics."""
        metrics = self.evaluator.metrics
        idle = [m for m in metrics if isinstance(m, self.unmeasured) and runs_in_training(m)]
        if idle:
            names = ", ".join(sorted({_metric_name(metric) for metric in idle}))
            self.advise(f"remove {names} from the evaluator: training has no such value")
            self.evaluator.metrics = [metric for metric in metrics if metric not in idle]
        try:
            results: dict[str, Any] = super().train(experiences, eval_streams, **kwargs)
        finally:
            self.evaluator.metrics = [*self.evaluator.metrics, *idle]
        return results

    def _before_training_exp(self, **kwargs: Any) -> None:
        if isinstance(self.experience, OnlineCLExperience):
            self._online = True
            if self.eval_every >= 0:
                self.advise("eval_every restarts at each online experience: use PeriodicEvaluation")
        self._check_stock_parts()
        super()._before_training_exp(**kwargs)

    def training_epoch(self, **kwargs: Any) -> None:
        if not isinstance(self.dataloader, _Loader):
            raise ValueError(
                "a plugin replaced the data loader, so its batches would count as new images:"
                " set strategy.adapted_dataset instead"
            )
        for x, y, tasks in self.dataloader:
            if self._stop_training:
                break
            if len(y):
                self.stream_labels, self.stream_tasks = y, tasks
                self.learn(x, y, tasks)
            self.batches += 1
            self.images += len(y)
            self._done_in_experience += 1
            self.evaluator.after_stream_batch(self)
            trigger_plugins(self, "on_stream_batch")
        self._done_in_experience, self._unfinished = 0, None

    # Evaluation

    def eval(self, exp_list: Any, **kwargs: Any) -> dict[str, Any]:
        """Evaluate on an experience or a stream. Nothing about later training changes."""
        if isinstance(exp_list, Sized) and not len(exp_list):
            raise ValueError("there is nothing to evaluate on: the test stream is empty")
        with seeded(self.seed, "eval"):
            results: dict[str, Any] = super().eval(exp_list, **kwargs)
        self.mb_features = None
        return results

    def eval_epoch(self, **kwargs: Any) -> None:
        self.dataloader = (batch for batch in self.dataloader if len(batch[1]))
        super().eval_epoch(**kwargs)

    def forward(self) -> Tensor:
        if self.mb_y.min() <= UNLABELLED:
            raise ValueError("evaluation needs a whole-number label of 0 or more for every image")
        self._n_classes = max(self._n_classes, int(class_keys(self.mb_y).max()) + 1)
        return self.predict(self.mb_x, self._n_classes, self.mb_task_id)

    def criterion(self) -> Tensor:
        """The evaluation loss: cross-entropy, with a floor for classes that got no vote."""
        log_shares = self.mb_output.log_softmax(dim=1).nan_to_num(_LEAST_SHARE)
        return nn.functional.nll_loss(log_shares.clamp(min=_LEAST_SHARE), self.mb_y)

    def publish(self, name: str, value: float) -> None:
        """Send a number to the loggers."""
        self.evaluator.publish_metric_value(
            MetricValue(self, name, value, self.clock.train_iterations)
        )

    # State

    def state_dict(self) -> dict[str, Any]:
        """Everything needed to carry on, as plain data and tensors.

        As in torch, the tensors are the live ones: save or copy them before training further.
        """
        return {
            "strategy": type(self).__name__,
            "settings": self.settings,
            "seed": self.seed,
            "position": (self.batches, self.images, self._done_in_experience),
            "unfinished": self._unfinished_print() if self._done_in_experience else None,
            "classes": self.class_numbers.names,
            "online": self._online,
            "clock": dict(vars(self.clock)),
            "evaluator": evaluator_state(self.evaluator),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state_dict` into a strategy that was built with the same arguments.

        Settings that were left at their defaults take the stored values, so that a run ends as it
        began even if a default has changed. Carry on with
        ``train_stream[strategy.clock.train_exp_counter:]``.
        """
        state = upgraded_state(state, type(self).__name__, self.arguments)
        if state["strategy"] != type(self).__name__:
            raise ValueError(f"the state is from {state['strategy']}, not {type(self).__name__}")
        self.rebuild_for(state)
        for _ in range(2):  # Taking one stored setting can move the default of another.
            if changes := self._stored_defaults(state["settings"]):
                self.reconstruct(changes)
                self.rebuild_for(state)
        self.seed = state["seed"]
        self.batches, self.images, self._done_in_experience = state["position"]
        self.clock.__dict__.update(state["clock"])
        self.class_numbers = ClassNumbers(state["classes"])
        self._unfinished = state["unfinished"]
        self._online = state["online"]
        self._check_stock_parts()
        restore_evaluator(self.evaluator, state["evaluator"])
        self.load_learned(state)

    def _stored_defaults(self, stored: dict[str, Any]) -> dict[str, Any]:
        """The stored settings that differ from ours, and that the caller did not choose."""
        ours = self.settings
        if self.given.get("model") is not None:  # It stands for these.
            ours = {k: v for k, v in ours.items() if k not in ("backbone", "statistics")}
        return {
            name: value
            for name, value in stored.items()
            if name in ours and self.given.get(name) is None and name not in RUN_SETTINGS
            if value != ours[name] and "<" not in str(value)  # An object cannot be made again.
        }

    def rebuild_for(self, state: dict[str, Any]) -> None:
        """Make the parts that ``state`` was taken from, reading images as they did."""
        raise NotImplementedError

    def load_learned(self, state: dict[str, Any]) -> None:
        """Fill those parts from ``state``."""
        raise NotImplementedError
