"""BERT (Devlin et al., 2019)."""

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
    head_kind,
    linear,
    require,
)

_VOCABULARY: KeyTable = {
    "transform.dense": "cls.predictions.transform.dense",
    "transform.norm": "cls.predictions.transform.LayerNorm",
    "bias": "cls.predictions.bias",
    "next_sentence": "cls.seq_relationship",
}


class BertConversion(TransformerConversion):
    model_type = prefix = "bert"
    encoder_keys = {
        "embedding": "embeddings.word_embeddings",
        "position_embedding": "embeddings.position_embeddings",
        "segment_embedding": "embeddings.token_type_embeddings",
        "embedding_norm": "embeddings.LayerNorm",
        "layers.{}.projection": tuple(
            f"encoder.layer.{{}}.attention.self.{part}" for part in ("query", "key", "value")
        ),
        "layers.{}.attention_output": "encoder.layer.{}.attention.output.dense",
        "layers.{}.attention_norm": "encoder.layer.{}.attention.output.LayerNorm",
        "layers.{}.expand": "encoder.layer.{}.intermediate.dense",
        "layers.{}.contract": "encoder.layer.{}.output.dense",
        "layers.{}.output_norm": "encoder.layer.{}.output.LayerNorm",
        "pooler": "pooler.dense",
    }
    heads = {
        HeadKind.VOCABULARY: ("BertForMaskedLM", _VOCABULARY),
        HeadKind.SEQUENCE: ("BertForSequenceClassification", {"output": "classifier"}),
        HeadKind.TOKEN: ("BertForTokenClassification", {"output": "classifier"}),
        HeadKind.SPAN: ("BertForQuestionAnswering", {"output": "qa_outputs"}),
    }
    optional = ("encoder.pooler.", "head.next_sentence.")
    input_names = ("input_ids", "token_type_ids", "attention_mask")
    fixed = {
        "hidden_act": "gelu",
        "position_embedding_type": "absolute",
        "type_vocab_size": 2,
        "add_cross_attention": False,
        "tie_word_embeddings": True,
    }

    def read_config(self, theirs: dict[str, Any]) -> tuple[dict[str, Any], Direction]:
        options = self.read_sizes(theirs) | {
            "dropout": theirs.get("hidden_dropout_prob", 0.1),
            "attention_dropout": theirs.get("attention_probs_dropout_prob", 0.1),
            "norm_eps": theirs.get("layer_norm_eps", 1e-12),
        }
        return options, Direction.CAUSAL if theirs.get("is_decoder") else Direction.BIDIRECTIONAL

    def write_config(self, config: Any, spec: EncoderSpec, kind: HeadKind) -> dict[str, Any]:
        require(
            kind is not HeadKind.SEQUENCE or (config.pooler == "dense" and not spec.causal),
            "transformers' BERT pools with a dense layer over a bidirectional [CLS], and this "
            f"model is {spec.direction} with encoder.pooler={config.pooler}. It cannot be "
            "exported.",
        )
        theirs = self.write_common(config, spec)
        if kind is HeadKind.VOCABULARY and spec.causal:
            theirs["architectures"] = ["BertLMHeadModel"]
        return theirs | {
            "intermediate_size": config.intermediate_size or 4 * config.hidden_size,
            "hidden_dropout_prob": config.dropout,
            "attention_probs_dropout_prob": config.attention_rate,
            "layer_norm_eps": config.norm_eps,
            "is_decoder": spec.causal,
        }


class BertLayer(TransformerLayer):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__(config)
        width, inner = config.hidden_size, config.intermediate_size or 4 * config.hidden_size
        self.projection = linear(width, 3 * width, deviation=config.deviation)
        self.attention_output = linear(width, width)
        self.attention_norm = nn.LayerNorm(width, config.norm_eps)
        self.expand = linear(width, inner, deviation=config.deviation)
        self.contract = linear(inner, width)
        self.output_norm = nn.LayerNorm(width, config.norm_eps)

    def before(self, hidden: Tensor, columns: Tensor) -> Sequence[Tensor]:
        return self.split_heads(self.projection(hidden))

    def after(self, hidden: Tensor, context: Tensor) -> Tensor:
        rate = self.config.dropout
        update = dropout(self.attention_output(context), rate, self.training)
        hidden = self.attention_norm(hidden + update)
        update = dropout(self.contract(F.gelu(self.expand(hidden))), rate, self.training)
        return self.output_norm(hidden + update)  # type: ignore[no-any-return]


@encoders.register("bert")
class Bert(Transformer):
    """BERT: learned positions and segments, post-norm layers, a dense pooler over [CLS]."""

    conversion = BertConversion()

    @dataclass
    class Config(TransformerConfig):
        pass

    def __init__(self, config: Config, spec: EncoderSpec) -> None:
        super().__init__(config, spec)
        width = config.hidden_size
        self.embedding = nn.Embedding(spec.vocab_size, width)
        self.position_embedding = nn.Embedding(config.max_positions, width)
        self.segment_embedding = nn.Embedding(2, width)
        for table in (self.embedding, self.position_embedding, self.segment_embedding):
            nn.init.normal_(table.weight, std=0.02)
        self.embedding_norm = nn.LayerNorm(width, config.norm_eps)
        self.layers = nn.ModuleList(BertLayer(config) for _ in range(config.num_layers))
        self.pooler = linear(width, width) if config.pooler == "dense" else None
        self._start_by_looking_at_neighbours()

    @torch.no_grad()
    def _start_by_looking_at_neighbours(self) -> None:
        """Aim two heads of each layer at adjacent tokens. Only the initial weights differ.

        From random weights, BERT spends thousands of steps finding out that order matters. So
        some units of the position table start as waves, the keys read them, and the queries
        read them turned on by one place.
        """
        width, heads = self.hidden_size, self.config.heads
        size = width // heads
        waves = min(size, width // 4) // 2
        speeds = torch.pi * ((torch.arange(waves) + 0.5) / waves) ** 1.5
        angles = torch.outer(torch.arange(self.config.max_positions), speeds)
        for table in (self.position_embedding, self.segment_embedding):
            table.weight.mul_(0.1)
        self.position_embedding.weight[:, : 2 * waves] = 0.06 * torch.cat(
            [angles.cos(), angles.sin()], 1
        )
        if not self.causal:  # [CLS] sums up the text, so it starts by looking everywhere
            self.position_embedding.weight[0] = 0
        # The waves' squared length after the layer norm, and a gain for a peak score of 5.
        length = width / (1 + width * 0.02**2 / (max(waves, 1) * 0.06**2))
        gain = (5 * size**0.5 / length) ** 0.5
        for layer in self.layers:
            queries, keys, _ = layer.get_parameter("projection.weight").view(3, heads, size, width)
            for head, offset in zip(range(heads), (-1, -2 if self.causal else 1), strict=False):
                cos, sin = (offset * speeds).cos().diag(), (offset * speeds).sin().diag()
                turn = torch.cat([torch.cat([cos, -sin], 1), torch.cat([sin, cos], 1)])
                for weight, reading in ((queries[head], turn), (keys[head], torch.eye(2 * waves))):
                    weight.mul_(0.3)[: 2 * waves, : 2 * waves] += gain * reading

    def embed(self, tokens: Tokens, columns: Tensor) -> Tensor:
        ids, segments = (each.flatten()[tokens.real] for each in (tokens.ids, tokens.segments))
        summed = self.embedding(ids) + self.segment_embedding(segments)
        summed = summed + self.position_embedding(columns)
        return dropout(self.embedding_norm(summed), self.config.dropout, self.training)

    def finish_pooled(self, pooled: Tensor) -> Tensor:
        return pooled if self.pooler is None else torch.tanh(self.pooler(pooled))

    def head_transform(self, task: str) -> nn.Module | None:
        if head_kind(task) is not HeadKind.VOCABULARY:
            return None
        return Transform(self.hidden_size, self.hidden_size, self.config.norm_eps)
