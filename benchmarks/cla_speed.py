"""The time of a CLA-E update at the low cost: a plain version, then ours.

The plain one has Lightly's per-image transforms, float32 and the default memory layout.
"""

import argparse
import copy
import random

import torch
import torch.nn.functional as F
from lightly.loss import NTXentLoss
from lightly.models.modules import SimSiamPredictionHead, SimSiamProjectionHead
from lightly.models.utils import update_momentum
from timing import describe_machine, seconds
from torchvision.transforms.functional import to_pil_image

from avalanche_ssocl import CLAEStrategy, online_benchmark
from avalanche_ssocl.models import ResNet18
from avalanche_ssocl.streams import synthetic_data
from avalanche_ssocl.views import Recipe, lightly_transform

NEW = 10
WARM_BATCHES = 3
UPDATES_AT_HIGH_COST = 3 * 4500


class PlainCLAE:
    def __init__(self, images, replayed):
        self.images, self.replayed = [to_pil_image(image) for image in images], replayed
        self.transform = lightly_transform([Recipe(2, 32)])
        head = SimSiamProjectionHead(512, 512, 2048)
        self.network = torch.nn.Sequential(ResNet18(zero_init_residual=True), head)
        self.teacher = copy.deepcopy(self.network).requires_grad_(False)
        self.aligner = SimSiamPredictionHead(2048, 512, 2048)
        parameters = [*self.network.parameters(), *self.aligner.parameters()]
        self.optimizer = torch.optim.SGD(parameters, 0.03, momentum=0.9, weight_decay=1e-4)

    def update(self):
        pairs = [self.transform(image) for image in random.sample(self.images, NEW + self.replayed)]
        views = [(torch.stack(view) - 0.5) / 0.25 for view in zip(*pairs, strict=True)]
        z = [self.network(view) for view in views]
        loss = NTXentLoss(0.5)(*z)
        for view, projection in zip(views, z, strict=True):
            target = self.teacher(view[NEW:])
            loss -= 0.1 * F.cosine_similarity(self.aligner(projection[NEW:]), target).mean() / 2
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        update_momentum(self.network, self.teacher, 0.999)


def plain_seconds(images, replayed, repeats):
    learner = PlainCLAE(images, replayed)
    learner.update()
    return seconds(learner.update, repeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="auto")
    args = parser.parse_args()
    describe_machine()
    data = synthetic_data(20, 1)
    plain = plain_seconds(data.train.read().x, 20, 5)

    options = {"train_mb_size": NEW, "replay_size": 20, "precision": args.precision}
    strategy = CLAEStrategy(evaluator=None, **options)
    stream = online_benchmark(data, batch_size=NEW).train_stream
    strategy.train(stream[:WARM_BATCHES])
    batches = iter(stream[WARM_BATCHES:])
    ours = seconds(lambda: strategy.train(next(batches)), 5)
    print(f"plain {plain:.3f} s, ours {ours:.3f} s in {strategy.precision}: {plain / ours:.2f}x")
    high = UPDATES_AT_HIGH_COST * plain_seconds(data.train.read().x, 128, 1)
    print(f"the plain version's high-cost run would take {high:,.0f} s")
