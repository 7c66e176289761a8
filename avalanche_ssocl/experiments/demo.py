"""``ssocl demo``: a short run with a learning curve."""

import shlex
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from avalanche_ssocl.experiments.commands import run
from avalanche_ssocl.experiments.summaries import describe_run
from avalanche_ssocl.runtime.console import say

_SIZES: dict[str, Any] = {
    "backbone": "fastnet-small",
    "per_class": 1000,
    "max_batches": 500,
    "bank_size": 5000,
    "test_size": 2000,
    "eval_every": 20,
}
_CONTROL: dict[str, Any] = {"lr": 0, "rehearsals": 0.25, "eval_every": None}
"""It learns no weight, but has the readout and the batch-norm statistics."""


def _draw(result: dict[str, Any], control: float, title: str, path: Path) -> None:
    curve = result["curve"]
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    images, top1 = [point["images"] for point in curve], [point["top1"] for point in curve]
    axes.plot(images, top1, marker="o", label="learning")
    axes.axhline(control, color="tab:orange", linestyle="--", label="no weight learned, at the end")
    axes.axhline(100 / len(result["top1_by_class"]), color="grey", linestyle=":", label="chance")
    axes.set(xlabel="Images seen", ylabel="k-NN top-1 (%)", ylim=(0, 100))
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=150)


def demonstrate(data: str, folder: str | Path | None, **options: Any) -> None:
    """Run the fast recipe on some of ``data``, with further ``options`` of `run`."""
    name = Path(data).resolve().name
    out = Path(folder or f"runs/demo-{name}")
    if data == "synthetic":
        say("The demo's images are synthetic: ten shapes that vary in pose, colour and background.")
    say("They arrive once, class by class, and the learner sees no label.")
    result = run("ssocl-fast", data, out, **_SIZES, **options)
    say(describe_run(result, out))
    if not result["curve"]:
        command = ["run", "--method", "ridge", "--encoder", str(out), "--data", "LABELLED_FOLDER"]
        say(f"Next, teach it your classes: ssocl {shlex.join(command)} --out runs/classifier")
        return
    say("For comparison, the same run with no weight learned:")
    control = run("ssocl-fast", data, out / "control", **_SIZES | _CONTROL, **options)["top1"]
    say(f"k-NN top-1 {control:.2f}%, so learning adds {result['top1'] - control:.1f} points")
    _draw(result, control, f"One label-free pass over {name}", out / "learning_curve.png")
    say(f"wrote {out / 'learning_curve.png'}")
    say(f"Next, see its neighbours and buffer: ssocl report {shlex.quote(str(out))} --out report")
