"""What a sentence-transformers folder says of its model."""

from pathlib import Path
from typing import Any

from plait.errors import listing
from plait.files import read_json
from plait.model.sentence_recipe import POOLINGS, SentenceRecipe

RECIPE_FILES = [
    *("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"),
    "*Pooling*/config.json",
]
# Older folders have a switch for each, and join the results in this order.
_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
# The settings of the first module that leave it a plain encoder of text.
_PLAIN = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}


def _settings(folder: Path, name: str) -> dict[str, Any]:
    return dict(read_json(folder / name)) if (folder / name).is_file() else {}


def is_cross_encoder(folder: Path, theirs: dict[str, Any]) -> bool:
    """Whether sentence-transformers saved this model as one that scores pairs."""
    older = {"sbert_ce_default_activation_function", "sentence_transformers"} & set(theirs)
    kind = _settings(folder, "config_sentence_transformers.json").get("model_type")
    return kind == "CrossEncoder" or (bool(older) and kind is None)


def read_recipe(folder: Path) -> SentenceRecipe | None:
    overall = _settings(folder, "config_sentence_transformers.json")
    if not (folder / "modules.json").is_file() or overall.get("model_type") == "CrossEncoder":
        return None
    first = _settings(folder, "sentence_bert_config.json")
    length, lowercase = first.pop("max_seq_length", None), first.pop("do_lower_case", False)
    modules = read_json(folder / "modules.json")
    kinds = [_kind(each["type"]) for each in modules]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        return SentenceRecipe(max_length=length, obstacle=f"the modules {listing(kinds)}")

    pooling = read_json(folder / modules[1]["path"] / "config.json")
    named = pooling.get("pooling_mode") or [_SWITCHES[key] for key in _SWITCHES if pooling.get(key)]
    poolings = (named,) if isinstance(named, str) else tuple(named) or ("mean",)
    prompt = (overall.get("prompts") or {}).get(overall.get("default_prompt_name")) or ""
    obstacles = [f"the pooling {name}" for name in poolings if name not in POOLINGS]
    obstacles += [
        f"{key}={each}" for key, each in first.items() if each and each != _PLAIN.get(key)
    ]
    if prompt and not pooling.get("include_prompt", True):
        obstacles.append("a prompt that is left out of its pooling")
    return SentenceRecipe(
        poolings,
        unit_length="Normalize" in kinds,
        dimensions=overall.get("truncate_dim"),
        prompt=prompt,
        lowercase=lowercase,
        max_length=length,
        obstacle=listing(obstacles),
    )


def _kind(class_path: str) -> str:
    """The library's own modules have moved between releases. Anyone else's keep their path."""
    is_stock = class_path.startswith("sentence_transformers.")
    return class_path.rpartition(".")[2] if is_stock else class_path
