"""RoBERTa (Liu et al., 2019), and XLM-R and CamemBERT, which differ from it in name alone."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from plait import Conversion, Direction, EncoderSpec, HeadKind, Tokens, encoders, require

from .bert import Bert, BertConversion, PreClassifier, heads_of


class RobertaConversion(BertConversion):
    prefix = "roberta"
    unused = ("pooler.",)  # no pretraining task trains it, and no head reads it
    settings = BertConversion.settings | {"padding_id": ("pad_token_id", 1)}
    pooler, dense = "cls", "head.transform.hidden"

    def __init__(self, model_type: str, family: str) -> None:
        self.model_type, self.causal_class = model_type, f"{family}ForCausalLM"
        self.heads = heads_of(
            family,
            {
                "transform.dense": "lm_head.dense",
                "transform.norm": "lm_head.layer_norm",
                "bias": "lm_head.bias",
            },
            {"transform.hidden": "classifier.dense", "output": "classifier.out_proj"},
        )

    def read_config(self, theirs: dict[str, Any]) -> tuple[dict[str, Any], Direction]:
        options, direction = super().read_config(theirs)
        padding = options.get("padding_id", 1)
        require(padding is not None, "config.json needs a pad_token_id, to count positions from.")
        options["max_positions"] -= padding + 1
        return options, direction

    def write_config(self, config: Any, spec: EncoderSpec, kind: HeadKind) -> dict[str, Any]:
        padding = _padding_id(config, spec)
        return super().write_config(config, spec, kind) | {
            "pad_token_id": padding,
            "max_position_embeddings": config.max_positions + padding + 1,
        }


def _padding_id(config: "Roberta.Config", spec: EncoderSpec) -> int:
    return spec.pad_id if config.padding_id is None else config.padding_id


@encoders.register("roberta")
class Roberta(Bert):
    """BERT with positions that start after the padding's id, and one kind of segment."""

    conversion: ClassVar[Conversion | None] = RobertaConversion("roberta", "Roberta")
    can_match = False

    @dataclass
    class Config(Bert.Config):
        pooler: str = "cls"
        norm_eps: float = 1e-5
        segment_types: int = 1
        padding_id: int | None = None  # the tokenizer's, unless set

    def __init__(self, config: Config, spec: EncoderSpec) -> None:
        padding_id = _padding_id(config, spec)
        super().__init__(config, spec, first_position=padding_id + 1)
        self.padding_id = padding_id

    def embed(self, tokens: Tokens, columns: Tensor) -> Tensor:
        counted = (tokens.ids != self.padding_id).long()
        positions = counted.cumsum(1) * counted + self.padding_id
        return super().embed(tokens, positions.flatten()[tokens.real])

    def head_transform(self, task: str) -> nn.Module | None:
        if self.has_pre_classifier(task):
            return PreClassifier(self.hidden_size, nn.Tanh())
        return super().head_transform(task)


@encoders.register("xlm_roberta")
class XlmRoberta(Roberta):
    """RoBERTa, imported and exported as XLM-R."""

    conversion = RobertaConversion("xlm-roberta", "XLMRoberta")


@encoders.register("camembert")
class Camembert(Roberta):
    """RoBERTa, imported and exported as CamemBERT."""

    conversion = RobertaConversion("camembert", "Camembert")
