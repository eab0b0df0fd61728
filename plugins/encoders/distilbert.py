"""DistilBERT (Sanh et al., 2019)."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from plait import EncoderSpec, HeadKind, encoders, require

from .bert import Bert, BertConversion, PreClassifier, heads_of

_LAYER = "transformer.layer.{}"


class DistilBertConversion(BertConversion):
    model_type = prefix = "distilbert"
    encoder_keys = {
        "embedding": "embeddings.word_embeddings",
        "position_embedding": "embeddings.position_embeddings",  # stored, even if sinusoidal
        "embedding_norm": "embeddings.LayerNorm",
        "layers.{}.projection": tuple(f"{_LAYER}.attention.{part}_lin" for part in "qkv"),
        "layers.{}.attention_output": f"{_LAYER}.attention.out_lin",
        "layers.{}.attention_norm": f"{_LAYER}.sa_layer_norm",
        "layers.{}.expand": f"{_LAYER}.ffn.lin1",
        "layers.{}.contract": f"{_LAYER}.ffn.lin2",
        "layers.{}.output_norm": f"{_LAYER}.output_layer_norm",
    }
    heads = heads_of(
        "DistilBert",
        {
            "transform.dense": "vocab_transform",
            "transform.norm": "vocab_layer_norm",
            "bias": "vocab_projector.bias",
        },
        {"transform.hidden": "pre_classifier", "output": "classifier"},
    )
    input_names = ("input_ids", "attention_mask")
    fixed = {"activation": "gelu", "tie_word_embeddings": True}
    sizes = {
        "hidden_size": "dim",
        "num_layers": "n_layers",
        "num_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "max_positions": "max_position_embeddings",
    }
    settings = {"dropout": ("dropout", 0.1), "attention_dropout": ("attention_dropout", 0.1)}
    pooler, causal_class = "cls", None
    dense, is_tanh = "head.transform.hidden", False

    def write_config(self, config: Any, spec: EncoderSpec, kind: HeadKind) -> dict[str, Any]:
        require(
            config.norm_eps == DistilBert.Config.norm_eps,
            f"transformers' distilbert has no setting for encoder.norm_eps={config.norm_eps}, so "
            "this model cannot be exported.",
        )
        return super().write_config(config, spec, kind)


@encoders.register("distilbert")
class DistilBert(Bert):
    """BERT with no segments and no pooler."""

    conversion = DistilBertConversion()
    can_match = False

    @dataclass
    class Config(Bert.Config):
        pooler: str = "cls"
        segment_types: int = 0

    def head_transform(self, task: str) -> nn.Module | None:
        if self.has_pre_classifier(task):
            return PreClassifier(self.hidden_size, nn.ReLU())
        return super().head_transform(task)
