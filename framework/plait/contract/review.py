"""What a task adds to report.html. Every string is shown as text, and never read as markup."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Table(NamedTuple):
    title: str
    note: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]  # of strings and numbers
    bar: str = ""  # a column of shares to draw as bars


class Chart(NamedTuple):
    title: str
    note: str
    across: str  # what each axis shows
    up: str
    lines: Mapping[str, Sequence[Sequence[float]]]  # each one's points, by its name
    guide: str = ""  # the name of a line that is only there to compare with
    marks: Mapping[str, float] = {}  # places along it to draw an upright line at, by name


Section = Table | Chart
