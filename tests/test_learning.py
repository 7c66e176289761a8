"""Seeded accuracies, with room for other processors. They fail if learning regresses."""

import pytest
import torch
from helpers import LABEL_FREE, TOP1, tiny
from torch.utils.data import TensorDataset

from avalanche_ssocl import FastSSOCLStrategy, online_benchmark
from avalanche_ssocl.evaluation import OnlineAccuracy, make_evaluator
from avalanche_ssocl.models import FastNet
from avalanche_ssocl.models.backbones import made_fast


def before_and_after(benchmark):
    strategy = FastSSOCLStrategy(
        model=made_fast(FastNet(16)),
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


def noisy_stripes(count):
    """Rows, columns or a grid, of any period and phase. Only that kind survives a crop."""
    rows, columns = (
        torch.sin(
            torch.arange(16) * (0.8 + 1.4 * torch.rand(count, 1)) + 6.3 * torch.rand(count, 1)
        )
        for _ in range(2)
    )
    rows, columns = torch.broadcast_tensors(rows[:, :, None], columns[:, None])
    labels = torch.arange(count) % 3
    pattern = torch.stack([rows, columns, 2 * rows * columns])[labels, torch.arange(count)]
    images = 0.5 + 0.2 * pattern[:, None] + 0.2 * torch.randn(count, 3, 16, 16)
    return TensorDataset(images.clamp(0, 1), labels)


ENOUGH = {
    "SSOCLStrategy": {"n_views": 10},
    "EMPSSLStrategy": {"n_views": 10, "head_widths": (64, 1024)},
    "FastSSOCLStrategy": {"n_views": 3},
    "MinRedStrategy": {"rehearsals": 40, "head_width": 128, "predictor_width": 32},
}


@pytest.mark.parametrize("name", LABEL_FREE)
def test_every_method_learns_more_than_its_control(name):
    benchmark = online_benchmark((noisy_stripes(600), noisy_stripes(150)), batch_size=30)
    options = {"train_mb_size": 30, "mem_size": 128, "knn_bank": benchmark.data.train[:60]}
    options |= {"rehearsals": 10} | ENOUGH.get(name, {})
    scores = []
    for change in ({"lr": 0, "rehearsals": 2}, {}):
        strategy = tiny(name, **options | change)
        strategy.train(benchmark.train_stream)
        scores.append(strategy.eval(benchmark.test_stream)[TOP1])
    control, trained = scores
    assert trained > control + 0.1
