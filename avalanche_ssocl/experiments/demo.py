"""``ssocl demo``: a short run with a learning curve."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from avalanche_ssocl.experiments.commands import run
from avalanche_ssocl.experiments.summaries import describe_run
from avalanche_ssocl.runtime.console import say

_SIZES: dict[str, Any] = {
    "per_class": 1000,
    "max_batches": 500,
    "bank_size": 5000,
    "test_size": 2000,
    "eval_every": 20,
}


def demonstrate(data: str, folder: str | Path | None, **options: Any) -> None:
    """Run the fast recipe on some of ``data``, with further ``options`` of `run`."""
    name = Path(data).resolve().name
    out = Path(folder or f"runs/demo-{name}")
    if data == "synthetic":
        say("The demo's images are synthetic: ten shapes that vary in pose, colour and background.")
    say("They arrive once, class by class, and the learner sees no label.")
    result = run("ssocl-fast", data, out, **_SIZES, **options)
    say(describe_run(result, out))
    curve = result["curve"]
    if curve:
        figure = Figure(figsize=(6, 4), layout="constrained")
        axes = figure.subplots()
        axes.plot([p["images"] for p in curve], [p["top1"] for p in curve], marker="o")
        axes.set(xlabel="Images seen", ylabel="k-NN top-1 (%)")
        axes.set_title(f"One label-free pass over {name}", parse_math=False)
        axes.grid(alpha=0.3)
        figure.savefig(out / "learning_curve.png", dpi=150)
        say(f"wrote {out / 'learning_curve.png'}")
