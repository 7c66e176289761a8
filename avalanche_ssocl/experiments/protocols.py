"""Cignoni et al.'s protocol (CLA, 2025) as values of ordinary options."""

from typing import Any, NamedTuple


class Protocol(NamedTuple):
    """What ``--protocol`` sets, wherever the user has not.

    Attributes:
        options: Of ``ssocl run``.
        settings: Of the method.
        replayed: The buffer's images in an update. A method that draws only from the buffer draws
            a stream batch more.
        passes_per_image: The cost: backward passes of one view, for each image of the stream. K
            is set to spend this.
    """

    options: dict[str, Any]
    settings: dict[str, Any]
    replayed: int
    passes_per_image: float


_STREAM = {"batch_size": 10, "experiences": 20, "validation": 0.1}
_SETTINGS = {"mem_size": 2000, "probe": "linear"}
PROTOCOLS = {
    # Two views of 10 + 20 images, once a batch: 270,000 passes on CIFAR-100.
    "cla": Protocol(_STREAM, _SETTINGS, 20, 2 * (10 + 20) / 10),
    # Two views of 10 + 128 images, three times a batch: 3.7 million.
    "cla-high": Protocol(_STREAM, _SETTINGS, 128, 3 * 2 * (10 + 128) / 10),
}
