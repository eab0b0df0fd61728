"""ModernBERT (Warner et al., 2024)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plait import (
    Direction,
    EncoderSpec,
    HeadKind,
    KeyTable,
    Tokens,
    Transform,
    Transformer,
    TransformerConfig,
    TransformerConversion,
    TransformerLayer,
    dropout,
    encoders,
    linear,
    require,
    require_choice,
    require_positive,
)

_TRANSFORM: KeyTable = {"transform.dense": "head.dense", "transform.norm": "head.norm"}
_LABELS: KeyTable = _TRANSFORM | {"output": "classifier"}
_KINDS = {"global": "full_attention", "local": "sliding_attention"}


def _layer_types(layers: int, global_every: int) -> list[str]:
    return [_KINDS["local" if depth % global_every else "global"] for depth in range(layers)]


class ModernBertConversion(TransformerConversion):
    model_type = "modernbert"
    prefix = "model"
    encoder_keys = {
        "embedding": "embeddings.tok_embeddings",
        "embedding_norm": "embeddings.norm",
        "layers.{}.attention_norm": "layers.{}.attn_norm",
        "layers.{}.projection": "layers.{}.attn.Wqkv",
        "layers.{}.attention_output": "layers.{}.attn.Wo",
        "layers.{}.feed_norm": "layers.{}.mlp_norm",
        "layers.{}.expand": "layers.{}.mlp.Wi",
        "layers.{}.contract": "layers.{}.mlp.Wo",
        "final_norm": "final_norm",
    }
    heads = {
        HeadKind.VOCABULARY: ("ModernBertForMaskedLM", _TRANSFORM | {"bias": "decoder.bias"}),
        HeadKind.SEQUENCE: ("ModernBertForSequenceClassification", _LABELS),
        HeadKind.TOKEN: ("ModernBertForTokenClassification", _LABELS),
        HeadKind.SPAN: ("ModernBertForQuestionAnswering", _LABELS),
    }
    optional = ("head.next_sentence.",)
    fixed = {
        **dict.fromkeys(("hidden_activation", "classifier_activation"), "gelu"),
        **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), False),
        **dict.fromkeys(("decoder_bias", "tie_word_embeddings"), True),
    }

    def read_config(self, theirs: dict[str, Any]) -> tuple[dict[str, Any], Direction]:
        options = self.read_sizes(theirs)
        layers = options["num_layers"]
        types = theirs.get("layer_types") or _layer_types(
            layers, theirs.get("global_attn_every_n_layers", 3)
        )
        periods = [every for every in range(1, layers + 1) if _layer_types(layers, every) == types]
        require(periods, "config.json's layer_types must be global at every nth layer, from 0.")
        for kind, name in _KINDS.items():
            rope = (theirs.get("rope_parameters") or {}).get(name, {})
            require(
                rope.get("rope_type", "default") == "default" and not theirs.get("rope_scaling"),
                "config.json scales the rotary positions, which Plait does not implement.",
            )
            usual = getattr(ModernBert.Config, f"{kind}_rope_theta")
            options[f"{kind}_rope_theta"] = (
                rope.get("rope_theta") or theirs.get(f"{kind}_rope_theta") or usual
            )
        return options | {
            "global_every": periods[0],
            "local_window": theirs.get("local_attention", 128),
            "dropout": theirs.get("mlp_dropout", 0.0),
            "attention_dropout": theirs.get("attention_dropout", 0.0),
            "norm_eps": theirs.get("norm_eps", 1e-5),
            "pooler": theirs.get("classifier_pooling", "cls"),
        }, Direction.BIDIRECTIONAL

    def write_config(self, config: Any, spec: EncoderSpec, kind: HeadKind) -> dict[str, Any]:
        require(not spec.causal, "transformers' ModernBERT is never causal, and this model is.")
        return self.write_common(config, spec) | {
            "intermediate_size": config.inner,
            "global_attn_every_n_layers": config.global_every,
            "global_rope_theta": config.global_rope_theta,
            "local_rope_theta": config.local_rope_theta,
            "local_attention": config.local_window,
            **dict.fromkeys(
                ("embedding_dropout", "mlp_dropout", "classifier_dropout"), config.dropout
            ),
            "attention_dropout": config.attention_rate,
            "norm_eps": config.norm_eps,
            "classifier_pooling": config.pooler,
        }


def _norm(config: TransformerConfig) -> nn.LayerNorm:
    return nn.LayerNorm(config.hidden_size, config.norm_eps, bias=False)


class ModernLayer(TransformerLayer):
    cosines: Tensor
    sines: Tensor

    def __init__(self, config: "ModernBert.Config", depth: int, positions: int) -> None:
        super().__init__(config)
        width, local = config.hidden_size, depth % config.global_every != 0
        self.window = config.local_window // 2 if local else None
        small = 0.02 / (2 * config.num_layers) ** 0.5  # so that the residual's size stays level
        self.attention_norm = _norm(config) if depth else nn.Identity()  # embeddings are normed
        self.projection = linear(width, 3 * width, False, config.deviation)
        self.attention_output = linear(width, width, False, small)
        self.feed_norm = _norm(config)
        self.expand = linear(width, 2 * config.inner, False, config.deviation)
        self.contract = linear(config.inner, width, False, small)

        size = width // config.heads
        theta = config.local_rope_theta if local else config.global_rope_theta
        angles = torch.outer(
            torch.arange(positions), 1 / theta ** (torch.arange(0, size, 2) / size)
        )
        self.register_buffer("cosines", angles.cos().repeat(1, 2), persistent=False)
        self.register_buffer("sines", torch.cat([-angles.sin(), angles.sin()], 1), persistent=False)

    def before(self, hidden: Tensor, columns: Tensor) -> Sequence[Tensor]:
        query, key, value = self.split_heads(self.projection(self.attention_norm(hidden)))
        cosines, sines = self.cosines[columns, None], self.sines[columns, None]

        def rotate(each: Tensor) -> Tensor:
            swapped = each.roll(int(each.shape[-1]) // 2, -1)
            return torch.addcmul(each * cosines, swapped, sines).to(value.dtype)

        return rotate(query), rotate(key), value

    def after(self, hidden: Tensor, context: Tensor) -> Tensor:
        update = self.attention_output(context)
        hidden = hidden + dropout(update, self.config.attention_rate, self.training)
        inputs, gate = self.expand(self.feed_norm(hidden)).chunk(2, 1)
        if inputs.is_cpu:  # GELU is several times slower on a view, and a view keeps both halves
            inputs, gate = inputs.contiguous(), gate.contiguous()
        update = self.contract(dropout(F.gelu(inputs) * gate, self.config.dropout, self.training))
        return hidden + update  # type: ignore[no-any-return]


@encoders.register("modernbert")
class ModernBert(Transformer):
    """Rotary positions, pre-norm, GeGLU, and local attention between global layers."""

    conversion = ModernBertConversion()
    adjustable_options = (
        *Transformer.adjustable_options,
        *("global_rope_theta", "local_rope_theta", "local_window", "max_positions"),
    )

    @dataclass
    class Config(TransformerConfig):
        max_positions: int = 8192
        dropout: float = 0.0
        pooler: str = "mean"
        norm_eps: float = 1e-5
        global_every: int = 3
        local_window: int = 128  # half of it to either side
        global_rope_theta: float = 160_000.0
        local_rope_theta: float = 10_000.0

        def __post_init__(self) -> None:
            super().__post_init__()
            require_positive(
                "encoder.", self, "global_every", "global_rope_theta", "local_rope_theta"
            )
            require_choice("encoder.pooler", self.pooler, ("cls", "mean"))
            require(self.local_window >= 2, "encoder.local_window must be 2 or more.")
            require(
                self.hidden_size // self.heads % 2 == 0,
                "Rotary positions need heads of an even size. Change encoder.hidden_size.",
            )

        @property
        def inner(self) -> int:
            return self.intermediate_size or self.hidden_size * 3 // 2

    def __init__(self, config: Config, spec: EncoderSpec) -> None:
        super().__init__(config, spec)
        self.embedding = nn.Embedding(spec.vocab_size, config.hidden_size)
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.embedding_norm = _norm(config)
        self.layers = nn.ModuleList(
            ModernLayer(config, depth, config.max_positions) for depth in range(config.num_layers)
        )
        self.final_norm = _norm(config)

    def embed(self, tokens: Tokens, columns: Tensor) -> Tensor:
        normed = self.embedding_norm(self.embedding(tokens.ids.flatten()[tokens.real]))
        return dropout(normed, self.config.dropout, self.training)

    def finish(self, hidden: Tensor) -> Tensor:
        return self.final_norm(hidden)  # type: ignore[no-any-return]

    def head_transform(self, task: str) -> nn.Module | None:
        return Transform(self.hidden_size, self.hidden_size, self.config.norm_eps, bias=False)
