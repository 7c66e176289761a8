"""``ssocl run``: from the options to a strategy, its stream, and what identifies the run."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from avalanche_ssocl import evaluation
from avalanche_ssocl.data.dataset import balanced_sample
from avalanche_ssocl.data.first_release import began_in_first_release
from avalanche_ssocl.experiments import inputs
from avalanche_ssocl.experiments.continuing import EarlierRun
from avalanche_ssocl.experiments.job import complete
from avalanche_ssocl.experiments.method_choice import MethodChoice
from avalanche_ssocl.experiments.options import refuse_unused
from avalanche_ssocl.experiments.plans import Plan, StreamChoice, make_plan
from avalanche_ssocl.experiments.protocols import PROTOCOLS
from avalanche_ssocl.experiments.stream_job import StreamJob
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.device import resolve_device
from avalanche_ssocl.runtime.first_settings import FLAGS
from avalanche_ssocl.runtime.formats import read_config
from avalanche_ssocl.strategies.base import StreamStrategy
from avalanche_ssocl.strategies.settings import as_data
from avalanche_ssocl.strategies.upgrades import as_it_began

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scoring:
    """What is measured along the way."""

    eval_every: int | None
    bank_size: int | None
    gradients: bool


def _wiring(
    method: MethodChoice, plan: Plan, scoring: Scoring, out: Path, cache: str | Path | None
) -> dict[str, Any]:
    """The arguments that connect the strategy to the data and to ``metrics.csv``."""
    wiring: dict[str, Any] = {"eval_mb_size": inputs.eval_batch_size(plan.size)}
    metrics: list[Any]
    if method.strategy.needs_labels:
        wiring["cache"] = inputs.open_cache(cache) or False
        metrics = [evaluation.OnlineAccuracy(per_class=True), evaluation.OnlineForgetting()]
    else:
        if plan.benchmark is not None:
            wiring["knn_bank"] = balanced_sample(plan.benchmark.data.train, scoring.bank_size)
            wiring["validation"] = plan.benchmark.validation
        wiring |= {"image_size": plan.size, "framing": plan.framing}
        metrics = evaluation.diagnostic_metrics(scoring.gradients)
        metrics.append(evaluation.SmallBankAccuracy())
    loggers = None if distributed.rank() else [evaluation.MetricsCSVLogger(out / "metrics.csv")]
    return wiring | {"evaluator": evaluation.make_evaluator(*metrics, loggers=loggers)}


def _protocol_settings(method: MethodChoice, stream: StreamChoice) -> dict[str, Any]:
    """The method's defaults under the stream's protocol, but for K."""
    protocol = PROTOCOLS[str(stream.protocol)]
    mode = (method.strategy.defaults() | method.settings)["mode"]
    replayed = protocol.replayed + (stream.batch_size if mode == "buffer-only" else 0)
    return protocol.settings | {"replay_size": replayed} | method.strategy.for_protocol


def _settings_config(
    method: MethodChoice, strategy: StreamStrategy, in_protocol: bool
) -> dict[str, Any]:
    """The settings in effect, and under ``set`` those that the user moved off their defaults."""
    settings, defaults = strategy.settings, method.strategy.defaults()
    for name, implied in strategy.implied.items():
        if defaults.get(name) is None:
            defaults[name] = implied
    changed = {
        name: settings[name]
        for name in method.settings
        if in_protocol or settings[name] != as_data(strategy.resolve(defaults[name]))
    }
    flags = {flag: settings.get(name) for flag, name in FLAGS.items()}
    return flags | {"settings": settings, "set": changed}


def run_stream(
    method: MethodChoice,
    images: inputs.DataChoice,
    stream: StreamChoice,
    scoring: Scoring,
    out: str | Path,
    *,
    encoder: str | Path | None,
    earlier: EarlierRun | None,
    cache: str | Path | None,
    checkpoint_every: int | None,
    device: str | torch.device | None,
    precision: str,
) -> dict[str, Any]:
    """Carry out, resume or recall a run, and return its result."""
    first_release = began_in_first_release(out)
    defaults = method.strategy.for_order.get(stream.order, {})
    if stream.protocol is not None:
        defaults = defaults | _protocol_settings(method, stream)
    given = method.settings
    if earlier is not None:
        given = earlier.settings(method.name, given, stream.batch_size)

    with distributed.launched(resolve_device(device)) as place:
        model = None
        if encoder is not None:
            model = inputs.open_encoder(encoder, images.image_size, images.framing)
        stored = read_config(Path(out)) or {}
        if first_release and (stored["command"], stored.get("method")) == ("run", method.name):
            defaults = as_it_began(stored, model)
        plan = make_plan(method, images, stream, model, first_release, earlier)
        if plan.data is None:
            refuse_unused("to a video", bank_size=scoring.bank_size, eval_every=scoring.eval_every)
        elif encoder is not None and model is not None and not first_release:
            inputs.refuse_unrecorded_leak(encoder, model, plan.data, images.holdout)
        config: dict[str, Any] = {"command": "run", "method": method.name, "precision": precision}
        config |= images.config(plan.data, first_release) | vars(stream) | vars(scoring)
        config |= inputs.encoder_config(encoder, model, first_release)
        config["continue_from"] = earlier and earlier.digest()

        arguments = _wiring(method, plan, scoring, Path(out), cache)
        arguments.update(defaults | given, model=model)
        strategy = method.strategy(
            train_mb_size=stream.batch_size,
            device=place,
            precision=precision,
            seed=stream.seed,
            **arguments,
        )
        if stream.protocol is not None and "rehearsals" not in method.settings:
            budget = PROTOCOLS[stream.protocol].passes_per_image * stream.batch_size
            strategy.reconstruct({"rehearsals": budget / strategy.passes_per_update()})
        config |= _settings_config(method, strategy, stream.protocol is not None)
        log.info("%s at %d px, on %s in %s", plan.framing, plan.size, place, strategy.precision)
        return complete(
            StreamJob(strategy, plan, scoring.eval_every, earlier), out, config, checkpoint_every
        )
