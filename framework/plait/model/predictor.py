"""Using a model that torch runs. Nothing here imports Lightning."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from plait.console import say
from plait.contract.head_kind import HeadKind
from plait.contract.network import as_array, network_of
from plait.contract.pipeline import Network, in_batches
from plait.contract.pooling import pooled_by
from plait.contract.rows import Example, Row
from plait.contract.task import pipeline_of, uses_pipeline
from plait.errors import require
from plait.model.answering import Answerer, Columns, Encoding
from plait.model.inputs import Inputs
from plait.model.model import Model
from plait.model.precision import choose_precision, inference


class Predictor(Answerer):
    def __init__(
        self, model: Model, name: str, batch_size: int = 32, precision: str | None = None
    ) -> None:
        super().__init__(model.interface, name, batch_size, model.takes_pairs)
        self.model = model.eval()
        self.precision = choose_precision(precision, self.device, training=False)

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def embed(
        self,
        texts: Inputs,
        role: str | None = None,
        width: int | None = None,
        columns: Columns = None,
    ) -> Tensor:
        return torch.from_numpy(super().embed(texts, role, width, columns))

    def encode(self, texts: Inputs, role: str | None = None, columns: Columns = None) -> Encoding:
        """The encoder's outputs for each text, special tokens included."""
        self._require_vectors(role)
        nothing, width = torch.zeros(0, self.model.encoder.hidden_size), self.interface.width
        encoded = self._in_windows(
            self._rows(texts, columns, predicting=False),
            lambda window: self._encodings(window, role),
            lambda: Encoding(nothing, torch.full((width,), torch.nan)),
        )
        if not (found := list(encoded)):
            return Encoding(nothing[:, None][:, :0], torch.zeros(0, width))
        sequences, vectors = zip(*found, strict=True)
        padded = torch.nn.utils.rnn.pad_sequence(list(sequences), batch_first=True)
        return Encoding(padded, torch.stack(vectors))

    def _likelihoods(self, rows: list[Row]) -> list[dict[str, Any]]:
        model = self.model
        with inference(self.precision, self.device):
            return model.task.likelihoods(model.encoder, model.head, rows)

    def _encodings(self, rows: list[Row], role: str | None) -> list[Encoding]:
        model = self.model

        def run(examples: list[Example]) -> Any:
            tokens = model.pad(examples)
            with inference(self.precision, self.device):
                hidden, pooled, _ = model.encoder.select(tokens, tokens.real)
                pooled = pooled_by(model.recipe, hidden, tokens) if model.recipe else pooled
            hidden, pooled = (torch.from_numpy(as_array(each)) for each in (hidden, pooled))
            return list(map(Encoding, hidden.split(list(tokens.lengths)), pooled))

        found: Any = in_batches(run, self.batch_size)(self._vector_examples(rows, role))
        return list(found)

    def _examples(self, rows: Sequence[Row], role: str | None) -> list[Example]:
        return self.model.examples_of(rows, role)

    def _vector_network(self) -> Network:
        def run(examples: list[Example]) -> NDArray[Any]:
            with inference(self.precision, self.device):
                return as_array(self.model.vectors(self.model.pad(examples)))

        return in_batches(run, self.batch_size)

    def _answer(self, rows: list[Row], options: Any) -> list[dict[str, Any]]:
        model, task, size = self.model, self.model.task, self.batch_size
        with inference(self.precision, self.device):
            if uses_pipeline(task):
                pad_id = model.tokenizer.pad_id
                network = network_of(model.head_kind, model.encoder, model.head, pad_id, size)
                return list(pipeline_of(task, model.head).predict(rows, network, options))
            ordered = sorted(rows, key=lambda row: sum(map(len, row.texts)))
            answers: dict[int, dict[str, Any]] = {}
            for start in range(0, len(rows), size):
                batch = ordered[start : start + size]
                found = task.predict(model.encoder, model.head, batch, options)
                answers.update(zip((row.number for row in batch), found, strict=True))
        return [answers[row.number] for row in rows]

    def require_head(self) -> None:
        super().require_head()
        require(
            self.model.head_kind is not HeadKind.SEQUENCE or not self.model.absent,
            f"{self.name} lacks {', '.join(self.model.absent)}, which its head reads.",
        )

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
