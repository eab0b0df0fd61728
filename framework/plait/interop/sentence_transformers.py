"""The files in which a sentence-transformers folder says how its model makes a vector."""

from pathlib import Path
from typing import Any

from plait.contract.sentence_recipe import POOLINGS, SentenceRecipe
from plait.errors import listing
from plait.files import read_json, write_json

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
_DOCUMENTS = ("document", "passage", "corpus")  # the names of a document's prompt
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


def read_length(folder: Path) -> int | None:
    return _settings(folder, "sentence_bert_config.json").get("max_seq_length")


def read_recipe(folder: Path) -> SentenceRecipe | None:
    overall = _settings(folder, "config_sentence_transformers.json")
    if not (folder / "modules.json").is_file() or overall.get("model_type") == "CrossEncoder":
        return None
    first = _settings(folder, "sentence_bert_config.json")
    first.pop("max_seq_length", None)
    lowercase = first.pop("do_lower_case", False)
    modules = read_json(folder / "modules.json")
    kinds = [_kind(each["type"]) for each in modules]
    if kinds[:2] != ["Transformer", "Pooling"]:
        return SentenceRecipe(obstacle=f"the modules {listing(kinds)}")

    pooling = read_json(folder / modules[1]["path"] / "config.json")
    named = pooling.get("pooling_mode") or [_SWITCHES[key] for key in _SWITCHES if pooling.get(key)]
    poolings = (named,) if isinstance(named, str) else tuple(named) or ("mean",)
    prompts = {name: each for name, each in (overall.get("prompts") or {}).items() if each}
    obstacles = [] if kinds[2:] in ([], ["Normalize"]) else [f"the modules {listing(kinds)}"]
    obstacles += [f"the pooling {name}" for name in poolings if name not in POOLINGS]
    obstacles += [
        f"{key}={each}" for key, each in first.items() if each and each != _PLAIN.get(key)
    ]
    if prompts and not pooling.get("include_prompt", True):
        obstacles.append("a prompt that is left out of its pooling")
    return SentenceRecipe(
        poolings,
        unit_length="Normalize" in kinds,
        dimensions=overall.get("truncate_dim"),
        similarity=overall.get("similarity_fn_name") or "cosine",
        query_prefix=prompts.get("query", ""),
        document_prefix=next((prompts[name] for name in _DOCUMENTS if name in prompts), ""),
        default_prefix=prompts.get(overall.get("default_prompt_name"), ""),
        lowercase=lowercase,
        obstacle=listing(obstacles),
    )


def write_recipe(folder: Path, recipe: SentenceRecipe, hidden_size: int, length: int) -> None:
    """In the layout that every release of the library reads, and its servers too."""
    switches = {key: name in recipe.poolings for key, name in _SWITCHES.items()}
    pooling: dict[str, Any] = {"word_embedding_dimension": hidden_size}
    is_in_order = recipe.poolings == tuple(_SWITCHES[key] for key in switches if switches[key])
    pooling |= switches if is_in_order else {"pooling_mode": recipe.poolings}
    paths = {"Transformer": "", "Pooling": "1_Pooling"}
    if recipe.unit_length:
        paths["Normalize"] = "2_Normalize"
    modules = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for n, (kind, path) in enumerate(paths.items())
    ]
    prompts = {"query": recipe.query_prefix, "document": recipe.document_prefix}
    default = recipe.default_prefix
    if default is None and recipe.query_prefix == recipe.document_prefix:
        default = recipe.query_prefix
    overall = {
        "model_type": "SentenceTransformer",
        "prompts": prompts | {"default": default} if default else prompts,
        "default_prompt_name": "default" if default else None,
        "similarity_fn_name": recipe.similarity,
        "truncate_dim": recipe.dimensions,
    }
    first = {"max_seq_length": length, "do_lower_case": recipe.lowercase}
    write_json(folder / "modules.json", modules)
    write_json(folder / "1_Pooling" / "config.json", pooling)
    write_json(folder / "sentence_bert_config.json", first)
    write_json(folder / "config_sentence_transformers.json", overall)


def _kind(class_path: str) -> str:
    """The library's own modules have moved between releases. Anyone else's keep their path."""
    is_stock = class_path.startswith("sentence_transformers.")
    return class_path.rpartition(".")[2] if is_stock else class_path
