"""Seeded accuracies, with room for other processors. They fail if learning regresses."""

from helpers import TOP1

from avalanche_ssocl import FastSSOCLStrategy, online_benchmark
from avalanche_ssocl.evaluation import OnlineAccuracy, make_evaluator
from avalanche_ssocl.models import FastNet
from avalanche_ssocl.models.backbones import channels_last


def before_and_after(benchmark):
    strategy = FastSSOCLStrategy(
        model=channels_last(FastNet(16)),
        knn_bank=benchmark.data.train,
        evaluator=make_evaluator(OnlineAccuracy()),
        seed=0,
    )
    before = strategy.eval(benchmark.test_stream)[TOP1]
    strategy.train(benchmark.train_stream)
    return before, strategy.eval(benchmark.test_stream)[TOP1], strategy.probe.buffer_labels


def test_the_fast_recipe_learns_shapes():
    before, after, _ = before_and_after(online_benchmark("synthetic", per_class=300))
    assert before < 0.5 and after > 0.89


def test_the_fast_recipe_learns_cifar10(unpacked):
    benchmark = online_benchmark("cifar10", root=unpacked("cifar10"), per_class=1000, holdout=2000)
    before, after, buffer = before_and_after(benchmark)
    assert before < 0.45 and after > 0.615
    assert buffer.bincount().min() > 0.03 * len(buffer)
