"""What all of transformers' encoder checkpoints have in common."""

from typing import Any

from plait.contract.conversion import Conversion
from plait.contract.encoder_spec import EncoderSpec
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

    def read_sizes(self, theirs: dict[str, Any]) -> dict[str, Any]:
        for key, value in self.fixed.items():
            require(
                theirs.get(key) in (None, value),
                f"config.json has {key}={theirs.get(key)}, and Plait's {self.model_type} "
                f"implements {key}={value} only.",
            )
        return {ours: theirs[key] for ours, key in SIZES.items()}

    def read_task(self, theirs: dict[str, Any], keys: set[str]) -> tuple[str | None, list[str]]:
        names = theirs.get("id2label") or {
            n: f"LABEL_{n}" for n in range(theirs.get("num_labels", 2))
        }
        labels = [str(names[key]) for key in sorted(names, key=int)]
        architecture = "".join(theirs.get("architectures") or [])
        if "classifier.weight" in keys and architecture.endswith("ForTokenClassification"):
            return "token_classification", labels
        if "classifier.weight" in keys and architecture.endswith("ForSequenceClassification"):
            if len(labels) == 1:
                return "regression", []
            # Several labels at once, or several numbers, are not one choice among classes.
            single = theirs.get("problem_type") in (None, "single_label_classification")
            return ("classification", labels) if single else (None, [])
        if self.heads["mlm"][1]["bias"] in keys:
            return "lm" if theirs.get("is_decoder") else "mlm", []
        return None, []

    def write_common(
        self, config: TransformerConfig, spec: EncoderSpec, task: str, labels: tuple[str, ...]
    ) -> dict[str, Any]:
        theirs = self.fixed | {key: getattr(config, ours) for ours, key in SIZES.items()}
        theirs |= {"num_attention_heads": config.heads}
        theirs |= {"vocab_size": spec.vocab_size, "pad_token_id": spec.pad_id}
        if task == "regression":
            theirs["problem_type"], labels = "regression", ("value",)
        if labels:
            theirs["id2label"] = dict(enumerate(labels))
            theirs["label2id"] = {label: number for number, label in enumerate(labels)}
        return theirs
