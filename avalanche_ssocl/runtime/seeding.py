"""Randomness that depends on a seed and a position, and on nothing that ran before."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from avalanche_ssocl.runtime import compat
from avalanche_ssocl.runtime.checks import at_least


def resolve_seed(seed: int | None) -> int:
    """Return ``seed``, or draw one from torch's generator so that ``torch.manual_seed`` counts."""
    at_least(0, seed=seed)
    return int(torch.randint(2**31, ())) if seed is None else seed


@contextmanager
def seeded(*key: int | str) -> Iterator[None]:
    """Seed the torch, NumPy and Python generators from ``key``, and restore them afterwards.

    Every step of a run has its own key, so the whole random state is the seed and the position.

    >>> with seeded(0, "batch", 7):
    ...     first = torch.rand(3)
    >>> with seeded(0, "batch", 7):
    ...     torch.equal(first, torch.rand(3))
    True
    """
    python_state, numpy_state = random.getstate(), np.random.get_state()
    generators = compat.default_generators()
    torch_states = [generator.get_state() for generator in generators]
    try:
        random.seed("/".join(map(str, key)))
        np.random.seed(random.getrandbits(32))
        torch_seed = random.getrandbits(63)
        for generator in generators:
            generator.manual_seed(torch_seed)
        yield
    finally:
        for generator, state in zip(generators, torch_states, strict=True):
            generator.set_state(state)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
