"""``--continue-from``: a new run that begins where a finished one ended."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from avalanche_ssocl.data import ImageData, ImageSet
from avalanche_ssocl.evaluation.state import evaluator_state
from avalanche_ssocl.learning.classifier import FILE, read_classifier
from avalanche_ssocl.runtime.choices import RUN_SETTINGS
from avalanche_ssocl.runtime.folder import LOCATIONS, RunFolder
from avalanche_ssocl.runtime.formats import read_result
from avalanche_ssocl.strategies.base import StreamStrategy
from avalanche_ssocl.strategies.settings import as_data

MAY_CHANGE = ("rehearsals", "replay_size", "probe", "knn_k", "knn_temperature")
"""The settings that have no part in what was stored."""
_OF_THE_NETWORK = ("backbone", "statistics", "feature_layer")
"""The saved encoder stands for these."""


@dataclass(frozen=True)
class EarlierRun:
    """A finished run's folder, which is only read."""

    folder: Path
    result: dict[str, Any]

    @classmethod
    def open(cls, folder: str | Path, out: str | Path) -> "EarlierRun":
        """The run in ``folder``, for a new one in ``out``."""
        folder = Path(folder).expanduser()
        if folder.resolve() == Path(out).resolve():
            raise ValueError("--continue-from leaves its folder as it is: give a new --out")
        result = read_result(folder)
        if result is None or result["config"]["command"] != "run":
            raise ValueError(
                f"{folder} holds no finished ssocl run: finish a stopped one with its own command,"
                " or start from a pre-trained encoder with --encoder"
            )
        return cls(folder, result)

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        """The options of ``run`` that it decides. The user's own must agree with them."""
        config = self.result["config"]
        if given["encoder"] is not None or given["protocol"] is not None:
            raise ValueError("--continue-from brings the network and the settings of its run")
        has_encoder = (self.folder / "encoder.json").exists()
        if not has_encoder and config["encoder"] is None:
            raise ValueError(f"{self.folder} has no encoder to continue from")
        for name, value in (("image_size", self.result["image_size"]), ("framing", None)):
            if given[name] not in (None, value):
                raise ValueError(f"the {name} of {self.folder} cannot change")
        return {
            "method": given["method"] or config["method"],
            "batch_size": given["batch_size"] or config["batch_size"],
            "image_size": self.result["image_size"],
            "encoder": self.folder if has_encoder else config["encoder"],
        }

    def settings(self, method: str, given: dict[str, Any], batch_size: int) -> dict[str, Any]:
        """Its settings, with those of the ``given`` ones that may change."""
        stored, before = self.result["settings"], self.result["config"]["method"]
        if method != before:
            raise ValueError(
                f"{self.folder} ran {before}, not {method}: to take only its network, use --encoder"
            )
        for name, value in given.items():
            if name not in MAY_CHANGE and as_data(value) != stored.get(name):
                raise ValueError(
                    f"{self.folder} has {name} = {stored.get(name)!r}, and only these can change:"
                    f" {', '.join(MAY_CHANGE)}"
                )
        left_out = (*RUN_SETTINGS, *_OF_THE_NETWORK)
        kept = {name: value for name, value in stored.items() if name not in left_out}
        if stored.get("by_images") and batch_size != stored["train_mb_size"]:
            kept["rehearsals"] *= batch_size / stored["train_mb_size"]  # As many for each image.
        return {k: v for k, v in (kept | given).items() if k not in _OF_THE_NETWORK}

    def digest(self) -> str:
        """A hash of what identifies it, wherever it lies."""
        config = {k: v for k, v in self.result["config"].items() if k not in LOCATIONS}
        return hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()[:12]

    def classifier(self) -> dict[str, Any] | None:
        """What a labelled run has saved of its classifier."""
        return read_classifier(self.folder) if (self.folder / FILE).exists() else None

    def unseen(self, data: ImageData) -> ImageData:
        """``data`` without the images whose labels its classifier has learned."""
        classifier = self.classifier()
        if classifier is None:
            return data

        def new(images: ImageSet) -> ImageSet:
            return images[~torch.isin(images.keys(), classifier["keys"])]

        train, test = new(data.train), data.test and new(data.test)
        if not len(train):
            raise ValueError(f"{self.folder} has already learned every image of {data.name}")
        known = len(data.train) - len(train)
        notes = (*data.notes, f"left out: {known:,} training images that are already learned")
        return replace(data, train=train, test=test or None, notes=notes if known else data.notes)

    def hand_over(self, strategy: StreamStrategy) -> None:
        """Give ``strategy`` all that was learned. Its metrics start afresh."""
        state = (self.classifier() or {}).get("strategy")
        if state is None:
            checkpoint = RunFolder(self.folder, {}).resume()
            before = self.result.get("earlier_batches", 0)
            state = checkpoint and checkpoint["strategy"]
            if state is None or state["position"][0] != before + self.result["batches"]:
                raise ValueError(f"{self.folder} has lost its last checkpoint: use --encoder")
        strategy.load_state_dict(state | {"evaluator": evaluator_state(strategy.evaluator)})
