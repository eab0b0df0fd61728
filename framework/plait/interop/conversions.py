"""Which conversion a Hugging Face model takes, and what it calls each of our tensors."""

import re
from typing import Any

from plait.contract.conversion import Conversion, KeyTable
from plait.contract.head_kind import HeadKind
from plait.contract.registry import encoders
from plait.errors import listing, require

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
# In an exported config.json. The last holds the options that `to_theirs` had to change.
PAIRS_MARK, HEAD_MARK, WINDOWS_MARK = "plait_takes_pairs", "plait_head", "plait_windows"
OPTIONS_MARK = "plait_encoder"
_DECODER = re.compile(r"ForCausalLM|(?<!With)LMHeadModel")  # XLM, an encoder, is WithLMHeadModel


def checked(conversion: Conversion) -> Conversion:
    require(
        all(isinstance(kind, HeadKind) for kind in conversion.heads),
        f"{type(conversion).__name__}.heads must be keyed by HeadKind, not by "
        f"{listing(conversion.heads)}. Plait's changelog gives the steps.",
    )
    return conversion


def encoder_for(theirs: dict[str, Any], source: str) -> tuple[str, Conversion]:
    """The encoder that takes the model with this config.json, and its conversion."""
    known = {
        each.conversion.model_type: each for each in encoders.usable()[::-1] if each.conversion
    }
    kind = theirs.get("model_type", "bert")  # Google's first configs had no such key
    require(
        "auto_map" not in theirs,
        f"{source} brings code of its own (auto_map in config.json), which Plait never runs.",
    )
    require(
        not theirs.get("is_encoder_decoder"),
        f"{source} is an encoder-decoder model ({kind}). Plait loads encoders.",
    )
    require(
        kind in known or not _DECODER.search(" ".join(theirs.get("architectures") or [])),
        f"{source} is a decoder-only model ({kind}). Plait loads encoders.",
    )
    for key in ("quantization_config", "pruned_heads"):
        require(
            not theirs.get(key),
            f"{source}: config.json has {key}, which Plait does not implement. Name the model "
            "that it was made from.",
        )
    plugin = known.get(kind) or known.get("*")
    require(plugin, f"{source} is a {kind} model. Plait loads {listing(sorted(known))}.")
    assert plugin
    # A subclass inherits the hook, but the checkpoint belongs to the class that wrote it.
    owner: Any = next(each for each in plugin.__mro__ if "conversion" in vars(each))
    return owner.name, checked(owner.conversion.suited_to(theirs))


def their_names(key: str, conversion: Conversion, kind: HeadKind | None) -> tuple[str, ...]:
    """The names of the tensors that make up one of ours. Empty if they have no such thing."""
    part, _, name = key.partition(".")
    table: KeyTable = conversion.encoder_keys
    prefix = f"{conversion.prefix}."
    if kind and part == "head":
        table, prefix = conversion.heads[kind][1], ""
    for ours, theirs in table.items():
        pattern = re.escape(ours).replace(r"\{\}", r"(\d+)")
        if name.startswith(ours.partition("{")[0]) and (
            found := re.fullmatch(rf"{pattern}(\.weight|\.bias|)", name)
        ):
            *layer, ending = found.groups()
            names = (theirs,) if isinstance(theirs, str) else theirs
            return tuple(prefix + each.format(*layer) + ending for each in names)
    return ()
