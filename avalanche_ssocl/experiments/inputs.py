"""Turning the options that commands share into encoders, data and a run's identity."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from avalanche_ssocl.experiments.options import INCIDENTAL
from avalanche_ssocl.models import Encoder, load_encoder
from avalanche_ssocl.models.cache import FeatureCache, default_cache_path, weights_digest
from avalanche_ssocl.runtime.console import tell
from avalanche_ssocl.runtime.formats import read_config
from avalanche_ssocl.streams import ImageData, load_data
from avalanche_ssocl.streams.catalogue import describe
from avalanche_ssocl.streams.classes import training_names
from avalanche_ssocl.streams.content import VIDEO_PIECES, file_key
from avalanche_ssocl.streams.first_release import began_in_first_release, names_digest
from avalanche_ssocl.views.framing import as_framing
from avalanche_ssocl.views.recipes import SMALL_IMAGE


def open_encoder(args: Namespace) -> Encoder | None:
    """The encoder that ``--encoder`` names, with any ``--image-size`` and ``--framing``."""
    if args.encoder is None:
        return None
    encoder = load_encoder(args.encoder, image_size=args.image_size)
    encoder.framing = as_framing(args.framing) or encoder.framing
    tap = "the readout" if encoder.readout is not None else encoder.features.tap
    width = encoder.dim if encoder.readout is None else len(encoder.readout.centre)
    tell(f"features: {tap}, {width:,} wide")
    return encoder


def open_data(args: Namespace, encoder: Encoder | None) -> ImageData:
    """The data at the encoder's size, after ``--holdout``, ``--per-class`` and ``--test-size``."""
    size, framing = (encoder.size, encoder.framing) if encoder else (args.image_size, args.framing)
    unlabelled, first_release = vars(args).get("unlabelled"), began_in_first_release(args.out)
    data = load_data(args.data, args.root, size, framing, bool(unlabelled), first_release)
    data = data.select(args.holdout, args.per_class, vars(args).get("test_size"))
    if encoder is not None and not first_release:
        _refuse_unrecorded_leak(args, encoder, data)
    return data


def _refuse_unrecorded_leak(args: Namespace, encoder: Encoder, data: ImageData) -> None:
    """An encoder of format 1 does not list its training images, so go by its ``config.json``."""
    origin = read_config(Path(args.encoder)) or {}
    if "format" in origin or not str(origin.get("method")).startswith("supervised"):
        return
    same_data = bool(base_classes(encoder, data))
    cut_from_training = data.test is not None and data.test.source is data.train.source
    same_cut = data.independent and origin["holdout"] == args.holdout
    if same_data and cut_from_training and not same_cut:
        raise ValueError(
            f"{args.encoder} was trained on {origin['data']} with its labels, and the test images"
            " would be held out of those same classes: use a test folder, or pre-train again"
        )


def open_cache(args: Namespace) -> FeatureCache | None:
    """The feature cache that ``--cache`` names."""
    return None if args.cache == "none" else FeatureCache(args.cache or default_cache_path())


def eval_batch_size(image_size: int) -> int:
    """How many images a command embeds at once."""
    return 256 if image_size <= SMALL_IMAGE else 64


def base_classes(encoder: Encoder | None, data: ImageData) -> list[int]:
    """The labels of the encoder's pre-training classes, if this dataset has them all."""
    names = training_names(data.classes, encoder.classes if encoder else ()).values()
    if not set(names) <= set(data.classes):
        return []
    return [data.classes.index(name) for name in names]


def data_digest(args: Namespace, data: ImageData | None) -> str:
    """A hash of the content of ``data``, or of the video that ``--data`` names."""
    if data is not None:
        return data.digest()
    key = file_key(str(Path(args.data).expanduser()), VIDEO_PIECES)
    return key.to_bytes(8, "little", signed=True).hex()[:12]


def encoder_digest(encoder: Encoder) -> str:
    """A hash of the encoder's weights."""
    return weights_digest(encoder).hex()[:12]


def identity(args: Namespace, data: ImageData | None, encoder: Encoder | None) -> dict[str, Any]:
    """The options that define a run, with hashes that notice changed data or weights."""
    config = {name: value for name, value in vars(args).items() if name not in INCIDENTAL}
    if "unlabelled" in config:
        config["unlabelled"] = config["unlabelled"] or None  # As in folders from before it existed.
    if began_in_first_release(args.out):
        digest = names_digest(data) if data else None
        config |= describe(args.data, args.root, digest, first_release=True)
    else:
        config |= describe(args.data, args.root, data_digest(args, data), first_release=False)
    if encoder is not None:
        path = Path(args.encoder)
        config["encoder"] = str(path.resolve()) if path.exists() else args.encoder
        config["encoder_digest"] = encoder_digest(encoder)
        if origin := read_config(path):
            config["encoder_origin"] = _origin(origin)
    return config


def _origin(config: dict[str, Any]) -> dict[str, Any]:
    """How an encoder was made, without what follows from its seed, so that reports can group."""
    seeded = ["seed", "root", "images", "encoder_origin"]
    seeded += (
        [] if "format" in config else ["data_digest"]
    )  # Format 1's covered the seed's classes.
    origin = {key: value for key, value in config.items() if key not in seeded}
    if earlier := config.get("encoder_origin"):
        origin |= {"encoder": str(earlier), "encoder_digest": None}
    return origin | {"data": Path(config["data"]).name}
