"""An encoder, a task's head, and the blueprint from which both can be built again."""

from dataclasses import asdict, dataclass, field
from typing import Any

from torch import nn

from plait.contract.encoder import Encoder
from plait.contract.encoder_spec import Direction, EncoderSpec
from plait.contract.registry import encoders, tasks
from plait.contract.rows import Target
from plait.contract.task import Task, TaskSpec
from plait.contract.tokenizer import SpecialTokens, Tokenizer
from plait.errors import PlaitError, require
from plait.model.sentence_recipe import SentenceRecipe

FORMAT_VERSION = 1


@dataclass
class Blueprint:
    encoder: dict[str, Any]  # a plugin's name and all its options
    task: dict[str, Any] | None  # None for a published encoder that came without a head
    direction: Direction
    tokenizer: Tokenizer
    vocab_size: int
    max_length: int
    labels: tuple[str, ...] = ()
    columns: dict[str, str] = field(default_factory=dict)  # where training found its inputs
    untrained: tuple[str, ...] = ()  # parameters that no loss has ever reached

    @property
    def encoder_spec(self) -> EncoderSpec:
        return EncoderSpec(self.vocab_size, self.max_length, self.direction, self.tokenizer.pad_id)

    def build_task(self) -> Task:
        assert self.task is not None
        plugin, config = tasks.configure(self.task)
        return plugin(
            config, TaskSpec(self.tokenizer, self.vocab_size, self.max_length, self.labels)
        )

    def describe(self) -> dict[str, Any]:
        """The content of model.json."""
        plain = {key: value for key, value in vars(self).items() if key != "tokenizer"}
        return {
            "format_version": FORMAT_VERSION,
            **plain,
            "direction": str(self.direction),
            "special_tokens": asdict(self.tokenizer.special),
        }

    @classmethod
    def restore(cls, described: dict[str, Any], tokenizer: str, source: object) -> "Blueprint":
        require_readable(described, source)
        try:
            return cls(
                described["encoder"],
                described["task"],
                Direction(described["direction"]),
                Tokenizer(tokenizer, SpecialTokens(**described["special_tokens"])),
                described["vocab_size"],
                described["max_length"],
                tuple(described["labels"]),
                described["columns"],
                tuple(described["untrained"]),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise PlaitError(f"{source} is damaged ({error!r}). Restore it from a copy.") from None


def require_readable(saved: dict[str, Any], source: object, newest: int = FORMAT_VERSION) -> None:
    version = saved.get("format_version")
    require(
        version in range(1, newest + 1),
        f"{source} has format version {version}, and this Plait reads up to version {newest}. "
        "Upgrade Plait.",
    )


class Model(nn.Module):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.absent: tuple[str, ...] = ()  # parameters that the loaded checkpoint did not hold
        self.recipe: SentenceRecipe | None = None  # of a published embedding model
        self.takes_pairs: bool | None = False  # None if a published model does not say
        plugin, config = encoders.configure(blueprint.encoder)
        plugin.validate(config, blueprint.encoder_spec)
        self.encoder: Encoder = plugin(config, blueprint.encoder_spec)  # type: ignore[call-arg,unused-ignore]
        require(
            isinstance(getattr(self.encoder, "hidden_size", None), int),
            f"The encoder {plugin.name} must set self.hidden_size to the width of its outputs.",
        )
        if blueprint.task is not None:
            self.task = blueprint.build_task()
            self.head = self.task.build_head(self.encoder)
            labelled = self.task.target is not Target.NONE
            self.takes_pairs = labelled and "text_pair" in blueprint.columns

    def set_max_length(self, length: int) -> None:
        require(
            length >= 5, f"A maximum length of {length} leaves no room for text. Use 5 or more."
        )
        self.blueprint.max_length = length
        plugin, config = encoders.configure(self.blueprint.encoder)
        plugin.validate(config, self.blueprint.encoder_spec)
        if self.blueprint.task is not None:
            self.task = self.blueprint.build_task()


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
