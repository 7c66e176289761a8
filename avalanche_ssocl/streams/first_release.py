"""Carrying on a run that 0.1.0 began, under the rules that it began with.

Such a run cut the central square, held out images one by one, and knew its data by file names.
"""

import hashlib
import os
from pathlib import Path

from avalanche_ssocl.runtime.formats import read_config
from avalanche_ssocl.streams.data import ImageData


def began_in_first_release(out: str | Path | None) -> bool:
    """Whether ``out`` holds the work of a run whose ``config.json`` has format 1."""
    if out is None or (config := read_config(Path(out))) is None or "format" in config:
        return False
    return (Path(out) / "result.json").exists() or any(Path(out).glob("checkpoint-*"))


def names_digest(data: ImageData) -> str:
    """Format 1's ``data_digest``: a hash of the labels and the files' base names."""
    digest = hashlib.sha256()
    for images in (data.train, *([data.test] if data.test else [])):
        digest.update(images.rows.numpy().tobytes() + images.labels.numpy().tobytes())
        for path in getattr(images.source, "paths", ()):
            digest.update(os.fsencode(os.path.basename(path)))
    return digest.hexdigest()[:12]
