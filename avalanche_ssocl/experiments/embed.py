"""``ssocl embed``: features for a folder of images."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from avalanche_ssocl.data import load_data
from avalanche_ssocl.data.embedding import embed_all
from avalanche_ssocl.data.files import FileSource
from avalanche_ssocl.experiments.inputs import eval_batch_size, open_encoder
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.runtime.console import tell
from avalanche_ssocl.runtime.device import resolve_device, resolve_precision
from avalanche_ssocl.runtime.files import atomic, check_output

_ARRAYS = {"features.npy", "paths.npy", "skipped.npy"}


def _is_ours(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return set(archive.namelist()) == _ARRAYS


def write_features(
    source: str | Path,
    folder: Path,
    out: Path,
    size: int | None,
    framing: str | None,
    device: str | torch.device | None,
    precision: str,
) -> dict[str, Any]:
    """Embed every image under ``folder`` with the encoder at ``source``, and return the arrays."""
    check_output(out, [".npz"], _is_ours)
    place = resolve_device(device)
    encoder = open_encoder(source, size, framing).to(place)
    data = load_data(folder, None, encoder.size, encoder.framing, unlabelled=True)
    tell(data.summary())
    files = data.train.source
    assert isinstance(files, FileSource)
    out.parent.mkdir(parents=True, exist_ok=True)
    embed = Embedder(encoder, place, resolve_precision(precision, place))
    found = embed_all(embed, data.train, eval_batch_size(encoder.size))
    arrays: dict[str, Any] = {
        "features": found.x.cpu().numpy(),
        "paths": np.array([files.paths[row] for row in found.rows.tolist()]),
        "skipped": np.array(sorted(data.skipped), dtype=str),
    }
    with atomic(out) as scratch:
        np.savez(scratch, **arrays)
    return arrays
