"""Bringing a strategy's state of format 1 up to today's."""

from typing import Any

from avalanche_ssocl.runtime.first_settings import MINRED_SHAPE


def upgraded_state(state: dict[str, Any], name: str) -> dict[str, Any]:
    """``state`` with what 0.1.0 did not store, for the strategy class ``name``."""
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
        added["settings"] = {"rehearsals": 4, "readout": is_fastnet}  # No other network had one.
    if "objective" in state:
        added["updates"] = state["clock"]["train_iterations"]
        added["backward_passes"] = None
    return state | added
