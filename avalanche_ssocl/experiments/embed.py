"""``ssocl embed``: features for a folder of images."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from avalanche_ssocl.evaluation.probe import embed_all
from avalanche_ssocl.experiments.cli import say
from avalanche_ssocl.experiments.inputs import eval_batch_size
from avalanche_ssocl.models import load_encoder
from avalanche_ssocl.models.frozen import FrozenFeatures
from avalanche_ssocl.runtime.device import resolve_device, resolve_precision
from avalanche_ssocl.runtime.files import atomic
from avalanche_ssocl.streams.files import FileSource
from avalanche_ssocl.streams.folders import unlabelled_files


def main(args: Namespace) -> None:
    """The command."""
    if (out := Path(args.out)).suffix != ".npz":
        raise ValueError(f"--out must name an .npz file, got {out}")
    device = resolve_device(args.device)
    encoder = load_encoder(args.encoder, image_size=args.image_size).to(device)
    images = unlabelled_files(Path(args.data), encoder.size, encoder.crop)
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
            skipped=np.array(sorted(source.skipped), dtype=str),
        )
    skipped = f"; skipped {len(source.skipped)} unreadable" if source.skipped else ""
    say(f"wrote {len(found.x):,} features of width {found.x.shape[1]} to {out}{skipped}")
