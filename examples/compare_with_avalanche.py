"""Ours beside Avalanche's supervised strategies: one stream, one network, one k-NN probe.

python examples/compare_with_avalanche.py [DATASET_OR_FOLDER] [--per-class N]
"""

import argparse
import time
from collections import OrderedDict

import pandas as pd
import torch
from avalanche.training import DER, ER_ACE, Naive
from avalanche.training.plugins import ReplayPlugin
from avalanche.training.storage_policy import ReservoirSamplingBuffer
from torch import nn

from avalanche_ssocl import FastSSOCLStrategy, online_benchmark
from avalanche_ssocl.evaluation import KNNAccuracy, make_evaluator
from avalanche_ssocl.models import FastNet

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", default="synthetic")
parser.add_argument("--per-class", type=int, default=100)
args = parser.parse_args()
benchmark = online_benchmark(args.data, batch_size=50, per_class=args.per_class, test_size=500)

MEMORY = 1024
replay = ReplayPlugin(MEMORY, storage_policy=ReservoirSamplingBuffer(MEMORY))
contenders = {
    "SSOCL-fast": (FastSSOCLStrategy, {"mem_size": MEMORY, "knn_bank": benchmark.data.train}),
    "Naive": (Naive, {}),
    "Replay": (Naive, {"plugins": [replay]}),
    "ER-ACE": (ER_ACE, {"mem_size": MEMORY, "batch_size_mem": 50}),
    "DER": (DER, {"mem_size": MEMORY, "batch_size_mem": 50}),
}
rows = {}
for name, (kind, options) in contenders.items():
    torch.manual_seed(0)
    model = nn.Sequential(OrderedDict(body=FastNet(16), fc=nn.Linear(128, benchmark.n_classes)))
    uses_labels = kind is not FastSSOCLStrategy
    if uses_labels:
        options["optimizer"] = torch.optim.SGD(model.parameters(), lr=0.05)
    evaluator = make_evaluator(KNNAccuracy(benchmark.data.train))
    strategy = kind(model=model, train_mb_size=50, eval_mb_size=250, evaluator=evaluator, **options)
    started = time.perf_counter()
    strategy.train(benchmark.train_stream, eval_streams=[])
    seconds = time.perf_counter() - started
    top1 = strategy.eval(benchmark.test_stream)["KNN_Top1/eval_phase/test_stream"]
    rows[name] = {"used labels": uses_labels, "k-NN top-1 (%)": 100 * top1, "seconds": seconds}
print(pd.DataFrame.from_dict(rows, orient="index").round(1))
