"""Bringing a strategy's state of format 1 up to today's."""

from typing import Any

from avalanche_ssocl.models import Encoder, FastNet
from avalanche_ssocl.runtime.first_settings import MINRED_SHAPE, first_defaults, first_fast_recipe


def upgraded_state(state: dict[str, Any], name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """``state`` with what 0.1.0 did not store, for the class ``name`` with these ``arguments``."""
    if "settings" in state:
        return state
    added: dict[str, Any] = {"settings": {}, "classes": (), "unfinished": None, "online": False}
    added["input"] = None  # It made the same choices for every model.
    if state["strategy"] == "MinRedStrategy":
        added["settings"] = MINRED_SHAPE
        if name == "SimSiamStrategy":  # That was a MinRedStrategy with other arguments.
            added["strategy"] = name
    if state["strategy"] == "SLDAStrategy":
        added["settings"] = {"shrinkage": 1e-4}
    if state["strategy"] == "FastSSOCLStrategy" and "objective" in state:
        is_fastnet = any(name.endswith(".filters") for name in state["objective"])
        readout = "halves" if is_fastnet else False  # No other network had one.
        recipe = first_fast_recipe(arguments["train_mb_size"], arguments["mode"])
        added["settings"] = recipe | {"readout": readout}
    if "objective" in state:
        added["updates"] = state["clock"]["train_iterations"]
        added["backward_passes"] = None
    return state | added


def as_it_began(config: dict[str, Any], encoder: Encoder | None) -> dict[str, Any]:
    """The defaults of the run with this format-1 ``config.json``, so that it ends as it began.

    Its ``encoder`` is changed to match: 0.1.0 took every one for pre-trained, and scaled every
    image bilinearly.
    """
    defaults = first_defaults(config)
    if encoder is not None:
        encoder.pretrained = True
        encoder.framing = encoder.framing._replace(interpolation="bilinear")
    if config["method"] == "ssocl-fast":
        is_fastnet = (config["backbone"] or "fastnet").startswith("fastnet")
        if encoder is not None:
            is_fastnet = isinstance(encoder.backbone, FastNet)
        defaults["readout"] = "halves" if is_fastnet else False
    return defaults
