"""The contract that every method keeps, as checks that you can run on your own.

    from avalanche_ssocl.testing import check_method

    def test_my_method():
        check_method(MyMethod, head_width=32)

Each check trains a tiny network on a few synthetic images, and raises ``AssertionError``.
"""

import copy
import json
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn

from avalanche_ssocl.data.dataset import ImageData
from avalanche_ssocl.data.images import ArraySource, ImageSet
from avalanche_ssocl.evaluation import OnlineAccuracy, make_evaluator
from avalanche_ssocl.runtime.files import load_state, save_state
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.strategies.base import StreamStrategy
from avalanche_ssocl.streams import OnlineBenchmark, online_benchmark, synthetic_data

SIZE = 16
BATCH = 10
_SMALL = {"mem_size": 25, "rehearsals": 1, "prefix": 15, "replay": 4, "width": 32}
"""Small values for these arguments, where a method takes them."""
_NOT_LEARNED = ("evaluator", "probe", "clock", "online", "seed", "settings", "classes")

Make = Callable[..., StreamStrategy]
"""Makes the strategy that is being checked, with any further arguments."""


def tiny_network(seed: int = 0) -> nn.Module:
    """Two convolutions, from images to 16 features."""
    with seeded(seed, "tiny network"):
        stages = [
            nn.Sequential(nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU())
            for before, after in ((3, 8), (8, 16))
        ]
    return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def differences(a: Any, b: Any, path: str = "", atol: float = 0.0) -> list[str]:
    """The places where two nested states differ."""
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        a, b = dict(enumerate(a)), dict(enumerate(b))
    if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
        return [d for key in a for d in differences(a[key], b[key], f"{path}/{key}", atol)]
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        same = a.shape == b.shape and torch.allclose(a.double(), b.double(), rtol=0, atol=atol)
    else:
        same = type(a) is type(b) and not isinstance(a, dict) and a == b
    return [] if same else [path]


def learned(strategy: StreamStrategy) -> dict[str, Any]:
    """A copy of the part of a strategy's state that training shapes."""
    state = strategy.state_dict()
    return copy.deepcopy({key: state[key] for key in state if key not in _NOT_LEARNED})


def _benchmark() -> OnlineBenchmark:
    return online_benchmark(synthetic_data(4, 2, SIZE), batch_size=BATCH)


def _stream_of(images: torch.Tensor, labels: torch.Tensor) -> Any:
    data = ImageData("test", ImageSet(ArraySource(images, labels)))
    return OnlineBenchmark(data, data.train, BATCH).train_stream


def _require_same(a: Any, b: Any, fault: str) -> None:
    found = differences(a, b)
    assert not found, f"{fault}: {', '.join(found[:5])} differ"


def check_it_learns(make: Make) -> None:
    """Training changes the weights, or a classifier's predictions."""
    benchmark, strategy = _benchmark(), make()
    strategy.train(benchmark.train_stream)
    if strategy.needs_labels:
        scores = strategy.predict(benchmark.data.train.read().x, benchmark.n_classes)
        assert scores.isfinite().all(), "a class that was seen has no score"
    else:
        before, after = tiny_network().parameters(), strategy.model.parameters()
        assert differences(list(before), list(after)), "no weight of the network moved"


def check_labels_stay_out(make: Make) -> None:
    """A label-free method learns the same whatever the labels are."""
    images, labels, *_ = _benchmark().data.train.read()
    first, second = make(), make()
    if not first.needs_labels:
        first.train(_stream_of(images, labels))
        second.train(_stream_of(images, labels.roll(7)))
        _require_same(learned(first), learned(second), "labels reached the learner")


def check_only_the_seed_decides(make: Make) -> None:
    """Neither the global generators nor evaluation changes a run, and it leaves them alone."""
    benchmark, plain, evaluated = _benchmark(), make(), make()
    plain.train(benchmark.train_stream)
    with seeded("other generators"):
        before = torch.get_rng_state()
        for experience in benchmark.train_stream:
            evaluated.train(experience)
            evaluated.eval(benchmark.test_stream)
        assert torch.get_rng_state().equal(before), "it drew from the global generator"
    _require_same(learned(plain), learned(evaluated), "two runs of one seed")


def check_it_resumes_exactly(make: Make) -> None:
    """A run that is saved and loaded halfway ends as an unbroken one."""
    stream = _benchmark().train_stream
    unbroken, resumed = make(), make(model=tiny_network(seed=1), seed=1)
    unbroken.train(stream[:2])
    with TemporaryDirectory() as folder:
        save_state(Path(folder, "state"), unbroken.state_dict())
        resumed.load_state_dict(load_state(Path(folder, "state")))
    for strategy in (unbroken, resumed):
        strategy.train(stream[2:])
    _require_same(learned(unbroken), learned(resumed), "state_dict misses something")


def check_odd_batches(make: Make) -> None:
    """Identical frames and a batch of one image give finite numbers."""
    strategy = make()
    images = torch.zeros(2 * BATCH + 1, 3, SIZE, SIZE, dtype=torch.uint8)
    strategy.train(_stream_of(images, torch.arange(len(images)) % 2))
    assert strategy.images == len(images), "images were lost"
    if not strategy.needs_labels:
        assert not strategy.guard.skipped, "an update was not finite"


def check_settings_are_recorded(make: Make) -> None:
    """The settings are plain data with every default resolved, and reading changes nothing."""
    strategy = make()
    strategy.train(_benchmark().train_stream[:1])
    before = learned(strategy)
    assert "Depends" not in json.dumps(strategy.settings), "a default was left unresolved"
    for name in dir(strategy):
        if name in ("encoder", "embed", "objective", "guard", "settings"):
            getattr(strategy, name)
    _require_same(before, learned(strategy), "reading a property changed the state")


CHECKS = (
    check_it_learns,
    check_labels_stay_out,
    check_only_the_seed_decides,
    check_it_resumes_exactly,
    check_odd_batches,
    check_settings_are_recorded,
)


def maker(method: type[StreamStrategy], **settings: Any) -> Make:
    """What a check takes: a function that makes a tiny ``method`` with these ``settings``."""
    small = {name: value for name, value in _SMALL.items() if name in method.defaults()}

    def make(**changes: Any) -> StreamStrategy:
        arguments: dict[str, Any] = {"model": tiny_network(), "seed": 0, "precision": "float32"}
        arguments |= {"train_mb_size": BATCH, "evaluator": make_evaluator(OnlineAccuracy())}
        arguments |= small | settings | changes
        return method(**arguments)

    return make


def check_method(method: type[StreamStrategy], **settings: Any) -> None:
    """Run all `CHECKS` on a strategy class. ``settings`` can shrink its heads, to save time."""
    for check in CHECKS:
        check(maker(method, **settings))
