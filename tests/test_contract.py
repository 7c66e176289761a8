"""Every method of the table, and of examples/, keeps the contract. Broken ones are caught."""

import random
from pathlib import Path

import pytest
import torch

from avalanche_ssocl import FastSSOCLStrategy, testing
from avalanche_ssocl.methods import METHODS
from avalanche_ssocl.runtime.plugging import find

NARROW = {"head_widths": (32, 16), "head_width": 32, "predictor_width": 16, "width": 32}


@pytest.mark.parametrize("check", testing.CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("name", [*METHODS, "examples/byol.py:BYOL", "examples/vicreg.py:VICReg"])
def test_the_contract(name, check, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    method = find("method", name, METHODS)
    check(testing.maker(method, **{k: v for k, v in NARROW.items() if k in method.defaults()}))


class Peeks(FastSSOCLStrategy):
    def learn(self, x, y, tasks):
        super().learn(x[y.argsort(descending=True, stable=True)], y, tasks)


class Unseeded(FastSSOCLStrategy):
    def learn(self, x, y, tasks):
        super().learn(x[random.SystemRandom().sample(range(len(x)), len(x))], y, tasks)


class Forgets(FastSSOCLStrategy):
    calls = 0

    def learn(self, x, y, tasks):
        self.calls += 1
        super().learn(x.roll(self.calls, 0), y, tasks)


class Idle(FastSSOCLStrategy):
    def default_optimizer(self, parameters, lr):
        return torch.optim.SGD(parameters, 0)


@pytest.mark.parametrize(
    ("method", "fault"),
    [
        (Peeks, "labels reached"),
        (Unseeded, "differ"),
        (Forgets, "state_dict misses"),
        (Idle, "no weight"),
    ],
)
def test_a_broken_method_is_caught(method, fault):
    with pytest.raises(AssertionError, match=fault):
        testing.check_method(method)
