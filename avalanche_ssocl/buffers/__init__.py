"""Preallocated tensor stores and their eviction rules."""

from avalanche_ssocl.buffers.balanced import ClassBalancedStore
from avalanche_ssocl.buffers.base import Buffer, Embed
from avalanche_ssocl.buffers.cosine import CosineBuffer
from avalanche_ssocl.buffers.psa import PSABuffer
from avalanche_ssocl.buffers.rehearser import Rehearser
from avalanche_ssocl.buffers.simple import FIFOBuffer, RandomBuffer, ReservoirBuffer

BUFFERS: dict[str, type[Buffer]] = {
    "cosine": CosineBuffer,
    "reservoir": ReservoirBuffer,
    "random": RandomBuffer,
    "fifo": FIFOBuffer,
    "psa": PSABuffer,
}

__all__ = [
    "BUFFERS",
    "Buffer",
    "ClassBalancedStore",
    "CosineBuffer",
    "Embed",
    "FIFOBuffer",
    "PSABuffer",
    "RandomBuffer",
    "Rehearser",
    "ReservoirBuffer",
]
