"""Imai et al.'s method as a researcher would first write it. Every speed-up is measured from this.

Lightly's per-image transforms in a DataLoader, float32, the default memory layout, a d x d
determinant for each view, and a Python list for a buffer. The network is the package's.
"""

import multiprocessing
import os
import random

import torch
import torch.nn.functional as F
from timing import seconds
from torch.utils.data import DataLoader
from torchvision.transforms.functional import to_pil_image

from avalanche_ssocl.models import ResNet18
from avalanche_ssocl.objectives.base import mlp
from avalanche_ssocl.views import lightly_transform, recipes

USUAL_START = multiprocessing.get_all_start_methods()[0]
"""Left alone, a spawned process spawns its workers too, which then import torch at every update."""


class Crops(torch.utils.data.Dataset):
    def __init__(self, items, transform):
        self.items, self.transform = items, transform

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return (torch.stack(self.transform(self.items[index]["image"])) - 0.5) / 0.5


class PlainSSOCL:
    def __init__(self, device, size=32, n_views=20):
        self.device, self.buffer, self.workers = device, [], 0
        self.transform = lightly_transform(recipes.patches(size, n_views))
        self.network = torch.nn.Sequential(ResNet18.for_size(size), mlp([512, 4096, 4096, 1024]))
        self.optimizer = torch.optim.SGD(self.network.to(device).parameters(), 0.01, momentum=0.9)

    def add(self, images):
        self.buffer += [{"image": to_pil_image(image), "feature": None} for image in images]

    def choose_workers(self):
        def load(workers):
            self.workers = workers
            return seconds(lambda: self.crops(self.buffer[:100]))

        self.workers = min((w for w in (0, 2, 4, 8, 16) if w <= os.cpu_count()), key=load)

    def crops(self, items):
        size = -(-len(items) // max(1, self.workers))
        start = {"multiprocessing_context": USUAL_START} if self.workers else {}
        loader = DataLoader(Crops(items, self.transform), size, num_workers=self.workers, **start)
        return torch.cat(list(loader)).transpose(0, 1).to(self.device)

    def evict(self, capacity=1024):
        known = [item for item in self.buffer if item["feature"] is not None]
        features = torch.stack([item["feature"] for item in known])
        cosines = (features @ features.T).fill_diagonal_(-2)
        gone = set()
        for _ in range(len(self.buffer) - capacity):
            victim = int(cosines.max(dim=1).values.argmax())
            cosines[victim] = cosines[:, victim] = -2
            gone.add(id(known[victim]))
        self.buffer = [item for item in self.buffer if id(item) not in gone]

    def update(self):
        items = random.sample(self.buffer, 100)
        crops = self.crops(items)
        z = F.normalize(self.network(crops.flatten(0, 1))).unflatten(0, crops.shape[:2])
        means, targets = F.normalize(z.mean(dim=0)), torch.arange(100, device=self.device)
        identity, loss = torch.eye(1024, device=self.device), 0
        for view in z:
            loss += 200 * F.cross_entropy(view @ means.T / 0.07, targets)
            loss -= torch.logdet(identity + 1024 / (0.2 * 100) * view.T @ view) / 2
        self.optimizer.zero_grad()
        (loss / len(z)).backward()
        with torch.no_grad():
            for p in self.network.parameters():
                if p.ndim > 1 and p.norm() > 0 and p.grad.norm() > 0:
                    ratio = 0.005 * p.norm() / (0.01 * (p.grad.norm() + 1e-4 * p.norm() + 1e-8))
                    p.grad.add_(p, alpha=1e-4).mul_(min(1, ratio))
        self.optimizer.step()
        for item, mean in zip(items, means.detach(), strict=True):
            old = mean if item["feature"] is None else item["feature"]
            item["feature"] = F.normalize(0.5 * old + 0.5 * mean, dim=0)
