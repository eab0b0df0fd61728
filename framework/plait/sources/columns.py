"""Which columns hold the text, its pair and the label. Two possible readings are refused."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from plait.contract.rows import Target
from plait.errors import PlaitError, listing, require
from plait.sources.json_records import as_text
from plait.sources.table import (
    ID_NAME,
    LABEL_NAMES,
    PAIR_NAMES,
    TEXT_NAMES,
    Reading,
    Record,
    Table,
    is_number,
    simplify,
)

HALF_NAMES = [first for first, _ in PAIR_NAMES if first not in TEXT_NAMES]


def choose_columns(
    source: str, table: Table, sample: Sequence[Record], reading: Reading
) -> dict[str, int]:
    """The position of `text`, and of `text_pair` and `label` where they apply."""
    names = [simplify(name) for name in table.names]
    values = [
        [as_text(record.cells[column]) for record in sample if column < len(record.cells)]
        for column in range(len(names))
    ]
    labelled = reading.target is not Target.NONE
    # CoNLL's reader has already used the positions.
    chosen = {} if table.unit == "sentence at line" else reading.chosen()
    if not labelled:
        chosen.pop("label", None)
    found = {role: _find(source, table, role, name) for role, name in chosen.items()}
    require(
        len(set(found.values())) == len(found),
        f"{source}: {' and '.join(f'data.{role}' for role in found)} name the same column.",
    )
    remembered = {role: simplify(name) for role, name in reading.remembered.items()}
    if "text" not in found and all(names.count(name) == 1 for name in remembered.values()):
        found = {role: names.index(name) for role, name in remembered.items()} | found

    def free(wanted: Sequence[str]) -> list[int]:
        return [n for n, name in enumerate(names) if name in wanted and n not in found.values()]

    def settle(role: str, candidates: list[int]) -> None:
        if len(candidates) > 1:
            raise _ambiguous(source, table, role, candidates)
        if candidates:
            found[role] = candidates[0]

    if "text" not in found:
        pairs = [pair for pair in PAIR_NAMES if all(len(free([name])) == 1 for name in pair)]
        if len(pairs) == 1:
            found["text"], found["text_pair"] = map(names.index, pairs[0])
        else:
            settle("text", free(["text"]) or free(TEXT_NAMES) or free(HALF_NAMES))
    if "label" not in found and (labelled or "text" not in found):
        known = free(["label"]) or free(LABEL_NAMES.get(reading.target, LABEL_NAMES[Target.LABEL]))
        if len(known) == 1 or (labelled and reading.needs_label):
            settle("label", known)

    rest = [n for n in free(names) if not _is_index(names[n], values[n]) or len(names) == 1]
    if "text" not in found:
        prose = [n for n in rest if len(rest) == 1 or not all(map(is_number, values[n]))]
        lengths = {n: fmean(map(len, values[n] or [""])) for n in prose}
        longest = max(prose, key=lengths.__getitem__, default=None)
        others = [n for n in prose if n != longest]
        # Beside a text, a column of short or repeating values can only be a label.
        if longest is not None and all(
            _is_label(values[n]) or (len(rest) == 2 and 2 * lengths[n] <= lengths[longest])
            for n in others
        ):
            prose = [longest]
        require(prose, f"{source}: no column holds text ({listing(table.names)}). Set data.text.")
        settle("text", prose)
    if labelled and reading.needs_label and "label" not in found:
        rest = [n for n in rest if n != found["text"]]
        require(
            rest,
            f"{source}: no column holds a label (found: {listing(table.names)}). This task needs "
            "one beside each text: add a column called label, or choose with data.label.",
        )
        settle("label", rest)
    if len(found.keys() - {"label"}) == 1 and not chosen and not remembered:
        # A name like "question" promises a second text, which must not be dropped unseen.
        spare = [n for n in rest if n not in found.values() and not _is_label(values[n])]
        if names[found["text"]] in HALF_NAMES and (
            partners := [n for n in spare if not all(map(is_number, values[n]))]
        ):
            raise _ambiguous(source, table, "text", [found["text"], *partners])
    if reading.may_pair and "text_pair" not in found and "text" not in chosen:
        others = [n for n in rest if n not in found.values() and not all(map(is_number, values[n]))]
        if others:
            raise PlaitError(
                f"{source}: column {table.names[found['text']]} could be paired with "
                f"{' or '.join(table.names[n] for n in others)}. Name the texts with data.text and "
                "data.text_pair, or a lone one with data.text."
            )
    if not labelled:
        found.pop("label", None)
    if table.header is False and reading.data.header is None:
        where = f"{source}, line {sample[0].line}"
        if reading.target is Target.LABEL and "label" in found:
            _refuse_likely_header(where, _lone_first(values[found["label"]]), "a rare label")
        # A header that is answered as an input puts every answer beside the wrong row.
        if reading.may_pair or any(not name.isdecimal() for name in remembered.values()):
            _refuse_likely_header(where, _short_first(values[found["text"]]), "a short text")
    return found


def _find(source: str, table: Table, role: str, name: str) -> int:
    exact = [n for n, each in enumerate(table.names) if each == name]
    matches = exact or [n for n, each in enumerate(table.names) if simplify(each) == simplify(name)]
    if len(matches) > 1:
        raise _ambiguous(source, table, role, matches)
    if not matches and name.isdecimal() and int(name) < len(table.names):
        return int(name)
    require(
        matches,
        f"{source}: data.{role}={name} names no column. The columns are "
        f"{listing(table.names, 40)}.",
    )
    return matches[0]


def _ambiguous(source: str, table: Table, role: str, candidates: list[int]) -> PlaitError:
    return PlaitError(
        f"{source}: the {role} could be column {' or '.join(table.names[n] for n in candidates)}. "
        f"The columns are {listing(table.names, 40)}. Choose by name, or by position from 0, with "
        "data.text, data.text_pair and data.label."
        + " No header was recognised: if there is one, set data.header=true."
        * (table.header is False)
    )


def _is_index(name: str, values: list[str]) -> bool:
    """An identifier, a row number or an empty column."""
    named = not name or ID_NAME.fullmatch(name) is not None
    return named or not any(value.strip() for value in values)


def _is_label(values: list[str]) -> bool:
    return len(set(values)) <= len(values) / 2 and max(map(len, values), default=0) <= 40


def _lone_first(labels: list[str]) -> str | None:
    """The first label, if it alone is rare."""
    counts = Counter(labels)
    rare = [label for label in counts if counts[label] < 3]
    return labels[0] if len(labels) >= 20 and rare == labels[:1] else None


def _short_first(texts: list[str]) -> str | None:
    """The first text, if it is one word above mostly longer ones."""
    top, *others = [text.strip() for text in texts if text.strip()] or [""]
    longer = [text for text in others if " " in text or len(text) > 2 * len(top)]
    return top if " " not in top and len(top) < 30 and len(longer) > len(others) / 2 else None


def _refuse_likely_header(where: str, suspect: str | None, otherwise: str) -> None:
    require(
        suspect is None,
        f"{where}: {suspect!r} could be a column's name or {otherwise}. "
        "Say whether this line is a header with data.header=true or data.header=false.",
    )
