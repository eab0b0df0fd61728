"""Reading a tokenizer that Plait or `transformers` saved."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import tokenizers

from plait.contract.tokenizer import SpecialTokens, Tokenizer
from plait.errors import PlaitError, require
from plait.files import read_json
from plait.tokenization.learning import finish, wordpiece_backend

# Each role, its key in tokenizer_config.json, and the spellings to try when no file gives it.
ROLES = {
    "pad": ("pad_token", "[PAD]", "<pad>"),
    "unknown": ("unk_token", "[UNK]", "<unk>"),
    "start": ("cls_token", "[CLS]", "<s>"),
    "end": ("sep_token", "[SEP]", "</s>"),
    "mask": ("mask_token", "[MASK]", "<mask>"),
}
PLAIN_CLASSES = ("BertTokenizer", "BertTokenizerFast", "DistilBertTokenizer", "ElectraTokenizer")


def load_tokenizer(path: Path, extend: bool = False) -> Tokenizer:
    """Load a tokenizer.json or vocab.txt, or the one in a folder.

    With `extend`, special tokens that it lacks are added, which suits new weights only.
    """
    folder = path if path.is_dir() else path.parent
    if path.is_dir():
        found = [path / name for name in ("tokenizer.json", "vocab.txt") if (path / name).is_file()]
        require(found, f"{path} holds neither tokenizer.json nor vocab.txt. Add the model's own.")
        path = found[0]
    settings: dict[str, Any] = {}
    for name in ("special_tokens_map.json", "tokenizer_config.json"):
        settings |= read_json(folder / name) if (folder / name).is_file() else {}
    backend = read_backend(path) if path.suffix == ".json" else _from_vocabulary(path, settings)
    special = SpecialTokens(**{role: _token(role, settings, backend) for role in ROLES})
    if path.suffix == ".json" and not extend:
        return Tokenizer(backend.to_str(), special)
    missing = [token for token in asdict(special).values() if backend.token_to_id(token) is None]
    require(extend or not missing, f"{path} lacks {', '.join(missing)}, which the model needs.")
    return finish(backend, special, isinstance(backend.decoder, tokenizers.decoders.ByteLevel))


def read_backend(path: Path) -> Any:
    try:
        return tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise PlaitError(f"{path} could not be read as a tokenizer: {error}.") from None


def _token(role: str, settings: dict[str, Any], backend: Any) -> str:
    key, *spellings = ROLES[role]
    if named := settings.get(key):
        return str(named["content"] if isinstance(named, dict) else named)
    return next((each for each in spellings if backend.token_to_id(each) is not None), spellings[0])


def _from_vocabulary(path: Path, settings: dict[str, Any]) -> Any:
    kind = settings.get("tokenizer_class") or PLAIN_CLASSES[0]
    require(
        kind in PLAIN_CLASSES,
        f"{path} belongs to a {kind}, which Plait cannot rebuild. Supply its tokenizer.json.",
    )
    pieces = path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    # With no setting, a vocabulary full of capitals can only belong to a cased model.
    capitalised = sum(piece[:1].isupper() for piece in pieces)
    return wordpiece_backend(
        {piece: number for number, piece in enumerate(pieces)},
        "[UNK]",
        lowercase=settings.get("do_lower_case", capitalised < len(pieces) / 100),
        strip_accents=settings.get("strip_accents"),
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
    )
