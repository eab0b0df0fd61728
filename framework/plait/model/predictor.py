"""Using a saved model. Nothing here imports Lightning."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from plait.console import say
from plait.contract.rows import Row, Target
from plait.contract.task import Decoding
from plait.contract.tokens import Tokens
from plait.errors import require
from plait.model.folder import open_model
from plait.model.model import Model
from plait.model.transfer import overridden

Texts = str | Iterable[str | Sequence[str]]
Answer = TypeVar("Answer")
SORTED_BATCHES = 16  # batches read ahead, so that rows of like length can share one


class Encoding(NamedTuple):
    sequence_output: Tensor  # (texts, longest, hidden), zero after each text's end
    pooled_output: Tensor  # (texts, hidden)


class Predictor:
    def __init__(self, model: Model, name: str, batch_size: int = 32) -> None:
        self.model, self.name, self.batch_size = model.eval(), name, batch_size
        self.read_ahead = batch_size * SORTED_BATCHES
        self.target = model.task.target if model.blueprint.task else Target.NONE
        self.pairs = "text_pair" in model.blueprint.columns and self.target is not Target.NONE

    def predict(self, texts: Texts, **decoding: Any) -> list[dict[str, Any]]:
        """One prediction for each text, or each (text, text_pair), in order.

        An LM takes `max_new_tokens`, `temperature`, `top_k` and `seed`; an MLM takes `top_k`.
        """
        return list(self.predict_rows(_rows(texts), Decoding(**decoding)))

    def encode(self, texts: Texts) -> Encoding:
        """The encoder's outputs for each text, special tokens included."""
        encoded = list(self.encode_rows(_rows(texts), sequences=True))
        if not encoded:
            width = self.model.encoder.hidden_size
            return Encoding(torch.zeros(0, 0, width), torch.zeros(0, width))
        sequences, pooled = zip(*encoded, strict=True)
        return Encoding(torch.nn.utils.rnn.pad_sequence(list(sequences), True), torch.stack(pooled))

    def require_head(self) -> None:
        require(
            self.model.blueprint.task,
            f"{self.name} is an encoder with no head that Plait can use, so its answers would be "
            f"random. Train one (encoder=pretrained encoder.path={self.name}), or use plait "
            "encode.",
        )
        require(
            self.target in (Target.NONE, Target.TAGS) or not self.model.absent,
            f"{self.name} lacks {', '.join(self.model.absent)}, which its head reads.",
        )

    def predict_rows(self, rows: Iterable[Row], decoding: Decoding) -> Iterator[dict[str, Any]]:
        self.require_head()
        model = self.model

        def predict(batch: list[Row]) -> list[dict[str, Any]]:
            require(
                not self.pairs or all(row.text_pair is not None for row in batch),
                f"{self.name} was trained on pairs of texts. Give two for each input.",
            )
            return model.task.predict(model.encoder, model.head, batch, decoding)

        return self._in_batches(rows, predict)

    def encode_rows(self, rows: Iterable[Row], sequences: bool = False) -> Iterator[Encoding]:
        model, blueprint = self.model, self.model.blueprint
        advice = 'Add --pooler mean (in Python, pooler="mean") to do without it.'
        require(
            not any(key.startswith("encoder.") for key in model.absent),
            f"{self.name} has no weights for its pooler. {advice}",
        )
        if any(key.startswith("encoder.") for key in blueprint.untrained):
            say(f"No task has trained this model's pooler. {advice}")

        def encode(batch: list[Row]) -> list[Encoding]:
            framed = blueprint.tokenizer.encode_rows
            examples = (
                model.task.inputs(batch) if blueprint.task else framed(batch, blueprint.max_length)
            )
            ids, segments = ([each[key] for each in examples] for key in ("ids", "segments"))
            tokens = Tokens.pad(ids, blueprint.tokenizer.pad_id, segments)
            tokens = tokens.to(next(model.parameters()).device)
            output = model.encoder.select(tokens, tokens.real if sequences else tokens.real[:0])
            parts = output.sequence_output.cpu().split([n * sequences for n in tokens.lengths])
            return list(map(Encoding, parts, output.pooled_output.cpu()))

        return self._in_batches(rows, encode)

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
                with torch.no_grad():
                    answers |= zip((row.number for row in batch), answer(batch), strict=True)
            yield from (answers[number] for number in sorted(answers))

    def _mention_unknown(self, rows: list[Row]) -> None:
        tokenizer = self.model.blueprint.tokenizer
        ids = [each for row in rows for each in tokenizer.encode_prompt(row.text[:1000])]
        if ids.count(tokenizer.unknown_id) > len(ids) / 2:
            say(f"Most of this text is [UNK] to {self.name}, so its answers mean little.")


def _rows(texts: Texts) -> Iterator[Row]:
    for text in [texts] if isinstance(texts, str) else texts:
        parts = text if isinstance(text, list | tuple) and len(text) == 2 else [text]
        require(
            all(isinstance(part, str) for part in parts),
            f"{text!r} is neither a string nor a pair of strings.",
        )
        yield Row(*parts)


def load(
    model: str | Path, device: str | None = None, batch_size: int = 32, pooler: str | None = None
) -> Predictor:
    """Open a run folder, a model folder, or a Hugging Face name or folder.

    `pooler` replaces the encoder's own for `encode`, and leaves the head behind.
    """
    require(batch_size > 0, f"A batch size of {batch_size} is too small. Use 1 or more.")
    opened = open_model(model)
    if pooler is not None:
        options = overridden(opened, {"pooler": pooler})
        source, opened = (
            opened,
            Model(dataclasses.replace(opened.blueprint, encoder=options, task=None)),
        )
        own, saved = opened.state_dict(), source.state_dict()
        opened.load_state_dict({key: saved.get(key, each) for key, each in own.items()})
        opened.absent = tuple(key for key in own if key not in saved or key in source.absent)
        opened.blueprint.untrained = tuple(set(own) & set(source.blueprint.untrained))
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    return Predictor(opened.to(device), str(model), batch_size)
