"""Eviction, k-NN and the training loop, each against its peer."""

import threading
import time

import psutil
import torch
import torch.nn.functional as F
from avalanche.training import Naive
from lightly.utils.benchmarking import knn_predict
from timing import run_parts, seconds
from torch import nn

from avalanche_ssocl import SSOCLStrategy, online_benchmark
from avalanche_ssocl.buffers.cosine import most_redundant
from avalanche_ssocl.data.images import ArraySource
from avalanche_ssocl.evaluation import make_evaluator
from avalanche_ssocl.heads import knn_scores
from avalanche_ssocl.objectives import Objective, Outcome
from avalanche_ssocl.streams import ImageData, ImageSet


def direct_eviction(features, count):
    """One similarity matrix, and every nearest neighbour recomputed after each removal."""
    cosines = (features @ features.T).triu(1)
    cosines = (cosines + cosines.T).fill_diagonal_(-2)
    removed = []
    for _ in range(count):
        removed.append(int(cosines.max(dim=1).values.argmax()))
        cosines[removed[-1]] = cosines[:, removed[-1]] = -2
    return removed


def recomputing_eviction(features, count):
    """The similarities recomputed too."""
    alive, removed = list(range(len(features))), []
    for _ in range(count):
        removed.append(alive.pop(direct_eviction(features[alive], 1)[0]))
    return removed


def eviction():
    for size in (1024, 4096):
        features = F.normalize(torch.randn(size + 100, 1024) + torch.randn(1024))
        ours = seconds(lambda f=features: most_redundant(f, 100), 5)
        for peer in (recomputing_eviction, direct_eviction):
            started, removed = time.perf_counter(), peer(features, 100)
            theirs = time.perf_counter() - started
            assert set(removed) == set(most_redundant(features, 100).tolist())
            print(f"M = {size}: {1000 * ours:.1f} ms, {theirs / ours:.1f}x {peer.__name__}")


def extra_memory(action):
    process = psutil.Process()
    before = peak = process.memory_info().rss
    (thread := threading.Thread(target=action)).start()
    while thread.is_alive():
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    return peak - before


def knn():
    bank, queries = F.normalize(torch.randn(50_000, 512)), F.normalize(torch.randn(10_000, 512))
    labels, block = torch.randint(10, (50_000,)), torch.empty(1000, 50_000)
    memory = extra_memory(lambda: knn_scores(queries, bank, labels, 10))
    ours = seconds(lambda: knn_scores(queries, bank, labels, 10), 2)
    parts = queries.split(1000)
    product = seconds(lambda: [torch.mm(part, bank.T, out=block) for part in parts], 2)
    lightly = seconds(lambda: [knn_predict(part, bank.T, labels, 10, 20, 0.07) for part in parts])
    print(
        f"k-NN 50,000 x 10,000: {ours:.2f} s in {memory / 1e6:.0f} MB, {ours / product:.2f} of the"
        f" bare product's time, {lightly / ours:.2f}x Lightly"
    )


class NaivesWork(Objective):
    """The arithmetic that Naive does, so that only the loops differ."""

    def __init__(self, encoder, views):
        super().__init__(encoder, views, nn.Identity())

    def forward(self, images):
        logits = self.encoder.backbone(images / 255)
        loss = F.cross_entropy(logits, torch.zeros(len(images), dtype=torch.long))
        return Outcome(loss, logits.detach(), {})


def loop():
    for batch, count in ((10, 20_000), (100, 2000)):
        pixels = torch.randint(256, (batch * count, 3, 8, 8), dtype=torch.uint8)
        images = ImageSet(ArraySource(pixels, torch.randint(10, (len(pixels),))))
        data = ImageData("noise", images, None, list("0123456789"))
        stream = online_benchmark(data, "iid", batch).train_stream
        for kind, bank in ((SSOCLStrategy, None), (SSOCLStrategy, images), (Naive, None)):
            model = nn.Sequential(nn.Flatten(), nn.Linear(192, 10))
            options = {"objective": NaivesWork, "rehearsals": 1, "buffer": "reservoir"}
            strategy = kind(
                model=model,
                optimizer=torch.optim.SGD(model.parameters(), 0.01),
                train_mb_size=batch,
                evaluator=make_evaluator(),
                **({} if kind is Naive else options | {"feature_layer": "", "knn_bank": bank}),
            )
            part = stream if kind is SSOCLStrategy and not bank else stream[:2000]
            times = torch.tensor([seconds(lambda e=e, s=strategy: s.train(e)) for e in part]) * 1000
            first, last = (tenth.median() for tenth in times.chunk(10)[::9])
            print(
                f"{kind.__name__}{' with knn_bank' if bank else ''}, {len(part):,} experiences of"
                f" {batch}: {first:.2f} ms each in the first tenth, {last:.2f} ms in the last"
            )


if __name__ == "__main__":
    run_parts(__doc__, eviction, knn, loop)
