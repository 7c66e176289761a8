"""Turning the options that commands share into encoders, data and a run's identity."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from avalanche_ssocl.experiments.options import INCIDENTAL
from avalanche_ssocl.models import Encoder, load_encoder
from avalanche_ssocl.models.cache import FeatureCache, weights_digest
from avalanche_ssocl.runtime.formats import read_json
from avalanche_ssocl.streams import ImageData, load_data
from avalanche_ssocl.streams.catalogue import describe
from avalanche_ssocl.views.recipes import SMALL_IMAGE


def open_encoder(args: Namespace) -> Encoder | None:
    """The encoder that ``--encoder`` names, at ``--image-size`` if that is given."""
    return None if args.encoder is None else load_encoder(args.encoder, image_size=args.image_size)


def open_data(args: Namespace, encoder: Encoder | None) -> ImageData:
    """The data at the encoder's size, after ``--holdout``, ``--per-class`` and ``--test-size``."""
    size, crop = (encoder.size, encoder.crop) if encoder else (args.image_size, 1.0)
    data = load_data(args.data, args.root, size, crop)
    data = data if args.holdout is None else data.hold_out(args.holdout)
    return data.limit(args.per_class, args.test_size)


def open_cache(args: Namespace) -> FeatureCache | None:
    """The feature cache that ``--cache`` names."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = args.cache or home / "avalanche-ssocl" / "features.sqlite"
    return None if args.cache == "none" else FeatureCache(path)


def eval_batch_size(image_size: int) -> int:
    """How many images a command embeds at once."""
    return 256 if image_size <= SMALL_IMAGE else 64


def base_classes(encoder: Encoder | None, data: ImageData) -> list[int]:
    """The labels of the encoder's pre-training classes, if this dataset has them all."""
    if encoder is None or not set(encoder.classes) <= set(data.classes):
        return []
    return [data.classes.index(name) for name in encoder.classes]


def identity(args: Namespace, data: ImageData | None, encoder: Encoder | None) -> dict[str, Any]:
    """The options that define a run, with hashes that notice changed data or weights."""
    config = {name: value for name, value in vars(args).items() if name not in INCIDENTAL}
    config |= describe(args.data, args.root, data)
    if encoder is not None:
        path = Path(args.encoder)
        config["encoder"] = str(path.resolve()) if path.exists() else args.encoder
        config["encoder_digest"] = weights_digest(encoder).hex()[:12]
        if (path / "config.json").exists():
            config["encoder_origin"] = _origin(read_json(path / "config.json"))
    return config


def _origin(config: dict[str, Any]) -> dict[str, Any]:
    """How an encoder was made, without what follows from its seed, so that reports can group."""
    seeded = ("seed", "root", "data_digest", "images", "encoder_origin")
    origin = {key: value for key, value in config.items() if key not in seeded}
    if earlier := config.get("encoder_origin"):
        origin |= {"encoder": str(earlier), "encoder_digest": None}
    return origin | {"data": Path(config["data"]).name}
