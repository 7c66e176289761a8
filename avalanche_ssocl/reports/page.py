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
from avalanche_ssocl.reports.figures import CAPTIONS, stream_figures
from avalanche_ssocl.reports.groups import find_groups
from avalanche_ssocl.reports.tables import MEASURES, latex, readable, summarise
from avalanche_ssocl.runtime.console import tell
from avalanche_ssocl.runtime.formats import holds_report
from avalanche_ssocl.runtime.names import as_text

_FORMATS = ("pdf", "png")
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>ssocl report</title>
<style>
body {{ font: 15px system-ui, sans-serif; max-width: 90em; margin: 2em auto; padding: 0 1em }}
table {{ border-collapse: collapse }} .wide {{ overflow-x: auto }} img {{ width: 100% }}
figure {{ display: inline-block; width: 36em; max-width: 100%; margin: 0 2em 2em 0;
  vertical-align: top }}
dl {{ display: grid; grid-template-columns: max-content auto; gap: .2em 1em; max-width: 70em }}
dt {{ font-weight: bold }} dd {{ margin: 0 }} dd, figcaption {{ color: #444 }}
th, td {{ padding: .3em .7em; border-bottom: 1px solid #ccc; text-align: left }}
td:not(:nth-child(3)) {{ white-space: nowrap }}
</style>
<h1>ssocl report</h1>
<p>Accuracies are percentages, as mean ± standard deviation over seeds. Runs share a row only if
they differ in nothing but the seed.</p>
{body}
</html>
"""


def _column_captions(table: pd.DataFrame) -> str:
    shown = (measure for measure in MEASURES.values() if measure.title in table)
    return "<dl>" + "".join(f"<dt>{m.title}</dt><dd>{m.caption}</dd>" for m in shown) + "</dl>"


def _caption(title: str) -> str:
    """A title may go on to name a group."""
    return CAPTIONS[title.partition(", ")[0]]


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
    groups, broken = find_groups(folders)
    _clear(out)
    (out / "figures").mkdir(parents=True, exist_ok=True)
    _write_page(out, ["<p>Unfinished.</p>"])
    summary = summarise(groups)
    summary.map(as_text).to_csv(out / "results.csv", index=False, float_format="%.6g")
    table = readable(summary)
    (out / "results.tex").write_text(latex(summary), encoding="utf-8")
    body = [f'<div class="wide">{table.to_html(index=False, border=0)}</div>']
    body.append(_column_captions(table))
    for problem in broken:
        tell(f"left out: {problem}")
        body.append(f"<p><b>Left out:</b> {html.escape(problem)}</p>")
    numbers = itertools.count(1)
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
                image = f'<img id="{name}" alt="{html.escape(title)}" src="{source}">'
                body.append(f"<figure>{image}<figcaption>{_caption(title)}</figcaption></figure>")
    _write_page(out, body)
    return table
