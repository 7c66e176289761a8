"""What commands share: opening encoders and data, and saying what a run was made from."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from avalanche_ssocl.data import ImageData, load_data
from avalanche_ssocl.data.catalogue import describe
from avalanche_ssocl.data.classes import training_names
from avalanche_ssocl.data.content import VIDEO_PIECES, file_key
from avalanche_ssocl.data.first_release import names_digest
from avalanche_ssocl.data.video import video_files
from avalanche_ssocl.models import Encoder, load_encoder
from avalanche_ssocl.models.cache import FeatureCache, default_cache_path, weights_digest
from avalanche_ssocl.runtime.console import tell
from avalanche_ssocl.runtime.first_settings import with_settings
from avalanche_ssocl.runtime.formats import read_config
from avalanche_ssocl.views.framing import SMALL_IMAGE, Framing, as_framing


@dataclass(frozen=True)
class DataChoice:
    """Which images a command uses; see `online_benchmark`."""

    data: Any
    root: str | Path | None = None
    per_class: int | None = None
    image_size: int | None = None
    framing: Framing | str | None = None
    holdout: int | None = None
    test_size: int | None = None
    unlabelled: bool = False

    def open(
        self, size: int | None = None, framing: Framing | None = None, first_release: bool = False
    ) -> ImageData:
        """The images, at a network's ``size`` and ``framing`` unless others were chosen."""
        size, framing = self.image_size or size, as_framing(self.framing) or framing
        found = load_data(self.data, self.root, size, framing, self.unlabelled, first_release)
        return found.select(self.holdout, self.per_class, self.test_size)

    def digest(self, images: ImageData | None) -> str:
        """A hash of the content of ``images``, or of the videos if there are none."""
        if images is not None:
            return images.digest()
        keys = [file_key(str(file), VIDEO_PIECES) for file in video_files(self.data)]
        return hashlib.sha256(repr(keys).encode()).hexdigest()[:12]

    def config(self, images: ImageData | None, first_release: bool) -> dict[str, Any]:
        """Its entries of ``config.json``, with a hash that notices changed images."""
        if first_release:
            digest = None if images is None else names_digest(images)
        else:
            digest = self.digest(images)
        entries = vars(self) | describe(self.data, self.root, digest, first_release)
        # Options that were left alone are None, as in folders from before they existed.
        return entries | {
            "framing": self.framing and str(self.framing),
            "unlabelled": self.unlabelled or None,
        }


def open_encoder(source: str | Path, size: int | None, framing: Framing | str | None) -> Encoder:
    """The encoder that ``--encoder`` names, with any ``--image-size`` and ``--framing``."""
    encoder = load_encoder(source, image_size=size)
    encoder.framing = as_framing(framing) or encoder.framing
    tap = "the readout" if encoder.readout is not None else encoder.features.tap
    tell(f"features: {tap}, {encoder.width:,} wide")
    return encoder


def refuse_unrecorded_leak(
    source: str | Path, encoder: Encoder, data: ImageData, holdout: int | None
) -> None:
    """An encoder of format 1 does not list its training images, so go by its ``config.json``."""
    origin = read_config(Path(source)) or {}
    if "format" in origin or not str(origin.get("method")).startswith("supervised"):
        return
    same_data = bool(base_classes(encoder, data))
    cut_from_training = data.test is not None and data.test.source is data.train.source
    same_cut = data.independent and origin["holdout"] == holdout
    if same_data and cut_from_training and not same_cut:
        raise ValueError(
            f"{source} was trained on {origin['data']} with its labels, and the test images"
            " would be held out of those same classes: use a test folder, or pre-train again"
        )


def open_cache(cache: str | Path | None) -> FeatureCache | None:
    """The feature cache that ``--cache`` names."""
    return None if cache in ("none", False) else FeatureCache(cache or default_cache_path())


def eval_batch_size(image_size: int) -> int:
    """How many images a command embeds at once."""
    return 256 if image_size <= SMALL_IMAGE else 64


def base_classes(encoder: Encoder | None, data: ImageData) -> list[int]:
    """The labels of the encoder's pre-training classes, if this dataset has them all."""
    names = training_names(data.classes, encoder.classes if encoder else ()).values()
    if not set(names) <= set(data.classes):
        return []
    return [data.classes.index(name) for name in names]


def encoder_digest(encoder: Encoder) -> str:
    """A hash of the encoder's weights."""
    return weights_digest(encoder).hex()[:12]


def encoder_config(
    source: str | Path | None, encoder: Encoder | None, first_release: bool
) -> dict[str, Any]:
    """The entries of ``config.json`` that say which encoder a run started from."""
    if source is None or encoder is None:
        return {"encoder": None}
    path = Path(source)
    config: dict[str, Any] = {
        "encoder": str(path.resolve()) if path.exists() else str(source),
        "encoder_digest": encoder_digest(encoder),
    }
    origin = read_config(path)
    if origin is not None:
        config["encoder_origin"] = _origin(origin if first_release else with_settings(origin))
    return config


def _origin(config: dict[str, Any]) -> dict[str, Any]:
    """How an encoder was made, without what follows from its seed, so that reports can group."""
    seeded = ["seed", "root", "images", "encoder_origin"]
    if "format" not in config:  # Format 1's digest covered the classes that the seed picked.
        seeded.append("data_digest")
    origin = {key: value for key, value in config.items() if key not in seeded}
    if "settings" in origin:
        origin["settings"] = {k: v for k, v in origin["settings"].items() if k != "seed"}
    earlier = config.get("encoder_origin")
    if earlier:
        origin |= {"encoder": str(earlier), "encoder_digest": None}
    return origin | {"data": Path(config["data"]).name}
