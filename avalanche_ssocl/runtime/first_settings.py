"""The settings that 0.1.0 ran with. Its files (format 1) record only those that a user changed."""

from typing import Any

FLAGS = {
    "rehearsals": "rehearsals",
    "views": "n_views",
    "mem_size": "mem_size",
    "buffer": "buffer",
    "mode": "mode",
    "backbone": "backbone",
    "lr": "lr",
}
"""The options of ``ssocl run`` that ``config.json`` holds beside the settings that they set."""

_SHARED = {"mem_size": 1024, "buffer": "cosine", "mode": "buffer-only", "backbone": "resnet18"}
_MULTI_CROP = _SHARED | {"rehearsals": 3, "n_views": 20, "lr": 0.01, "weight": 200.0}
_MULTI_CROP |= {"eps_squared": 0.2, "head_widths": [4096, 4096, 1024], "buffer_momentum": 0.5}
MINRED_SHAPE = {"head_width": 512, "predictor_width": 128, "blur_p": 0.5}
_MINRED = _SHARED | MINRED_SHAPE | {"rehearsals": 40, "n_views": 2, "lr": 0.05}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "ssocl": _MULTI_CROP | {"temperature": 0.07, "mcc_as_printed": False},
    "emp-ssl": _MULTI_CROP,
    "minred": _MINRED,
    "simsiam": _MINRED | {"rehearsals": 1, "buffer": "fifo"},
    "scale": _SHARED
    | {"rehearsals": 20, "n_views": 2, "lr": 0.03, "buffer": "psa", "mode": "stream+replay"},
    "ssocl-fast": _SHARED
    | {"n_views": 3, "lr": 0.012, "buffer": "reservoir", "mode": "stream+replay"}
    | {"backbone": "fastnet", "temperature": 0.18},
    "slda": {"backbone": "resnet18", "shrinkage": 1e-4},
    "softmax": {"backbone": "resnet18", "mem_size": 735_000, "replay": 50, "lr": 0.1},
    "remind": {"backbone": "resnet18", "mem_size": 959_665, "replay": 50, "lr": 0.1},
}
_PRETRAINED_LR = {"minred": 0.01, "simsiam": 0.01, "ssocl-fast": 0.0001}


def first_fast_recipe(batch_size: int, mode: str | None) -> dict[str, Any]:
    """How 0.1.0's fast recipe differs. Its updates grew with the stream batch."""
    replayed = batch_size if mode == "buffer-only" else round(0.42 * max(batch_size, 50))
    sizes = {"fresh": max(1, round(0.14 * batch_size)), "replay_size": replayed}
    parts = {"by_images": False, "skip_repeats": False, "neighbour_weight": 0}
    return sizes | parts | {"rehearsals": 4, "head_widths": [512, 128], "head_lr": 0.012}


def first_defaults(config: dict[str, Any]) -> dict[str, Any]:
    """What the run of a format-1 ``config.json`` had for the settings that it left alone."""
    method = config["method"]
    values = dict(_DEFAULTS[method])
    own_network = config["encoder"] is None and config["backbone"] is None
    if config["encoder"] is not None:
        del values["backbone"]
        if method in _PRETRAINED_LR:
            values["lr"] = _PRETRAINED_LR[method]
    if method == "ssocl-fast":
        values |= first_fast_recipe(config["batch_size"], config["mode"])
    if method == "simsiam":
        values["mem_size"] = config["batch_size"]
    if method == "scale":
        values["threshold"] = 0.3 if config["order"] == "iid" else 0.1
    # Naming a backbone gave its plain form, and not the method's own.
    if method in ("minred", "simsiam"):
        values["zero_init_residual"] = own_network
    if method == "scale":
        values["plain_stem"] = own_network
    if method in ("slda", "softmax", "remind") and config["encoder"] is None:
        values["statistics"] = "imagenet" if own_network else "half"
    return values


def with_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Any ``config.json`` in today's form. One of format 1 gets 0.1.0's values filled in."""
    if "format" in config:
        return config
    if config["command"] == "eval" and config["probe"] == "knn":
        return config | {"lr": None, "weight_decay": None}
    if config["command"] != "run":
        return config
    if "settings" in config:
        return config
    defaults = first_defaults(config)
    given = {name: config[flag] for flag, name in FLAGS.items() if config[flag] is not None}
    if config["mcc_as_printed"]:
        given["mcc_as_printed"] = True
    if config["augment"] == "lightly":
        given["transform"] = "lightly"
    settings = defaults | given
    changed = {name: value for name, value in given.items() if value != defaults.get(name)}
    flags = {flag: settings.get(name) for flag, name in FLAGS.items()}
    return config | flags | {"settings": settings, "set": changed}
