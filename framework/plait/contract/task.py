"""The task contract: rows to examples, examples to a batch, a batch to summed losses."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from plait.contract.arranger import Arranger
from plait.contract.batch import Batch, Records, TaskOutput
from plait.contract.encoder import Encoder
from plait.contract.encoder_spec import Direction
from plait.contract.field import Fields, has_targets
from plait.contract.head_kind import HeadKind
from plait.contract.network import as_array, network_of, padded
from plait.contract.pipeline import Pipeline
from plait.contract.recipe import Defaults, Survey
from plait.contract.review import Section
from plait.contract.rows import Example, Row
from plait.contract.sentence_recipe import SentenceRecipe
from plait.contract.task_spec import TaskSpec
from plait.contract.texts import TEXTS
from plait.contract.tokens import Tokens
from plait.errors import PlaitError, require


class Metric(NamedTuple):
    higher_is_better: bool


class Task(ABC):
    """A plain object with no parameters: those live in the encoder and in what it builds."""

    name: ClassVar[str]
    fields: Fields = TEXTS
    arranger: ClassVar[Arranger | None] = None  # if its data comes in several shapes
    group_by: ClassVar[str | None] = None  # a hold-out keeps rows together that share this field
    also_group_by: ClassVar[str | None] = None  # and this one, unless that joins most of them
    metrics: Mapping[str, Metric] = {}  # the first chooses the model; with none, the loss does
    pipeline: ClassVar[type[Pipeline] | None] = None  # in place of `predict`; ONNX needs one
    head_kind: ClassVar[HeadKind | None] = None
    # The first direction that the encoder supports is used.
    directions: ClassVar[tuple[Direction, ...]] = (Direction.BIDIRECTIONAL, Direction.CAUSAL)
    # Options that `prepare` does not read, so that the cache outlasts a change of them. A subclass
    # does not inherit these, since its own `prepare` may read them.
    training_options: ClassVar[tuple[str, ...]] = ()
    scores_tokens: ClassVar[bool] = False  # its metrics do not compare across tokenizers
    scoring_options: ClassVar[tuple[str, ...]] = ()  # nor across these options, or dotted keys
    trains_whole_encoder: ClassVar[bool] = False  # even what a trial batch's losses do not reach
    reads_windows: ClassVar[bool] = False  # it heeds `spec.windows`
    scores_start: ClassVar[bool] = False  # its model is of use untrained, so a run must beat that
    rivals: ClassVar[Mapping[str, str]] = {}  # methods that need no training: prefix and title
    takes_head_of: ClassVar[tuple[str, ...]] = ()  # other tasks whose exported head fits it
    exported_buffers: ClassVar[tuple[str, ...]] = ()  # of the head, kept in an export's config

    @dataclass
    class Options:
        """What `predict` takes. Each field is a keyword in Python and a flag of the command."""

    def __init_subclass__(cls) -> None:
        if cls.pipeline and "pipeline" in vars(cls):
            require(
                not {"fields", "Options"} & vars(cls).keys(),
                f"{cls.__name__} has a pipeline, so declare its fields and Options there.",
            )
            cls.fields, cls.Options = cls.pipeline.fields, cls.pipeline.Options  # type: ignore[misc,assignment]

    def __init__(self, config: Any, spec: TaskSpec) -> None:
        self.config = config
        self.spec = spec
        self.tokenizer = spec.tokenizer
        self.fields = self.fields_for(config)
        self.parts = nn.ModuleDict()  # what `build_parts` gave, during a run alone

    @classmethod
    def fields_for(cls, config: Any) -> Fields:
        """`fields` under the same names, for a task whose options change how they are read."""
        return cls.fields

    @classmethod
    def defaults(cls, pretrained: bool) -> Defaults:
        if not has_targets(cls.fields):
            return Defaults(epochs=1, least_steps=300 if pretrained else 3000)
        # A few targets in a row give noisier gradients than a target at many tokens.
        return Defaults(rate_factor=1.0 if pretrained else 0.5)

    @classmethod
    def recipe(cls, survey: Survey) -> Defaults:
        """`defaults`, suited to the data."""
        return cls.defaults(survey.pretrained)

    # From rows to a batch

    @abstractmethod
    def prepare(self, rows: Sequence[Row]) -> Iterable[Example]:
        """Turn a run of rows into examples. The result is cached, so it must not vary.

        An example says whether its row lost text with `truncated`, as those of `inputs` do. One
        that has more `windows` lists them, each with `ids` of its own.
        """

    def draw(
        self, example: Example, generator: np.random.Generator, training: bool, progress: float
    ) -> Example:
        """Add an example's randomness: new each epoch in training, and fixed in evaluation."""
        return example

    @abstractmethod
    def collate(self, examples: Sequence[Example]) -> Batch:
        """Join drawn examples into one micro-batch."""

    def carries_state(self, encoder: Encoder) -> bool:
        """Whether examples must come in order, in lanes, each with the state of the one before."""
        return False

    # From a batch to its losses

    @abstractmethod
    def build_head(self, encoder: Encoder) -> nn.Module: ...

    def build_parts(self, encoder: Encoder) -> dict[str, nn.Module]:
        """Modules that a run needs and the saved model does not. They become `self.parts`.

        One in which no parameter requires a gradient is frozen, and stays in evaluation mode.
        """
        return {}

    def initialise(self, head: Any, examples: Iterable[Example], new: bool) -> None:  # noqa: B027
        """Show the head the training examples, or a sample of a large unlabelled corpus.

        The head is `new` unless pretrained.
        """

    def initialise_encoder(self, encoder: Encoder, examples: Iterable[Example]) -> None:  # noqa: B027
        """Give an encoder that is not pretrained better first weights, by the same examples."""

    def warm_start(  # noqa: B027
        self, encoder: Encoder, head: Any, batches: Iterable[Batch], known: Sequence[str]
    ) -> None:
        """Fit a new head to a pretrained encoder, on a sample of training as evaluation draws it.

        The head's outputs for the `known` labels come from a saved model, and should stay.
        """

    def companions(
        self, examples: Iterable[Example], records: Callable[[], Records]
    ) -> Tensor | None:
        """(examples, most): the places of other training examples that each one is to come with.

        It finds them under `companions`. -1 stands for none. `records()` evaluates all of them
        with the starting model.
        """
        return None

    @abstractmethod
    def forward(self, encoder: Encoder, head: Any, batch: Batch) -> TaskOutput: ...

    def loss_weights(self, progress: float) -> dict[str, float]:
        """Each named loss's weight in the total, where it is not 1."""
        return {}

    # Scoring

    def tune(self, head: Any, records: Records) -> None:  # noqa: B027
        """Set the head's buffers from a run's validation records, just before they are scored."""

    def score(self, head: Any, records: Records, losses: dict[str, float]) -> dict[str, Any]:
        """Metrics over a whole split, beside `loss`. `losses` holds each named loss's mean."""
        return {}

    def linear_scores(
        self, train: Sequence[Row], held_out: Sequence[Iterable[Row]]
    ) -> list[dict[str, float]]:
        """What a linear model on TF-IDF scores on each split, by the names of the metrics."""
        raise NotImplementedError

    def rival_scores(self, rows: Iterable[Row]) -> dict[str, dict[str, Any]]:
        """What each of its `rivals` scores on a split, by the names of the metrics."""
        return {}

    def review(self, head: Any, records: Records, scores: dict[str, Any]) -> list[Section]:
        """Tables and charts for report.html, on where the model is wrong."""
        return []

    def remarks(self, scores: dict[str, Any]) -> list[str]:
        """Lines to print under the table of scores."""
        return []

    def plot(self, scores: dict[str, Any], folder: Path) -> None:  # noqa: B027
        """Draw pictures of the validation scores in the run's folder."""

    # Predicting

    def predict(
        self, encoder: Encoder, head: Any, rows: Sequence[Row], options: Any
    ) -> list[dict[str, Any]]:
        """One JSON object for each row. `options` is an `Options`."""
        require(self.pipeline, f"The task {self.name} makes no predictions. Try `plait encode`.")
        network = network_of(self.head_kind, encoder, head, self.tokenizer.pad_id, len(rows))
        return list(pipeline_of(self, head).predict(rows, network, options))

    def likelihoods(self, encoder: Encoder, head: Any, rows: Sequence[Row]) -> list[dict[str, Any]]:
        """For `plait score`: each row's `log_probability`, and how many `tokens` make it up."""
        raise PlaitError(
            f"task={self.name} gives a text no probability. Name a model of task=lm or task=mlm."
        )

    def sentence_recipe(self) -> SentenceRecipe:
        """Under `HeadKind.VECTOR`, how `encode` and an export make a text's vector."""
        return self.spec.sentence_recipe or SentenceRecipe()

    def prompt(self, row: Row) -> Row:
        """An input for `predict` made from a validation row, to show at the end of a run."""
        return row

    def describe(self, prediction: dict[str, Any]) -> str:
        """A prediction in a few words."""
        return json.dumps(prediction, ensure_ascii=False)

    # Saved models

    @classmethod
    def claims(cls, theirs: dict[str, Any], labels: list[str]) -> list[str] | None:
        """If a published head of this kind is this task's, its labels. No subclass inherits it.

        `theirs` is the model's config.json, and `labels` are the names of its outputs.
        """
        return None

    def exported_config(self) -> dict[str, Any]:
        """What `plait export` adds to config.json, beside the labels."""
        return {}

    def exported(self, head: Any) -> dict[str, Tensor]:
        """The head's tensors as `plait export` should convert them."""
        return dict(head.named_parameters())

    def migrate(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """A saved head's tensors, brought up to date if an earlier version of it saved them."""
        return tensors

    # Helpers

    def inputs(self, rows: Sequence[Row]) -> list[Example]:
        """One example for each row of one or two texts: `ids`, `segments` and `truncated`."""
        return self.tokenizer.encode_rows(rows, self.spec.max_length)

    def pad(self, examples: Sequence[Example], encoder: Encoder | None = None) -> Tokens:
        """The examples' `ids` and `segments` as Tokens, on the encoder's device if one is given."""
        tokens = padded(examples, self.tokenizer.pad_id)
        return tokens.to(next(encoder.parameters()).device) if encoder is not None else tokens


def pipeline_of(task: Task, head: nn.Module) -> Any:
    """The task's pipeline, for this head as it is now."""
    assert task.pipeline
    tensors = head.state_dict()
    values = {
        name: as_array(tensors[name]) for name in task.pipeline.head_values if name in tensors
    }
    return task.pipeline(vars(task.config), task.spec, values)


def uses_pipeline(task: Task) -> bool:
    return task.pipeline is not None and type(task).predict is Task.predict


def predicts(task: Task) -> bool:
    return task.pipeline is not None or type(task).predict is not Task.predict


def main_metric(task: Task | type[Task]) -> str:
    return next(iter(task.metrics), "loss")


def is_minimised(task: Task | type[Task], metric: str) -> bool:
    """Only the core's own losses can be monitored without being declared."""
    metric = metric.rpartition("/")[2]  # of one source of a mixture
    return metric not in task.metrics or not task.metrics[metric].higher_is_better
