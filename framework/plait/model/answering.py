"""What using a model takes, whatever runs it: inputs in, answers in the same order. No torch."""

import dataclasses
import itertools
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from plait.config.schema import DataConfig
from plait.console import say
from plait.contract.head_kind import HeadKind
from plait.contract.pipeline import Network
from plait.contract.rows import Example, Row
from plait.contract.structure import names_of, structure
from plait.errors import PlaitError, listing, require
from plait.model.inputs import Inputs, input_names, is_for_columns, is_pair, rows_of
from plait.model.interface import Interface, as_inputs
from plait.model.predictions import Predictions
from plait.sources.entries import entries_of
from plait.sources.memory import table_of

Answer = TypeVar("Answer")
Columns = Mapping[str, str] | None  # of a table, for each field, where they are not found
SORTED_BATCHES = 16  # batches read ahead, so that rows of like length can share one
SAY_WHICH = (
    "does not say whether it takes them. Add --pairs or --no-pairs (in Python, load it with "
    "pairs=True or pairs=False)."
)


class Encoding(NamedTuple):
    sequence_output: Any  # (texts, longest, hidden), zero after each text's end
    pooled_output: Any  # (texts, hidden)


class Answerer(ABC):
    """A row with no values stands for a blank input. Its answer is empty, and its vector NaN."""

    def __init__(
        self, interface: Interface, name: str, batch_size: int, pairs: bool | None
    ) -> None:
        self.interface, self.name, self.batch_size, self.pairs = interface, name, batch_size, pairs
        self.read_ahead = batch_size * SORTED_BATCHES
        self.has_cut = self.has_looked = False  # for what is said only once

    @abstractmethod
    def _answer(self, rows: list[Row], options: Any) -> list[dict[str, Any]]: ...

    @abstractmethod
    def _vector_network(self) -> Network: ...

    @abstractmethod
    def require_pooling(self) -> None:
        """Refuse if a text's vector would be wrong."""

    def _examples(self, rows: Sequence[Row], role: str | None) -> list[Example]:
        return self.interface.examples_of(rows, role)

    def predict(self, texts: Inputs, columns: Columns = None, **options: Any) -> Predictions:
        """One prediction for each text, pair, dict of the task's fields, or row of a table.

        `options` are those that the task declares, as `plait plugins` lists them.
        """
        if self.pairs is not False and isinstance(texts, tuple) and is_pair(texts):
            raise PlaitError(
                f"{texts!r} could be one pair or two texts. Write [(a, b)] for a pair, or [a, b]."
            )
        own = self.options(options)
        found = self.predict_rows(self._rows(texts, columns, predicting=True), own)
        return Predictions(found, texts.index if hasattr(texts, "iloc") else None)

    def embed(
        self,
        texts: Inputs,
        role: str | None = None,
        width: int | None = None,
        columns: Columns = None,
    ) -> Any:
        """(texts, width): `encode`'s `pooled_output` alone, in far less memory.

        `role` is "query" or "document", for a model with prefixes. `width` shortens each vector.
        """
        vectors = list(self.vector_rows(self._rows(texts, columns, predicting=False), role, width))
        return np.stack(vectors) if vectors else np.zeros((0, width or self.interface.width), "f4")

    def encode(self, texts: Inputs, role: str | None = None, columns: Columns = None) -> Encoding:
        return Encoding(None, self.embed(texts, role, None, columns))

    def score(self, texts: Inputs, columns: Columns = None) -> Predictions:
        """Each text's `log_probability` under a language model, and its `tokens`."""
        found = self.score_rows(self._rows(texts, columns, predicting=True))
        return Predictions(found, texts.index if hasattr(texts, "iloc") else None)

    def score_rows(self, rows: Iterable[Row]) -> Iterator[dict[str, Any]]:
        self.require_head()
        self._likelihoods([])  # another kind of model is refused at once
        return self._in_windows(rows, self._likelihoods, dict)

    def _likelihoods(self, rows: list[Row]) -> list[dict[str, Any]]:
        raise PlaitError(f"{self.name} is an export, which cannot score. Name its model instead.")

    def _rows(self, inputs: Inputs, columns: Columns, predicting: bool) -> Iterator[Row]:
        interface = self.interface
        if not (columns or is_for_columns(inputs, interface.input_fields)):
            return rows_of(inputs, interface.input_fields)
        names = input_names(interface.input_fields)
        require(
            isinstance(columns or {}, Mapping) and set(columns or ()) <= set(names),
            f"columns is a dict from the fields of {self.name}, which are {listing(names)}.",
        )
        data = DataConfig(columns={name: str(each) for name, each in (columns or {}).items()})
        pairs = self.pairs if predicting else bool(self.pairs)
        cells = interface.cells_for_each(pairs, predicting)
        reading = dataclasses.replace(
            interface.input_reading(data, pairs, cells), keeps_blanks=True
        )
        try:
            entries = list(as_inputs(entries_of("The table", table_of(inputs), reading), cells))
        except PlaitError as error:
            if "data." not in str(error):
                raise
            advice = f'Here, a setting such as data.{names[0]}=a is columns={{"{names[0]}": "a"}}.'
            raise PlaitError(f"{error} {advice}") from None
        return (entry.row for entry in entries)

    def options(self, values: dict[str, Any]) -> Any:
        """The task's `Options`, if it has all of these."""
        self.require_head()
        schema = self.interface.options
        for name in values:
            require(
                name in names_of(schema),
                f"{self.name} is a {self.interface.task} model, to which {name} means nothing. It "
                f"takes {listing(names_of(schema)) or 'no such options'}.",
            )
        plain = {key: n.item() if isinstance(n, np.generic) else n for key, n in values.items()}
        return structure(schema, plain) if plain else schema()

    def require_head(self) -> None:
        require(
            self.interface.kind is not HeadKind.VECTOR,
            f"{self.name} is an embedding model, with no head to predict with. Use plait encode.",
        )
        require(
            self.interface.task,
            f"{self.name} is an encoder with no head that Plait can use, so its answers would be "
            f"random. Train one (encoder=pretrained {shlex.quote(f'encoder.path={self.name}')}), "
            "or use plait encode.",
        )

    def predict_rows(self, rows: Iterable[Row], options: Any) -> Iterator[dict[str, Any]]:
        self.require_head()
        interface = self.interface
        needed = input_names(interface.fields, required=True)
        named = f": a {' and a '.join(needed)}" if needed[1:] else ""

        def predict(window: list[Row]) -> list[dict[str, Any]]:
            singles = [row.texts[0] for row in window if len(row.texts) == 1]
            require(
                not (self.pairs and singles),
                f"{self.name} takes pairs of texts{named}. Give two for each input.",
            )
            require(
                all(row.values.get(name) is not None for row in window for name in needed),
                f"{self.name} takes a {' and a '.join(needed)}. Give them for each input.",
            )
            require(
                self.pairs is not None or not any("\t" in text.strip() for text in singles),
                f"A text with a tab in it could be a pair, and {self.name} {SAY_WHICH}",
            )
            if interface.kind is HeadKind.SEQUENCE and not interface.spec.windows:
                self._mention_cut(window)
            return self._answer(window, options)

        return self._in_windows(rows, predict, dict)

    def vector_rows(
        self, rows: Iterable[Row], role: str | None = None, width: int | None = None
    ) -> Iterator[NDArray[Any]]:
        self._require_vectors(role)
        whole, recipe = self.interface.width, self.interface.recipe
        require(
            width is None or 0 < width <= whole,
            f"A width of {width} is impossible: the vectors of {self.name} have {whole}.",
        )

        def embed(window: list[Row]) -> Iterable[NDArray[Any]]:
            vectors = np.stack(self._vector_network()(self._vector_examples(window, role)))[
                :, :width
            ]
            if width and recipe and recipe.unit_length:
                vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
            return vectors

        return self._in_windows(rows, embed, lambda: np.full(width or whole, np.nan, np.float32))

    def _require_vectors(self, role: str | None) -> None:
        self.require_pooling()
        recipe = self.interface.recipe
        require(recipe or role is None, f"{self.name} is no embedding model, so it takes no role.")
        is_bare = recipe and not recipe.prefix(role) and role is None
        if recipe and is_bare and (recipe.query_prefix or recipe.document_prefix):
            say(f"{self.name} has prefixes for search, which apply only with --role or role=.")

    def _vector_examples(self, rows: list[Row], role: str | None) -> list[Example]:
        is_trained_embedder = self.interface.recipe and self.interface.columns
        require(
            self.pairs or not is_trained_embedder or all(len(row.texts) == 1 for row in rows),
            f"{self.name} makes a vector of one text, and these are pairs. Choose a column with "
            "data.text.",
        )
        examples = self._examples(rows, role)
        if any(each.get("truncated") for each in examples):
            self._say_cut(has_windows=False)
        return examples

    def _in_windows(
        self,
        rows: Iterable[Row],
        answer: Callable[[list[Row]], Iterable[Answer]],
        blank: Callable[[], Answer],
    ) -> Iterator[Answer]:
        numbered = (dataclasses.replace(row, number=number) for number, row in enumerate(rows))
        while window := list(itertools.islice(numbered, self.read_ahead)):
            filled = [row for row in window if row.values]
            if filled and not self.has_looked:
                self._mention_unknown(filled[: self.batch_size])
            answers = iter(answer(filled) if filled else ())
            yield from (next(answers) if row.values else blank() for row in window)

    def _mention_cut(self, rows: list[Row]) -> None:
        tokenizer, length = self.interface.spec.tokenizer, self.interface.spec.max_length
        room = length - tokenizer.pair_marks
        # Only these are worth tokenizing twice: a token takes a byte at least.
        long = [n for n in rows if not self.has_cut and len(" ".join(n.texts).encode()) > room]
        if long and any(each["truncated"] for each in tokenizer.encode_rows(long, length)):
            self._say_cut(self.interface.reads_windows)

    def _say_cut(self, has_windows: bool) -> None:
        if not self.has_cut:
            self.has_cut, length = True, self.interface.spec.max_length
            advice = " To read it whole, add data.windows=true (in Python, windows=True)."
            cut = f"Some input is longer than {length} tokens, and {self.name} reads no further."
            say(cut + advice if has_windows else cut)

    def _mention_unknown(self, rows: list[Row]) -> None:
        self.has_looked, tokenizer = True, self.interface.spec.tokenizer
        ids = [each for row in rows for each in tokenizer.encode_prompt(row.texts[0][:1000])]
        if ids.count(tokenizer.unknown_id) > len(ids) / 2:
            say(f"Most of this text is [UNK] to {self.name}, so its answers mean little.")
