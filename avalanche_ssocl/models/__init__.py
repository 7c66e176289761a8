"""Backbones, and encoders that carry their preprocessing."""

from avalanche_ssocl.models.encoder import Encoder
from avalanche_ssocl.models.fastnet import FastNet
from avalanche_ssocl.models.features import Features
from avalanche_ssocl.models.resnet import ResNet18
from avalanche_ssocl.models.storage import load_encoder, save_encoder

__all__ = ["Encoder", "FastNet", "Features", "ResNet18", "load_encoder", "save_encoder"]
