"""Saving encoders, and loading ours and other people's."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from avalanche_ssocl.models.backbones import made_fast
from avalanche_ssocl.models.blend import Blend
from avalanche_ssocl.models.checkpoints import PICK, resnet_weights
from avalanche_ssocl.models.encoder import Encoder
from avalanche_ssocl.models.fastnet import FastNet
from avalanche_ssocl.models.features import unwrapped
from avalanche_ssocl.models.preprocessing import IMAGENET
from avalanche_ssocl.models.readout import HalvesReadout, Readout
from avalanche_ssocl.models.resnet import ResNet18
from avalanche_ssocl.models.taps import FIRST_RELEASE, Tap
from avalanche_ssocl.models.timm_models import fit_to_size, from_timm
from avalanche_ssocl.runtime.checks import LIMITS, at_most, import_extra
from avalanche_ssocl.runtime.files import read_tensors, write_json, write_tensors
from avalanche_ssocl.runtime.formats import (
    ENCODER_FORMAT,
    DamagedFileError,
    check_format,
    read_config,
    read_json,
)
from avalanche_ssocl.views.framing import IMAGENET_CROP, WHOLE, Framing

_RESNETS = {
    (2, 2, 2, 2, False): "resnet18",
    (3, 4, 6, 3, False): "resnet34",
    (3, 4, 6, 3, True): "resnet50",
    (3, 4, 23, 3, True): "resnet101",
    (3, 8, 36, 3, True): "resnet152",
}
_OUR_NETWORKS: dict[str, Any] = {"resnet18": ResNet18, "fastnet": FastNet}
_READOUT = "@readout."
_LABELLED = "@labelled_images"
_WRAPPER_PREFIX = re.compile(r"^((module|_orig_mod)\.)+")


def _description(folder: Path) -> dict[str, Any] | None:
    """The folder's ``encoder.json``, if we wrote it."""
    path = folder / "encoder.json"
    about = read_json(path) if path.exists() else None
    return about if isinstance(about, dict) and "format" in about else None


def _refuse_foreign_files(folder: Path) -> None:
    taken = [name for name in ("encoder.json", "encoder.safetensors") if (folder / name).exists()]
    if not taken or read_config(folder):
        return
    try:
        ours = "architecture" in (_description(folder) or ())
    except DamagedFileError:
        ours = False
    if not ours:
        raise FileExistsError(f"{folder / taken[0]} is not an encoder of ours: use another folder")


def save_encoder(encoder: Encoder, folder: str | Path) -> None:
    """Write ``encoder.safetensors`` and ``encoder.json`` into ``folder``."""
    folder, network = Path(folder), unwrapped(encoder.backbone)
    folder.mkdir(parents=True, exist_ok=True)
    _refuse_foreign_files(folder)
    weights = network.state_dict()
    if encoder.readout is not None:
        encoder.update_readout()
        weights |= encoder.readout.state_dict(prefix=_READOUT)
    if len(encoder.labelled_images):
        weights[_LABELLED] = encoder.labelled_images
    weights = {name: value.cpu().contiguous().clone() for name, value in weights.items()}
    write_tensors(folder / "encoder.safetensors", weights)
    architecture = encoder.architecture
    for name, kind in _OUR_NETWORKS.items():
        if type(network) is kind:
            architecture = {"library": "avalanche_ssocl", "name": name, "options": network.options}
    tap = encoder.features.tap or Tap()
    description = {
        "format": ENCODER_FORMAT,
        "architecture": architecture,
        "feature_layer": tap.layer,
        "feature_side": tap.side,
        "channels_last": encoder.channels_last,
        "size": encoder.size,
        **encoder.framing._asdict(),
        "mean": encoder.statistics[0],
        "std": encoder.statistics[1],
        "classes": encoder.classes,
        "from_stream": encoder.from_stream,
        "halves": isinstance(encoder.readout, HalvesReadout),
        "blended_layer": encoder.readout.layer if isinstance(encoder.readout, Blend) else None,
    }
    write_json(folder / "encoder.json", description)


def encoder_is_intact(folder: Path) -> bool:
    """Whether ``folder`` holds both of an encoder's files, undamaged."""
    try:
        read_tensors(folder / "encoder.safetensors")
        return _description(folder) is not None
    except (DamagedFileError, FileNotFoundError):
        return False


def load_encoder(
    source: str | Path, backbone: nn.Module | None = None, image_size: int | None = None
) -> Encoder:
    """Load an encoder, in eval mode. No pickled code runs, and every weight must match.

    Args:
        source: The output folder of a run or of pre-training; a checkpoint file with a torchvision
            ResNet in it, or ``FILE::PREFIX`` if it has several; or a timm name such as
            ``timm/resnet18.a1_in1k``.
        backbone: The network to load into, for a folder that was trained with a custom one.
        image_size: Use this size in place of the encoder's own.
    """
    at_most(LIMITS["image_size"], image_size=image_size)
    place, _, pick = str(source).partition(PICK)
    path = Path(place).expanduser()
    if path.name in ("encoder.json", "encoder.safetensors"):
        path = path.parent
    if path.is_dir():
        encoder = _from_folder(path, backbone)
    elif path.is_file():
        encoder = _from_resnet_file(path, pick or None)
    else:
        encoder = from_timm(str(source), image_size)
    encoder.pretrained = not encoder.from_stream
    if image_size is not None:
        if encoder.architecture and image_size != encoder.size:
            encoder.architecture |= fit_to_size(encoder.backbone, image_size)
        if not encoder.accepts(image_size):
            raise ValueError(f"{source} cannot take images of {image_size} px")
        encoder.size = image_size
    return encoder.eval()


def _build(architecture: Mapping[str, Any]) -> nn.Module:
    """The network that ``encoder.json`` names. Only its own library is imported."""
    name = architecture["name"]
    model: nn.Module
    if architecture["library"] == "timm":
        model = import_extra("timm", "timm").create_model(name, num_classes=0)
        if "input_size" in architecture:
            fit_to_size(model, architecture["input_size"])
    elif architecture["library"] == "torchvision":
        from torchvision.models import get_model

        model = get_model(name)
        model.fc = nn.Identity()
    else:
        model = _OUR_NETWORKS[name](**architecture["options"])
    return model


def _load_exactly(model: nn.Module, weights: Mapping[str, Tensor], path: Path) -> None:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:300]
        raise ValueError(f"the weights in {path} do not match the network: {detail}") from None


def _learned_online(folder: Path, has_readout: bool) -> bool:
    """Whether an encoder of format 1, which does not say, came from a stream and random weights."""
    config = read_config(folder)
    if config is None:
        return has_readout
    return bool(config["command"] == "run" and config["encoder"] is None)


def _from_folder(folder: Path, backbone: nn.Module | None) -> Encoder:
    if (about := _description(folder)) is None:
        raise FileNotFoundError(
            f"{folder} has no encoder.json: give the --out of a finished self-supervised run"
        )
    check_format(folder / "encoder.json", about["format"], ENCODER_FORMAT)
    if backbone is None:
        if about["architecture"] is None:
            raise ValueError(f"{folder} holds a custom network: pass it as load_encoder(backbone=)")
        backbone = _build(about["architecture"])
        if about.get("channels_last", True):  # As it was saved, so that no digit changes.
            backbone = made_fast(backbone)
    weights, _ = read_tensors(folder / "encoder.safetensors")
    labelled = weights.pop(_LABELLED, torch.empty(0, dtype=torch.long))
    names = [name for name in weights if name.startswith(_READOUT)]
    readout = {name.removeprefix(_READOUT): weights.pop(name) for name in names}
    network = unwrapped(backbone)
    if about["format"] == 1:
        framing = Framing("centre", about["crop"])
        tap = FIRST_RELEASE if about["feature_layer"] is None else Tap(about["feature_layer"])
        if weights.keys() != network.state_dict().keys():  # It was saved with its wrapper.
            weights = {_WRAPPER_PREFIX.sub("", name): value for name, value in weights.items()}
    else:
        framing = Framing(about["part"], about["crop"], about["interpolation"])
        tap = Tap(about["feature_layer"], about["feature_side"])
    _load_exactly(network, weights, folder)
    statistics = (about["mean"], about["std"])
    encoder = Encoder(backbone, about["size"], statistics, None, tap, about["classes"], framing)
    encoder.architecture, encoder.labelled_images = about["architecture"], labelled
    encoder.from_stream = about.get("from_stream", _learned_online(folder, bool(readout)))
    if readout:
        layer = about.get("blended_layer")
        form = HalvesReadout if about.get("halves", True) else Readout
        added = encoder.add_blend(layer) if layer else encoder.add_readout(form)
        _load_exactly(added, readout, folder)
    return encoder


def _from_resnet_file(path: Path, pick: str | None) -> Encoder:
    weights = resnet_weights(path, pick)
    depths = [
        len({key.split(".")[1] for key in weights if key.startswith(f"layer{number}.")})
        for number in (1, 2, 3, 4)
    ]
    name = _RESNETS.get((*depths, "layer1.0.conv3.weight" in weights))  # type: ignore[arg-type]
    if name is None:
        raise ValueError(f"the weights in {path} do not match a ResNet: blocks per layer {depths}")
    architecture: dict[str, Any] = {"library": "torchvision", "name": name}
    small = name == "resnet18" and weights.get("conv1.weight", torch.empty(0)).shape[-1] == 3
    if small:
        architecture = {"library": "avalanche_ssocl", "name": name, "options": {"small_stem": True}}
    backbone = made_fast(_build(architecture))
    _load_exactly(backbone, weights, path)
    size, framing = (32, WHOLE) if small else (224, IMAGENET_CROP)
    encoder = Encoder(backbone, size, IMAGENET, framing=framing)
    encoder.architecture = architecture
    return encoder
