"""All that is needed to build a model again, other than its weights."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import tokenizers

from plait.contract.encoder import Encoder
from plait.contract.encoder_spec import Direction, EncoderSpec
from plait.contract.framing import bert_processor
from plait.contract.registry import encoders, tasks
from plait.contract.sentence_recipe import SentenceRecipe
from plait.contract.task import Task
from plait.contract.task_spec import TaskSpec
from plait.contract.tokenizer import SpecialTokens, Tokenizer
from plait.errors import PlaitError, require

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Blueprint:
    encoder: dict[str, Any]  # a plugin's name and all its options
    task: dict[str, Any] | None  # None for a published encoder that came without a head
    direction: Direction
    tokenizer: Tokenizer
    vocab_size: int
    max_length: int
    labels: tuple[str, ...] = ()  # of the task's first field that has any
    columns: dict[str, Any] = field(default_factory=dict)  # where training found each field
    untrained: tuple[str, ...] = ()  # parameters that no loss has ever reached
    other_labels: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by field
    inherited_length: int = 0  # what the encoder was built for, if it came from another model
    windows: bool = False  # its task reads a longer row whole
    recipe: SentenceRecipe | None = None  # a published model's, or the one that its task was given
    continues: bool = False  # it began as a model that did its task already

    @property
    def encoder_spec(self) -> EncoderSpec:
        # Its weights may be sized by the length, so shorter rows do not make it any smaller.
        length = max(self.max_length, self.inherited_length)
        return EncoderSpec(self.vocab_size, length, self.direction, self.tokenizer.pad_id)

    def with_length(self, length: int) -> "Blueprint":
        """The same encoder, for rows of another length."""
        changed = replace(self, max_length=length, inherited_length=self.encoder_spec.max_length)
        plugin, config = encoders.configure(self.encoder)
        plugin.validate(config, changed.encoder_spec)
        return changed

    def with_labels(self, labels: dict[str, tuple[str, ...]]) -> "Blueprint":
        """`labels` are by field. A saved head keeps its own order of the same ones."""

        def ordered(saved: tuple[str, ...], new: tuple[str, ...]) -> tuple[str, ...]:
            return saved if sorted(saved) == sorted(new) else new

        if not labels:
            return replace(self, labels=(), other_labels={})
        first, *others = labels
        return replace(
            self,
            labels=ordered(self.labels, labels[first]),
            other_labels={n: ordered(self.other_labels.get(n, ()), labels[n]) for n in others},
        )

    @property
    def task_spec(self) -> TaskSpec:
        sizes = self.vocab_size, self.max_length
        labels = self.labels, self.other_labels
        return TaskSpec(self.tokenizer, *sizes, *labels, self.windows, self.recipe)

    def build_task(self) -> Task:
        assert self.task is not None
        plugin, config = tasks.configure(self.task)
        return plugin(config, self.task_spec)

    def describe(self) -> dict[str, Any]:
        """The content of model.json."""
        plain = {key: value for key, value in vars(self).items() if key != "tokenizer"}
        return {
            "format_version": FORMAT_VERSION,
            **plain,
            "direction": str(self.direction),
            "recipe": self.recipe and asdict(self.recipe),
            "special_tokens": asdict(self.tokenizer.special),
        }

    @classmethod
    def restore(cls, described: dict[str, Any], tokenizer: str, source: object) -> "Blueprint":
        require_readable(described, source, FORMAT_VERSION)
        try:
            special = SpecialTokens(**described["special_tokens"])
            if described["format_version"] == 1:
                tokenizer = _framed_as_bert(tokenizer, special)
            return cls(
                described["encoder"],
                described["task"],
                Direction(described["direction"]),
                Tokenizer(tokenizer, special),
                described["vocab_size"],
                described["max_length"],
                tuple(described["labels"]),
                described["columns"],
                tuple(described["untrained"]),
                {name: tuple(each) for name, each in described.get("other_labels", {}).items()},
                described.get("inherited_length", 0),
                described.get("windows", False),
                SentenceRecipe(**described["recipe"]) if described.get("recipe") else None,
                described.get("continues", False),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise PlaitError(f"{source} is damaged ({error!r}). Restore it from a copy.") from None


def _framed_as_bert(definition: str, special: SpecialTokens) -> str:
    """A model of format version 1 was trained so, whatever its tokenizer.json says."""
    backend = tokenizers.Tokenizer.from_str(definition)
    backend.post_processor = bert_processor(backend, special.start, special.end)
    return str(backend.to_str())


def require_readable(saved: dict[str, Any], source: object, newest: int) -> None:
    version = saved.get("format_version")
    require(
        version in range(1, newest + 1),
        f"{source} has format version {version}, and this Plait reads up to version {newest}. "
        "Upgrade Plait.",
    )


def choose_direction(encoder: type[Encoder], task: type[Task]) -> Direction:
    for direction in task.directions:
        if direction in encoder.directions:
            return direction
    fitting = [
        each.name for each in encoders.usable() if set(each.directions) & set(task.directions)
    ]
    raise PlaitError(
        f"task={task.name} needs a {' or '.join(task.directions)} encoder, and {encoder.name} is "
        f"{' or '.join(encoder.directions)} only. These fit: {', '.join(fitting)}."
    )


def can_read_windows(task: dict[str, Any] | None) -> bool:
    return task is not None and tasks[task["name"]].reads_windows


def require_windows(task: dict[str, Any] | None, windows: bool | None) -> None:
    able = [each.name for each in tasks.usable() if each.reads_windows]
    require(
        windows is None or can_read_windows(task),
        f"data.windows is for the tasks {', '.join(able)}. Leave it out.",
    )
