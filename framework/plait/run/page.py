"""report.html: one page that needs no network, and runs no script."""

import base64
import io
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from plait.console import printable
from plait.contract.review import Chart, Section
from plait.files import write_text
from plait.plotting import figure
from plait.run.charts import draw
from plait.sources.table import is_number

TEMPLATE = Path(__file__).parent.parent / "templates" / "report.html"
MOST_CHARACTERS = 600  # of a cell. Both ends of a longer text are shown.


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if 0.001 <= abs(value) < 1e4 or not value else f"{value:.3g}"
    text, half = f"{value:,}" if isinstance(value, int) else str(value), MOST_CHARACTERS // 2
    if len(text) > MOST_CHARACTERS + 50:
        text = f"{text[:half]} [… {len(text) - 2 * half:,} characters …] {text[-half:]}"
    return printable(text)


def _picture(chart: Chart) -> str:
    file = io.BytesIO()
    with figure(file, 5, 3.4, "".join(chart.lines)) as drawing:
        draw(chart, drawing.subplots())
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"


def _is_numeric(rows: Sequence[Sequence[Any]], column: int) -> bool:
    return all(
        not isinstance(n[column], str) or not n[column] or is_number(n[column]) for n in rows
    )


def write_page(
    path: Path, title: str, facts: Sequence[str], warnings: Sequence[str], parts: Sequence[Section]
) -> None:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"cell": _cell, "picture": _picture, "is_numeric": _is_numeric}
    shown = [each for each in parts if isinstance(each, Chart) or each.rows]
    # Charts that follow each other stand side by side.
    grouped = itertools.groupby(shown, lambda each: isinstance(each, Chart))
    groups = [(are_charts, list(members)) for are_charts, members in grouped]
    template = environment.from_string(TEMPLATE.read_text(encoding="utf-8"))
    write_text(path, template.render(title=title, facts=facts, warnings=warnings, groups=groups))
