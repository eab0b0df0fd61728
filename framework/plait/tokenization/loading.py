"""Reading a tokenizer that Plait or `transformers` saved."""

from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

import tokenizers

from plait.contract.framing import Framing
from plait.contract.registry import general_conversion
from plait.contract.tokenizer import SpecialTokens, Tokenizer
from plait.errors import PlaitError, require
from plait.files import read_json
from plait.tokenization.adding import add_published, spelling, with_plain_marks
from plait.tokenization.families import ANGLED, Family, Settings, family_of
from plait.tokenization.learning import finish, mark_special

# Each role's key in tokenizer_config.json.
ROLES = {
    "pad": "pad_token",
    "unknown": "unk_token",
    "start": "cls_token",
    "end": "sep_token",
    "mask": "mask_token",
}
VOCABULARY_FILES = (
    *("tokenizer.json", "vocab.txt", "vocab.json", "spm.model", "spiece.model"),
    *("sentencepiece.model", "sentencepiece.bpe.model", "tokenizer.model"),
)
SETTINGS_FILES = ("special_tokens_map.json", "tokenizer_config.json")
GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")


def load_tokenizer(path: Path, extend: bool = False, convert: bool = False) -> Tokenizer:
    """Load a tokenizer.json or vocab.txt, or the tokenizer in a folder.

    With `extend`, special tokens that it lacks are added, which suits new weights only. With
    `convert`, it is left to the plugin that takes any model, as is one that Plait cannot rebuild.
    """
    folder = path if path.is_dir() else path.parent
    if path.is_dir():
        found = [path / name for name in VOCABULARY_FILES if (path / name).is_file()]
        require(found, f"{path} holds neither tokenizer.json nor vocab.txt. Add the model's own.")
        path = found[0]
    settings = _read_settings(path)
    backend, family = (None, None) if convert else _rebuild(path, settings, extend)
    if backend is None:
        backend, settings = _convert(path, settings)
    else:
        add_published(backend, folder, settings)
    special = _special_tokens(settings, family, backend)
    missing = [token for token in astuple(special) if backend.token_to_id(token) is None]
    require(extend or not missing, f"{path} lacks {', '.join(missing)}, which the model needs.")
    backend.add_special_tokens(missing)
    if family:
        family.configure(backend, settings, special)
    mark_special(backend, special)
    if extend:
        return finish(backend, special)
    if "token_type_ids" not in settings.get("model_input_names", ["token_type_ids"]):
        _drop_segments(backend)
    return Tokenizer(with_plain_marks(backend.to_str(), special), special)


def read_backend(path: Path) -> Any:
    return _reading(path, lambda: tokenizers.Tokenizer.from_file(str(path)))


def _reading(path: Path, read: Callable[[], Any]) -> Any:
    try:
        return read()
    except Exception as error:  # the library raises nothing narrower
        raise PlaitError(f"{path} could not be read as a tokenizer: {error}.") from None


def _read_settings(path: Path) -> Settings:
    folder = path.parent
    model = read_json(folder / "config.json") if (folder / "config.json").is_file() else {}
    if not (isinstance(model, dict) and model.keys() & {"model_type", "vocab_size"}):
        model = {}  # a user's own file of that name
    settings: Settings = {}
    for name in SETTINGS_FILES:
        settings |= read_json(folder / name) if (folder / name).is_file() else {}
    require(
        not settings.get("auto_map"),
        f"The tokenizer in {folder} brings code of its own (auto_map in tokenizer_config.json), "
        "which Plait never runs.",
    )
    stated = settings.get("tokenizer_class") or model.get("tokenizer_class")
    # Google's first configs name no type, and a vocab.txt alone is BERT's too.
    kind = model.get("model_type", "bert" if model or path.suffix == ".txt" else "")
    return settings | {"tokenizer_class": stated, "model_type": kind}


def _rebuild(path: Path, settings: Settings, extend: bool) -> tuple[Any, Family | None]:
    """The backend, if Plait knows how to make it, and the family whose settings apply to it."""
    stated = settings["tokenizer_class"]
    family = family_of(stated or settings["model_type"])
    if path.suffix == ".json" and path.name != "vocab.json":
        # Another class may do more than its file says, as one that calls MeCab does.
        if not (family or extend or stated in (None, *GENERIC_CLASSES)):
            return None, None
        backend = read_backend(path)
        return backend, family if family and isinstance(backend.model, family.model) else None
    if not (family and family.build and path.suffix == family.suffix):
        return None, None
    build = partial(family.build, path, _special_tokens(settings, family, None))
    return _reading(path, build), family


def _convert(path: Path, settings: Settings) -> tuple[Any, Settings]:
    stated, conversion = settings["tokenizer_class"], general_conversion()
    whose = f" ({stated})" if stated else ""
    refusal = f"Plait cannot rebuild the tokenizer of {path}{whose}."
    if conversion is None:
        raise PlaitError(f"{refusal} Supply its tokenizer.json.")
    try:
        definition, converted = conversion.read_tokenizer(path.parent, stated)
    except PlaitError as error:
        raise PlaitError(f"{refusal} {error}") from None
    return tokenizers.Tokenizer.from_str(definition), converted


def _special_tokens(settings: Settings, family: Family | None, backend: Any) -> SpecialTokens:
    """As the settings name them, or else in the first usual spelling that the vocabulary has."""
    usual = [*([family.special] if family else []), SpecialTokens(), ANGLED]
    tokens = {}
    for role, key in ROLES.items():
        spellings = [getattr(each, role) for each in usual]
        present = [each for each in spellings if backend and backend.token_to_id(each) is not None]
        tokens[role] = spelling(settings.get(key) or (present or spellings)[0])
    return SpecialTokens(**tokens)


def _drop_segments(backend: Any) -> None:
    """For a model that is never shown them."""
    framing = Framing.of(backend.post_processor)
    if framing and framing.second_segment:
        plain = framing._replace(between_segments=(0,) * len(framing.between), second_segment=0)
        backend.post_processor = plain.processor(backend)
