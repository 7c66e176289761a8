"""The labelled learners through ``strategy.train``, each against its peer."""

import contextlib
import random

import numpy as np
import psutil
import torch
import torch.nn.functional as F
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import AvalancheDataset
from avalanche.training import StreamingLDA
from timing import run_parts, seconds
from torch import nn
from torch.utils.data import TensorDataset

from avalanche_ssocl import OnlineSoftmaxStrategy, REMINDStrategy, RidgeStrategy, SLDAStrategy
from avalanche_ssocl.evaluation import make_evaluator
from avalanche_ssocl.heads.ridge import WIDTH
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.backbones import named_backbone
from avalanche_ssocl.runtime.device import autocast


def experience(x, y):
    return benchmark_from_datasets(train=[AvalancheDataset([TensorDataset(x, y)])]).train_stream[0]


def features(count, classes=100):
    return torch.randn(count, 512).relu(), torch.randint(classes, (count,))


def per_sample(strategy, x, y, repeats=1):
    data = experience(x, y)
    return seconds(lambda: strategy.train(data), repeats) / len(y)


def slda():
    for batch, few in ((1, 100), (100, 3000)):
        options = {"train_mb_size": batch, "evaluator": make_evaluator}
        peer = StreamingLDA(
            slda_model=nn.Identity(),
            criterion=nn.CrossEntropyLoss(),
            input_size=512,
            num_classes=100,
            **options,
        )
        with contextlib.redirect_stdout(None):
            peer.fit_base(*features(2000))
        theirs = per_sample(peer, *features(few))
        ours = per_sample(
            SLDAStrategy(model=nn.Identity(), shrinkage=1e-4, **options), *features(10 * few)
        )
        print(f"SLDA, batch {batch}: {1e6 * ours:.0f} us each, {theirs / ours:.0f}x StreamingLDA")


def plain_ridge(x, y, batch):
    """As first written: add each batch to the sums, and solve with a fixed regulariser."""
    projection = torch.randn(512, WIDTH)
    gram, sums = 1000 * torch.eye(WIDTH), torch.zeros(WIDTH, 100)
    for inputs, labels in zip(x.split(batch), y.split(batch), strict=True):
        h = (inputs @ projection).relu()
        gram += h.T @ h
        sums += h.T @ F.one_hot(labels, 100).float()
        weights = torch.linalg.solve(gram, sums)
    return weights


def ridge():
    """Ours solves once, when it is first asked to predict. That is in its time."""
    for count in (1000, 10_000):
        x, y = features(count)

        def learn_and_predict(x=x, y=y):
            strategy = RidgeStrategy(model=nn.Identity(), evaluator=None)
            strategy.train(experience(x, y))
            strategy.predict(x[:1], 100)

        ours, theirs = seconds(learn_and_predict), seconds(lambda x=x, y=y: plain_ridge(x, y, 100))
        print(f"ridge, {count:,} samples: {ours:.2f} s, {theirs / ours:.1f}x solving every batch")


def plain_softmax(x, y, classes):
    layer, stored = nn.Linear(512, classes), []
    optimizer = torch.optim.SGD(layer.parameters(), 0.1, 0.9, weight_decay=1e-5)
    for sample in zip(x, y, strict=True):
        inputs, targets = zip(sample, *random.sample(stored, min(50, len(stored))), strict=True)
        optimizer.zero_grad()
        F.cross_entropy(layer(torch.stack(inputs)), torch.stack(targets)).backward()
        optimizer.step()
        stored.append(sample)


def softmax():
    for classes in (10, 100, 1000):
        x, y = features(4000, classes)
        theirs = seconds(lambda x=x, y=y, n=classes: plain_softmax(x, y, n), 3) / len(y)
        ours = per_sample(OnlineSoftmaxStrategy(model=nn.Identity(), evaluator=None), x, y, 3)
        print(
            f"softmax, {classes} classes: {1e6 * ours:.0f} us each, {theirs / ours:.2f}x autograd"
        )


def remind():
    encoder = Encoder(named_backbone("resnet18", 224, 0), 224)
    strategy = REMINDStrategy(model=encoder, evaluator=None)
    head, count = strategy.head, 16

    def images(count):
        return torch.randint(256, (count, 3, 224, 224), dtype=torch.uint8), torch.arange(count)

    strategy.fit_base(experience(*images(100)))
    strategy.train(experience(*images(3)))
    maps = torch.randn(51, 512, 7, 7).contiguous(memory_format=torch.channels_last)

    def bare():
        for _ in range(count):
            head.top.zero_grad()
            with autocast(strategy.device, strategy.precision):
                head.top(maps).float().mean().backward()

    def compare():
        x, y = images(count)
        turns = [(per_sample(strategy, x, y), seconds(bare) / count) for _ in range(5)]
        step, reference = map(min, zip(*turns, strict=True))
        frozen = seconds(lambda: strategy.features(x)) / count
        print(
            f"REMIND with {len(head.store):,} stored: {1000 * step:.0f} ms each,"
            f" {step / reference:.3f} of the bare pass; frozen layers {frozen / reference:.3f}"
        )

    compare()
    before, codes = psutil.Process().memory_info().rss, head.store.rows[0].copy()
    rng = np.random.default_rng(0)
    for index in range(head.store.capacity + 1000):
        codes[0, 0] = rng.integers(256, size=32)
        head.store.add(codes, head.row_of(index % 1000))
    grown = psutil.Process().memory_info().rss - before
    print(f"{codes.nbytes} bytes each; full, it takes {grown / head.store.rows.nbytes:.3f} of that")
    compare()


if __name__ == "__main__":
    run_parts(__doc__, slda, ridge, softmax, remind)
