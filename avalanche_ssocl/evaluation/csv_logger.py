"""A CSV file with every metric."""

import csv
import io
import os
from pathlib import Path
from typing import Any

from avalanche.logging import BaseLogger

from avalanche_ssocl.runtime.names import as_text

_HEADER = b"update,metric,value\n"


class MetricsCSVLogger(BaseLogger):
    """Writes ``update,metric,value`` rows for every number. Avalanche's has fixed columns.

    Its state is its place in the file, so a resumed run neither loses nor doubles a row.
    """

    def __init__(self, path: str | Path) -> None:
        super().__init__()
        self.path, self.length = Path(path), 0
        self._rows: list[tuple[int, str, float]] = []

    def _refuse_foreign_file(self) -> None:
        if self.path.exists():
            with self.path.open("rb") as file:
                if not _HEADER.startswith(file.read(len(_HEADER))):
                    raise FileExistsError(f"{self.path} is not a log of ours: use another path")

    def log_metrics(self, metric_values: list[Any]) -> None:
        """Append the rows, over anything that a run wrote after its checkpoint."""
        if not metric_values:
            return
        super().log_metrics(metric_values)
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(self._rows)
        rows, self._rows = text.getvalue().encode(), []
        if not self.length:
            self._refuse_foreign_file()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            self.length = min(self.length, file.tell())
            file.truncate(self.length)
            rows = rows if self.length else _HEADER + rows
            file.write(rows)
        self.length += len(rows)

    def log_single_metric(self, name: str, value: Any, x_plot: int) -> None:
        """Format one row."""
        if isinstance(value, int | float):
            self._rows.append((x_plot, as_text(name), value))

    def state_dict(self) -> dict[str, int]:
        """The place in the file, once the rows before it are on disk."""
        if self.length:
            with self.path.open("ab") as file:
                os.fsync(file.fileno())
        return {"length": self.length}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Go back to a place in the file."""
        self.length = state["length"]
