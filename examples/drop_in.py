"""SSOCLStrategy where Naive stood, in an ordinary Avalanche script.

python examples/drop_in.py            # a small synthetic benchmark
python examples/drop_in.py cifar10    # SplitCIFAR10, which Avalanche downloads
"""

import sys

import torch
from avalanche.benchmarks import SplitCIFAR10, nc_benchmark
from avalanche.evaluation.metrics import accuracy_metrics, forgetting_metrics
from avalanche.logging import InteractiveLogger
from avalanche.models import SimpleCNN
from avalanche.training.plugins import EvaluationPlugin

from avalanche_ssocl import SSOCLStrategy
from avalanche_ssocl.streams import avalanche_dataset, synthetic_data

if sys.argv[1:] == ["cifar10"]:
    benchmark = SplitCIFAR10(n_experiences=5, seed=0)
else:
    data = synthetic_data(per_class=30, test_per_class=10)
    train, test = avalanche_dataset(data.train), avalanche_dataset(data.test)
    benchmark = nc_benchmark(train, test, n_experiences=5, task_labels=False, seed=0)

model = SimpleCNN(num_classes=10)  # The features are what enters its classifier.
strategy = SSOCLStrategy(
    model=model,
    optimizer=torch.optim.Adam(model.parameters(), lr=1e-3),
    evaluator=EvaluationPlugin(
        accuracy_metrics(stream=True), forgetting_metrics(stream=True), loggers=InteractiveLogger()
    ),
    n_views=4,  # The paper's 20 views and 3 rehearsals want a GPU.
    rehearsals=1,
    knn_bank=benchmark.train_stream,
)
for experience in benchmark.train_stream:
    strategy.train(experience)  # Labels never reach the learner.
    strategy.eval(benchmark.test_stream)  # k-NN, through the stock accuracy metric.
