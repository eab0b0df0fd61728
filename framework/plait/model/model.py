"""An encoder with its task's head: the `nn.Module` that is trained, saved and loaded."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

from torch import Tensor, nn

from plait.contract.adapter import Adapter
from plait.contract.encoder import Encoder, EncoderOutput, blocks_of
from plait.contract.field import Fields, has_targets
from plait.contract.head_kind import HeadKind
from plait.contract.pooling import pooled_by, sentence_vectors
from plait.contract.registry import encoders
from plait.contract.rows import Example, Row
from plait.contract.texts import TEXTS
from plait.contract.tokenizer import Tokenizer
from plait.contract.tokens import Tokens
from plait.errors import require
from plait.model.blueprint import Blueprint
from plait.model.inputs import Inputs, rows_of
from plait.model.interface import Interface
from plait.model.weights import load_strictly, portable

PARTS = "parts."


class ModelOutput(NamedTuple):
    sequence_output: Tensor  # (batch, time, hidden)
    pooled_output: Tensor  # (batch, hidden)
    logits: Tensor | None  # None unless there is a head whose task declares its kind
    hidden_states: tuple[Tensor, ...] | None  # what enters each layer, then `sequence_output`


class Model(nn.Module):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.absent: tuple[str, ...] = ()  # parameters that the loaded checkpoint did not hold
        self.recipe = blueprint.recipe  # of an embedding model
        self.takes_pairs: bool | None = False  # None if a published model does not say
        self.adapter: Adapter | None = None  # during a run alone
        self.adapter_start: dict[str, Tensor] = {}  # its tensors, as they change nothing
        self.frozen_parts: list[nn.Module] = []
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
            self.parts = self.task.parts
            texts = [
                name
                for name, each in self.input_fields.items()
                if each.holds_text and not each.is_target
                if name in blueprint.columns or not each.optional
            ]
            self.takes_pairs = has_targets(self.input_fields) and len(texts) > 1
        if self.head_kind is HeadKind.VECTOR:
            self.recipe = self.task.sentence_recipe()
            require(
                not (blueprint.encoder_spec.causal and self.recipe.poolings == ("cls",)),
                "This encoder is causal, so its first token sees no text, and the pooling cls "
                "would give every text one vector. Pool by mean or lasttoken.",
            )

    @property
    def fields(self) -> Fields:
        return self.task.fields if self.blueprint.task else TEXTS

    @property
    def input_fields(self) -> Fields:
        return self.interface.input_fields

    @property
    def interface(self) -> Interface:
        blueprint, hidden_size = self.blueprint, self.encoder.hidden_size
        task = self.task if blueprint.task else None
        return Interface(
            task=task.name if task else None,
            kind=self.head_kind,
            fields=self.fields,
            options=task.Options if task else object,
            spec=blueprint.task_spec,
            columns=blueprint.columns,
            recipe=self.recipe,
            reads_windows=bool(task and task.reads_windows),
            width=self.recipe.width(hidden_size) if self.recipe else hidden_size,
        )

    @property
    def head_kind(self) -> HeadKind | None:
        return self.task.head_kind if self.blueprint.task else None

    @property
    def labels(self) -> tuple[str, ...]:
        return self.blueprint.labels

    @property
    def tokenizer(self) -> Tokenizer:
        return self.blueprint.tokenizer

    def tokenize(self, texts: Inputs, role: str | None = None) -> Tokens:
        """Inputs as `predict` or `encode` takes them, as one batch on the model's device."""
        rows = list(rows_of(texts, self.input_fields))
        require(rows and all(row.values for row in rows), "tokenize needs a text for each input.")
        return self.pad(self.examples_of(rows, role))

    def examples_of(self, rows: Sequence[Row], role: str | None = None) -> list[Example]:
        if self.blueprint.task and not self.recipe:
            return self.task.inputs(rows)
        return self.interface.examples_of(rows, role)

    def vectors(self, tokens: Tokens) -> Tensor:
        """(batch, width): what `encode` gives for each text."""
        if self.recipe:
            return sentence_vectors(self.recipe, self.encoder, tokens)
        return self.encoder.pool(tokens)

    def pad(self, examples: Sequence[Example]) -> Tokens:
        if self.blueprint.task:
            return self.task.pad(examples, self.encoder)
        ids, segments = ([each[key] for each in examples] for key in ("ids", "segments"))
        return Tokens.pad(ids, self.tokenizer.pad_id, segments).to(next(self.parameters()).device)

    def forward(self, tokens: Tokens, hidden_states: bool = False) -> ModelOutput:
        output, states = self._traced(tokens) if hidden_states else (self.encoder(tokens), None)
        logits = None
        if self.head_kind is HeadKind.SEQUENCE:
            logits = self.head(output.pooled_output)
        elif self.head_kind is HeadKind.VOCABULARY:
            logits = self.head(self.encoder, output.sequence_output)
        elif self.head_kind in (HeadKind.TOKEN, HeadKind.SPAN):
            logits = self.head(output.sequence_output)
        pooled = output.pooled_output
        if self.recipe and not self.recipe.obstacle:
            pooled = pooled_by(
                self.recipe, output.sequence_output.flatten(0, 1)[tokens.real], tokens
            )
        return ModelOutput(output.sequence_output, pooled, logits, states)

    def _traced(self, tokens: Tokens) -> tuple[EncoderOutput, tuple[Tensor, ...]]:
        blocks = dict.fromkeys(blocks_of(self.encoder))  # layers may share one module
        seen: list[Any] = []
        hooks = [
            block.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[:1]))
            for block in blocks
        ]
        try:
            output = self.encoder(tokens)
        finally:
            for hook in hooks:
                hook.remove()
        shapes = [tuple(getattr(each, "shape", ())[:-1]) for each in seen]
        require(
            len(seen) >= max(1, len(blocks))
            and set(shapes) <= {tokens.ids.shape, tokens.real.shape},
            f"The states of the encoder {self.encoder.name} cannot be read: its blocks() are not "
            "modules that it calls on (batch, time, hidden) or on (real tokens, hidden).",
        )
        states = [tokens.unpack(each) if each.ndim == 2 else each for each in seen]
        return output, (*states, output.sequence_output)

    def add_parts(self) -> None:
        """Build what the task needs for a run alone."""
        self.parts.update(self.task.build_parts(self.encoder))
        for part in self.parts.values():
            if not any(each.requires_grad for each in part.parameters()):
                self.frozen_parts.append(part.eval())

    def add_adapter(self, adapter: Adapter) -> None:
        plain = set(self.state_dict())
        adapter.attach(self.encoder, blocks_of(self.encoder))
        added = {key: each for key, each in self.state_dict().items() if key not in plain}
        self.adapter, self.adapter_start = adapter, portable(added)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self.frozen_parts:
            part.eval()
        return self

    def weights(self) -> dict[str, Tensor]:
        """What a model folder holds: all but the task's parts, and any adapter merged."""
        tensors = {
            key: each
            for key, each in self.state_dict().items()
            if not key.startswith(PARTS) and key not in self.adapter_start
        }
        merged = self.adapter.merged(self.encoder) if self.adapter else {}
        return tensors | {f"encoder.{key}": each for key, each in merged.items()}

    def load_weights(self, tensors: dict[str, Tensor], source: object, parts: bool = False) -> None:
        """Those of a model folder or, with `parts`, all that a checkpoint holds."""
        tensors = tensors if parts else self.adapter_start | tensors
        if self.blueprint.task:
            head = {
                key.removeprefix("head."): each
                for key, each in tensors.items()
                if key.startswith("head.")
            }
            tensors = {key: each for key, each in tensors.items() if not key.startswith("head.")}
            tensors |= {f"head.{key}": each for key, each in self.task.migrate(head).items()}
        load_strictly(self, tensors, source, may_lack=() if parts else (PARTS,))

    def mark_untrained(self, names: Iterable[str]) -> None:
        self.blueprint = replace(self.blueprint, untrained=tuple(names))
