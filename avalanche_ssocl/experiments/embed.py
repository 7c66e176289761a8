"""``ssocl embed``: features for a folder of images."""

import zipfile
from argparse import Namespace
from pathlib import Path

import numpy as np

from avalanche_ssocl.evaluation.probe import embed_all
from avalanche_ssocl.experiments.cli import say
from avalanche_ssocl.experiments.inputs import eval_batch_size, open_encoder
from avalanche_ssocl.models.frozen import FrozenFeatures
from avalanche_ssocl.runtime.console import tell
from avalanche_ssocl.runtime.device import resolve_device, resolve_precision
from avalanche_ssocl.runtime.files import atomic
from avalanche_ssocl.streams import load_data
from avalanche_ssocl.streams.files import FileSource

_ARRAYS = {"features.npy", "paths.npy", "skipped.npy"}


def _is_ours(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return set(archive.namelist()) == _ARRAYS


def main(args: Namespace) -> None:
    """The command."""
    if (out := Path(args.out)).suffix != ".npz":
        raise ValueError(f"--out must name an .npz file, got {out}")
    if out.exists() and not _is_ours(out):
        raise FileExistsError(f"{out} was not written by ssocl embed: use another name")
    device, encoder = resolve_device(args.device), open_encoder(args)
    assert encoder is not None
    encoder.to(device)
    data = load_data(Path(args.data), None, encoder.size, encoder.framing, unlabelled=True)
    tell(data.summary())
    images = data.train
    source = images.source
    assert isinstance(source, FileSource)
    out.parent.mkdir(parents=True, exist_ok=True)
    embed = FrozenFeatures(encoder, device, resolve_precision(args.precision, device))
    found = embed_all(embed, images, eval_batch_size(encoder.size))
    with atomic(out) as scratch:
        np.savez(
            scratch,
            features=found.x.cpu().numpy(),
            paths=np.array([source.paths[row] for row in found.rows.tolist()]),
            skipped=np.array(sorted(data.skipped), dtype=str),
        )
    skipped = f"; skipped {len(data.skipped)} unreadable" if data.skipped else ""
    say(f"wrote {len(found.x):,} features of width {found.x.shape[1]} to {out}{skipped}")
