"""Every command as a Python function. The command line is made from these signatures.

``ssocl COMMAND --help`` explains each argument. Each function imports what it needs when it is
called, so that no command pays for another's libraries.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from avalanche_ssocl.experiments.options import BATCH_SIZE, check_options, refuse_unused
from avalanche_ssocl.experiments.protocols import PROTOCOLS
from avalanche_ssocl.methods import METHODS
from avalanche_ssocl.runtime.plugging import check_name

if TYPE_CHECKING:
    import pandas as pd
    import torch
    from torch import nn

    from avalanche_ssocl.models import Encoder
    from avalanche_ssocl.views.framing import Framing


def run(
    method: str | type | None,
    data: Any,
    out: str | Path,
    *,
    root: str | Path | None = None,
    per_class: int | None = None,
    image_size: int | None = None,
    framing: str | None = None,
    holdout: int | None = None,
    test_size: int | None = None,
    unlabelled: bool = False,
    seed: int = 0,
    order: str = "seq",
    class_order_seed: int | None = None,
    protocol: str | None = None,
    experiences: int | None = None,
    validation: float | None = None,
    batch_size: int | None = None,
    max_batches: int | None = None,
    frame_stride: int | None = None,
    encoder: str | Path | None = None,
    continue_from: str | Path | None = None,
    backbone: str | None = None,
    rehearsals: float | None = None,
    views: int | None = None,
    mem_size: int | None = None,
    replay_size: int | None = None,
    buffer: str | None = None,
    mode: str | None = None,
    lr: float | None = None,
    readout: bool | str | None = None,
    augment: str = "fast",
    mcc_as_printed: bool = False,
    settings: Mapping[str, Any] | None = None,
    eval_every: int | None = None,
    probe: str | None = None,
    bank_size: int | None = None,
    knn_k: int | None = None,
    knn_temperature: float | None = None,
    gradients: bool = False,
    cache: str | Path | None = None,
    checkpoint_every: int | None = None,
    device: str | torch.device | None = None,
    precision: str = "auto",
) -> dict[str, Any]:
    """Learn from one pass over a stream.

    It writes the run folder ``out``, or resumes or recalls the run there, and returns the contents
    of its ``result.json``.

    Args:
        method: One of our names, ``"package.module:Class"``, or a strategy class.
        continue_from: A finished run, which brings its network, its settings and all that it
            learned. ``method`` may then be ``None``.
        data: A video file, a folder of them, or as for `online_benchmark`.
        settings: Any arguments of the method's constructor, as ``--set`` gives them. Those that
            are also arguments here may be given either way.
    """
    given = dict(locals())
    check_options(run, given)
    if method is None and continue_from is None:
        raise ValueError("--method is required, unless --continue-from names a run")
    if isinstance(method, str):  # A misspelt name is refused before seconds of imports.
        check_name("method", method, METHODS)
    from avalanche_ssocl.experiments.continuing import EarlierRun
    from avalanche_ssocl.experiments.inputs import DataChoice
    from avalanche_ssocl.experiments.method_choice import choose_method
    from avalanche_ssocl.experiments.plans import StreamChoice
    from avalanche_ssocl.experiments.run import Scoring, run_stream

    earlier = None if continue_from is None else EarlierRun.open(continue_from, out)
    decided = given | earlier.options(given) if earlier else given
    chosen, moved = choose_method(decided | {"encoder": encoder})
    if moved:  # They were settings, and are arguments of this function.
        return run(**given | moved)
    image_size = decided["image_size"]
    stream: dict[str, Any] = {"batch_size": BATCH_SIZE, "experiences": None, "validation": None}
    stream |= PROTOCOLS[protocol].options if protocol else {}
    stream |= {name: decided[name] for name in stream if decided[name] is not None}
    return run_stream(
        chosen,
        DataChoice(data, root, per_class, image_size, framing, holdout, test_size, unlabelled),
        StreamChoice(order, max_batches, frame_stride, seed, class_order_seed, protocol, **stream),
        Scoring(eval_every, bank_size, gradients),
        out,
        encoder=decided["encoder"],
        earlier=earlier,
        cache=cache,
        checkpoint_every=checkpoint_every,
        device=device,
        precision=precision,
    )


def pretrain(
    method: str,
    data: Any,
    out: str | Path | None = None,
    *,
    classes: int | None = None,
    per_class: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    model: nn.Module | str | None = None,
    backbone: str | None = None,
    root: str | Path | None = None,
    image_size: int | None = None,
    holdout: int | None = None,
    unlabelled: bool = False,
    framing: Framing | str | None = None,
    seed: int = 0,
    class_order_seed: int | None = None,
    eval_every: int | None = None,
    device: str | torch.device | None = None,
    precision: str = "auto",
    checkpoint_every: int | None = None,
    progress: bool = True,
) -> Encoder:
    """Pre-train an encoder offline.

    It returns the encoder in eval mode.

    Args:
        method: ``supervised``, ``supervised-lt``, ``supervised-sa``, ``moco-v2``,
            ``barlow-twins``, ``swav``, ``simsiam`` or ``mcc``.
        data: As for `online_benchmark`, with ``root``, ``image_size``, ``per_class``,
            ``holdout``, ``unlabelled`` and ``framing``.
        out: A folder for the encoder, the result and checkpoints. The same call resumes it.
        classes: Use only the first this many classes of a seeded order.
        epochs: With ``batch_size`` and ``lr``, by default the method's. Zero saves the untrained
            network.
        model: Any module, or a name as for ``backbone``.
        backbone: ``resnet18``, which is the default, ``fastnet`` or ``fastnet-small``.
        class_order_seed: Seeds that order. By default ``seed``.
        eval_every: Epochs between k-NN scores on the test set, which make the result's ``curve``.
        checkpoint_every: Steps between checkpoints. By default, one a minute.
    """
    check_options(pretrain, locals())
    if model is not None:
        refuse_unused("with model=", backbone=backbone)
    from avalanche_ssocl.experiments.inputs import DataChoice
    from avalanche_ssocl.experiments.pretrain import BaseClasses, Schedule, run_epochs

    return run_epochs(
        Schedule(method, epochs, batch_size, lr, eval_every),
        DataChoice(data, root, per_class, image_size, framing, holdout, None, unlabelled),
        BaseClasses(classes, class_order_seed),
        (backbone or "resnet18") if model is None else model,
        out,
        seed=seed,
        device=device,
        precision=precision,
        checkpoint_every=checkpoint_every,
        progress=progress,
    )


def evaluate(
    encoder: str | Path,
    data: Any,
    out: str | Path,
    *,
    probe: str = "knn",
    root: str | Path | None = None,
    per_class: int | None = None,
    image_size: int | None = None,
    framing: str | None = None,
    holdout: int | None = None,
    test_size: int | None = None,
    bank_size: int | None = None,
    base_classes: bool = False,
    average_pool: bool = False,
    knn_k: int | None = None,
    knn_temperature: float | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    weight_decay: float | None = None,
    seed: int = 0,
    cache: str | Path | None = None,
    device: str | torch.device | None = None,
    precision: str = "auto",
) -> dict[str, Any]:
    """Score an encoder by k-NN or a linear probe.

    It writes the run folder ``out``, and returns the contents of its ``result.json``.
    """
    check_options(evaluate, locals())
    from avalanche_ssocl.experiments.evaluate import Probe, score_encoder
    from avalanche_ssocl.experiments.inputs import DataChoice

    return score_encoder(
        encoder,
        DataChoice(data, root, per_class, image_size, framing, holdout, test_size),
        Probe(probe, bank_size, knn_k, knn_temperature, epochs, lr, weight_decay, seed),
        out,
        base_only=base_classes,
        average_pool=average_pool,
        cache=cache,
        device=device,
        precision=precision,
    )


def embed(
    encoder: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    image_size: int | None = None,
    framing: str | None = None,
    device: str | torch.device | None = None,
    precision: str = "auto",
) -> dict[str, Any]:
    """Write the features of a folder of images.

    It returns the arrays that the file holds: ``features``, ``paths`` and ``skipped``.
    """
    check_options(embed, locals())
    from avalanche_ssocl.experiments.embed import write_features

    return write_features(encoder, Path(data), Path(out), image_size, framing, device, precision)


def predict(
    model: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    frame_stride: int | None = None,
    device: str | torch.device | None = None,
    precision: str = "auto",
) -> dict[str, Any]:
    """Label a folder of images or a video with a run's classifier.

    It writes the CSV file ``out``, and returns its ``rows`` and the files that were ``skipped``.
    """
    check_options(predict, locals())
    from avalanche_ssocl.experiments.predict import write_predictions

    return write_predictions(Path(model), Path(data), Path(out), frame_stride, device, precision)


def export(model: str | Path, out: str | Path) -> str:
    """Write an encoder or a whole classifier for ONNX or torch.export.

    It returns which of the two it was. The file takes ``(batch, 3, H, W)`` uint8 images.
    """
    check_options(export, locals())
    from avalanche_ssocl.experiments.export import write_program

    return write_program(str(model), Path(out))


def sweep(grid: str | Path, out: str | Path, *, shard: str = "1/1", dry_run: bool = False) -> None:
    """Run a grid of experiments.

    Each cell of the TOML file ``grid`` has a process of its own, so a script must call this under
    ``if __name__ == "__main__":``.
    """
    check_options(sweep, locals())
    from avalanche_ssocl.experiments.sweep import run_grid

    run_grid(Path(grid), Path(out).resolve(), shard, dry_run)


def report(folders: str | Path | Sequence[str | Path], out: str | Path) -> pd.DataFrame:
    """Turn run folders into a page, tables and figures.

    It returns the page's table.
    """
    check_options(report, locals())
    from avalanche_ssocl.reports.page import write_report

    return write_report([folders] if isinstance(folders, str | Path) else folders, Path(out))


def demo(
    data: str = "synthetic",
    out: str | Path | None = None,
    *,
    root: str | Path | None = None,
    unlabelled: bool = False,
    device: str | torch.device | None = None,
    precision: str = "auto",
) -> None:
    """Learn from a small stream in about two minutes."""
    check_options(demo, locals())
    from avalanche_ssocl.experiments.demo import demonstrate

    demonstrate(data, out, root=root, unlabelled=unlabelled, device=device, precision=precision)


COMMANDS: dict[str, Any] = {
    "demo": demo,
    "run": run,
    "pretrain": pretrain,
    "eval": evaluate,
    "embed": embed,
    "predict": predict,
    "export": export,
    "sweep": sweep,
    "report": report,
}
