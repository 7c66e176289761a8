"""Saving encoders, and loading ours and other people's."""

import pickle
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torchvision
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from avalanche_ssocl.models.backbones import BACKBONES, ResNet18
from avalanche_ssocl.models.encoder import IMAGENET, Encoder
from avalanche_ssocl.runtime.checks import import_extra
from avalanche_ssocl.runtime.files import atomic, write_json
from avalanche_ssocl.runtime.formats import ENCODER_FORMAT, check_format, read_json

_RESNETS = {
    (2, 2, 2, 2, False): "resnet18",
    (3, 4, 6, 3, False): "resnet34",
    (3, 4, 6, 3, True): "resnet50",
    (3, 4, 23, 3, True): "resnet101",
    (3, 8, 36, 3, True): "resnet152",
}
_READOUT = "@readout."
_HEADS = ("fc.", "projection_head.", "prototypes.", "projector.")


def save_encoder(encoder: Encoder, folder: str | Path) -> None:
    """Write ``encoder.safetensors`` and ``encoder.json`` into ``folder``."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    weights = encoder.backbone.state_dict()
    if encoder.readout is not None:
        weights |= encoder.readout.state_dict(prefix=_READOUT)
    with atomic(folder / "encoder.safetensors") as scratch:
        save_file({k: v.cpu().contiguous().clone() for k, v in weights.items()}, scratch)
    architecture = encoder.architecture
    for name, kind in BACKBONES.items():
        if type(encoder.backbone) is kind:
            architecture = {"library": "avalanche_ssocl", "name": name}
            architecture["options"] = encoder.backbone.options
    description = {
        "format": ENCODER_FORMAT,
        "architecture": architecture,
        "feature_layer": None if encoder.features.takes_input else encoder.features.layer,
        "size": encoder.size,
        "crop": encoder.crop,
        "mean": encoder.statistics[0],
        "std": encoder.statistics[1],
        "classes": encoder.classes,
    }
    write_json(folder / "encoder.json", description)


def load_encoder(
    source: str | Path, backbone: nn.Module | None = None, image_size: int | None = None
) -> Encoder:
    """Load an encoder, in eval mode. No pickled code runs, and every weight must match.

    Args:
        source: The output folder of a run or of pre-training; a file with a torchvision ResNet's
            weights, alone or in an official MoCo, SwAV or Barlow Twins checkpoint; or a timm name
            such as ``timm/resnet18.a1_in1k``.
        backbone: The network to load into, for a folder that was trained with a custom one.
        image_size: Use this size in place of the encoder's own.
    """
    path = Path(source)
    if path.name in ("encoder.json", "encoder.safetensors"):
        path = path.parent
    if path.is_dir():
        encoder = _from_folder(path, backbone)
    elif path.is_file():
        encoder = _from_resnet_file(path)
    else:
        encoder = _from_timm(str(source))
    if image_size is not None:
        if not encoder.accepts(image_size):
            raise ValueError(f"{source} cannot take images of {image_size} px")
        encoder.size = image_size
    encoder.pretrained = True
    return encoder.eval()


def _build(architecture: Mapping[str, Any]) -> nn.Module:
    name = architecture["name"]
    model: nn.Module
    if architecture["library"] == "timm":
        model = import_extra("timm", "timm").create_model(name, num_classes=0)
    elif architecture["library"] == "torchvision":
        model = torchvision.models.get_model(name)
        model.fc = nn.Identity()
    else:
        model = BACKBONES[name](**architecture["options"])
    return model


def _load_exactly(model: nn.Module, weights: Mapping[str, Tensor], path: Path) -> None:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:300]
        raise ValueError(f"the weights in {path} do not match the network: {detail}") from None


def _read_weights(path: Path) -> Any:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals([Namespace]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, LookupError) as error:
        raise ValueError(
            f"{path} is damaged, or holds pickled code rather than plain weights"
        ) from error


def _from_folder(folder: Path, backbone: nn.Module | None) -> Encoder:
    if not (folder / "encoder.json").exists():
        raise FileNotFoundError(
            f"{folder} has no encoder.json: give the --out of a finished self-supervised run"
        )
    about = read_json(folder / "encoder.json")
    check_format(folder / "encoder.json", about["format"], ENCODER_FORMAT)
    if backbone is None:
        if about["architecture"] is None:
            raise ValueError(f"{folder} holds a custom network: pass it as load_encoder(backbone=)")
        backbone = _build(about["architecture"])
    weights = _read_weights(folder / "encoder.safetensors")
    names = [name for name in weights if name.startswith(_READOUT)]
    readout = {name.removeprefix(_READOUT): weights.pop(name) for name in names}
    _load_exactly(backbone, weights, folder)
    statistics = (about["mean"], about["std"])
    encoder = Encoder(
        backbone, about["size"], statistics, about["crop"], about["feature_layer"], about["classes"]
    )
    encoder.architecture = about["architecture"]
    if readout:
        _load_exactly(encoder.add_readout(), readout, folder)
    return encoder


def _from_resnet_file(path: Path) -> Encoder:
    stored = _read_weights(path)
    for wrapper in ("state_dict", "model"):
        if isinstance(stored, Mapping):
            stored = stored.get(wrapper, stored)
    keys = [str(key) for key in stored] if isinstance(stored, Mapping) else []
    marker = "layer1.0.conv1.weight"
    # MoCo also stores its key encoder, which is not the one to use.
    found = [key for key in keys if key.endswith(marker) and "encoder_k" not in key]
    if len(found) != 1:
        raise ValueError(f"{path} holds {len(found)} ResNets in torchvision's layout; expected one")
    prefix = found[0].removesuffix(marker)
    weights = {key.removeprefix(prefix): stored[key] for key in keys if key.startswith(prefix)}
    weights = {key: value for key, value in weights.items() if not key.startswith(_HEADS)}
    depths = [
        len({key.split(".")[1] for key in weights if key.startswith(f"layer{number}.")})
        for number in (1, 2, 3, 4)
    ]
    name = _RESNETS.get((*depths, "layer1.0.conv3.weight" in weights))  # type: ignore[arg-type]
    if name is None:
        raise ValueError(f"the weights in {path} do not match a ResNet: blocks per layer {depths}")
    architecture = {"library": "torchvision", "name": name}
    small = name == "resnet18" and weights.get("conv1.weight", torch.empty(0)).shape[-1] == 3
    backbone = ResNet18() if small else _build(architecture)
    _load_exactly(backbone, weights, path)
    encoder = Encoder(backbone, 32 if small else 224, IMAGENET, 1.0 if small else 0.875)
    encoder.architecture = architecture
    return encoder


def _from_timm(source: str) -> Encoder:
    name = source.removeprefix("timm/")
    missing = FileNotFoundError(f"encoder {source!r} is not a folder, a file or a timm model")
    if "/" in name:
        raise missing
    timm = import_extra("timm", "timm")
    if not timm.is_model(name):
        raise missing
    try:
        model = timm.create_model(name, pretrained=True, num_classes=0)
    except RuntimeError as error:
        raise ValueError(f"could not load {source}: {error}") from error
    about = timm.data.resolve_model_data_config(model)
    statistics = (about["mean"], about["std"])
    encoder = Encoder(model, about["input_size"][-1], statistics, about["crop_pct"], "")
    encoder.architecture = {"library": "timm", "name": name}
    return encoder
