"""BERT (Devlin et al., 2019)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plait import (
    Conversion,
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
    Weights,
    dropout,
    encoders,
    head_kind,
    linear,
    require,
)

from ._exported_pooling import with_dense, with_mean_layer, without_dense, without_mean_layer

MATCH_SCORE = 6.0  # that a matching head starts by giving to an equal token
_VOCABULARY: KeyTable = {
    "transform.dense": "cls.predictions.transform.dense",
    "transform.norm": "cls.predictions.transform.LayerNorm",
    "bias": "cls.predictions.bias",
    "next_sentence": "cls.seq_relationship",
}


def heads_of(
    family: str, vocabulary: KeyTable, sequence: KeyTable
) -> dict[HeadKind, tuple[str, KeyTable]]:
    """The other two kinds are one linear layer, by the same name, in BERT and all its kin."""
    return {
        HeadKind.VOCABULARY: (f"{family}ForMaskedLM", vocabulary),
        HeadKind.SEQUENCE: (f"{family}ForSequenceClassification", sequence),
        HeadKind.TOKEN: (f"{family}ForTokenClassification", {"output": "classifier"}),
        HeadKind.SPAN: (f"{family}ForQuestionAnswering", {"output": "qa_outputs"}),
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
    heads = heads_of("Bert", _VOCABULARY, {"output": "classifier"})
    optional = ("encoder.pooler.", "head.next_sentence.")
    input_names: tuple[str, ...] = ("input_ids", "token_type_ids", "attention_mask")
    fixed = {
        "hidden_act": "gelu",
        "position_embedding_type": "absolute",
        "add_cross_attention": False,
        "tie_word_embeddings": True,
    }
    # Our other options, with their name and their default for each.
    settings: dict[str, tuple[str, Any]] = {
        "dropout": ("hidden_dropout_prob", 0.1),
        "attention_dropout": ("attention_probs_dropout_prob", 0.1),
        "norm_eps": ("layer_norm_eps", 1e-12),
        "segment_types": ("type_vocab_size", 2),
    }
    pooler = "dense"  # what their classifier reads
    dense, is_tanh = "encoder.pooler", True  # our name for the layer that it starts with
    causal_class: str | None = "BertLMHeadModel"

    def read_config(self, theirs: dict[str, Any]) -> tuple[dict[str, Any], Direction]:
        options = self.read_sizes(theirs)
        options |= {ours: theirs.get(key, usual) for ours, (key, usual) in self.settings.items()}
        require(
            self.causal_class or not theirs.get("is_decoder"),
            f"config.json has is_decoder=True, and a {self.model_type} model is never causal.",
        )
        return options, Direction.CAUSAL if theirs.get("is_decoder") else Direction.BIDIRECTIONAL

    def to_theirs(self, ours: Weights, kind: HeadKind) -> Weights:
        pooler = ours.options["pooler"]
        is_classifier = kind is HeadKind.SEQUENCE and "head.output.weight" in ours.tensors
        if not is_classifier or pooler not in {"cls", "normed_mean"} - {self.pooler}:
            return ours
        options, tensors = with_mean_layer(ours) if pooler == "normed_mean" else ours
        tensors = with_dense(tensors, self.dense, self.is_tanh)
        return Weights(options | {"pooler": self.pooler}, tensors)

    def from_theirs(self, theirs: Weights, options: dict[str, Any]) -> Weights:
        tensors = without_dense(theirs.tensors, self.dense, self.is_tanh)
        if options["pooler"] == "normed_mean":
            tensors = without_mean_layer(tensors, options["num_layers"])
        return Weights(theirs.options | options, tensors)

    def write_config(self, config: Any, spec: EncoderSpec, kind: HeadKind) -> dict[str, Any]:
        require(
            kind is not HeadKind.SEQUENCE or (config.pooler == self.pooler and not spec.causal),
            f"transformers' {self.model_type} classifies as a bidirectional model with "
            f"encoder.pooler={self.pooler} does, and this model is {spec.direction} with "
            f"encoder.pooler={config.pooler}. It cannot be exported, as one with normed_mean can.",
        )
        require(
            self.causal_class or not spec.causal,
            f"transformers' {self.model_type} is never causal, and this model is.",
        )
        require(
            config.segment_types or "segment_types" not in self.settings,
            f"transformers' {self.model_type} always has segments, and this model has none.",
        )
        theirs = self.write_common(config, spec)
        if kind is HeadKind.VOCABULARY and spec.causal:
            theirs["architectures"] = [self.causal_class]
        theirs |= {key: getattr(config, ours) for ours, (key, _) in self.settings.items()}
        return theirs | {
            self.sizes["intermediate_size"]: config.intermediate_size or 4 * config.hidden_size,
            self.settings["attention_dropout"][0]: config.attention_rate,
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

    conversion: ClassVar[Conversion | None] = BertConversion()
    new_head_pooler = "normed_mean"
    can_match = True  # its segments tell a pair's texts apart

    @dataclass
    class Config(TransformerConfig):
        segment_types: int = 2  # with fewer, the two texts of a pair are not told apart

        def __post_init__(self) -> None:
            super().__post_init__()
            require(self.segment_types >= 0, "encoder.segment_types cannot be negative.")

    def __init__(
        self, config: Config, spec: EncoderSpec, first_position: int = 0, table_width: int = 0
    ) -> None:
        """Its kin may number positions from another row, or have narrower embeddings."""
        super().__init__(config, spec)
        width, narrow = config.hidden_size, table_width or config.hidden_size
        self.embedding = nn.Embedding(spec.vocab_size, narrow)
        self.position_embedding = nn.Embedding(first_position + config.max_positions, narrow)
        segments = config.segment_types
        self.segment_embedding = nn.Embedding(segments, narrow) if segments else None
        for table in filter(
            None, (self.embedding, self.position_embedding, self.segment_embedding)
        ):
            nn.init.normal_(table.weight, std=0.02)
        self.embedding_norm = nn.LayerNorm(narrow, config.norm_eps)
        self.widen = linear(narrow, width) if narrow != width else nn.Identity()
        self.layers = nn.ModuleList(BertLayer(config) for _ in range(config.num_layers))
        self.pooler = linear(width, width) if config.pooler == "dense" else None
        if narrow == width:
            self._start_by_looking_at_neighbours(first_position)

    @torch.no_grad()
    def _start_by_looking_at_neighbours(self, first_position: int) -> None:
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
        for table in filter(None, (self.position_embedding, self.segment_embedding)):
            table.weight.mul_(0.1)
        positions = self.position_embedding.weight[first_position:]
        positions[:, : 2 * waves] = 0.06 * torch.cat([angles.cos(), angles.sin()], 1)
        if not self.causal:  # [CLS] sums up the text, so it starts by looking everywhere
            positions[0] = 0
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

    @torch.no_grad()
    def start_by_matching(self) -> None:
        """Aim the first layer's last head at equal tokens, and have it report their segment.

        A token whose twin is in the other text of a pair then reads half of each segment. From
        random weights, no short run finds such a head.
        """
        width, heads, segments = self.hidden_size, self.config.heads, self.segment_embedding
        size, waves = width // heads, min(width // heads, width // 4)
        if heads < 2 or self.config.segment_types < 2 or self.embedding.embedding_dim != width:
            return
        assert segments is not None
        self.embedding.weight[:, -1] = 0  # the last unit is the segment's
        segments.weight[:2, -1] = torch.tensor([-0.06, 0.06])
        layer = self.layers[0]
        queries, keys, values = layer.get_parameter("projection.weight").view(3, heads, size, width)
        reading = F.pad(nn.init.orthogonal_(torch.empty(size, width - waves - 1)), (waves, 1))
        # A token's own part is a little under half of an embedding's variance.
        queries[-1] = keys[-1] = reading * (MATCH_SCORE / (0.45 * size**0.5)) ** 0.5
        values[-1, 0] = F.one_hot(torch.tensor(width - 1), width)
        layer.get_parameter("attention_output.weight")[-2, -size] = 1

    def embed(self, tokens: Tokens, columns: Tensor) -> Tensor:
        ids, segments = (each.flatten()[tokens.real] for each in (tokens.ids, tokens.segments))
        summed = self.embedding(ids)
        if self.segment_embedding is not None:
            known = segments.clamp(max=self.config.segment_types - 1)
            summed = summed + self.segment_embedding(known)
        summed = summed + self.position_embedding(columns)
        normed = dropout(self.embedding_norm(summed), self.config.dropout, self.training)
        return self.widen(normed)  # type: ignore[no-any-return]

    def finish_pooled(self, pooled: Tensor) -> Tensor:
        return pooled if self.pooler is None else torch.tanh(self.pooler(pooled))

    def has_pre_classifier(self, task: str) -> bool:
        """For its kin: whether a head starts as their published classifiers do."""
        return head_kind(task) is HeadKind.SEQUENCE and self.config.pooler != "normed_mean"

    def head_transform(self, task: str) -> nn.Module | None:
        if head_kind(task) is not HeadKind.VOCABULARY:
            return None
        return Transform(self.hidden_size, self.embedding.embedding_dim, self.config.norm_eps)


class PreClassifier(nn.Module):
    """The dense layer with which BERT's kin start a classifier, where BERT has its pooler."""

    def __init__(self, width: int, activation: nn.Module) -> None:
        super().__init__()
        # Not `dense`, or fine-tuning would start it from a vocabulary head's layer of that name.
        self.hidden = linear(width, width)
        self.activation = activation

    def forward(self, pooled: Tensor) -> Tensor:
        return self.activation(self.hidden(pooled))  # type: ignore[no-any-return]
