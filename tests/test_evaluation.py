import io

import numpy as np
import pandas as pd
import pytest
import torch
from avalanche.benchmarks import nc_benchmark, split_online_stream
from avalanche.core import SupervisedPlugin
from avalanche.evaluation.metrics import accuracy_metrics, forgetting_metrics
from avalanche.logging import CSVLogger, InteractiveLogger, TensorboardLogger, TextLogger
from avalanche.models import SimpleMLP
from avalanche.training import DER, ER_ACE, Naive
from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin
from helpers import TOP1, tiny
from sklearn.neighbors import KNeighborsClassifier
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import TensorDataset

from avalanche_ssocl import evaluation, online_benchmark
from avalanche_ssocl.evaluation.base import ClassTally
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.plugins import CosineDiversityBuffer, PeriodicEvaluation, RehearsalPlugin


def collecting(*metrics, loggers=None):
    return EvaluationPlugin(*metrics, loggers=loggers or [TextLogger(io.StringIO())])


def blob_benchmark():
    def split(count):
        y = torch.arange(6).repeat_interleave(count)
        dataset = TensorDataset(0.3 * torch.randn(len(y), 8) + 2 * torch.eye(6, 8)[y], y)
        dataset.targets = y.tolist()
        return dataset

    return nc_benchmark(split(100), split(20), 3, task_labels=False, shuffle=False)


def naive(*metrics, plugins=None, kind=Naive, inputs=8, classes=6, **options):
    torch.manual_seed(0)
    model = SimpleMLP(classes, inputs, 32, drop_rate=0)
    return kind(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.3),
        train_mb_size=10,
        eval_mb_size=50,
        plugins=plugins,
        evaluator=collecting(evaluation.OnlineAccuracy(), *metrics),
        **options,
    )


def test_top5_needs_a_vote():
    tally = ClassTally()
    scores = torch.tensor([[0.0, 0, 0, 0, 0, 0, 1], [7, 6, 5, 4, 3, 2, 1], [7, 6, 5, 4, 3, 2, 1]])
    tally.add(scores.log(), torch.tensor([0, 4, 0]))
    assert (tally.accuracy(), tally.accuracy(top5=True)) == (1 / 3, 2 / 3)
    assert tally.accuracy(classes=[0]) == 0.5


def test_forgetting_equals_the_stock_metric_and_also_works_online():
    benchmark, name = blob_benchmark(), "StreamForgetting/eval_phase/test_stream"

    def forgetting(metric, online):
        strategy, history = naive(metric, accuracy_metrics(experience=True)), []
        for experience in benchmark.train_stream:
            strategy.train(split_online_stream([experience], 10, seed=0) if online else experience)
            results = strategy.eval(benchmark.test_stream)
            history.append([v for key, v in results.items() if key.startswith("Top1_Acc_Exp")])
        expected = (history[0][0] - history[2][0] + history[1][1] - history[2][1]) / 2
        assert expected > 0.1
        return results[name] / expected

    assert forgetting(forgetting_metrics(stream=True), online=False) == pytest.approx(1)
    for online in (False, True):
        assert forgetting(evaluation.OnlineForgetting(), online) == pytest.approx(1)


def test_periodic_accuracy_and_its_mean(shapes):
    benchmark = online_benchmark(shapes, batch_size=10)
    evaluator = collecting(evaluation.OnlineAccuracy(per_class=True))
    plugins = [PeriodicEvaluation(benchmark.test_stream, 4)]
    results = tiny("SLDAStrategy", evaluator=evaluator, plugins=plugins).train(
        benchmark.train_stream
    )
    steps, values = evaluator.get_all_metrics()[TOP1]
    assert steps == [4, 8, 12]
    assert results["Top1_Mean/eval_phase/test_stream"] == pytest.approx(sum(values) / 3)
    by_class = [value for name, value in results.items() if name.startswith("Top1_Class")]
    assert sum(by_class) / 10 == pytest.approx(values[-1])
    seen = evaluator.get_all_metrics()["Top1_Seen/eval_phase/test_stream"][1]
    assert seen[0] == pytest.approx(values[0] * 10 / 4)


class Gradients(SupervisedPlugin):
    def __init__(self):
        super().__init__()
        self.seen = []

    def after_backward(self, strategy, **_):
        self.seen.append(torch.cat([p.grad.flatten() for p in strategy.objective.parameters()]))


@pytest.mark.parametrize("count", [5, 12, 16, 60])
def test_effective_rank_with_fewer_and_more_images_than_features(count, shapes):
    benchmark = online_benchmark(shapes, batch_size=10, test_size=count)
    evaluator = evaluation.make_evaluator(evaluation.diagnostic_metrics())
    strategy = tiny(evaluator=evaluator, eval_mb_size=4)
    strategy.train(benchmark.train_stream[0])
    features = nn.functional.normalize(strategy.embed(benchmark.data.test.read().x))
    assert features.shape == (count, 16)
    rank = torch.distributions.Categorical(torch.linalg.svdvals(features.double())).entropy().exp()
    for _ in range(2):
        found = strategy.eval(benchmark.test_stream)["EffectiveRank/eval_phase/test_stream"]
        assert found == pytest.approx(rank.item(), rel=1e-4)


def test_diagnostics_have_the_right_values_in_every_logger(shapes, tmp_path, capsys):
    text, gradients = io.StringIO(), Gradients()
    loggers = [
        InteractiveLogger(),
        TextLogger(text),
        CSVLogger(tmp_path),
        TensorboardLogger(tmp_path),
    ]
    loggers.append(evaluation.MetricsCSVLogger(tmp_path / "metrics.csv"))
    evaluator = collecting(
        evaluation.diagnostic_metrics(), accuracy_metrics(experience=True), loggers=loggers
    )
    benchmark = online_benchmark(shapes, batch_size=10)
    strategy = tiny(evaluator=evaluator, plugins=[gradients])
    strategy.train(benchmark.train_stream)
    results, series = strategy.eval(benchmark.test_stream), evaluator.get_all_metrics()

    stacked = torch.stack(gradients.seen)
    cosines = torch.cosine_similarity(stacked[1:], stacked[:-1])
    assert series["GradientSimilarity/train_phase/train_stream"][1] == pytest.approx(
        cosines, abs=1e-5
    )
    shares = [value for name, value in results.items() if name.startswith("GradientHistogram")]
    assert shares == pytest.approx([n / 23 for n in cosines.histc(40, -1, 1).tolist() if n])
    features = nn.functional.normalize(strategy.embed(shapes.test.read().x))
    spectrum = torch.linalg.svdvals(features.double())
    rank = torch.distributions.Categorical(spectrum).entropy().exp().item()
    assert results["EffectiveRank/eval_phase/test_stream"] == pytest.approx(rank, rel=1e-4)
    ids = strategy.rehearsal.store.ids
    assert results["BufferAge/eval_phase/test_stream"] == pytest.approx(
        (119 - ids).double().mean().item()
    )
    assert results["BufferClass/eval_phase/test_stream/9"] == (ids >= 108).sum()
    assert results["LossTerm/train_phase/train_stream/tcr"] == strategy.loss_terms["tcr"]

    loggers[3].writer.close()
    board = EventAccumulator(str(tmp_path)).Reload()
    table = pd.read_csv(tmp_path / "metrics.csv").groupby("metric").value.last()
    printed = capsys.readouterr().out
    for name, value in results.items():
        assert board.Scalars(name)[-1].value == pytest.approx(value, rel=1e-5)
        assert table[name] == pytest.approx(value)
        assert f"{name} = " in text.getvalue() and f"{name} = " in printed
    stock = pd.read_csv(tmp_path / "eval_results.csv").eval_accuracy[0]
    assert stock == pytest.approx(results[TOP1], abs=1e-4)


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.parametrize("plugin", ["replay", "rehearsal"])
def test_our_plugins_stop_a_stock_strategy_forgetting(plugin, online):
    benchmark, policy = blob_benchmark(), CosineDiversityBuffer(60)
    plugin = {
        "replay": ReplayPlugin(60, storage_policy=policy),
        "rehearsal": RehearsalPlugin(policy, rehearsals=3),
    }[plugin]
    strategy = naive(evaluation.BufferContents(), plugins=[plugin])
    stream = benchmark.train_stream
    strategy.train(split_online_stream(stream, 10, seed=0) if online else stream)
    results = strategy.eval(benchmark.test_stream)
    assert results[TOP1] > 0.8 and len(policy.buffer) == 60
    assert all(results[f"BufferClass/eval_phase/test_stream/{label}"] for label in range(6))
    assert strategy.clock.train_iterations == (60 if isinstance(plugin, ReplayPlugin) else 180)
    policy.resize(strategy, 20)
    assert len(policy.buffer) == 20


@pytest.mark.parametrize("kind", [Naive, ER_ACE, DER])
def test_stock_strategies_run_on_our_streams_with_the_same_probe(kind, folder):
    benchmark = online_benchmark(folder, batch_size=10)
    strategy = naive(
        evaluation.KNNAccuracy(benchmark.data.train),
        plugins=[PeriodicEvaluation(benchmark.test_stream, 5)],
        kind=kind,
        inputs=768,
        classes=10,
    )
    strategy.train(benchmark.train_stream)
    steps, _ = strategy.evaluator.get_all_metrics()["KNN_Top1/eval_phase/test_stream"]
    assert len(steps) == 2
    final = strategy.eval(benchmark.test_stream)["KNN_Top1/eval_phase/test_stream"]
    features = Embedder(strategy.model, strategy.device)
    bank, test = benchmark.data.train.read(), benchmark.data.test.read()
    theirs = KNeighborsClassifier(20, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.07))
    theirs.fit(features(bank.x), bank.y)
    assert final == pytest.approx(theirs.score(features(test.x), test.y), abs=0.02)


def test_the_knn_metric_equals_our_strategies_own_score(shapes):
    benchmark = online_benchmark(shapes)
    evaluator = collecting(evaluation.OnlineAccuracy(), evaluation.KNNAccuracy(shapes.train))
    results = tiny(evaluator=evaluator, knn_bank=shapes.train).eval(benchmark.test_stream)
    assert results["KNN_" + TOP1] == results[TOP1]
