"""The optional library `transformers`: its configs and its tokenizers."""

import difflib
import importlib
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from plait import PlaitError, require

# What a config says of its files, its head or its last run, and not of the encoder. The choice of
# an attention kernel goes too, since it can name code to fetch from the hub.
_NOT_SETTINGS = {
    *("model_type", "architectures", "transformers_version", "dtype", "torch_dtype", "vocab_size"),
    *("id2label", "label2id", "num_labels", "problem_type", "finetuning_task", "tokenizer_class"),
    *("return_dict", "output_attentions", "output_hidden_states", "gradient_checkpointing"),
    *("sentence_transformers", "sbert_ce_default_activation_function", "transformers_weights"),
    *("attn_implementation", "experts_implementation", "auto_map", "name_or_path"),
}
_TOKEN_KEYS = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")


def library(need: str = "This") -> Any:
    try:
        import transformers
    except ImportError:
        raise PlaitError(
            f"{need} needs the library transformers. Install Plait's extra for it: "
            "pip install '.[transformers]' in Plait's folder, or pip install 'transformers>=5,<6' "
            "sentencepiece protobuf."
        ) from None
    return transformers


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Silence the library, whose reports Plait gives itself, and turn its errors into refusals.

    Where `trust_remote_code` does not reach, it would ask whether to run a repository's code. With
    no time for an answer, it refuses.
    """
    logging, remote = (
        library().logging,
        importlib.import_module("transformers.dynamic_module_utils"),
    )
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    seconds, remote.TIME_OUT_REMOTE_CODE = remote.TIME_OUT_REMOTE_CODE, 0  # type: ignore[attr-defined]
    try:
        yield
    except PlaitError:
        raise
    except Exception as error:  # it raises every kind for a file that does not suit
        cause = " ".join(str(error).split())[:300]
        raise PlaitError(
            f"transformers could not {what} ({type(error).__name__}: {cause})."
        ) from None
    finally:
        remote.TIME_OUT_REMOTE_CODE = seconds  # type: ignore[attr-defined]
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def config_class(model_type: str) -> Any:
    transformers = library(f"The model_type {model_type}")
    if model_type not in transformers.CONFIG_MAPPING:
        near = difflib.get_close_matches(model_type, transformers.CONFIG_MAPPING.keys(), 1, 0.85)
        raise PlaitError(
            f"Neither Plait nor transformers {transformers.__version__} knows the model_type "
            f"{model_type}. " + (f"Did you mean {near[0]}?" if near else "A newer one may.")
        )
    found = transformers.CONFIG_MAPPING[model_type]
    if found not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        require(
            found not in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
            f"{model_type} is an encoder-decoder model. Plait loads encoders.",
        )
        require(
            found not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING,
            f"{model_type} is a decoder-only model. Plait loads encoders.",
        )
    require(
        found in transformers.MODEL_FOR_MASKED_LM_MAPPING
        # One with parts of its own, or with no single width, reads pictures too.
        and not found.sub_configs
        and hasattr(found(), "hidden_size"),
        f"{model_type} is of another kind. Plait loads encoders of text alone.",
    )
    require(
        isinstance(transformers.MODEL_MAPPING[found], type),
        f"transformers has several encoders for {model_type}, and Plait loads none of them.",
    )
    return found


def require_known_settings(model_type: str, keys: Iterable[str]) -> None:
    """Their configs take any key. Some that a model reads are named only in its code."""
    kind = config_class(model_type)
    known = [*settings_in(kind().to_dict()), *kind.attribute_map]
    source = inspect.getsource(sys.modules[library().MODEL_MAPPING[kind].__module__])
    known += re.findall(r"""getattr\([\w.]*config, ["'](\w+)""", source)
    for key in keys:
        near = difflib.get_close_matches(key, set(known), 1)
        advice = f"Did you mean {near[0]}?" if near else f"See transformers' {kind.__name__}."
        require(key in known, f"There is no key encoder.settings.{key}. {advice}")


def settings_in(values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in values.items()
        if key not in _NOT_SETTINGS and not key.startswith(("_", "plait_"))
    }


def their_config(model_type: str, settings: dict[str, Any], vocab_size: int) -> Any:
    kind = config_class(model_type)
    with refusing(f"read the settings of this {model_type} model"):
        config = kind(**settings_in(settings), vocab_size=vocab_size)
    for key in ("is_encoder_decoder", "is_decoder", "causal", "add_cross_attention"):
        require(
            not getattr(config, key, False),
            f"This {model_type} model has {key}=True. Plait loads it only as a plain encoder.",
        )
    # Older releases had these for most models. Today's would pass over them without a word.
    positions = settings.get("position_embedding_type")
    require(
        positions in (None, "absolute") or hasattr(kind(), "position_embedding_type"),
        f"config.json has position_embedding_type={positions}, which transformers' {model_type} "
        "does not implement.",
    )
    return config


def convert_tokenizer(folder: Path, class_name: str | None) -> tuple[str, dict[str, Any]]:
    transformers = library("Converting it")
    in_python = "It cuts text in Python, which no tokenizer.json reproduces."
    with refusing("load the tokenizer"):
        if class_name:  # before it asks for a word segmenter that would not help
            stated = getattr(transformers, class_name, None)
            stated = stated or getattr(transformers, class_name.removesuffix("Fast"))
            require(issubclass(stated, transformers.TokenizersBackend), in_python)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        require(isinstance(tokenizer, transformers.TokenizersBackend), in_python)
    with refusing("save the tokenizer as a tokenizer.json"):
        definition = tokenizer.backend_tokenizer.to_str()
    settings = {key: getattr(tokenizer, key) for key in _TOKEN_KEYS}
    return definition, settings | {"model_input_names": tokenizer.model_input_names}
