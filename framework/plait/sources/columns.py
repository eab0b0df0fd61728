"""Which column holds each of a task's fields. Two possible readings are refused."""

import re
import shlex
from collections.abc import Sequence
from statistics import fmean

from plait.contract.column_names import (
    CLASS_NAMES,
    PAIR_NAMES,
    SEARCH_NAMES,
    TEXT_NAMES,
    WORD_NAMES,
    simplify,
)
from plait.contract.field import as_text
from plait.errors import PlaitError, listing, require
from plait.sources.added_columns import nested_columns
from plait.sources.reading import Reading
from plait.sources.spare_columns import (
    SUBJECTS,
    could_be_label,
    could_be_text,
    is_bookkeeping,
    is_index,
)
from plait.sources.table import Record, Table, is_number
from plait.sources.unseen_header import refuse_unseen_header
from plait.sources.word_rows import SENTENCE_NAME

HALF_NAMES = [first for first, _ in PAIR_NAMES if first not in TEXT_NAMES]
SURE_LABELS = ("label", "labels", "goldlabel", "标签")  # unlike "target" or "category"


Columns = dict[str, int | list[int]]
"""For each field that a table holds, the position of its column, or of its several."""


def named_columns(source: str, table: Table, sample: Sequence[Record], reading: Reading) -> Columns:
    """Only those that the user has chosen, and those that the model was trained on."""
    search = _Search(source, table, sample, reading)
    search.take_chosen()
    if not search.chosen and reading.remembers_names:
        search.take_remembered()
    return {**search.found, **search.several}


def choose_columns(
    source: str, table: Table, sample: Sequence[Record], reading: Reading
) -> Columns:
    if table.is_arranged:
        return dict(zip([reading.texts[0], *reading.targets], (0, 1), strict=False))
    search = _Search(source, table, sample, reading)
    search.take_chosen()
    search.take_remembered()
    if reading.per_word or table.has_word_rows:
        search.find_words_by_name()
    search.find_texts_by_name()
    search.find_others_by_name()
    search.find_text_by_content()
    search.refuse_nested_text()
    search.find_the_rest()
    if not reading.is_version_1:
        search.refuse_rival_label()
        search.refuse_dropped_text()
    if table.header is False and reading.data.header is None and not table.has_word_rows:
        values = {name: search.values[column] for name, column in search.found.items()}
        refuse_unseen_header(f"{source}, line {sample[0].line}", values, reading)
    found: Columns = {**search.found, **search.several}
    return {name: found[name] for name in reading.fields if name in found}


class _Search:
    def __init__(
        self, source: str, table: Table, sample: Sequence[Record], reading: Reading
    ) -> None:
        self.source, self.table, self.sample, self.reading = source, table, sample, reading
        self.fields, self.first_text = reading.fields, reading.texts[0]
        self.names = [simplify(name) for name in table.names]
        self.values = [
            [as_text(record.cells[column]) for record in sample if column < len(record.cells)]
            for column in range(len(self.names))
        ]
        self.nested = list(nested_columns(table, sample))
        self.listed = listing([*table.names, *self.nested], 40)  # for messages
        self.chosen = reading.chosen()
        self.found: dict[str, int] = {}
        self.several: dict[str, list[int]] = {}
        self.set_aside: list[int] = []  # named as a label that no field wants, or as a sentence

    def take_chosen(self) -> None:
        for name, columns in self.chosen.items():
            if isinstance(columns, str):
                self.found[name] = self._named(name, columns)
            elif len(columns) == 1 and self.fields[name].holds_text:  # a column called [text]
                self.found[name] = self._named(name, columns[0])
            else:
                self.several[name] = [self._named(name, each) for each in columns]
        used = self._used()
        require(
            len(set(used)) == len(used),
            f"{self.source}: {' and '.join(f'data.{name}' for name in self.chosen)} name the same "
            "column.",
        )

    def take_remembered(self) -> None:
        def is_here(column: str) -> bool:
            return self.names.count(simplify(column)) == 1

        single = {}
        for name, columns in self.reading.remembered.items():
            if isinstance(columns, str):
                single[name] = columns
            elif self._lacks(name) and all(map(is_here, columns)):
                self.several[name] = [self._named(name, each) for each in columns]
        if all(map(is_here, single.values())) and self._lacks(self.first_text):
            for name in filter(self._lacks, single):
                self.found[name] = self._named(name, single[name])

    def find_words_by_name(self) -> None:
        """Beside a column of words, one that is called `sentence` only says whose they are."""
        words = self._free(WORD_NAMES)
        if "text" not in self.names:
            words = words or self._free(["tokens", "words"])
        if self._lacks(self.first_text) and not self.reading.is_version_1:
            self._take(self.first_text, words)
        if not self._lacks(self.first_text):
            self.set_aside = self._free(list(filter(SENTENCE_NAME.fullmatch, self.names)))

    def find_texts_by_name(self) -> None:
        first, *others = self.reading.texts
        if len(self.names) == 1 and any(map(self.reading.is_required, others)):
            self._take(first, self._free(self.names))  # lines, which may hold all the texts
        halves = [name for name in others if self.fields[name].pair_names]
        for name in halves:
            pairs = [
                pair
                for pair in self.fields[name].pair_names
                if all(len(self._free([each])) == 1 for each in pair)
                and not (self.reading.is_version_1 and pair in SEARCH_NAMES)
            ]
            if len(pairs) == 1 and self._lacks(first) and self._lacks(name):
                self.found[first], self.found[name] = map(self.names.index, pairs[0])
        # A field's own name goes before another's usual one.
        unpaired = [name for name in others if name not in halves or self.reading.is_required(name)]
        for name in (first, *unpaired):
            self._take(name, self._free([simplify(name)]))
        for name in (first, *unpaired):
            named = self._free(self.fields[name].names)
            self._take(name, [n for n in named if set(self.values[n]) != {"0", "1"}])  # not a flag
        self._take(first, self._free(HALF_NAMES))

    def find_others_by_name(self) -> None:
        for name, field in self.fields.items():
            if not field.holds_text:
                known = self._free([simplify(name)]) or self._free(field.names)
                for other in field.other_names:
                    known = known or self._free([other])
                if len(known) == 1 or self.reading.is_required(name):
                    self._take(name, known)
        known = self._free(["label"]) or self._free(CLASS_NAMES)
        if not self.reading.targets and self._lacks(self.first_text) and len(known) == 1:
            self.set_aside = known

    def find_text_by_content(self) -> None:
        lacking = [name for name in self.reading.texts if self._is_missing(name)]
        if not self._lacks(self.first_text) or (len(lacking) > 1 and len(self.names) > 1):
            return
        rest = self._rest()
        prose = rest if len(rest) == 1 else self._not_numbers(rest)
        require(
            prose,
            f"{self.source}: no column holds text ({listing(self.table.names)}). "
            f"Set data.{self.first_text}.",
        )
        lengths = {n: fmean(map(len, self.values[n] or [""])) for n in prose}
        longest = max(prose, key=lengths.__getitem__)

        def is_label(column: int) -> bool:
            """Beside a text, a column of short or repeating values can only be a label."""
            is_short = len(rest) == 2 and 2 * lengths[column] <= lengths[longest]
            return is_short or could_be_label(self.values[column])

        is_clear = all(is_label(n) for n in prose if n != longest)
        self._take(self.first_text, [longest] if is_clear else prose)

    def refuse_nested_text(self) -> None:
        for name in self.reading.texts:
            title = self.table.names[self.found[name]] if name in self.found else None
            inside = [each for each in self.nested if each.rpartition(".")[0] == title]
            if inside:
                raise PlaitError(
                    f"{self.source}: the {name} could be column {' or '.join(inside[:12])}. Choose "
                    f"one, as in data.{name}={inside[0]}."
                )

    def find_the_rest(self) -> None:
        """Fields of several columns, then a lone target in the lone column that is left."""
        titles = self.table.names
        for name in filter(self.reading.is_required, self.fields):
            if name not in self.several:
                column = titles[self.found[name]] if name in self.found else None
                free = [n for n in self._free(self.names) if not is_index(self.names[n])]
                others = {titles[n]: self.values[n] for n in free}
                if gathered := self.fields[name].gather(column, others):
                    self.several[name] = [self._named(name, each) for each in gathered]
                    self.found.pop(name, None)
        missing = list(filter(self._is_missing, self.fields))
        # Where each text has to be named, so has the target: SQuAD's `title` is no answer.
        has_one_text = sum(map(self.reading.is_required, self.reading.texts)) == 1
        if has_one_text and len(missing) == 1 and self.fields[missing[0]].is_target:
            self._take(missing[0], self._rest())
        lacking = next(filter(self._is_missing, missing), None)
        # A line that is given to `predict` may hold all of its inputs, with tabs between.
        if lacking and (self.reading.needs_targets or len(titles) > 1):
            raise PlaitError(
                f"{self.source}: no column holds the {lacking} (found: {self.listed}), which "
                f"this task needs. Add a column called {lacking}, or choose with data.{lacking}."
            )

    def refuse_rival_label(self) -> None:
        """In `Tweet,Target,Stance`, a usual name for a label belongs to something else."""
        rivals = [n for n in self._spare() if could_be_label(self.values[n])]
        for name, column in self.found.items():
            # Label Studio keeps a label that was imported beside the one that was annotated.
            sure = [] if "annotationid" in self.names else [simplify(name), *SURE_LABELS]
            if name in self.reading.remembered:
                sure.append(simplify(str(self.reading.remembered[name])))
            is_sure = name in self.chosen or self.names[column] in sure
            is_label = self.fields[name].stratifies and self.reading.is_required(name)
            if rivals and is_label and not is_sure:
                raise self._ambiguous(name, [column, *rivals])

    def refuse_dropped_text(self) -> None:
        reading, (first, *others) = self.reading, self.reading.texts
        is_told = first in self.chosen or first in reading.remembered
        if is_told or not others or self._lacks(first) or not self._lacks(others[0]):
            return
        takes_pairs = reading.with_targets or reading.may_pair
        if not takes_pairs and self.names[self.found[first]] not in HALF_NAMES:
            return
        # Whoever chose the label has seen the columns that it could have been, and passed them by.
        passes_labels = not takes_pairs or any(name in self.chosen for name in reading.targets)
        titles = self.table.names
        partners = [titles[n] for n in self._spare() if self._could_pair(n, passes_labels)]
        if partners:
            text = titles[self.found[first]]
            choice = shlex.quote(f"data.{first}={text}")
            second = shlex.quote(f"data.{others[0]}={partners[0]}")
            raise PlaitError(
                f"{self.source}: column {text} could be paired with {' or '.join(partners)}. For a "
                f"pair, write {choice} {second}. For one text alone, write {choice}."
            )

    def _could_pair(self, column: int, passes_labels: bool) -> bool:
        name = self.names[column]
        is_label = could_be_label(self.values[column]) and not name.startswith(SUBJECTS)
        if name.startswith("label") or (passes_labels and is_label):
            return False
        return could_be_text([record.cell(column) for record in self.sample])

    def _lacks(self, name: str) -> bool:
        return name not in self.found and name not in self.several

    def _is_missing(self, name: str) -> bool:
        return self._lacks(name) and self.reading.is_required(name)

    def _used(self) -> list[int]:
        gathered = [column for each in self.several.values() for column in each]
        return [*self.found.values(), *gathered, *self.set_aside]

    def _free(self, wanted: Sequence[str]) -> list[int]:
        used = self._used()
        return [n for n, name in enumerate(self.names) if name in wanted and n not in used]

    def _rest(self) -> list[int]:
        """The unused columns, other than identifiers and empty ones."""
        free = self._free(self.names)
        if len(self.names) == 1:
            return free
        filled = [n for n in free if any(each.strip() not in ("", "[]") for each in self.values[n])]
        return [n for n in filled if not is_index(self.names[n])]

    def _spare(self) -> list[int]:
        """The unused columns that might have been meant for a field."""
        titles = self.table.names
        return [n for n in self._rest() if not is_bookkeeping(titles[n], self.values[n])]

    def _not_numbers(self, columns: list[int]) -> list[int]:
        return [n for n in columns if not all(map(is_number, self.values[n]))]

    def _take(self, name: str, candidates: list[int]) -> None:
        if self._lacks(name) and len(candidates) > 1:
            raise self._ambiguous(name, candidates)
        if self._lacks(name) and candidates:
            self.found[name] = candidates[0]

    def _named(self, name: str, column: str) -> int:
        exact = [n for n, each in enumerate(self.table.names) if each == column]
        matches = exact or [n for n, each in enumerate(self.names) if each == simplify(column)]
        if len(matches) > 1:
            raise self._ambiguous(name, matches)
        width = len(self.names)
        if not matches and re.fullmatch(r"-?\d+", column) and -width <= int(column) < width:
            return int(column) % width
        require(
            matches,
            f"{self.source}: data.{name}={column} names no column. The columns are {self.listed}.",
        )
        return matches[0]

    def _ambiguous(self, name: str, candidates: list[int]) -> PlaitError:
        titles = self.table.names
        sentences = [
            f"{self.source}: the {name} could be column "
            f"{' or '.join(titles[n] for n in candidates)}. The columns are {self.listed}.",
            f"Choose by name, or by position from 0, with {self.reading.keys}.",
        ]
        if self.table.header is False:
            sentences.append("No header was recognised: if there is one, set data.header=true.")
        return PlaitError(" ".join([*sentences, self.fields[name].advice]).rstrip())
