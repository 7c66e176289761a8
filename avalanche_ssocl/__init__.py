"""Self-supervised online continual learning for Avalanche.

Names are imported on first use, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0.dev0"

_HOMES = {
    "SSOCLStrategy": "strategies.ssocl",
    "FastSSOCLStrategy": "strategies.fast",
    "EMPSSLStrategy": "strategies.empssl",
    "MinRedStrategy": "strategies.minred",
    "SCALEStrategy": "strategies.scale",
    "SLDAStrategy": "strategies.slda",
    "OnlineSoftmaxStrategy": "strategies.softmax",
    "REMINDStrategy": "strategies.remind",
    "online_benchmark": "streams",
    "live_stream": "streams",
    "video_frames": "streams",
    "pretrain": "pretraining",
    "load_encoder": "models",
    "save_encoder": "models",
}
_PACKAGES = (
    "buffers",
    "evaluation",
    "heads",
    "losses",
    "models",
    "objectives",
    "optim",
    "plugins",
    "streams",
    "views",
)
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from avalanche_ssocl.models import load_encoder as load_encoder
    from avalanche_ssocl.models import save_encoder as save_encoder
    from avalanche_ssocl.pretraining import pretrain as pretrain
    from avalanche_ssocl.strategies.empssl import EMPSSLStrategy as EMPSSLStrategy
    from avalanche_ssocl.strategies.fast import FastSSOCLStrategy as FastSSOCLStrategy
    from avalanche_ssocl.strategies.minred import MinRedStrategy as MinRedStrategy
    from avalanche_ssocl.strategies.remind import REMINDStrategy as REMINDStrategy
    from avalanche_ssocl.strategies.scale import SCALEStrategy as SCALEStrategy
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
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, *_PACKAGES, "__version__"]
