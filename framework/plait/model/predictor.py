"""Using a saved model. Nothing here imports Lightning."""

import itertools
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from plait.console import say
from plait.contract.rows import Row, Target
from plait.contract.task import Decoding
from plait.contract.tokens import Tokens
from plait.errors import PlaitError, listing, require
from plait.model.model import Model
from plait.model.precision import choose_precision, inference

Texts = str | Iterable[str | Sequence[str]]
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
        self.target = model.task.target if model.blueprint.task else Target.NONE
        self.pairs = model.takes_pairs
        self.precision = choose_precision(precision, self.device, training=False)

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def predict(self, texts: Texts, **decoding: Any) -> list[dict[str, Any]]:
        """One prediction for each text, or each (text, text_pair), in order.

        An LM takes `max_new_tokens`, `temperature`, `top_k` and `seed`; an MLM takes `top_k`.
        """
        if self.pairs is not False and isinstance(texts, tuple) and _is_pair(texts):
            raise PlaitError(
                f"{texts!r} could be one pair or two texts. Write [(a, b)] for a pair, or [a, b]."
            )
        return list(self.predict_rows(_rows(texts), self.decoding(decoding)))

    def encode(self, texts: Texts) -> Encoding:
        """The encoder's outputs for each text, special tokens included."""
        encoded = list(self.encode_rows(_rows(texts), sequences=True))
        if not encoded:
            width, recipe = self.model.encoder.hidden_size, self.model.recipe
            pooled_width = len(recipe.pool(torch.zeros(1, width))) if recipe else width
            return Encoding(torch.zeros(0, 0, width), torch.zeros(0, pooled_width))
        sequences, vectors = zip(*encoded, strict=True)
        return Encoding(
            torch.nn.utils.rnn.pad_sequence(list(sequences), True), torch.stack(vectors)
        )

    def decoding(self, options: dict[str, Any]) -> Decoding:
        """These options, if the task reads them all."""
        self.require_head()
        task = self.model.task
        for name in options:
            require(
                name in task.decoding_options,
                f"{self.name} is a {task.name} model, to which {name} means nothing. It takes "
                f"{listing(task.decoding_options) or 'no such options'}.",
            )
        return Decoding(**options)

    def require_head(self) -> None:
        require(
            self.model.blueprint.task,
            f"{self.name} is an encoder with no head that Plait can use, so its answers would be "
            f"random. Train one (encoder=pretrained {shlex.quote(f'encoder.path={self.name}')}), "
            "or use plait encode.",
        )
        require(
            self.target in (Target.NONE, Target.TAGS) or not self.model.absent,
            f"{self.name} lacks {', '.join(self.model.absent)}, which its head reads.",
        )

    def predict_rows(self, rows: Iterable[Row], decoding: Decoding) -> Iterator[dict[str, Any]]:
        self.require_head()
        model = self.model

        def predict(batch: list[Row]) -> list[dict[str, Any]]:
            singles = [row.text for row in batch if row.text_pair is None]
            require(
                not (self.pairs and singles),
                f"{self.name} takes pairs of texts. Give two for each input.",
            )
            require(
                self.pairs is not None or not any("\t" in text.strip() for text in singles),
                f"A text with a tab in it could be a pair, and {self.name} {SAY_WHICH}",
            )
            return model.task.predict(model.encoder, model.head, batch, decoding)

        return self._in_batches(rows, predict)

    def encode_rows(self, rows: Iterable[Row], sequences: bool = False) -> Iterator[Encoding]:
        self._require_pooling()
        model, blueprint, recipe = self.model, self.model.blueprint, self.model.recipe
        dtype = next(model.parameters()).dtype  # whatever precision the work was done in

        def encode(batch: list[Row]) -> list[Encoding]:
            if recipe:
                batch = list(map(recipe.prepare, batch))
            if blueprint.task and not recipe:
                examples = model.task.inputs(batch)
            else:
                examples = blueprint.tokenizer.encode_rows(batch, blueprint.max_length)
            ids, segments = ([each[key] for each in examples] for key in ("ids", "segments"))
            tokens = Tokens.pad(ids, blueprint.tokenizer.pad_id, segments).to(self.device)
            every = bool(sequences or recipe)
            output = model.encoder.select(tokens, tokens.real if every else tokens.real[:0])
            hidden, pooled = (each.to("cpu", dtype) for each in output[:2])
            parts = hidden.split([length if every else 0 for length in tokens.lengths])
            vectors = map(recipe.pool, parts) if recipe else pooled
            if not sequences:  # or all that is read ahead would keep them
                parts = (hidden[:0].clone(),) * len(parts)
            return list(map(Encoding, parts, vectors))

        return self._in_batches(rows, encode)

    def _require_pooling(self) -> None:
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
        if any(key.startswith("encoder.") for key in model.blueprint.untrained):
            say(f"No task has trained this model's pooler. {advice}")

    def _in_batches(
        self, rows: Iterable[Row], answer: Callable[[list[Row]], list[Answer]]
    ) -> Iterator[Answer]:
        numbered = (row._replace(number=number) for number, row in enumerate(rows))
        while window := list(itertools.islice(numbered, self.read_ahead)):
            if window[0].number == 0:
                self._mention_unknown(window[: self.batch_size])
            window.sort(key=lambda row: sum(map(len, row.texts)))
            answers: dict[int, Answer] = {}
            for start in range(0, len(window), self.batch_size):
                batch = window[start : start + self.batch_size]
                with inference(self.precision, self.device):
                    answers |= zip((row.number for row in batch), answer(batch), strict=True)
            yield from (answers[number] for number in sorted(answers))

    def _mention_unknown(self, rows: list[Row]) -> None:
        tokenizer = self.model.blueprint.tokenizer
        ids = [each for row in rows for each in tokenizer.encode_prompt(row.text[:1000])]
        if ids.count(tokenizer.unknown_id) > len(ids) / 2:
            say(f"Most of this text is [UNK] to {self.name}, so its answers mean little.")


def _is_pair(value: Any) -> bool:
    parts = value if isinstance(value, list | tuple | np.ndarray) else ()
    return len(parts) == 2 and all(isinstance(part, str) for part in parts)


def _rows(texts: Texts) -> Iterator[Row]:
    kind = type(texts).__name__
    # Iterating over most tables gives the names of their columns.
    require(
        not (isinstance(texts, Mapping) or hasattr(texts, "columns")),
        f'Give texts, not a whole {kind}: one column, as in table["text"], or pairs, as in '
        'zip(table["a"], table["b"]).',
    )
    require(
        not isinstance(texts, set | frozenset),
        f"A {kind} has no order by which to match the answers to the texts. Give a list.",
    )
    require(isinstance(texts, Iterable), f"Give a text or a list of them, not a {kind}.")
    for text in [texts] if isinstance(texts, str) else texts:
        if isinstance(text, str):
            yield Row(text)
        else:
            require(_is_pair(text), f"{text!r} is neither a string nor a pair of strings.")
            yield Row(text[0], text[1])
