"""``ssocl report``: one self-contained page, with the tables and figures beside it."""

import base64
import html
import itertools
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

import matplotlib
import pandas as pd

from avalanche_ssocl.reports.comparisons import comparisons
from avalanche_ssocl.reports.figures import stream_figures
from avalanche_ssocl.reports.groups import Group, find_groups
from avalanche_ssocl.runtime.formats import holds_report
from avalanche_ssocl.runtime.names import as_text

MEASURES = {
    "top1": "Top-1",
    "top1_mean": "Average",
    "top1_before": "Before",
    "top5": "Top-5",
    "top5_seen_mean": "Mean top-5, seen",
    "top1_bank_1000": "Bank of 1,000",
    "forgetting": "Forgetting",
    "gradient_similarity": "Gradient cosine",
    "backward_passes": "Backward passes",
    "train_seconds": "Seconds",
}
_FORMATS = ("pdf", "png")
_LATEX = {character: "\\" + character for character in "&%$#_{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
_LATEX |= {"[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>ssocl report</title>
<style>
body {{ font: 15px system-ui, sans-serif; max-width: 90em; margin: 2em auto; padding: 0 1em }}
table {{ border-collapse: collapse }} img {{ width: 36em; max-width: 100%; vertical-align: top }}
th, td {{ padding: .3em .7em; border-bottom: 1px solid #ccc; text-align: left }}
th, td:not(:nth-child(3)) {{ white-space: nowrap }}
</style>
<h1>ssocl report</h1>
<p>Accuracies are percentages, as mean ± standard deviation over seeds. Runs share a row only if
they differ in nothing but the seed.</p>
{body}
</html>
"""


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
    """The summary as text, without the measures that no run has."""
    table = summary[["stream", "method", "settings", "seeds"]].astype(str).rename(columns=str.title)
    for name, title in MEASURES.items():
        mean, spread = summary[f"{name}_mean"], summary[f"{name}_std"]
        if mean.notna().any():
            table[title] = mean.map("{:.2f}".format).where(mean.notna(), "")
            table[title] += spread.map(" ± {:.2f}".format).where(spread.notna(), "")
    return table


def latex(table: pd.DataFrame) -> str:
    """A booktabs table. pandas' own escaping misses some characters and needs Jinja."""
    rows = [table.columns, *table.itertuples(index=False)]
    head, *body = (
        " & ".join(c.translate(str.maketrans(_LATEX)) for c in row) + r" \\" for row in rows
    )
    start = r"\begin{tabular}{lll" + "r" * (len(table.columns) - 3) + "}"
    return "\n".join(
        [start, r"\toprule", head, r"\midrule", *body, r"\bottomrule", "\\end{tabular}\n"]
    )


def _clear(out: Path) -> None:
    """Remove the figures that an earlier report lists, and refuse to overwrite anything else."""
    ours: set[Path] = set()
    if holds_report(out):
        page = (out / "index.html").read_text(encoding="utf-8", errors="replace")
        names = re.findall(r'<img id="([a-z0-9-]+)"', page)
        ours = {out / "figures" / f"{name}.{kind}" for name in names for kind in _FORMATS}
    else:
        for name in ("index.html", "results.csv", "results.tex"):
            _refuse_if_taken(out / name)
    for path in ours:
        path.unlink(missing_ok=True)


def _refuse_if_taken(path: Path) -> None:
    if path.exists():
        raise ValueError(f"{path} is not part of an ssocl report: use a new folder")


def _write_page(out: Path, body: list[str]) -> None:
    (out / "index.html").write_text(_PAGE.format(body="\n".join(body)), encoding="utf-8")


def write_report(folders: Iterable[str | Path], out: Path) -> pd.DataFrame:
    """Write the page, tables and figures into ``out``, and return the page's table."""
    groups = find_groups(folders)
    _clear(out)
    (out / "figures").mkdir(parents=True, exist_ok=True)
    _write_page(out, ["<p>Unfinished.</p>"])
    summary = summarise(groups)
    summary.map(as_text).to_csv(out / "results.csv", index=False, float_format="%.6g")
    table = readable(summary)
    (out / "results.tex").write_text(latex(table), encoding="utf-8")
    body, numbers = [table.to_html(index=False, border=0)], itertools.count(1)
    listed: list[str] = []
    with matplotlib.rc_context({"text.parse_math": False}):
        for stream, members in itertools.groupby(groups, lambda group: group.stream):
            together = list(members)
            body.append(f"<h2>{html.escape(stream)}</h2>")
            if shared := "; ".join(dict.fromkeys(g.shared for g in together if g.shared)):
                body.append(f"<p>Also: {html.escape(shared)}</p>")
            for title, figure in itertools.chain(
                stream_figures(together, groups), comparisons(together)
            ):
                figure.suptitle(textwrap.fill(f"{title}: {stream}", 75), fontsize=10)
                name = f"{next(numbers):03}-" + re.sub(r"[^a-z0-9]+", "-", title.lower())[:60]
                name = name.rstrip("-")
                for kind in _FORMATS:
                    _refuse_if_taken(out / "figures" / f"{name}.{kind}")
                # The page lists each figure before it is written, so that a rerun may replace it.
                listed.append(f'<img id="{name}" alt="">')
                _write_page(out, ["<p>Unfinished.</p>", *listed])
                for kind in _FORMATS:
                    figure.savefig(path := out / "figures" / f"{name}.{kind}", dpi=130)
                source = "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()
                body.append(f'<img id="{name}" alt="{html.escape(title)}" src="{source}">')
    _write_page(out, body)
    return table
