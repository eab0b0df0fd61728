"""Refusing a first row that was read as data, and may be a header of unknown names."""

from collections import Counter

from plait.errors import require
from plait.sources.reading import Reading


def refuse_unseen_header(where: str, values: dict[str, list[str]], reading: Reading) -> None:
    """`values` are the first cells of each field's column."""
    for name, cells in values.items():
        if reading.fields[name].stratifies:
            _refuse_likely_header(where, _lone_first(cells), "a rare label")
    # A header that is answered as an input puts every answer beside the wrong row.
    if reading.texts[0] in values and (reading.may_pair or reading.remembers_names):
        _refuse_likely_header(where, _short_first(values[reading.texts[0]]), "a short text")
    elif reading.arranger:  # it may have taken the texts by their order alone
        columns = [values[name] for name in reading.texts if name in values]
        titles = [cells[0].split() for cells in columns]
        are_names = all(map(_could_be_title, titles)) and any(map(reading.recognised, titles))
        if columns and (all(map(_short_first, columns)) or are_names):
            _refuse_likely_header(where, columns[0][0], "a short text")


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


def _could_be_title(words: list[str]) -> bool:
    return len(words) < 4 and all(map(str.isalpha, words))
