"""The task contract: rows to examples, examples to a batch, a batch to summed losses."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from plait.contract.encoder import Encoder
from plait.contract.encoder_spec import Direction
from plait.contract.rows import Example, Row, Target
from plait.contract.tokenizer import Tokenizer
from plait.contract.tokens import Tokens, send
from plait.errors import PlaitError, require, require_positive


@dataclass(frozen=True)
class TaskSpec:
    """What the run has settled by the time a task is built."""

    tokenizer: Tokenizer
    vocab_size: int  # rows of the embedding table, which a published model may have padded
    max_length: int
    labels: tuple[str, ...] = ()


class Batch(NamedTuple):
    tokens: Tokens
    targets: dict[str, Tensor]
    counts: dict[str, float]  # for each named loss, what its sum will be divided by
    state: Tensor | None = None  # filled in by the core for a task that carries state

    def to(self, device: torch.device) -> "Batch":
        targets = {key: send(value, device) for key, value in self.targets.items()}
        return self._replace(tokens=self.tokens.to(device), targets=targets)


class TaskOutput(NamedTuple):
    losses: dict[str, Tensor]  # sums, never means, named as in `Batch.counts`
    records: dict[str, Tensor] = {}  # for `score`, joined along dimension 0 in no fixed order
    state: Tensor | None = None


@dataclass(frozen=True)
class Decoding:
    """How `predict` generates text or ranks candidates."""

    max_new_tokens: int = 40
    temperature: float | None = None  # 0 is greedy; so is None, unless `top_k` asks for sampling
    top_k: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive("", self, "max_new_tokens", "top_k")
        require((self.temperature or 0) >= 0, f"temperature={self.temperature} cannot be negative.")
        require(self.seed >= 0, f"seed={self.seed} cannot be negative.")


class Task(ABC):
    """A plain object with no parameters: those live in the encoder and in the head it builds."""

    name: ClassVar[str]
    # The first direction that the encoder supports is used.
    directions: ClassVar[tuple[Direction, ...]] = (Direction.BIDIRECTIONAL, Direction.CAUSAL)
    target: ClassVar[Target] = Target.NONE
    objective: str = "loss"  # the metric that chooses the best model
    minimised: ClassVar[tuple[str, ...]] = ("loss", "perplexity")  # endings of such metrics' names
    scores_tokens: ClassVar[bool] = False  # its metrics do not compare across tokenizers
    scoring_options: ClassVar[tuple[str, ...]] = ()  # nor across these options, or dotted keys
    # The fields of `Decoding` that `predict` reads. A user who sets another is refused.
    decoding_options: ClassVar[tuple[str, ...]] = tuple(field.name for field in fields(Decoding))
    needs_pairs: ClassVar[bool] = False  # every row must have a `text_pair`
    couples_rows: ClassVar[bool] = False  # a row's loss depends on the others in its micro-batch

    def __init__(self, config: Any, spec: TaskSpec) -> None:
        self.config = config
        self.spec = spec
        self.tokenizer = spec.tokenizer

    @abstractmethod
    def prepare(self, rows: Sequence[Row]) -> Iterable[Example]:
        """Turn a run of rows into examples. The result is cached, so it must not vary.

        An example that lost text says so with `"truncated": True`.
        """

    def preparation_options(self) -> dict[str, Any]:
        """The options that `prepare` reads. Changing any other keeps the cache."""
        return asdict(self.config)

    def draw(self, example: Example, generator: np.random.Generator, training: bool) -> Example:
        """Add an example's randomness: new each epoch in training, and fixed in evaluation."""
        return example

    @abstractmethod
    def collate(self, examples: Sequence[Example]) -> Batch:
        """Join drawn examples into one micro-batch."""

    @abstractmethod
    def build_head(self, encoder: Encoder) -> nn.Module: ...

    def initialise(self, head: Any, examples: Iterable[Example], new: bool) -> None:  # noqa: B027
        """Show the head the training examples, or a sample of a large unlabelled corpus.

        The head is `new` unless pretrained.
        """

    @abstractmethod
    def forward(self, encoder: Encoder, head: Any, batch: Batch) -> TaskOutput: ...

    def carries_state(self, encoder: Encoder) -> bool:
        """Whether examples must come in order, in lanes, each with the state of the one before."""
        return False

    def score(
        self, head: Any, records: dict[str, Tensor], losses: dict[str, float]
    ) -> dict[str, Any]:
        """Metrics over a whole split, beside `loss`. `losses` holds each named loss's mean."""
        return {}

    def predict(
        self, encoder: Encoder, head: Any, rows: Sequence[Row], decoding: Decoding
    ) -> list[dict[str, Any]]:
        """One JSON object for each row."""
        raise PlaitError(f"The task {self.name} makes no predictions. Try `plait encode`.")

    def inputs(self, rows: Sequence[Row]) -> list[Example]:
        """One example for each row, framed as the encoder saw text in training."""
        return self.tokenizer.encode_rows(rows, self.spec.max_length)

    def exported(self, head: Any) -> dict[str, Tensor]:
        """The head's tensors as `plait export` should convert them."""
        return dict(head.named_parameters())

    def prompt(self, row: Row) -> Row:
        """An input for `predict` made from a validation row, to show at the end of a run."""
        return row

    def describe(self, prediction: dict[str, Any]) -> str:
        """A prediction in a few words."""
        return json.dumps(prediction, ensure_ascii=False)

    def pad(self, examples: Sequence[Example], encoder: Encoder | None = None) -> Tokens:
        """The examples' `ids` and `segments` as Tokens, on the encoder's device if one is given."""
        segments = [each["segments"] for each in examples] if "segments" in examples[0] else None
        tokens = Tokens.pad([each["ids"] for each in examples], self.tokenizer.pad_id, segments)
        return tokens.to(next(encoder.parameters()).device) if encoder is not None else tokens
