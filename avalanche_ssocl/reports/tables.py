"""The report's table: as data, as text with a caption for each column, and for a paper."""

import re
from typing import NamedTuple

import pandas as pd

from avalanche_ssocl.reports.groups import Group


class Measure(NamedTuple):
    """A column of the table."""

    title: str
    caption: str
    form: str = "{:.2f}"


MEASURES = {
    "top1": Measure(
        "Top-1",
        "Test images classed rightly at the end. A method that learns without labels is scored by a"
        " vote of the nearest labelled training images (k-NN), unless its settings name a linear"
        " probe. A method that takes labels is scored by its own predictions.",
    ),
    "top1_mean": Measure("Average", "Top-1, averaged over the evaluations along the stream."),
    "top1_before": Measure("Before", "Top-1 before the stream began."),
    "top5": Measure("Top-5", "Test images whose class is among the five best guesses."),
    "top5_seen_mean": Measure(
        "Mean top-5, seen", "Top-5 on the classes shown so far, averaged along the stream."
    ),
    "top1_bank_1000": Measure(
        "Bank of 1,000", "Top-1 when only 1,000 labelled images vote, as with few labels."
    ),
    "forgetting": Measure(
        "Forgetting",
        "Points of accuracy that a class has lost since the stream left it, on average. It is"
        " negative when later classes improved it.",
    ),
    "gradient_similarity": Measure(
        "Gradient cosine", "Between consecutive updates. Near zero is as on shuffled data."
    ),
    "backward_passes": Measure(
        "Backward passes", "The cost on any machine: views that were trained on.", "{:,.0f}"
    ),
    "train_seconds": Measure("Seconds", "Training time, without evaluation.", "{:,.1f}"),
}
_AVERAGE_OF = {"top1_mean": "top1", "top5_seen_mean": "top5"}
_IN_A_PAPER = ("top1", "top1_mean", "backward_passes")
_HIGHER_IS_BETTER = ("top1", "top1_mean")
DISPLAY_NAMES = {
    "ssocl": "SSOCL",
    "ssocl-fast": "SSOCL-fast",
    "emp-ssl": "EMP-SSL",
    "minred": "MinRed",
    "simsiam": "SimSiam",
    "scale": "SCALE",
    "replay": "Replay",
    "lump": "LUMP",
    "cla-e": "CLA-E",
    "cla-r": "CLA-R",
    "slda": "SLDA",
    "ridge": "Ridge",
    "softmax": "Online softmax",
    "remind": "REMIND",
    "knn probe": "k-NN",
    "linear probe": "Linear probe",
}
_LATEX = {character: "\\" + character for character in "&%$#_{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
_LATEX |= {"[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}


def summarise(groups: list[Group]) -> pd.DataFrame:
    """One row for each protocol, with the mean and sample standard deviation of each measure."""
    rows = []
    for group in groups:
        row = {"stream": group.stream, "method": group.method, "settings": group.settings}
        row["shared_settings"] = group.shared
        values = pd.DataFrame(group.runs).reindex(columns=list(MEASURES)).astype(float)
        statistics = {
            f"{name}_{kind}": values[name].agg(kind)
            for name in MEASURES
            for kind in ("mean", "std")
        }
        sizes = {key: group.runs[0].get(key) for key in ("bank_size", "test_size", "feature_width")}
        rows.append(row | {"seeds": len(group.runs)} | statistics | sizes)
    return pd.DataFrame(rows)


def readable(summary: pd.DataFrame) -> pd.DataFrame:
    """The summary as text, without the measures that no run has or that only repeat another."""
    table = summary[["stream", "method", "settings", "seeds"]].astype(str).rename(columns=str.title)
    for name, (title, _, form) in MEASURES.items():
        mean, spread = summary[f"{name}_mean"], summary[f"{name}_std"]
        if name == "backward_passes":  # Most methods make the same number with any seed.
            spread = spread.where(spread > 0)
        repeats = name in _AVERAGE_OF and mean.equals(summary[f"{_AVERAGE_OF[name]}_mean"])
        if mean.notna().any() and not repeats:
            table[title] = mean.map(form.format).where(mean.notna(), "")
            table[title] += spread.map(f" ± {form}".format).where(spread.notna(), "")
    return table


def _escaped(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def latex(summary: pd.DataFrame) -> str:
    """A booktabs table of the main measures, with a part for each stream and its best in bold.

    pandas' own escaping misses some characters and needs Jinja.
    """
    text = readable(summary)
    measures = [name for name in _IN_A_PAPER if MEASURES[name].title in text]
    titles = [MEASURES[name].title for name in measures]
    cells = text[titles].map(_escaped)
    for name in set(measures) & set(_HIGHER_IS_BETTER):
        means = summary[f"{name}_mean"]
        best = means == means.groupby(summary["stream"]).transform("max")
        cells.loc[best, MEASURES[name].title] = r"\textbf{" + cells[MEASURES[name].title] + "}"

    # Settings can be long, so their column wraps.
    first = r"p{0.42\linewidth}" if summary["settings"].any() else "l"
    lines = [r"\begin{tabular}{" + first + "r" * len(titles) + "}", r"\toprule"]
    lines.append(" & ".join(["Method", *titles]) + r" \\")
    for stream, rows in summary.groupby("stream", sort=False):
        heading = r"\emph{" + _escaped(str(stream)) + "}"
        lines += [r"\midrule", rf"\multicolumn{{{1 + len(titles)}}}{{l}}{{{heading}}} \\"]
        for index, row in rows.iterrows():
            name = _escaped(DISPLAY_NAMES.get(row["method"], row["method"].rpartition(":")[2]))
            if row["settings"]:
                breakable = re.sub(r"(?<=[/_])", r"\\allowbreak{}", _escaped(row["settings"]))
                name += rf" ({breakable})\raggedright"
            lines.append(" & ".join([name, *cells.loc[index]]) + r" \\")
    return "\n".join([*lines, r"\bottomrule", "\\end{tabular}\n"])
