"""Train your own network, save it, and load it again.

python examples/custom_backbone.py [DATASET_OR_FOLDER]
"""

import sys

import torch
from torch import nn

from avalanche_ssocl import FastSSOCLStrategy, load_encoder, online_benchmark, save_encoder


def my_network() -> nn.Module:
    """Any module from images to (batch, features) will do."""
    layers = []
    for before, after in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(2)]
        layers += [nn.BatchNorm2d(after), nn.ReLU()]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return network.to(memory_format=torch.channels_last)  # Optional, and faster on a CPU.


benchmark = online_benchmark(sys.argv[1] if sys.argv[1:] else "synthetic", per_class=200)
strategy = FastSSOCLStrategy(
    model=my_network(), rehearsals=12, knn_bank=benchmark.data.train, seed=0
)
strategy.eval(benchmark.test_stream)
strategy.train(benchmark.train_stream)
strategy.eval(benchmark.test_stream)

save_encoder(strategy.encoder, "runs/custom")
encoder = load_encoder("runs/custom", backbone=my_network())
print("features:", encoder(benchmark.data.test[:8].read().x).shape)
