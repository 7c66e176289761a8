"""Every plugin and metric that Avalanche ships either works, or is refused by name."""

import copy
import importlib
import inspect
import pkgutil
from contextlib import suppress

import avalanche.training.plugins
import pytest
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.core import BasePlugin, SupervisedPlugin
from avalanche.evaluation import PluginMetric, metrics
from avalanche.evaluation.metrics import cumulative_accuracies
from avalanche.training import Naive
from avalanche.training.plugins import LRSchedulerPlugin
from helpers import LABEL_FREE, LABELLED, TOP1, differences, experiences, tiny, tiny_net
from torch import nn
from torch.utils.data import TensorDataset

from avalanche_ssocl import online_benchmark
from avalanche_ssocl.evaluation import OnlineAccuracy, OnlineForgetting, make_evaluator
from avalanche_ssocl.runtime.files import load_state, save_state

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FORGETTING = "StreamForgetting/eval_phase/test_stream"
WORKING = {"Clock", "EvaluationPlugin", "CheckpointPlugin"}
WORKING_WITH_GRADIENTS = {"LRSchedulerPlugin"}


def stock_plugins():
    for module in pkgutil.iter_modules(avalanche.training.plugins.__path__):
        with suppress(ImportError):
            found = importlib.import_module(f"avalanche.training.plugins.{module.name}")
            for kind in vars(found).values():
                is_plugin = inspect.isclass(kind) and issubclass(kind, BasePlugin)
                if is_plugin and kind.__module__ == found.__name__:
                    yield kind


@pytest.mark.parametrize("name", ["SSOCLStrategy", "SLDAStrategy"])
def test_every_other_stock_plugin_is_refused_by_name(name):
    working = WORKING | (WORKING_WITH_GRADIENTS if name in LABEL_FREE else set())
    refused = [kind for kind in stock_plugins() if kind.__name__ not in working]
    assert len(refused) > 20
    for kind in refused:
        with pytest.raises(ValueError, match=f"{kind.__name__} cannot be used with {name}"):
            tiny(name, plugins=[object.__new__(kind)])


def two_tasks(labels, **options):
    x = torch.rand(len(labels), 3, 16, 16, generator=torch.Generator().manual_seed(0))
    data = TensorDataset(x, torch.tensor(labels))
    return nc_benchmark(data, data, 2, shuffle=False, **{"task_labels": False} | options)


def with_scheduler(**options):
    model = tiny_net()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    plugin = LRSchedulerPlugin(torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5), **options)
    return tiny(model=model, optimizer=optimizer, plugins=[plugin])


@pytest.mark.parametrize(
    "make",
    [
        lambda: with_scheduler(reset_lr=False, reset_scheduler=False),
        lambda: with_scheduler(step_granularity="iteration"),
    ],
)
def test_the_working_plugins_act_and_pass_on_no_label(make):
    x, ends = torch.rand(20, 3, 16, 16), []
    for plugins, labels in ((1, torch.arange(20) % 4), (1, torch.randint(9, (20,))), (0, None)):
        strategy = make()
        if not plugins:
            del strategy.plugins[0]
        for _ in range(2):
            strategy.train(experiences(x) if labels is None else experiences(x, labels))
        ends.append(strategy.objective.state_dict())
    assert not differences(ends[0], ends[1]) and differences(ends[0], ends[2])


def test_a_schedule_that_would_be_undone_or_steered_by_labels_is_refused(shapes):
    with pytest.raises(ValueError, match="reset_lr=False"):
        with_scheduler()
    with pytest.raises(ValueError, match="reset_lr=False"):
        with_scheduler(step_granularity="iteration").train(online_benchmark(shapes).train_stream)
    with pytest.raises(ValueError, match="val_loss"):
        with_scheduler(metric="val_loss")


class UsesTheLoss(SupervisedPlugin):
    def before_backward(self, strategy, **kwargs):
        strategy._criterion(strategy.mb_output, strategy.mb_y)


class Replays(SupervisedPlugin):
    def before_training_exp(self, strategy, **kwargs):
        strategy.dataloader = [*strategy.dataloader] * 2


@pytest.mark.parametrize(
    ("kind", "message"), [(UsesTheLoss, "supervised"), (Replays, "new images")]
)
def test_a_users_plugin_cannot_do_the_same(kind, message):
    with pytest.raises(ValueError, match=message):
        tiny(plugins=[kind()]).train(experiences(torch.rand(4, 3, 16, 16)))


def stock_metrics():
    """Each family of metrics, with every granularity switched on."""
    needs = {"top_k": 2, "num_classes": 4, "save_image": False, "n_rows": 1, "n_cols": 2}
    for name, make in vars(metrics).items():
        if name.endswith("_metrics") and name != "gpu_usage_metrics":
            parameters = inspect.signature(make).parameters
            options = {
                k: True for k, v in parameters.items() if v.default is False and k != "wandb"
            }
            options |= {key: value for key, value in needs.items() if key in parameters}
            if options.pop("trained_experience", False):
                yield f"{name}, trained", lambda make=make: make(trained_experience=True)
            yield name, lambda make=make, options=options: make(**options)
    yield "weights", metrics.WeightCheckpoint
    yield "cumulative", cumulative_accuracies.CumulativeAccuracyPluginMetric
    yield "cumulative forgetting", cumulative_accuracies.CumulativeForgettingPluginMetric


METRICS = dict(stock_metrics())
NEED_BOUNDARIES = ("trained", "accuracy_matrix", "cumulative", "forward_transfer", "mean_scores")
MEASURE_THE_MACHINE = ("timing", "usage")


def numbers(results):
    return {name: value for name, value in results.items() if isinstance(value, int | float)}


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.parametrize("name", ["SSOCLStrategy", "SLDAStrategy"])
@pytest.mark.parametrize("family", METRICS)
def test_every_stock_metric_resumes_or_is_refused(family, name, online, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(metrics.MaxRAM, "start_thread", lambda self: None)  # It sleeps.
    benchmark = two_tasks([0, 1, 2, 3] * 3)
    if online:
        data = benchmark.original_train_dataset
        benchmark = online_benchmark((data, data), batch_size=6)

    def make():
        evaluator = make_evaluator(METRICS[family]())
        every = 0 if "forward_transfer" in family and not online else -1
        return tiny(name, evaluator=evaluator, eval_every=every)

    def learn(strategy, index):
        strategy.train(benchmark.train_stream[index], eval_streams=[benchmark.test_stream])
        return numbers(strategy.eval(benchmark.test_stream))

    needs_boundaries = online and any(word in family for word in NEED_BOUNDARIES)
    if needs_boundaries or (family == "MAC_metrics" and name in LABEL_FREE):
        with pytest.raises(ValueError, match=r"needs task boundaries|MAC_metrics"):
            learn(make(), 0)
        return
    unbroken, resumed = make(), make()
    learn(unbroken, 0)
    save_state(tmp_path / "state", unbroken.state_dict())
    resumed.load_state_dict(load_state(tmp_path / "state"))
    expected, found = learn(unbroken, 1), learn(resumed, 1)
    assert found.keys() == expected.keys()
    assert found == expected or any(word in family for word in MEASURE_THE_MACHINE)


def test_only_stock_training_metrics_are_left_out():
    class AccumulatedLoss(PluginMetric):
        _mode, calls = "train", 0
        result = reset = lambda self: None

        def after_training_iteration(self, strategy):
            self.calls += 1

    for name in ("SSOCLStrategy", "SLDAStrategy"):
        strategy = tiny(name, evaluator=make_evaluator(metric := AccumulatedLoss()))
        strategy.train(experiences(torch.rand(4, 3, 16, 16), torch.arange(4)))
        assert metric.calls == strategy.clock.train_iterations > 0


@pytest.mark.parametrize("ours", [False, True])
def test_stock_forgetting_is_right_on_an_online_stream(ours):
    y = torch.arange(80) % 4
    train, test = (TensorDataset(torch.eye(4)[y] + torch.randn(80, 4), y) for _ in "ab")
    benchmark = online_benchmark((train, test), batch_size=20)
    parts = [metrics.forgetting_metrics(stream=True), metrics.bwt_metrics(stream=True)]
    parts += [OnlineAccuracy(per_class=True)] + ([] if ours else [OnlineForgetting()])
    evaluator, model = make_evaluator(*parts), nn.Linear(4, 4)
    if ours:
        strategy = tiny("SLDAStrategy", model=nn.Identity(), evaluator=evaluator)
    else:
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        strategy = Naive(model=model, optimizer=optimizer, evaluator=evaluator, eval_mb_size=80)
    history = []
    for experience in benchmark.train_stream:
        strategy.train(experience)
        results = strategy.eval(benchmark.test_stream)
        history.append([results[f"Top1_Class/eval_phase/test_stream/{c}"] for c in range(4)])
    expected = sum(history[c][c] - history[-1][c] for c in range(3)) / 3
    assert expected > 0.1 and results[FORGETTING] == pytest.approx(expected)
    assert results["StreamBWT/eval_phase/test_stream"] == pytest.approx(-expected)


@pytest.mark.parametrize("name", ["FastSSOCLStrategy", *LABELLED])
def test_tasks_that_number_their_classes_from_zero_are_kept_apart(name):
    y = torch.arange(80) % 4
    colours = torch.tensor([[0.9, 0, 0], [0, 0, 0.9], [0, 0, 0.9], [0.9, 0, 0]])
    data = TensorDataset(colours[y][..., None, None] + torch.rand(80, 3, 16, 16) / 20, y)
    options = {"task_labels": True, "shuffle": False, "class_ids_from_zero_in_each_exp": True}
    benchmark = nc_benchmark(data, data, 2, **options)
    strategy = tiny(name, evaluator=make_evaluator(OnlineAccuracy(True), OnlineForgetting()))
    for experience in benchmark.train_stream:
        strategy.train(experience)
        results = strategy.eval(benchmark.test_stream)
    assert (results[TOP1], results[FORGETTING]) == (1, 0)
    assert results["Top1_Class/eval_phase/test_stream/Task001/0"] == 1


def test_task_labels_give_no_hint_when_classes_have_their_own_numbers():
    outputs = []
    for task_labels in (False, True):
        benchmark, strategy = two_tasks([0, 1, 2, 3] * 9, task_labels=task_labels), tiny()
        strategy.train(benchmark.train_stream)
        outputs.append(strategy.eval(benchmark.test_stream)[TOP1])
    assert outputs[0] == outputs[1]


def test_a_huge_label_is_refused_before_it_costs_memory():
    with pytest.raises(ValueError, match="below 100,000, got 20,260,501"):
        tiny("SLDAStrategy").train(experiences(torch.rand(1, 3, 16, 16), torch.tensor([20260501])))


@pytest.mark.parametrize(("again", "images"), [(0, 30), (1, 50)])
@pytest.mark.parametrize("stored", [False, True])
def test_only_the_interrupted_experience_carries_on(again, images, stored):
    class StopOnce(SupervisedPlugin):
        def on_stream_batch(self, strategy):
            if strategy.batches == 2:
                self.state = copy.deepcopy(strategy.state_dict())
                raise KeyboardInterrupt

    stream, stopper = two_tasks([0, 1] * 30).train_stream, StopOnce()
    strategy = tiny("SLDAStrategy", plugins=[stopper])
    with pytest.raises(KeyboardInterrupt):
        strategy.train(stream[0])
    if stored:
        strategy = tiny("SLDAStrategy")
        strategy.load_state_dict(stopper.state)
    strategy.train(stream[again])
    assert strategy.images == strategy.head.seen == images
