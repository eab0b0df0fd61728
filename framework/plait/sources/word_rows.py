"""Tables with a word in each row: telling them from tables of sentences, and joining the rows."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from plait.contract.column_names import WORD_NAMES, simplify
from plait.contract.field import as_text
from plait.errors import PlaitError, listing, require
from plait.sources.reading import Reading
from plait.sources.spare_columns import is_index
from plait.sources.table import ENTITY_TAG, SAMPLE_ROWS, Record, Table

SENTENCE_NAME = re.compile(
    r"(sent|sentence|doc|document|句子?|文档)(id|idx|index|no|num|number|编号|号)?|sid"
)


def _column(sample: Sequence[Record], column: int) -> list[Any]:
    return [each.cell(column) for each in sample]


def _is_single(cell: Any) -> bool:
    """Whether a cell holds no more than one word or tag."""
    text = as_text(cell).strip()
    return not isinstance(cell, list | dict) and not re.search(r"\s|^\[.*\]$", text)


def _are_words(cells: Sequence[Any]) -> bool:
    """Mostly, since in some corpora a word may hold a space."""
    return 2 * sum(map(_is_single, cells)) > len(cells)


def is_sentence(cells: Sequence[Any]) -> bool:
    """Whether a row's last cell is a list, or has a tag for each of several words in another."""
    *others, last = (len(as_text(each).split()) for each in cells)
    is_list = isinstance(cells[-1], list) or re.fullmatch(r"(?s)\s*\[.*\]\s*", as_text(cells[-1]))
    return bool(is_list) or (last > 1 and last in others)


def are_tags(cells: Sequence[Any], reading: Reading) -> bool:
    """In training there must be tags. Input for a model has them if it knows most of these."""
    if reading.with_targets:
        return True
    return 2 * sum(as_text(cell).strip() in reading.labels for cell in cells) > len(cells)


def _mark_entities(cells: Sequence[str]) -> bool:
    return all(map(ENTITY_TAG.fullmatch, cells)) and set(cells) != {"O"}


def with_usual_names(
    source: str, table: Table, sample: Sequence[Record], reading: Reading
) -> Table:
    """Where no header says, words come first, after any numbering, and tags last."""
    width = len(table.names)
    if table.names != [str(number) for number in range(width)]:
        return table
    columns = [list(map(as_text, _column(sample, number))) for number in range(width)]
    if not table.has_word_rows:
        are_single = all(map(_are_words, columns)) and all(map(_is_single, columns[-1]))
        if (
            reading.is_version_1
            or width == 1
            or not (are_single and are_tags(columns[-1], reading))
        ):
            return table
    numbered = [all(re.search(r"\d|^$", cell) for cell in column) for column in columns[:-2]]
    words, tags = [*numbered, False].index(False), width - 1
    names, chosen = list(table.names), reading.chosen()
    is_told = bool(chosen.keys() & set(reading.targets))
    marked = [n for n, each in enumerate(columns) if _mark_entities(each)]
    if marked == [0] and width == 2 and not chosen:  # as in MIT's corpora
        words, tags = tags, words
    require(
        tags in marked or not marked or is_told or reading.is_version_1 or not reading.with_targets,
        f"{source}: the tag could be the last column, or column {''.join(map(str, marked[:1]))}, "
        f"counted from 0. Choose with {reading.keys}.",
    )
    if width > 1 and not is_told:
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
    # A CoNLL file may be one document.
    needs_ends = (
        reading.with_targets and not reading.is_version_1 and ".conll" not in source.lower()
    )
    places = f" (at positions {listing(used)})" if table.header is not True else ""
    ends = [f"{table.names[each]} changes" for each in markers]
    if _ends_at_gaps(table, markers):
        ends.append("a row is empty")
    return replace(
        table,
        records=_sentences(source, table, markers, needs_ends),
        unit=f"sentence at {table.unit}",
        form=f"a word in each row{places}, and a new sentence where {' or '.join(ends)}",
        markers=markers,
    )


def _holds_word_rows(
    table: Table, sample: Sequence[Record], used: list[int], markers: list[int], reading: Reading
) -> bool:
    words, *tags = (_column(sample, each) for each in used)
    if reading.is_version_1 or not all(map(_are_words, [words, *tags])):
        return False
    if any(is_sentence(pair) for each in tags for pair in zip(words, each, strict=True)):
        return False
    if reading.with_targets:
        return True
    is_named = simplify(table.names[used[0]]) in (*WORD_NAMES, "words", "tokens")
    is_tagged = any(are_tags(each, reading) for each in tags)
    return (is_named or is_tagged) and bool(markers or any(each.gap for each in sample))


def _ends_at_gaps(table: Table, markers: list[int]) -> bool:
    """Beside a sentence's id an empty row means nothing. Beside a document's it still does."""
    return all(simplify(table.names[each]).startswith(("doc", "文档")) for each in markers)


def _sentences(source: str, table: Table, markers: list[int], needs_ends: bool) -> Iterator[Record]:
    def joined(rows: list[Record]) -> Record:
        return Record(rows[0].line, [_column(rows, each) for each in range(len(table.names))])

    rows: list[Record] = []
    current, seen, is_divided = ("",) * len(markers), set(), bool(markers) or not needs_ends
    ends_at_gaps = _ends_at_gaps(table, markers)
    for record in table.records:
        # A blank id means the one above, as in a spreadsheet.
        own = (as_text(record.cell(each)).strip() for each in markers)
        ids = tuple(each or above for each, above in zip(own, current, strict=True))
        if ids != current and ids in seen:
            raise PlaitError(
                f"{source}, {table.unit} {record.line}: sentence {' '.join(ids)} began earlier, "
                "and another stands between. Keep a sentence's rows together, under its own id."
            )
        if rows and ((record.gap and ends_at_gaps) or ids != current):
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
