"""MPNet (Song et al., 2020)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from plait import EncoderSpec, HeadKind, encoders, require

from .bert import BertConversion
from .roberta import Roberta, RobertaConversion

BUCKETS = 32  # of distances: half for keys before the query, and half for those after it
FARTHEST = 128  # from here on, all distances share a bucket
PADDING_ID = 1  # in transformers, whatever the config says
_ATTENTION = "encoder.layer.{}.attention"


class MPNetConversion(RobertaConversion):
    prefix = "mpnet"
    encoder_keys = {
        key: names
        for key, names in BertConversion.encoder_keys.items()
        if key != "segment_embedding"
    } | {
        "distance_embedding": "encoder.relative_attention_bias",
        "layers.{}.projection": tuple(f"{_ATTENTION}.attn.{part}" for part in "qkv"),
        "layers.{}.attention_output": f"{_ATTENTION}.attn.o",
        "layers.{}.attention_norm": f"{_ATTENTION}.LayerNorm",
    }
    input_names = ("input_ids", "attention_mask")
    fixed = {
        "hidden_act": "gelu",
        "relative_attention_num_buckets": BUCKETS,
        "tie_word_embeddings": True,
    }
    settings = {
        key: BertConversion.settings[key] for key in ("dropout", "attention_dropout", "norm_eps")
    }

    def __init__(self) -> None:
        super().__init__("mpnet", "MPNet")
        self.causal_class = None

    def write_config(self, config: Any, spec: EncoderSpec, kind: HeadKind) -> dict[str, Any]:
        require(
            config.padding_id == PADDING_ID,
            f"transformers' mpnet needs encoder.padding_id={PADDING_ID}, so this model cannot be "
            "exported.",
        )
        return super().write_config(config, spec, kind)


def _buckets(time: int, device: torch.device) -> Tensor:
    """(queries, keys). Short distances have a bucket each, and longer ones share on a log scale."""
    columns = torch.arange(time, device=device)
    ahead = columns - columns[:, None]
    distance, side, exact = ahead.abs(), BUCKETS // 2, BUCKETS // 4
    share = (distance.clamp(min=exact) / exact).log() / math.log(FARTHEST / exact)
    shared = (exact + (share * (side - exact)).long()).clamp(max=side - 1)
    return torch.where(distance < exact, distance, shared) + side * (ahead > 0)


@encoders.register("mpnet")
class MPNet(Roberta):
    """RoBERTa with no segments, and a learned bias on attention for each distance."""

    conversion = MPNetConversion()

    @dataclass
    class Config(Roberta.Config):
        segment_types: int = 0
        padding_id: int | None = PADDING_ID

    def __init__(self, config: Config, spec: EncoderSpec) -> None:
        super().__init__(config, spec)
        self.distance_embedding = nn.Embedding(BUCKETS, config.heads)
        nn.init.zeros_(self.distance_embedding.weight)

    def score_bias(self, time: int) -> Tensor:
        buckets = _buckets(time, self.distance_embedding.weight.device)
        bias: Tensor = self.distance_embedding(buckets)  # (queries, keys, heads)
        return bias.permute(2, 0, 1).contiguous()
