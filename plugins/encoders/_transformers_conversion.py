"""Import and export for a model of `transformers`, whose tables are read off the model itself."""

import functools
import inspect
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from plait import Conversion, Direction, EncoderSpec, HeadKind, require

from ._transformers_heads import AUTO_CLASSES, their_head
from ._transformers_library import convert_tokenizer, library, refusing, settings_in, their_config


def is_dropout(key: str, value: Any) -> bool:
    return "dropout" in key and type(value) in (int, float)


def takes_segments(model: Any) -> bool:
    return (
        "token_type_ids" in inspect.signature(model.forward).parameters
        and getattr(model.config, "type_vocab_size", 0) > 1
    )


def pooler_option(config: Any, wanted: bool) -> dict[str, bool]:
    """The keyword that gives their bare encoder a dense pooler or none, if it takes one."""
    parameters = inspect.signature(library().MODEL_MAPPING[type(config)]).parameters
    return {"add_pooling_layer": wanted} if "add_pooling_layer" in parameters else {}


class AnyModel(Conversion):
    """Before a model is named. `suited_to` gives the conversion that does the work."""

    model_type = "*"
    converts_tokenizer = True

    def suited_to(self, theirs: dict[str, Any]) -> Conversion:
        size = theirs.get("vocab_size", 1)
        return OneModel(their_config(theirs["model_type"], theirs, size), theirs)

    def read_tokenizer(self, folder: Path, class_name: str | None) -> tuple[str, dict[str, Any]]:
        return convert_tokenizer(folder, class_name)

    def read_config(self, theirs: dict[str, Any]) -> tuple[dict[str, Any], Direction]:
        return self.suited_to(theirs).read_config(theirs)

    def write_config(self, config: Any, spec: EncoderSpec, kind: HeadKind) -> dict[str, Any]:
        raise TypeError("An encoder's own `conversion` writes its config, and not its class's.")


class OneModel(AnyModel):
    optional = ("encoder.model.pooler.", "head.next_sentence.")
    unused = ("pooler.",)

    def __init__(self, config: Any, published: dict[str, Any]) -> None:
        self.config, self.model_type = config, config.model_type
        self.architectures = published.get("architectures") or []
        self.labels = len(published.get("id2label") or ()) or published.get("num_labels", 2)
        activations = library().activations.ACT2CLS
        for key, value in config.to_dict().items():
            is_activation = key.endswith(("_act", "activation")) and isinstance(value, str)
            require(
                not is_activation or value in activations,
                f"config.json has {key}={value}, which transformers does not implement.",
            )
        with refusing(f"build this {self.model_type} model"), torch.device("meta"):
            self.outline = library().AutoModel.from_config(config, **pooler_option(config, True))
        self.prefix = self.outline.base_model_prefix
        self.encoder_keys = {f"model.{name}": name for name in self.outline.state_dict()}
        if takes_segments(self.outline):
            self.input_names = ("input_ids", "token_type_ids", "attention_mask")
        with refusing(f"build this {self.model_type} model"):
            found = {kind: their_head(config, kind) for kind in AUTO_CLASSES}
        self.heads = {kind: (head.class_name, head.keys) for kind, head in found.items() if head}
        self.pooler = head.pooler if (head := found[HeadKind.SEQUENCE]) else None

    def read_config(self, theirs: dict[str, Any]) -> tuple[dict[str, Any], Direction]:
        config, settings = self.config, settings_in(self.config.to_dict())
        rates = [value for key, value in settings.items() if is_dropout(key, value)]
        # RoBERTa's kin count their positions from the row after the padding's.
        table = getattr(getattr(self.outline, "embeddings", None), "position_embeddings", None)
        padding = getattr(table, "padding_idx", None)
        return {
            "model_type": self.model_type,
            "hidden_size": config.hidden_size,
            "num_layers": config.num_hidden_layers,
            "max_positions": theirs["max_position_embeddings"]
            - (0 if padding is None else padding + 1),
            "dropout": max(rates, default=0.0),
            "pooler": self.pooler or "cls",
            "published": settings,
        }, Direction.BIDIRECTIONAL

    @functools.cached_property
    def _claimed_kind(self) -> HeadKind | None:
        """A checkpoint that names no head of ours may still hold the one of its pretraining."""
        named = (kind for kind, (name, _) in self.heads.items() if name in self.architectures)
        return next(named, HeadKind.VOCABULARY if HeadKind.VOCABULARY in self.heads else None)

    def read_head(self, theirs: dict[str, Any], keys: set[str]) -> HeadKind | None:
        kind = self._claimed_kind
        return kind if kind and keys.issuperset(self.heads[kind][1].values()) else None

    def read_weights(self, folder: Path) -> dict[str, Tensor]:
        """transformers renames some tensors as it loads them, so it does the reading."""
        tensors: dict[str, Tensor] = {}
        if kind := self._claimed_kind:
            found, _ = self._load(AUTO_CLASSES[kind], folder)
            tensors = {str(key): found[key] for key in self.heads[kind][1].values() if key in found}
            del found
        # Apart, since a head's model may leave the pooler out.
        own, unexpected = self._load("AutoModel", folder, **pooler_option(self.config, True))
        parts = tuple(f"{name}." for name, _ in self.outline.named_children())
        for key in (each.removeprefix(f"{self.prefix}.") for each in unexpected):
            # These are for the core to refuse by name. mDeBERTa's `_weight` is only a spare copy.
            if key.startswith(parts) and key not in own and not key.endswith("._weight"):
                own[key] = torch.empty(0)
        return tensors | {f"{self.prefix}.{key}": each for key, each in own.items()}

    def _load(
        self, auto_class: str, folder: Path, **options: bool
    ) -> tuple[dict[str, Tensor], set[str]]:
        """The tensors that the files hold for that class, and the names of their others."""
        self.config.num_labels = self.labels
        with refusing(f"read the weights in {folder}"):
            model, report = getattr(library(), auto_class).from_pretrained(
                folder,
                config=self.config,
                dtype=torch.float32,
                trust_remote_code=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **options,
            )
        with refusing(f"run this {self.model_type} model on tokens alone"), torch.no_grad():
            model.base_model(input_ids=torch.arange(8)[None] % self.config.vocab_size)
        found = {
            key: n for key, n in model.state_dict().items() if key not in report["missing_keys"]
        }
        for key, shape, _ in report["mismatched_keys"]:
            found[key] = torch.empty(shape)
        return found, set(report["unexpected_keys"])

    def write_config(self, config: Any, spec: EncoderSpec, kind: HeadKind) -> dict[str, Any]:
        require(
            kind is not HeadKind.SEQUENCE or config.pooler in (None, self.pooler),
            f"transformers' {self.model_type} classifies as encoder.pooler={self.pooler} does, and "
            f"this model has encoder.pooler={config.pooler}. It cannot be exported.",
        )
        return settings_in(self.config.to_dict()) | {"vocab_size": spec.vocab_size}
