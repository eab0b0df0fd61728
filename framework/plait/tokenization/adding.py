"""Tokens beside a vocabulary: those that a model was published with, and a user's own."""

import json
import re
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import regex
import tokenizers
from tokenizers import AddedToken, Regex, normalizers

from plait.console import say
from plait.contract.tokenizer import SpecialTokens, Tokenizer
from plait.errors import listing, require
from plait.files import read_json

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}ー]"
_SPACED = regex.compile(rf"(?!{_UNSPACED})\w")  # a letter or digit of a script with spaces


def spelling(token: str | dict[str, Any]) -> str:
    return str(token["content"] if isinstance(token, dict) else token)


def add_published(backend: Any, folder: Path, settings: dict[str, Any]) -> None:
    """Those of tokenizer_config.json and added_tokens.json, each at its stated id."""
    marks = settings.get("additional_special_tokens") or settings.get("extra_special_tokens") or []
    marks = list(map(spelling, marks.values() if isinstance(marks, dict) else marks))
    stated = {int(key): each for key, each in (settings.get("added_tokens_decoder") or {}).items()}
    if not stated and (folder / "added_tokens.json").is_file():
        for token, number in read_json(folder / "added_tokens.json").items():
            stated[number] = {"content": token, "normalized": token not in marks}
    known = {each.content for each in backend.get_added_tokens_decoder().values()}
    backend.add_tokens(
        [
            AddedToken(each["content"], **{key: each[key] for key in _FLAGS if key in each})
            for _, each in sorted(stated.items())
            if each["content"] not in known
        ]
    )
    for number, each in stated.items():
        found = backend.token_to_id(each["content"])
        require(
            found == number,
            f"The added token {each['content']} in {folder} should have the id {number}, and "
            f"gets {found}. The tokenizer's files do not belong together.",
        )
    known |= {each["content"] for each in stated.values()}
    backend.add_tokens([AddedToken(each, normalized=False) for each in marks if each not in known])


def with_plain_marks(definition: str, special: SpecialTokens) -> str:
    """A model's other special tokens, such as [E1] around an entity, are meant to be typed."""
    content = json.loads(definition)
    for token in content["added_tokens"]:
        token["special"] = token["content"] in astuple(special)
    return json.dumps(content, ensure_ascii=False)


def add_tokens(tokenizer: Tokenizer, tokens: Sequence[str]) -> Tokenizer:
    """With an id for each of `tokens`, after all the others, unless it is one piece already."""
    if not tokens:
        return tokenizer
    backend = tokenizers.Tokenizer.from_str(tokenizer.definition)
    new: dict[str, str] = {}  # by their normal form, since an uncased model has one for a and A
    known = []
    for token, pieces in zip(tokens, old_pieces(tokenizer, tokens), strict=True):
        require(pieces, f"tokenizer.add lists {token!r}, of which the tokenizer keeps nothing.")
        is_piece = len(pieces) == 1 and pieces != [tokenizer.unknown_id]
        normal = backend.normalizer.normalize_str(token) if backend.normalizer else token
        if is_piece or backend.token_to_id(token) is not None:
            known.append(token)
        else:
            new.setdefault(normal, token)
    if known:
        say(f"Not added, as the vocabulary has such a word or part of one: {listing(known)}.")
    words = {normal for normal, token in new.items() if _SPACED.match(token)}
    if words and not isinstance(backend.normalizer, normalizers.BertNormalizer):
        _set_apart(backend, sorted(words))
    # Where a space is part of the next word's first piece, the token takes it too.
    cutter = backend.pre_tokenizer
    takes_space = cutter is not None and len(cutter.pre_tokenize_str("a ")) > 1
    backend.add_tokens(
        [
            AddedToken(token, lstrip=takes_space, single_word=normal in words)
            for normal, token in new.items()
        ]
    )
    return Tokenizer(backend.to_str(), tokenizer.special)


def _set_apart(backend: Any, words: list[str]) -> None:
    """Put a space between these and Chinese, as BERT does. Or they would not be whole words."""
    any_word = "|".join(map(re.escape, words))
    lasts = "|".join(sorted({re.escape(word[-1]) for word in words}))
    # The short tests come first, so that a long list is not tried at every Chinese character.
    before = rf"(?<={_UNSPACED})(?!{_UNSPACED})(?={any_word})"
    after = rf"(?={_UNSPACED})(?<={lasts})(?<={any_word})"
    edges = Regex(f"{before}|{after}")
    steps = [] if backend.normalizer is None else [backend.normalizer]
    backend.normalizer = normalizers.Sequence([*steps, normalizers.Replace(edges, " ")])


def old_pieces(tokenizer: Tokenizer, tokens: Sequence[str]) -> list[list[int]]:
    """The ids that each has as a word within a text."""
    space = " " if tokenizer.joins_spaces else ""
    return tokenizer.encode([space + token if token.strip() else "" for token in tokens])
