"""Self-supervised online continual learning for Avalanche.

Names are imported on first use, so that the command line starts quickly.
"""

import importlib
import warnings
from typing import TYPE_CHECKING, Any

from avalanche_ssocl.methods import METHODS

__version__ = "0.2.0.dev0"

# Avalanche imports a solver for GEM, which warns that it is incomplete. We use neither.
warnings.filterwarnings("ignore", "no QP solver found")

_FUNCTIONS = {
    "streams": ("online_benchmark", "live_stream", "video_frames"),
    "models": ("load_encoder", "save_encoder"),
    "experiments.commands": (
        "run",
        "pretrain",
        "evaluate",
        "embed",
        "predict",
        "export",
        "sweep",
        "report",
    ),
    "strategies.self_supervised": ("SelfSupervisedStrategy",),
    "learning.classifier": ("load_classifier",),
    "strategies.frozen": ("FrozenStrategy",),
}
_HOMES = {name: f"{__name__}.{home}" for home, names in _FUNCTIONS.items() for name in names}
_HOMES |= {path.partition(":")[2]: path.partition(":")[0] for path in METHODS.values()}
_PACKAGES = (
    "buffers",
    "evaluation",
    "heads",
    "learning",
    "losses",
    "models",
    "objectives",
    "optim",
    "plugins",
    "streams",
    "testing",
    "views",
)
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from avalanche_ssocl.experiments.commands import embed as embed
    from avalanche_ssocl.experiments.commands import evaluate as evaluate
    from avalanche_ssocl.experiments.commands import export as export
    from avalanche_ssocl.experiments.commands import predict as predict
    from avalanche_ssocl.experiments.commands import pretrain as pretrain
    from avalanche_ssocl.experiments.commands import report as report
    from avalanche_ssocl.experiments.commands import run as run
    from avalanche_ssocl.experiments.commands import sweep as sweep
    from avalanche_ssocl.learning.classifier import load_classifier as load_classifier
    from avalanche_ssocl.models import load_encoder as load_encoder
    from avalanche_ssocl.models import save_encoder as save_encoder
    from avalanche_ssocl.strategies.cla import CLAEStrategy as CLAEStrategy
    from avalanche_ssocl.strategies.cla import CLARStrategy as CLARStrategy
    from avalanche_ssocl.strategies.empssl import EMPSSLStrategy as EMPSSLStrategy
    from avalanche_ssocl.strategies.fast import FastSSOCLStrategy as FastSSOCLStrategy
    from avalanche_ssocl.strategies.frozen import FrozenStrategy as FrozenStrategy
    from avalanche_ssocl.strategies.lump import LUMPStrategy as LUMPStrategy
    from avalanche_ssocl.strategies.minred import MinRedStrategy as MinRedStrategy
    from avalanche_ssocl.strategies.minred import SimSiamStrategy as SimSiamStrategy
    from avalanche_ssocl.strategies.remind import REMINDStrategy as REMINDStrategy
    from avalanche_ssocl.strategies.replay import ReplayStrategy as ReplayStrategy
    from avalanche_ssocl.strategies.ridge import RidgeStrategy as RidgeStrategy
    from avalanche_ssocl.strategies.scale import SCALEStrategy as SCALEStrategy
    from avalanche_ssocl.strategies.self_supervised import (
        SelfSupervisedStrategy as SelfSupervisedStrategy,
    )
    from avalanche_ssocl.strategies.slda import SLDAStrategy as SLDAStrategy
    from avalanche_ssocl.strategies.softmax import OnlineSoftmaxStrategy as OnlineSoftmaxStrategy
    from avalanche_ssocl.strategies.ssocl import SSOCLStrategy as SSOCLStrategy
    from avalanche_ssocl.streams import live_stream as live_stream
    from avalanche_ssocl.streams import online_benchmark as online_benchmark
    from avalanche_ssocl.streams import video_frames as video_frames


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, *_PACKAGES, "__version__"]
