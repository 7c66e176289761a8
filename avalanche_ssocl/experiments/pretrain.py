"""``ssocl pretrain``."""

from argparse import Namespace

from avalanche_ssocl.experiments.cli import say
from avalanche_ssocl.pretraining import pretrain


def main(args: Namespace) -> None:
    """The command."""
    options = {k: v for k, v in vars(args).items() if k not in ("command", "backbone")}
    encoder = pretrain(model=args.backbone or "resnet18", **options)
    classes = f", trained on {len(encoder.classes)} classes," if encoder.classes else ""
    say(f"wrote an encoder for {encoder.size} px images{classes} to {args.out}")
