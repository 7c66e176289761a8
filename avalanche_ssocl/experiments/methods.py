"""From ``ssocl run``'s options to a strategy."""

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import torch

import avalanche_ssocl
from avalanche_ssocl import evaluation
from avalanche_ssocl.experiments.inputs import eval_batch_size, open_cache
from avalanche_ssocl.experiments.options import LABEL_METHODS
from avalanche_ssocl.experiments.plans import Plan
from avalanche_ssocl.losses import MCCLoss, TCRLoss
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.backbones import named_backbone
from avalanche_ssocl.objectives import SCALE, MultiCrop
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.strategies.base import StreamStrategy
from avalanche_ssocl.streams import ImageSet

STRATEGIES = {
    "ssocl": "SSOCLStrategy",
    "ssocl-fast": "FastSSOCLStrategy",
    "emp-ssl": "EMPSSLStrategy",
    "minred": "MinRedStrategy",
    "simsiam": "MinRedStrategy",
    "scale": "SCALEStrategy",
    "slda": "SLDAStrategy",
    "softmax": "OnlineSoftmaxStrategy",
    "remind": "REMINDStrategy",
}


def make_strategy(
    args: Namespace,
    encoder: Encoder | None,
    plan: Plan,
    bank: ImageSet | None,
    device: torch.device,
) -> StreamStrategy:
    """The strategy, with an evaluator that logs to ``metrics.csv``."""
    size = plan.size
    model = named_backbone(args.backbone, size, args.seed) if args.backbone else encoder
    options: dict[str, Any] = {"mem_size": args.mem_size, "lr": args.lr}
    metrics: list[Any]
    if args.method in LABEL_METHODS:
        model = Encoder(model, size) if args.backbone and model else model
        options["cache"] = (args.method != "remind" and open_cache(args)) or False
        metrics = [evaluation.OnlineAccuracy(per_class=True), evaluation.OnlineForgetting()]
    else:
        options |= {"rehearsals": args.rehearsals, "n_views": args.views, "buffer": args.buffer}
        options |= {"mode": args.mode, "knn_bank": bank, "image_size": size}
        options["framing"] = plan.framing
        options["transform"] = "lightly" if args.augment == "lightly" else None
        metrics = [*evaluation.diagnostic_metrics(args.gradients), evaluation.SmallBankAccuracy()]
    options = {name: value for name, value in options.items() if value is not None}
    if args.method == "simsiam":  # No memory: each batch is learned once, as in offline training.
        options = {"buffer": "fifo", "mem_size": args.batch_size, "rehearsals": 1} | options
    if args.method == "scale" and args.order == "iid":
        options["objective"] = partial(SCALE, threshold=0.3)
    if args.mcc_as_printed:
        terms = {"mcc": (200.0, MCCLoss(as_printed=True)), "tcr": (1.0, TCRLoss())}
        options["objective"] = partial(MultiCrop, terms=terms)
    path = Path(args.out, "metrics.csv")
    loggers = None if distributed.rank() else [evaluation.MetricsCSVLogger(path)]
    strategy: StreamStrategy = getattr(avalanche_ssocl, STRATEGIES[args.method])(
        model=model,
        train_mb_size=args.batch_size,
        eval_mb_size=eval_batch_size(size),
        evaluator=evaluation.make_evaluator(*metrics, loggers=loggers),
        device=device,
        precision=args.precision,
        seed=args.seed,
        **options,
    )
    return strategy
