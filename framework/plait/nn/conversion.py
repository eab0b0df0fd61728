"""What all of transformers' encoder checkpoints have in common."""

from typing import Any

from plait.contract.conversion import Conversion
from plait.contract.encoder_spec import EncoderSpec
from plait.contract.head_kind import HeadKind
from plait.errors import require
from plait.nn.transformer import TransformerConfig

SIZES = {
    "hidden_size": "hidden_size",
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "intermediate_size": "intermediate_size",
    "max_positions": "max_position_embeddings",
}


class TransformerConversion(Conversion):
    fixed: dict[str, Any]  # their settings of which we implement one value, their default
    sizes = SIZES  # our options, and their names for them

    def read_sizes(self, theirs: dict[str, Any]) -> dict[str, Any]:
        for key, value in self.fixed.items():
            require(
                theirs.get(key) in (None, value),
                f"config.json has {key}={theirs.get(key)}, and Plait's {self.model_type} "
                f"implements {key}={value} only.",
            )
        return {ours: theirs[key] for ours, key in self.sizes.items()}

    def read_head(self, theirs: dict[str, Any], keys: set[str]) -> HeadKind | None:
        architecture = "".join(theirs.get("architectures") or [])
        for kind, (name, table) in self.heads.items():
            # Several kinds call their tensors the same, so the class has to tell them apart.
            has_tensors = f"{table.get('output')}.weight" in keys
            if has_tensors and architecture.endswith(name[name.index("For") :]):
                return kind
        _, vocabulary = self.heads.get(HeadKind.VOCABULARY, ("", {}))
        return HeadKind.VOCABULARY if vocabulary.get("bias") in keys else None

    def write_common(self, config: TransformerConfig, spec: EncoderSpec) -> dict[str, Any]:
        theirs = self.fixed | {key: getattr(config, ours) for ours, key in self.sizes.items()}
        theirs |= {self.sizes["num_heads"]: config.heads}
        return theirs | {"vocab_size": spec.vocab_size, "pad_token_id": spec.pad_id}
