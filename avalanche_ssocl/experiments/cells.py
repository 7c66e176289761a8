"""Checking a sweep's cells against the data and encoders that they name today."""

from pathlib import Path
from typing import Any

from avalanche_ssocl import __version__
from avalanche_ssocl.data.catalogue import is_video
from avalanche_ssocl.experiments.grid import Cell
from avalanche_ssocl.experiments.inputs import DataChoice, encoder_digest
from avalanche_ssocl.experiments.job import saved_an_encoder
from avalanche_ssocl.experiments.method_choice import choose_method
from avalanche_ssocl.methods import METHODS
from avalanche_ssocl.models.storage import encoder_is_intact, load_encoder
from avalanche_ssocl.runtime.choices import RUN_SETTINGS
from avalanche_ssocl.runtime.formats import read_result
from avalanche_ssocl.strategies.settings import as_data, choose


def data_of(arguments: dict[str, Any]) -> DataChoice:
    """The images that a command with these arguments uses."""
    return DataChoice(
        **{k: v for k, v in arguments.items() if k in DataChoice.__dataclass_fields__}
    )


def _has_todays_settings(arguments: dict[str, Any], result: dict[str, Any]) -> bool:
    """Whether none of the method's defaults has changed since a run ended."""
    method, _ = choose_method(arguments)
    config = result["config"]
    if "format" not in config:  # A run of format 1 keeps the defaults of its time.
        return True
    if config.get("protocol") or config.get("continue_from"):  # These bring other defaults.
        return config["method"] in METHODS and result["versions"]["avalanche-ssocl"] == __version__
    given = method.strategy.for_order.get(config["order"], {}) | method.settings
    given |= {"train_mb_size": config["batch_size"], "evaluator": None}
    for name, value in method.strategy(**given).arguments.items():
        value = as_data(choose(value, result["image_size"], result.get("pretrained", False)))
        stored = result["settings"].get(name)
        settled = stored is not None and value not in (None, "auto") and name not in RUN_SETTINGS
        if settled and stored != value:
            return False
    return True


class CellChecker:
    """Opens each dataset and encoder of a sweep once, however many cells use it.

    Attributes:
        problems: Why some data cannot be opened, with a cell that needs it.
    """

    def __init__(self, out: Path) -> None:
        self.out = out
        self.problems: dict[str, str] = {}
        self._data: dict[DataChoice, str] = {}
        self._encoders: dict[str, str] = {}

    def _data_digest(self, images: DataChoice) -> str:
        if images not in self._data:
            self._data[images] = images.digest(None if is_video(images.data) else images.open())
        return self._data[images]

    def _encoder_digest(self, source: str) -> str:
        if source not in self._encoders:
            self._encoders[source] = encoder_digest(load_encoder(source))
        return self._encoders[source]

    def is_finished(self, cell: Cell) -> bool:
        """Whether its result is whole and is for these inputs. If not, its command says why."""
        arguments = cell.arguments(self.out)
        try:
            digest = self._data_digest(data_of(arguments))
        except (OSError, ValueError, ImportError) as error:
            self.problems[str(error)] = cell.name
            return False
        try:
            result = read_result(arguments["out"])
            if result is None or result["config"]["data_digest"] != digest:
                return False
            stored = result["config"].get("encoder_digest")
            source = arguments.get("encoder") or arguments.get("continue_from")
            if stored is not None and stored != self._encoder_digest(str(source)):
                return False
        except (OSError, ValueError):
            return False
        if cell.command == "run" and not _has_todays_settings(arguments, result):
            return False
        return not saved_an_encoder(result) or encoder_is_intact(arguments["out"])
