"""ELECTRA's generator and discriminator (Clark et al., 2020)."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from plait import EncoderSpec, HeadKind, encoders, require_positive

from .bert import Bert, BertConversion, PreClassifier, heads_of


class ElectraConversion(BertConversion):
    model_type = prefix = "electra"
    encoder_keys = BertConversion.encoder_keys | {"widen": "embeddings_project"}
    heads = heads_of(
        "Electra",
        {
            "transform.dense": "generator_predictions.dense",
            "transform.norm": "generator_predictions.LayerNorm",
            "bias": "generator_lm_head.bias",
        },
        {"transform.hidden": "classifier.dense", "output": "classifier.out_proj"},
    )
    # A checkpoint may hold a projection that is never called, since its widths are equal.
    unused = ("embeddings_project.",)
    settings = BertConversion.settings | {"embedding_size": ("embedding_size", 128)}
    pooler, causal_class = "cls", "ElectraForCausalLM"
    dense, is_tanh = "head.transform.hidden", False

    def write_config(self, config: Any, spec: EncoderSpec, kind: HeadKind) -> dict[str, Any]:
        width = config.embedding_size or config.hidden_size
        return super().write_config(config, spec, kind) | {"embedding_size": width}


@encoders.register("electra")
class Electra(Bert):
    """BERT with embeddings of a width of their own, and no pooler."""

    conversion = ElectraConversion()

    @dataclass
    class Config(Bert.Config):
        pooler: str = "cls"
        embedding_size: int | None = None  # `hidden_size`, unless set

        def __post_init__(self) -> None:
            super().__post_init__()
            require_positive("encoder.", self, "embedding_size")

    def __init__(self, config: Config, spec: EncoderSpec) -> None:
        super().__init__(config, spec, table_width=config.embedding_size or 0)

    def head_transform(self, task: str) -> nn.Module | None:
        if self.has_pre_classifier(task):
            return PreClassifier(self.hidden_size, nn.GELU())
        return super().head_transform(task)
