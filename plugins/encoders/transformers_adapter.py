"""Any other encoder that `transformers` has, such as DeBERTa-v3 or ALBERT."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from plait import (
    Encoder,
    EncoderOutput,
    EncoderSpec,
    HeadKind,
    Tokens,
    encoders,
    head_kind,
    project,
    require,
    require_choice,
    require_positive,
    require_share,
)

from ._transformers_conversion import AnyModel, OneModel, is_dropout, pooler_option, takes_segments
from ._transformers_heads import their_head
from ._transformers_library import (
    config_class,
    library,
    refusing,
    require_known_settings,
    their_config,
)

CALL_COST = 48  # tokens that cost a CPU about as much as one more pass over the layers' weights


def _build_config(config: "Transformers.Config", spec: EncoderSpec) -> Any:
    """For a published model, the sizes only describe what its own config gives."""
    usual = config_class(config.model_type)()
    sizes = {
        "hidden_size": config.hidden_size,
        "num_hidden_layers": config.num_layers,
        "num_attention_heads": max(1, config.hidden_size // 64),
        "intermediate_size": 4 * config.hidden_size,
        "max_position_embeddings": config.max_positions + spec.pad_id + 1,  # as RoBERTa needs
        "pad_token_id": spec.pad_id,
    }
    known = usual.to_dict()
    values = {usual.attribute_map.get(key, key): value for key, value in sizes.items()}
    values = {key: value for key, value in values.items() if key in known}
    values |= {key: config.dropout for key, value in known.items() if is_dropout(key, value)}
    return their_config(
        config.model_type, values | config.published | config.settings, spec.vocab_size
    )


def _project(layer: nn.Linear, input: Tensor) -> Tensor:
    return project(input, layer.weight, layer.bias)


class _OwnConversion:
    """The class takes any model, and an instance has the tables of its own."""

    def __get__(self, encoder: "Transformers | None", owner: type) -> AnyModel:
        return AnyModel() if encoder is None else OneModel(encoder.model.config, {})


@encoders.register("transformers")
class Transformers(Encoder):
    """Any encoder of the library transformers, which must be installed."""

    conversion = _OwnConversion()

    @dataclass
    class Config:
        model_type: str = "deberta-v2"
        hidden_size: int = 128
        num_layers: int = 2
        max_positions: int = 512
        dropout: float = 0.1
        pooler: str | None = None  # what their classifier reads, unless set
        gradient_checkpointing: bool = False
        settings: dict[str, Any] = field(default_factory=dict)  # any others of their config
        published: dict[str, Any] = field(default_factory=dict)  # an imported model's whole config

        def __post_init__(self) -> None:
            require_positive("encoder.", self, "hidden_size", "num_layers", "max_positions")
            require_share("encoder.", self, "dropout")
            if self.pooler is not None:
                require_choice("encoder.pooler", self.pooler, ("dense", "cls", "mean"))

    def __init__(self, config: Config, spec: EncoderSpec) -> None:
        super().__init__()
        self.config, theirs = config, _build_config(config, spec)
        with refusing(f"build this {config.model_type} model"):
            classifier = None if config.pooler else their_head(theirs, HeadKind.SEQUENCE)
            self.pooling = config.pooler or (classifier and classifier.pooler) or "cls"
            self.model = self._build(theirs)
            if config.gradient_checkpointing:
                require(
                    self.model.supports_gradient_checkpointing,
                    f"transformers' {config.model_type} has no encoder.gradient_checkpointing.",
                )
                self.model.gradient_checkpointing_enable({"use_reentrant": False})
        self.hidden_size, self.takes_segments = theirs.hidden_size, takes_segments(self.model)
        for layer in self.model.modules():
            if type(layer) is nn.Linear:
                layer.forward = functools.partial(_project, layer)  # type: ignore[method-assign]
        # Each call also makes a gradient for the whole embedding table.
        total, table = self.model.num_parameters(), self.model.get_input_embeddings().weight.numel()
        self.call_cost = CALL_COST * total / (total - table)

    def _build(self, theirs: Any) -> Any:
        options = pooler_option(theirs, self.pooling == "dense")
        model = library().AutoModel.from_config(theirs, **options)
        pooler = getattr(model, "pooler", None)
        require(
            pooler is not None or self.pooling != "dense",
            f"A {theirs.model_type} encoder has no dense pooler. Use encoder.pooler=cls or mean.",
        )
        if pooler is not None and self.pooling != "dense":
            pooler.requires_grad_(False)
        return model

    @property
    def embedding(self) -> nn.Module | None:
        is_tied = getattr(self.model.config, "tie_word_embeddings", False)
        return self.model.get_input_embeddings() if is_tied else None

    def forward(self, tokens: Tokens) -> EncoderOutput:
        inputs = {"input_ids": tokens.ids, "attention_mask": tokens.mask.long()}
        if self.takes_segments:
            inputs["token_type_ids"] = tokens.segments
        output = self.model(**inputs)
        hidden = output.last_hidden_state
        if self.pooling == "dense":
            return EncoderOutput(hidden, output.pooler_output)
        return EncoderOutput(
            hidden, tokens.mean(hidden) if self.pooling == "mean" else hidden[:, 0]
        )

    def select(self, tokens: Tokens, positions: Tensor) -> EncoderOutput:
        """Their layers work on the padding too, so on a CPU rows of like length run together."""
        groups = self._groups(tokens)
        if not tokens.ids.is_cpu or len(groups) == 1:  # a GPU would rather pad
            return super().select(tokens, positions)
        real, pooled = [], []
        for rows in groups:
            part = tokens.rows(rows)
            output = super().select(part, part.real)
            real.append(output.sequence_output)
            pooled.append(output.pooled_output)
        wanted = torch.searchsorted(tokens.real, positions)
        return EncoderOutput(torch.cat(real).index_select(0, wanted), torch.cat(pooled))

    def _groups(self, tokens: Tokens) -> list[slice]:
        """Start a new group wherever the padding that it saves pays for it."""
        lengths, starts = tokens.lengths, [0]
        for row in range(1, len(lengths)):
            saved = (max(lengths[starts[-1] :]) - max(lengths[row:])) * (len(lengths) - row)
            if saved > 2 * self.call_cost:
                starts.append(row)
        return [slice(*each) for each in zip(starts, [*starts[1:], None], strict=True)]

    def blocks(self) -> Sequence[nn.Module]:
        """None where a layer's parts stand in several lists, as XLM's do."""
        lists = [each for each in self.model.modules() if isinstance(each, nn.ModuleList)]
        inner = {id(each) for outer in lists for layer in outer for each in layer.modules()}
        outermost = [each for each in lists if id(each) not in inner]
        return list(outermost[0]) if len(outermost) == 1 else []

    def head_transform(self, task: str) -> nn.Module | None:
        kind = head_kind(task)
        with refusing(f"build a head for this {self.config.model_type} model"):
            head = kind and their_head(self.model.config, kind)
        return head.transform if head else None

    @classmethod
    def adjusted(cls, saved: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        if "dropout" not in changes:
            return saved | changes
        rate = changes["dropout"]
        replaced = {
            part: {key: rate if is_dropout(key, n) else n for key, n in saved[part].items()}
            for part in ("published", "settings")
        }
        return saved | changes | replaced

    @classmethod
    def validate(cls, config: Config, spec: EncoderSpec) -> None:
        require_known_settings(config.model_type, config.settings)
        require(
            spec.max_length <= config.max_positions,
            f"data.max_length={spec.max_length} is longer than the encoder's "
            f"{config.max_positions} positions. Lower it or, if training from scratch, raise "
            "encoder.max_positions.",
        )

    def learning_rate(self, pretrained: bool) -> float:
        if pretrained:
            return super().learning_rate(pretrained)
        return float(1e-3 * min(1, 128 / self.hidden_size))
