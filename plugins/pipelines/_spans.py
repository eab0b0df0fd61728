"""A tagger's fields, which also take a raw text with its entities as spans of characters."""

import bisect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait import Cell, Field, PlaitError, Tags, Words, require, short

from ._cells import restored
from ._cutting import USUAL, Span, cut

OFFSETS = ("characters", "utf-16")
BY_SYLLABLE = USUAL - {"syllables"}  # since a Japanese or Korean name has no space after it
SHAPES = '[start, end, "LABEL"], or an object with a start, an end and a label'


class Entity(NamedTuple):
    start: int
    end: int  # just after it
    label: str
    quoted: str | None  # its text, if the tool saved that too


class Sentence(Words):
    """A string stays whole until the tags show how it is to be cut."""

    def parse(self, cell: Cell) -> Any:
        is_string = isinstance(cell.value, str) and not (self.is_listed and cell.reads_lists)
        return cell.text() if is_string else super().parse(cell)


class TagsOrSpans(Tags):
    other_names = (*Tags.other_names, "spans", "entities", "annotations")
    offsets: str | None = None  # what spans are counted in
    holds_spans: bool | None = None  # not known if the first cells are all empty

    def suited_to(self, cells: Sequence[Any]) -> Field:
        suited = super().suited_to(cells)
        assert isinstance(suited, TagsOrSpans)
        filled = [each for each in cells if each and _listed(each) != []]
        if filled:
            # A blank cell then has no spans: Label Studio leaves out an empty list.
            suited.holds_spans = suited.takes_blank = _are_spans(_listed(filled[0]))
        return suited

    def parse(self, cell: Cell) -> Any:
        text = cell.row[self.of]
        spans = None if self.holds_spans is False else _listed(cell.value)
        if not (self.holds_spans or _are_spans(spans)):
            cell.row[self.of] = text.split() if isinstance(text, str) else text
            return super().parse(cell)
        require(_are_spans(spans) or not cell.value, f"the spans are not a list of {SHAPES}.")
        require(
            isinstance(text, str),
            "spans count the characters of a text, and this is a list of words. Choose the raw "
            "text with data.text, or give a tag for each word.",
        )
        entities = self._located(text, [_entity(each) for each in spans or []])
        edges = [edge for each in entities for edge in (each.start, each.end)]
        words = cut(text, BY_SYLLABLE, also_at=edges)
        if len(words) > len(cut(text, BY_SYLLABLE)):
            cell.notes.append("with a span that starts or ends inside a word")
        cell.row[self.of] = [text[start:end] for start, end in words]
        return _tags(text, words, entities)

    def fake(self, generator: np.random.Generator, words: list[str], row: Mapping[str, Any]) -> Any:
        return super().fake(generator, words, {self.of: row[self.of].split()})

    def _located(self, text: str, entities: list[Entity]) -> list[Entity]:
        """Tools that run in a browser may count an emoji as two, as UTF-16 does."""
        readings = {"characters": entities}
        if max(text, default="") > "\uffff":
            readings["utf-16"] = _from_utf_16(text, entities)
        if self.offsets in readings:
            readings = {self.offsets: readings[self.offsets]}
        fitting = [each for each in readings.values() if not _misfit(text, each)]
        if not fitting:
            raise PlaitError(_misfit(text, next(iter(readings.values()))))
        if len(fitting) > 1:
            fitting = [each for each in fitting if _is_tidy(text, each)] or fitting
        require(
            fitting[0] == fitting[-1],
            "the spans may count an emoji or a rare character as one or as two. Say which, with "
            "task.offsets=characters or, as doccano counts, task.offsets=utf-16.",
        )
        return fitting[0]


def _listed(value: Any) -> list[Any] | None:
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = restored(value.strip())
    return value if isinstance(value, list) else None


def _are_spans(items: list[Any] | None) -> bool:
    return items is not None and all(isinstance(each, list | tuple | dict) for each in items)


def _entity(span: Any) -> Entity:
    quoted = None
    if isinstance(span, dict):
        quoted = span.get("text", span.get("entity"))
        keys = ("start", "start_offset"), ("end", "end_offset"), ("label", "labels", "type")
        span = [next((span[key] for key in each if key in span), None) for each in keys]
    require(len(span) == 3 and None not in span, f"a span is not {SHAPES}.")
    start, end, label = span
    require(str(start).isdecimal() and str(end).isdecimal(), f"a span is not {SHAPES}.")
    labels = label if isinstance(label, list) else [label]
    require(len(labels) == 1, f"the span from {start} to {end} needs one label, and has {labels}.")
    name = Cell.text_of(labels[0], "span's label").strip()
    require(name, f"the span from {start} to {end} has no label. Add it.")
    return Entity(int(start), int(end), name, quoted if isinstance(quoted, str) else None)


def _from_utf_16(text: str, entities: list[Entity]) -> list[Entity]:
    units = [0, *itertools.accumulate(1 + (each > "\uffff") for each in text)]
    places = {unit: place for place, unit in enumerate(units)}
    return [n._replace(start=places.get(n.start, -1), end=places.get(n.end, -1)) for n in entities]


def _misfit(text: str, entities: list[Entity]) -> str:
    """Why these spans cannot be of this text, if they cannot."""
    for start, end, label, quoted in entities:
        about = f"the {label} from {start} to {end}"
        if not 0 <= start < end <= len(text) or not cut(text[start:end]):
            return (
                f"{about} covers nothing, or runs past the text's {len(text):,} characters. Count "
                "from 0, and end a span just after its last character."
            )
        if quoted and _spelled(quoted) != _spelled(text[start:end]):
            return (
                f"{about} is {short(text[start:end], 60)!r}, not {short(quoted, 60)!r}. Correct it."
            )
    return ""


def _spelled(text: str) -> list[str]:
    """Without regard to spaces, or to a line break that was written as an escape."""
    return text.replace(r"\n", " ").split()


def _is_tidy(text: str, entities: list[Entity]) -> bool:
    """Whether each starts and ends with a word."""
    starts, ends = map(set, zip(*cut(text, BY_SYLLABLE) or [(0, 0)], strict=True))
    return all(each.start in starts and each.end in ends for each in entities)


def _tags(text: str, words: list[Span], entities: list[Entity]) -> list[str]:
    starts, tags = [start for start, _ in words], ["O"] * len(words)
    for start, end, label in sorted({each[:3] for each in entities}):
        first, stop = bisect.bisect_left(starts, start), bisect.bisect_left(starts, end)
        require(
            tags[first] == "O",
            f"the {label} {short(text[start:end], 60)!r} overlaps a {tags[first][2:]}, and a word "
            "takes one tag. Remove one of the two.",
        )
        tags[first:stop] = [f"B-{label}", *[f"I-{label}"] * (stop - first - 1)]
    return tags
