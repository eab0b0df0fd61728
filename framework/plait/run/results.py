"""What `train` and `evaluate` return in Python. Both print as a table, also in a notebook."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from plait.console import table_lines

Rows = Sequence[Sequence[str]]


def _as_html(rows: Rows) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(each)}</{tag}>' for each in cells)}</tr>"

    return f"<table>{line(rows[0], 'th')}{''.join(line(row, 'td') for row in rows[1:])}</table>"


@dataclass(frozen=True, repr=False)
class Result:
    """It stands for its folder wherever a model is named."""

    run_dir: Path
    metrics: dict[str, Any]  # the content of metrics.json
    rows: Rows = field(default=((),), compare=False)

    def __fspath__(self) -> str:
        return str(self.run_dir)

    def __repr__(self) -> str:
        return "\n".join([*table_lines(self.rows), f"Run folder: {self.run_dir}"])

    def _repr_html_(self) -> str:
        return f"{_as_html(self.rows)}<p>Run folder: {html.escape(str(self.run_dir))}</p>"


class Scores(dict[str, Any]):
    """What `plait evaluate` prints as JSON."""

    def __init__(self, metrics: Mapping[str, Any], rows: Rows) -> None:
        super().__init__(metrics)
        self._rows = rows

    def __repr__(self) -> str:
        return "\n".join(table_lines(self._rows))

    def _repr_html_(self) -> str:
        return _as_html(self._rows)
