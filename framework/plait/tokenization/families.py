"""transformers' tokenizer classes that Plait rebuilds, each from its files and its settings."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from plait.contract.framing import bert_processor
from plait.contract.tokenizer import SpecialTokens
from plait.tokenization.learning import wordpiece_backend

Settings = dict[str, Any]  # tokenizer_config.json
ANGLED = SpecialTokens("<pad>", "<unk>", "<s>", "</s>", "<mask>")
_NORMALISING = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def _wordpiece(path: Path, special: SpecialTokens) -> Any:
    pieces = path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    # With no setting, a vocabulary full of capitals can only belong to a cased model.
    capitalised = sum(piece[:1].isupper() for piece in pieces)
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    return wordpiece_backend(vocabulary, special.unknown, lowercase=capitalised < len(pieces) / 100)


def _byte_level(path: Path, special: SpecialTokens) -> Any:
    model = models.BPE.from_file(str(path), str(path.with_name("merges.txt")))
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return backend


class Family(NamedTuple):
    model: type
    special: SpecialTokens  # where the settings name none
    has_segments: bool = False  # so frames a pair as BERT does, and otherwise as RoBERTa
    suffix: str = ""  # of the vocabulary from which `build` makes it, for want of a tokenizer.json
    build: Callable[[Path, SpecialTokens], Any] | None = None

    def configure(self, backend: Any, settings: Settings, special: SpecialTokens) -> None:
        """As in transformers, the class and each stated setting overrule tokenizer.json."""
        if isinstance(backend.normalizer, normalizers.BertNormalizer):
            for key in _NORMALISING.keys() & settings.keys():
                if settings[key] is not None or key == "strip_accents":
                    setattr(backend.normalizer, _NORMALISING[key], settings[key])
        if self.model is models.Unigram:
            scheme = "never" if settings.get("add_prefix_space") is False else "always"
            marked = pre_tokenizers.Metaspace(prepend_scheme=scheme)
            backend.pre_tokenizer = pre_tokenizers.Sequence(
                [pre_tokenizers.WhitespaceSplit(), marked]
            )
        is_byte_level = isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel)
        if is_byte_level and settings.get("add_prefix_space") is not None:
            backend.pre_tokenizer.add_prefix_space = settings["add_prefix_space"]
        if self.has_segments:
            backend.post_processor = bert_processor(backend, special.start, special.end)
            return
        end, start = ((each, backend.token_to_id(each)) for each in (special.end, special.start))
        spaced = is_byte_level and backend.pre_tokenizer.add_prefix_space
        backend.post_processor = processors.RobertaProcessing(end, start, is_byte_level, spaced)


_BERT = Family(models.WordPiece, SpecialTokens(), True, ".txt", _wordpiece)
_SENTENCEPIECE = Family(models.Unigram, ANGLED)
FAMILIES = {
    **dict.fromkeys(("bert", "distilbert", "electra"), _BERT),
    "mpnet": _BERT._replace(
        special=SpecialTokens("<pad>", "[UNK]", "<s>", "</s>", "<mask>"), has_segments=False
    ),
    "roberta": Family(models.BPE, ANGLED, False, ".json", _byte_level),
    **dict.fromkeys(("xlmroberta", "camembert"), _SENTENCEPIECE),
}


def family_of(name: str) -> Family | None:
    """`name` is a class, such as XLMRobertaTokenizerFast, or a model_type, such as xlm-roberta."""
    return FAMILIES.get(
        name.removesuffix("Fast").removesuffix("Tokenizer").replace("-", "").lower()
    )
