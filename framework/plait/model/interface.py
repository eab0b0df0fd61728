"""What goes into a model and comes out of it, whether torch runs it or a graph does."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from plait.config.schema import DataConfig
from plait.contract.field import Fields
from plait.contract.head_kind import HeadKind
from plait.contract.rows import Example, Row
from plait.contract.sentence_recipe import SentenceRecipe
from plait.contract.task_spec import TaskSpec
from plait.contract.texts import TEXTS
from plait.errors import require
from plait.model.inputs import by_own_names, input_names, row_of
from plait.sources.entries import Entry, joined
from plait.sources.reading import Reading


@dataclass(frozen=True)
class Interface:
    task: str | None
    kind: HeadKind | None
    fields: Fields
    options: type[Any]  # what `predict` takes
    spec: TaskSpec
    columns: dict[str, Any]  # where training found each field
    recipe: SentenceRecipe | None
    reads_windows: bool  # its task can
    width: int  # of a text's vector

    @property
    def input_fields(self) -> Fields:
        """An embedding model reads one text at a time, whatever rows it was trained on."""
        return TEXTS if self.kind is HeadKind.VECTOR else self.fields

    def examples_of(self, rows: Sequence[Row], role: str | None) -> list[Example]:
        if recipe := self.recipe:
            texts = (row.texts for row in rows)
            rows = [Row.of(recipe.written(n[0], role), *map(recipe.cased, n[1:])) for n in texts]
        return self.spec.tokenizer.encode_rows(rows, self.spec.max_length)

    def reading(self, data: DataConfig, pairs: bool | None, needs_targets: bool) -> Reading:
        """Read as training did: by the same columns, where the table has them."""
        fields, columns = self.fields, self.columns
        if self.kind is HeadKind.VECTOR and not needs_targets:
            # Of a table like its training data, the user has to say which column is meant.
            return Reading(data, TEXTS, None, False, may_pair=bool(columns or pairs))
        data = replace(data, columns=by_own_names(data.columns, fields))
        wanted = fields if needs_targets else input_names(fields)
        remembered = {name: columns[name] for name in wanted if name in columns}
        may_pair = not columns and pairs is not False and len(input_names(fields)) > 1
        return Reading(data, fields, None, needs_targets, remembered, may_pair, self.spec.labels)

    def cells_for_each(self, pairs: bool | None, predicting: bool) -> int:
        """How many arguments, or parts of a line, make one input."""
        required = len(input_names(self.input_fields, required=True)) if predicting else 1
        return max(required, 2 if pairs else 1)

    def input_reading(self, data: DataConfig, pairs: bool | None, cells: int) -> Reading:
        """For `predict` or `encode`, which need so many `cells` for each input."""
        data = replace(data, unwrap=bool(data.unwrap))  # or lines would lack their answers
        reading = self.reading(data, pairs, needs_targets=False)
        fields = dict(reading.fields)
        require(cells <= len(input_names(fields)), "This model takes one text, not a pair.")
        for key in input_names(fields, required=True)[cells:]:  # `encode` can do without these
            fields[key] = copy.copy(fields[key])
            fields[key].optional = True
        return replace(reading, fields=fields)


def as_inputs(entries: Iterable[Entry], cells: int) -> Iterator[Entry]:
    """Each entry whole, and cut at its tabs if it is one cell where several are needed."""
    for entry in joined(entries):
        row, names = entry.row, input_names(entry.row.fields)
        if cells > 1 and len(row.values.keys() & names) == 1:
            parts = row.texts[0].split("\t")
            require(
                len(parts) == cells,
                f"{entry.where}: this model takes a pair of texts. Put one tab between them, or "
                f"set data.{names[1]}.",
            )
            entry = entry._replace(row=row_of(parts, row.fields, entry.where))
        yield entry
