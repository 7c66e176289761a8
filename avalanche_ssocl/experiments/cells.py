"""Checking a sweep's cells against the data and encoders that they name today."""

from argparse import Namespace
from pathlib import Path

from avalanche_ssocl.experiments.cli import parse
from avalanche_ssocl.experiments.grid import Cell
from avalanche_ssocl.experiments.inputs import data_digest, encoder_digest, open_data
from avalanche_ssocl.experiments.options import LABEL_METHODS
from avalanche_ssocl.models.storage import encoder_is_intact, load_encoder
from avalanche_ssocl.runtime.formats import read_result
from avalanche_ssocl.streams.catalogue import is_video

_DATA_OPTIONS = ("data", "root", "unlabelled", "holdout", "per_class", "test_size", "image_size")


class CellChecker:
    """Opens each dataset and encoder of a sweep once, however many cells use it.

    Attributes:
        problems: Why some data cannot be opened, with a cell that needs it.
    """

    def __init__(self, out: Path) -> None:
        self.out = out
        self.problems: dict[str, str] = {}
        self._data: dict[tuple[object, ...], str] = {}
        self._encoders: dict[str, str] = {}

    def _data_digest(self, args: Namespace) -> str:
        key = tuple(vars(args).get(name) or None for name in _DATA_OPTIONS)
        if key not in self._data:
            fresh = Namespace(**vars(args) | {"out": None})
            data = None if is_video(args.data) else open_data(fresh, None)
            self._data[key] = data_digest(args, data)
        return self._data[key]

    def _encoder_digest(self, source: str) -> str:
        if source not in self._encoders:
            self._encoders[source] = encoder_digest(load_encoder(source))
        return self._encoders[source]

    def is_finished(self, cell: Cell) -> bool:
        """Whether its result is whole and is for these inputs. If not, its command says why."""
        args, folder = parse(cell.arguments(self.out)), self.out / cell.name
        try:
            digest = self._data_digest(args)
        except (OSError, ValueError) as error:
            self.problems[str(error)] = cell.name
            return False
        try:
            config = (read_result(folder) or {}).get("config", {})
            if config.get("data_digest") != digest:
                return False
            if "encoder_digest" in config and config["encoder_digest"] != self._encoder_digest(
                args.encoder
            ):
                return False
        except (OSError, ValueError):
            return False
        saves_encoder = cell.command != "eval" and args.method not in LABEL_METHODS
        return not saves_encoder or encoder_is_intact(folder)
