"""Using a saved model. Nothing here imports Lightning."""

import dataclasses
import itertools
import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plait.console import say
from plait.contract.conversion import HeadKind
from plait.contract.rows import Row
from plait.contract.structure import names_of, structure
from plait.contract.tokens import Tokens
from plait.errors import PlaitError, listing, require
from plait.model.inputs import Inputs, input_names, is_pair, rows_of
from plait.model.model import Model
from plait.model.precision import choose_precision, inference

Answer = TypeVar("Answer")
SORTED_BATCHES = 16  # batches read ahead, so that rows of like length can share one
SAY_WHICH = (
    "does not say whether it takes them. Add --pairs or --no-pairs (in Python, load it with "
    "pairs=True or pairs=False)."
)


class Encoding(NamedTuple):
    sequence_output: Tensor  # (texts, longest, hidden), zero after each text's end
    pooled_output: Tensor  # (texts, hidden)


class Predictor:
    def __init__(
        self, model: Model, name: str, batch_size: int = 32, precision: str | None = None
    ) -> None:
        self.model, self.name, self.batch_size = model.eval(), name, batch_size
        self.read_ahead = batch_size * SORTED_BATCHES
        self.pairs = model.takes_pairs
        self.has_cut = False  # and has said so
        self.precision = choose_precision(precision, self.device, training=False)

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def predict(self, texts: Inputs, **options: Any) -> list[dict[str, Any]]:
        """One prediction for each text, pair of texts, or dict of the task's fields, in order.

        `options` are those that the task declares, as `plait plugins` lists them.
        """
        if self.pairs is not False and isinstance(texts, tuple) and is_pair(texts):
            raise PlaitError(
                f"{texts!r} could be one pair or two texts. Write [(a, b)] for a pair, or [a, b]."
            )
        return list(self.predict_rows(rows_of(texts, self.model.fields), self.options(options)))

    def encode(self, texts: Inputs, role: str | None = None) -> Encoding:
        """The encoder's outputs for each text, special tokens included."""
        rows = rows_of(texts, self.model.input_fields)
        encoded = list(self.encode_rows(rows, sequences=True, role=role))
        if not encoded:
            hidden = self.model.encoder.hidden_size
            return Encoding(torch.zeros(0, 0, hidden), torch.zeros(0, self.width))
        sequences, vectors = zip(*encoded, strict=True)
        return Encoding(
            torch.nn.utils.rnn.pad_sequence(list(sequences), True), torch.stack(vectors)
        )

    def embed(self, texts: Inputs, role: str | None = None, width: int | None = None) -> Tensor:
        """(texts, width): `encode`'s `pooled_output` alone, in far less memory.

        `role` is "query" or "document", for a model with prefixes. `width` shortens each vector.
        """
        encoded = self.encode_rows(rows_of(texts, self.model.input_fields), role=role, width=width)
        vectors = [each.pooled_output for each in encoded]
        return torch.stack(vectors) if vectors else torch.zeros(0, width or self.width)

    @property
    def width(self) -> int:
        encoder, recipe = self.model.encoder, self.model.recipe
        return recipe.width(encoder) if recipe else encoder.hidden_size

    def options(self, values: dict[str, Any]) -> Any:
        """The task's `Options`, if it has all of these."""
        self.require_head()
        task = self.model.task
        known = names_of(task.Options)
        for name in values:
            require(
                name in known,
                f"{self.name} is a {task.name} model, to which {name} means nothing. It takes "
                f"{listing(known) or 'no such options'}.",
            )
        plain = {key: n.item() if isinstance(n, np.generic) else n for key, n in values.items()}
        return structure(task.Options, plain)

    def require_head(self) -> None:
        require(
            self.model.head_kind is not HeadKind.VECTOR,
            f"{self.name} is an embedding model, with no head to predict with. Use plait encode.",
        )
        require(
            self.model.blueprint.task,
            f"{self.name} is an encoder with no head that Plait can use, so its answers would be "
            f"random. Train one (encoder=pretrained {shlex.quote(f'encoder.path={self.name}')}), "
            "or use plait encode.",
        )
        require(
            self.model.head_kind is not HeadKind.SEQUENCE or not self.model.absent,
            f"{self.name} lacks {', '.join(self.model.absent)}, which its head reads.",
        )

    def predict_rows(self, rows: Iterable[Row], options: Any) -> Iterator[dict[str, Any]]:
        self.require_head()
        model = self.model
        needed = input_names(model.fields, required=True)
        named = f": a {' and a '.join(needed)}" if needed[1:] else ""

        def predict(batch: list[Row]) -> list[dict[str, Any]]:
            singles = [row.texts[0] for row in batch if len(row.texts) == 1]
            require(
                not (self.pairs and singles),
                f"{self.name} takes pairs of texts{named}. Give two for each input.",
            )
            require(
                all(row.values.get(name) is not None for row in batch for name in needed),
                f"{self.name} takes a {' and a '.join(needed)}. Give them for each input.",
            )
            require(
                self.pairs is not None or not any("\t" in text.strip() for text in singles),
                f"A text with a tab in it could be a pair, and {self.name} {SAY_WHICH}",
            )
            if model.head_kind is HeadKind.SEQUENCE and not model.blueprint.windows:
                self._mention_cut(batch, model.task.reads_windows)
            return model.task.predict(model.encoder, model.head, batch, options)

        return self._in_batches(rows, predict)

    def encode_rows(
        self,
        rows: Iterable[Row],
        sequences: bool = False,
        role: str | None = None,
        width: int | None = None,
    ) -> Iterator[Encoding]:
        self.require_pooling()
        self._check_role(role)
        model, recipe = self.model, self.model.recipe
        dtype = next(model.parameters()).dtype  # whatever precision the work was done in
        require(
            width is None or 0 < width <= self.width,
            f"A width of {width} is impossible: the vectors of {self.name} have {self.width}.",
        )
        is_trained_embedder = bool(recipe and model.blueprint.columns)

        def encode(batch: list[Row]) -> list[Encoding]:
            require(
                self.pairs or not is_trained_embedder or all(len(n.texts) == 1 for n in batch),
                f"{self.name} makes a vector of one text, and these are pairs. Choose a column "
                "with data.text.",
            )
            examples = model.examples_of(batch, role)
            if any(each.get("truncated") for each in examples):
                self._say_cut(has_windows=False)
            tokens = model.pad(examples)
            hidden, pooled = self._outputs(tokens, sequences)
            if width:
                pooled = pooled[:, :width]
                pooled = F.normalize(pooled, dim=1) if recipe and recipe.unit_length else pooled
            sizes = [length if sequences else 0 for length in tokens.lengths]
            parts = hidden.to("cpu", dtype, copy=not sequences).split(sizes)
            return list(map(Encoding, parts, pooled.to("cpu", dtype)))

        return self._in_batches(rows, encode)

    def _outputs(self, tokens: Tokens, sequences: bool) -> tuple[Tensor, Tensor]:
        """Those at the real tokens, if they are wanted, and each row's vector."""
        encoder, recipe = self.model.encoder, self.model.recipe
        if recipe is None:
            return encoder.select(tokens, tokens.real if sequences else tokens.real[:0])[:2]
        if not sequences:
            return torch.zeros(0, encoder.hidden_size), recipe.vectors(encoder, tokens)
        hidden = encoder.pick(tokens, tokens.real)
        return hidden, recipe.pool(hidden, tokens)

    def _check_role(self, role: str | None) -> None:
        recipe = self.model.recipe
        require(recipe or role is None, f"{self.name} is no embedding model, so it takes no role.")
        is_bare = recipe and not recipe.prefix(role) and role is None
        if recipe and is_bare and (recipe.query_prefix or recipe.document_prefix):
            say(f"{self.name} has prefixes for search, which apply only with --role or role=.")

    def require_pooling(self) -> None:
        model = self.model
        advice = 'Add --pooler mean (in Python, pooler="mean") to do without it.'
        if model.recipe:
            require(
                not model.recipe.obstacle,
                f"{self.name} makes its vectors with {model.recipe.obstacle}, which Plait cannot "
                "reproduce. Use sentence-transformers, or --pooler mean for the bare encoder's.",
            )
            return
        require(
            not any(key.startswith("encoder.") for key in model.absent),
            f"{self.name} has no weights for its pooler. {advice}",
        )
        if set(model.blueprint.untrained) & set(dict(model.encoder.named_parameters("encoder"))):
            say(f"No task has trained this model's pooler. {advice}")

    def _in_batches(
        self, rows: Iterable[Row], answer: Callable[[list[Row]], list[Answer]]
    ) -> Iterator[Answer]:
        numbered = (dataclasses.replace(row, number=number) for number, row in enumerate(rows))
        while window := list(itertools.islice(numbered, self.read_ahead)):
            if window[0].number == 0:
                self._mention_unknown(window[: self.batch_size])
            window.sort(key=lambda row: -sum(map(len, row.texts)))  # as attention groups them
            answers: dict[int, Answer] = {}
            for start in range(0, len(window), self.batch_size):
                batch = window[start : start + self.batch_size]
                with inference(self.precision, self.device):
                    answers |= zip((row.number for row in batch), answer(batch), strict=True)
            yield from (answers[number] for number in sorted(answers))

    def _mention_cut(self, rows: list[Row], has_windows: bool) -> None:
        tokenizer, length = self.model.tokenizer, self.model.blueprint.max_length
        room = length - tokenizer.pair_marks
        # Only these are worth tokenizing twice: a token takes a byte at least.
        long = [
            row for row in rows if not self.has_cut and len(" ".join(row.texts).encode()) > room
        ]
        if long and any(each["truncated"] for each in tokenizer.encode_rows(long, length)):
            self._say_cut(has_windows)

    def _say_cut(self, has_windows: bool) -> None:
        if not self.has_cut:
            self.has_cut, length = True, self.model.blueprint.max_length
            advice = " To read it whole, add data.windows=true (in Python, windows=True)."
            cut = f"Some input is longer than {length} tokens, and {self.name} reads no further."
            say(cut + advice if has_windows else cut)

    def _mention_unknown(self, rows: list[Row]) -> None:
        tokenizer = self.model.blueprint.tokenizer
        ids = [each for row in rows for each in tokenizer.encode_prompt(row.texts[0][:1000])]
        if ids.count(tokenizer.unknown_id) > len(ids) / 2:
            say(f"Most of this text is [UNK] to {self.name}, so its answers mean little.")
