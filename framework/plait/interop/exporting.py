"""Writing a model as a Hugging Face folder."""

from pathlib import Path
from typing import Any

from torch import Tensor

from plait.console import say
from plait.contract.conversion import Conversion, Weights
from plait.contract.head_kind import HeadKind
from plait.contract.registry import encoders
from plait.contract.sentence_recipe import SentenceRecipe
from plait.errors import PlaitError, require
from plait.files import new_folder, require_new_folder, write_json, write_text
from plait.interop.conversions import (
    HEAD_MARK,
    OPTIONS_MARK,
    PAIRS_MARK,
    WEIGHT_FILES,
    WINDOWS_MARK,
    checked,
    their_names,
)
from plait.interop.sentence_transformers import write_recipe
from plait.model.model import Model
from plait.model.weights import write_tensors
from plait.tokenization.loading import ROLES

FORMATS = ("transformers", "sentence_transformers")


def _their_config(
    model: Model, encoder: dict[str, Any], conversion: Conversion, kind: HeadKind
) -> dict[str, Any]:
    blueprint, tokenizer = model.blueprint, model.blueprint.tokenizer
    _, options = encoders.configure(encoder)
    theirs: dict[str, Any] = {"model_type": conversion.model_type}
    if kind is not HeadKind.VECTOR:
        theirs["architectures"] = [conversion.heads[kind][0]]
    elif conversion.heads:  # each class with a head is named after the bare one
        name, _ = next(iter(conversion.heads.values()))
        theirs["architectures"] = [f"{name.rpartition('For')[0]}Model"]
    theirs |= conversion.write_config(options, blueprint.encoder_spec, kind)
    theirs |= {f"{key}_token_id": tokenizer.start_id for key in ("bos", "cls")}
    theirs |= {f"{key}_token_id": tokenizer.end_id for key in ("eos", "sep")}
    return theirs if kind is HeadKind.VECTOR else theirs | _about_head(model, encoder)


def _about_head(model: Model, encoder: dict[str, Any]) -> dict[str, Any]:
    blueprint, task, theirs = model.blueprint, model.task, dict[str, Any]()
    if blueprint.labels:
        theirs["id2label"] = dict(enumerate(blueprint.labels))
        theirs["label2id"] = {label: number for number, label in enumerate(blueprint.labels)}
    if model.takes_pairs is not None:
        theirs[PAIRS_MARK] = model.takes_pairs
    if blueprint.windows:
        theirs[WINDOWS_MARK] = True
    if changed := {key: n for key, n in blueprint.encoder.items() if n != encoder[key]}:
        theirs[OPTIONS_MARK] = changed
    if names := task.exported_buffers:
        theirs[HEAD_MARK] = {name: model.head.get_buffer(name).tolist() for name in names}
    return theirs | task.exported_config()


def _input_names(theirs: dict[str, Any], conversion: Conversion) -> list[str]:
    """transformers fails on a second segment for which the model has no vector."""
    has_segments = theirs.get("type_vocab_size", 2) > 1
    return [name for name in conversion.input_names if has_segments or name != "token_type_ids"]


def _kind_to_export(model: Model, form: str | None) -> HeadKind | None:
    """sentence-transformers takes a model of pairs whole, and of any other the encoder alone."""
    is_cross_encoder = model.head_kind is HeadKind.SEQUENCE and model.takes_pairs
    if form != "sentence_transformers" or is_cross_encoder:
        return model.head_kind
    if model.head_kind is not HeadKind.VECTOR:
        say(f"The {model.task.name} head is left out. A text's vector is the mean of its outputs.")
    return HeadKind.VECTOR


def _weights(model: Model, conversion: Conversion, kind: HeadKind) -> Weights:
    buffers = dict(model.encoder.named_buffers(prefix="encoder"))
    named = {key for key in buffers if their_names(key, conversion, kind)}
    named |= dict(model.encoder.named_parameters(prefix="encoder")).keys()
    ours = {
        key: n for key, n in model.encoder.state_dict(prefix="encoder.").items() if key in named
    }
    if kind is not HeadKind.VECTOR:
        ours |= {f"head.{key}": each for key, each in model.task.exported(model.head).items()}
    return conversion.to_theirs(Weights(model.blueprint.encoder, ours), kind)


def export_model(model: Model, target: Path, form: str | None, card: str) -> None:
    """`form` is one of FORMATS. Unless given, an embedding model takes the second."""
    blueprint, conversion = model.blueprint, model.encoder.conversion
    require(blueprint.task, "This model has no head, and is a Hugging Face model already.")
    kind = _kind_to_export(model, form)
    if not conversion or not kind or kind not in (*checked(conversion).heads, HeadKind.VECTOR):
        obstacle = (
            f"the {model.task.name} head" if conversion else f"the encoder {model.encoder.name}"
        )
        raise PlaitError(
            f"transformers has no architecture identical to {obstacle}, so this model cannot be "
            "exported. Use it through plait predict, plait encode or plait.load."
        )
    require_new_folder(target)
    weights = _weights(model, conversion, kind)
    theirs, tokenizer = _their_config(model, weights.options, conversion, kind), blueprint.tokenizer
    tensors: dict[str, Tensor] = {}
    for key, tensor in weights.tensors.items():
        if not (key in blueprint.untrained and key.startswith(conversion.optional)):
            names = their_names(key, conversion, kind)
            require(names, f"transformers has no place for {key}, so this cannot be exported.")
            tensors |= dict(zip(names, tensor.chunk(len(names)), strict=True))
    if kind is HeadKind.VECTOR:
        tensors = {key.removeprefix(f"{conversion.prefix}."): n for key, n in tensors.items()}
    settings = {ROLES[role]: token for role, token in vars(tokenizer.special).items()} | {
        # Their BertTokenizer would rebuild the pipeline with settings of its own.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": blueprint.max_length,
        "model_input_names": _input_names(theirs, conversion),
    }
    with new_folder(target.resolve()) as folder:
        write_text(folder / "README.md", card)
        write_json(folder / "config.json", theirs)
        write_json(folder / "tokenizer_config.json", settings)
        write_text(folder / "tokenizer.json", tokenizer.definition)
        write_tensors(folder / WEIGHT_FILES[0], tensors, {"format": "pt"})
        if kind is HeadKind.VECTOR and form != "transformers":
            recipe = model.recipe or SentenceRecipe()
            write_recipe(folder, recipe, model.encoder.hidden_size, blueprint.max_length)
