"""``ssocl demo``: a short run with a learning curve."""

from argparse import Namespace
from pathlib import Path

from matplotlib.figure import Figure

from avalanche_ssocl.experiments.cli import parse, say
from avalanche_ssocl.experiments.options import as_flags
from avalanche_ssocl.experiments.run import run, summary


def main(args: Namespace) -> None:
    """The command."""
    name = Path(args.data).resolve().name
    out = Path(args.out or f"runs/demo-{name}")
    if args.data == "synthetic":
        say("The demo's images are synthetic: ten shapes that vary in pose, colour and background.")
    say("They arrive once, class by class, and the learner sees no label.")
    options = vars(args) | {"out": out, "method": "ssocl-fast", "per_class": 1000}
    options |= {"max_batches": 500, "bank_size": 5000, "test_size": 2000, "eval_every": 20}
    given = {key: value for key, value in options.items() if value and key != "command"}
    result = run(parse(["run", *as_flags(given)]))
    say(summary(result))
    if curve := result["curve"]:
        figure = Figure(figsize=(6, 4), layout="constrained")
        axes = figure.subplots()
        axes.plot([p["images"] for p in curve], [p["top1"] for p in curve], marker="o")
        axes.set(xlabel="Images seen", ylabel="k-NN top-1 (%)")
        axes.set_title(f"One label-free pass over {name}", parse_math=False)
        axes.grid(alpha=0.3)
        figure.savefig(out / "learning_curve.png", dpi=150)
        say(f"wrote {out / 'learning_curve.png'}")
