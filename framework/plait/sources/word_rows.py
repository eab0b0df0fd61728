"""Tables with a word in each row: telling them from tables of sentences, and joining the rows."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from plait.contract.column_names import WORD_NAMES, simplify
from plait.contract.field import as_text
from plait.errors import PlaitError, require
from plait.sources.reading import Reading
from plait.sources.spare_columns import could_be_label, is_index
from plait.sources.table import ENTITY_TAG, SAMPLE_ROWS, Record, Table

SENTENCE_NAME = re.compile(
    r"(sent|sentence|doc|document|句子?|文档)(id|idx|index|no|num|number|编号|号)?|sid"
)
LONG_WORD = 10  # characters. Most words are shorter, and most Chinese sentences longer.


def _column(sample: Sequence[Record], column: int) -> list[Any]:
    return [each.cells[column] if column < len(each.cells) else None for each in sample]


def _is_single(cell: Any) -> bool:
    """Whether a cell holds no more than one word or tag."""
    text = as_text(cell).strip()
    return not isinstance(cell, list | dict) and not re.search(r"\s|^\[.*\]$", text)


def _are_words(cells: Sequence[Any]) -> bool:
    """Mostly, since in some corpora a word may hold a space."""
    return 2 * sum(map(_is_single, cells)) > len(cells)


def _are_short(cells: Sequence[Any]) -> bool:
    return median(len(as_text(cell)) for cell in cells) <= LONG_WORD


def are_tagged_words(rows: Sequence[Sequence[str]], has_gaps: bool) -> bool:
    """For input that may as well be raw text: whether the rows end in tags."""
    last = [row[-1] for row in rows]
    is_shaped = [ENTITY_TAG.fullmatch(n) or re.fullmatch(r"[!-/:-`{-~]+", n) for n in last]
    are_tags = all(is_shaped) or (has_gaps and could_be_label(last))
    return are_tags and _are_short([row[0] for row in rows]) and _are_words(last)


def with_usual_names(table: Table, sample: Sequence[Record], reading: Reading) -> Table:
    """Where no header says, words come first, after any numbering, and tags last."""
    width = len(table.names)
    if table.names != [str(number) for number in range(width)]:
        return table
    columns = [list(map(as_text, _column(sample, number))) for number in range(width)]
    if not table.has_word_rows:
        are_single = all(map(_are_words, columns)) and all(map(_is_single, columns[-1]))
        rows, has_gaps = list(zip(*columns, strict=True)), any(each.gap for each in sample)
        is_tagged = reading.with_targets or are_tagged_words(rows, has_gaps)
        if reading.is_version_1 or width == 1 or not (are_single and is_tagged):
            return table
    numbered = [all(re.search(r"\d|^$", cell) for cell in column) for column in columns[:-2]]
    words, tags = [*numbered, False].index(False), width - 1
    is_tag = [all(map(ENTITY_TAG.fullmatch, columns[each])) for each in (words, tags)]
    if is_tag == [True, False] and len(set(columns[words])) > 1:  # as in MIT's corpora
        words, tags = tags, words
    names, chosen = list(table.names), reading.chosen()
    if width > 1 and not chosen.keys() & set(reading.targets):
        names[tags] = "tags"
    if reading.texts[0] not in chosen:
        names[words] = "tokens"
    return replace(table, names=names, has_word_rows=True)


def _sentence_columns(table: Table, sample: Sequence[Record], used: list[int]) -> list[int]:
    """Those that are named so or, before the words, that hold ids which stay for a run of rows."""
    free = [number for number in range(len(table.names)) if number not in used]
    if named := [n for n in free if SENTENCE_NAME.fullmatch(simplify(table.names[n]))]:
        return named

    def holds_runs(number: int) -> bool:
        ids = [each for each in map(as_text, _column(sample, number)) if each]
        runs = [each for each, _ in itertools.groupby(ids)]
        gaps = sum(1 for record in sample[1:] if record.gap)
        are_ids = all(re.search(r"\d", each) for each in ids) and len(set(runs)) == len(runs)
        return are_ids and gaps + 1 < len(runs) < len(sample)

    before = [n for n in free if n < used[0] or is_index(simplify(table.names[n]))]
    return list(filter(holds_runs, before))


def by_sentence(
    source: str, table: Table, sample: Sequence[Record], columns: dict[str, Any], reading: Reading
) -> Table | None:
    """If each row is a word, the table whose rows are sentences, with a list in each cell."""
    used = [each for each in columns.values() if isinstance(each, int)]
    if len(used) < len(columns) or reading.texts[0] not in columns:
        return None
    markers = [] if reading.is_version_1 else _sentence_columns(table, sample, used)
    if not (table.has_word_rows or _holds_word_rows(table, sample, used, markers, reading)):
        return None
    ends = [f"{table.names[each]} changes" for each in markers] + ["a row is empty"]
    return replace(
        table,
        records=_sentences(source, table, markers),
        unit=f"sentence at {table.unit}",
        form=f"a word in each row, and a new sentence where {' or '.join(ends)}",
        markers=markers,
    )


def _holds_word_rows(
    table: Table, sample: Sequence[Record], used: list[int], markers: list[int], reading: Reading
) -> bool:
    words, *tags = (_column(sample, each) for each in used)
    are_single = all(any(map(as_text, each)) and all(map(_is_single, each)) for each in tags)
    if reading.is_version_1 or not (_are_words(words) and are_single):
        return False
    if reading.with_targets:
        return True
    ids = {tuple(as_text(_column([record], each)[0]) for each in markers) for record in sample}
    is_tagged = tags or simplify(table.names[used[0]]) in WORD_NAMES
    is_divided = (markers and len(ids) < len(sample)) or (is_tagged and any(n.gap for n in sample))
    return bool(is_divided) and _are_short(words)


def _sentences(source: str, table: Table, markers: list[int]) -> Iterator[Record]:
    def joined(rows: list[Record]) -> Record:
        return Record(rows[0].line, [_column(rows, each) for each in range(len(table.names))])

    rows: list[Record] = []
    current, seen, is_divided = ("",) * len(markers), set(), bool(markers) or table.has_word_rows
    for record in table.records:
        # A blank id means the one above, as in a spreadsheet.
        own = (as_text(_column([record], each)[0]).strip() for each in markers)
        ids = tuple(each or above for each, above in zip(own, current, strict=True))
        if ids != current and ids in seen:
            raise PlaitError(
                f"{source}, {table.unit} {record.line}: sentence {' '.join(ids)} began earlier, "
                "and another stands between. Keep a sentence's rows together, under its own id."
            )
        if rows and (record.gap or ids != current):
            yield joined(rows)
            rows, is_divided = [], True
        rows.append(record)
        current = ids
        seen.add(ids)
    require(
        is_divided or len(rows) <= SAMPLE_ROWS,
        f"{source} has a word in each row, and nothing to say where a sentence ends. Add a column "
        "called sentence_id, or an empty row after each sentence.",
    )
    if rows:
        yield joined(rows)
