"""Everything that decides which rows a file gives."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from plait.config.schema import DataConfig
from plait.contract.arranger import Arranger
from plait.contract.column_names import (
    HEADER_NAMES,
    SEARCH_NAMES,
    WORD_NAMES,
    simplify,
)
from plait.contract.field import Fields
from plait.errors import require

FILE_KEYS = ("header", "delimiter", "sheet", "encoding", "unwrap")  # of `data`: how a file is read


@dataclass(frozen=True)
class Reading:
    data: DataConfig
    fields: Fields
    group_by: str | None = None
    needs_targets: bool = True  # if not, they are read only where optional
    remembered: dict[str, Any] = field(default_factory=dict)  # the columns a model trained on
    may_pair: bool = False  # so any other column of text could be a second text
    labels: tuple[str, ...] = ()  # those that the model knows, by which its tagged input is told
    is_version_1: bool = False  # a run or study of that format goes on with the rows it began with
    arranger: Arranger | None = None  # only where targets are read
    also_group_by: str | None = None
    keeps_blanks: bool = False  # a blank row is an entry with no values, and is not skipped
    keep: tuple[str, ...] = ()  # columns that each entry carries as they are
    left_out: Counter[str] = field(default_factory=Counter)  # rows, by the reason, for the summary

    def __post_init__(self) -> None:
        # A labelled table may serve as plain text, and keep the keys that name its columns.
        for name, column in self.data.columns.items() if self.targets else ():
            require(
                column is None or name in self.fields,
                f"This task has no field {name}, so data.{name} means nothing. It takes "
                f"{self.keys}.",
            )

    @cached_property
    def targets(self) -> list[str]:
        return [name for name, each in self.fields.items() if each.is_target]

    @cached_property
    def texts(self) -> list[str]:
        return [name for name, each in self.fields.items() if each.holds_text]

    @cached_property
    def with_targets(self) -> bool:
        return self.needs_targets and bool(self.targets)

    @cached_property
    def per_word(self) -> bool:
        return any(each.per_word for each in self.fields.values())

    @cached_property
    def unlabelled(self) -> set[str]:
        marks = self.data.unlabelled
        listed = marks if isinstance(marks, list) else [] if marks is None else [marks]
        return {str(each).strip() for each in listed}

    @property
    def keys(self) -> str:
        """The keys that choose columns, for a message."""
        *others, last = (f"data.{name}" for name in self.fields)
        return f"{', '.join(others)} and {last}" if others else last

    @property
    def remembers_names(self) -> bool:
        """Whether the model trained on a table whose columns had names, and not only places."""
        return any(not "".join(column).isdecimal() for column in self.remembered.values())

    def is_required(self, name: str) -> bool:
        each = self.fields[name]
        return not each.optional and (self.needs_targets or not each.is_target)

    def chosen(self) -> dict[str, Any]:
        columns = self.data.columns
        return {name: columns[name] for name in self.fields if columns.get(name) is not None}

    def recognised(self, cells: Iterable[Any]) -> int:
        """How many of these cells name a known or chosen column."""
        return len({simplify(cell) for cell in cells if len(cell) < 100} & self._header_names)

    @cached_property
    def named_columns(self) -> list[str]:
        """Those that the user has chosen, and those that the model was trained on."""
        named: list[str] = []
        for column in filter(
            None, [*self.remembered.values(), *self.data.columns.values(), *self.keep]
        ):
            named += column if isinstance(column, list) else [column]
        return named

    @cached_property
    def _header_names(self) -> set[str]:
        named = [*self.named_columns]
        if not self.is_version_1:
            named += [name for pair in SEARCH_NAMES for name in pair]
            named += [name for each in self.fields.values() for name in each.other_names]
            named += WORD_NAMES if self.per_word else ()
        for name, each in self.fields.items():
            named += [name, *each.names]
        return HEADER_NAMES | {simplify(name) for name in named if not name.isdecimal()}
