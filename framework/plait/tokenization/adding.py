"""Tokens beside a vocabulary: those that a model was published with, and a user's own."""

import json
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import regex
import tokenizers
from tokenizers import AddedToken

from plait.console import say
from plait.contract.tokenizer import SpecialTokens, Tokenizer
from plait.errors import listing, require
from plait.files import read_json

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# A letter or digit of a script that puts spaces between its words.
_SPACED = regex.compile(r"(?![\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}ー])\w")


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
        say(f"tokenizer.add leaves out what the vocabulary has already: {listing(known)}.")
    backend.add_tokens(
        [
            # It takes the space before it, as a word's first piece does, and splits no longer word.
            AddedToken(token, lstrip=True, single_word=bool(_SPACED.match(token[0])))
            for token in new.values()
        ]
    )
    return Tokenizer(backend.to_str(), tokenizer.special)


def old_pieces(tokenizer: Tokenizer, tokens: Sequence[str]) -> list[list[int]]:
    """The ids that each has as a word within a text."""
    space = " " if tokenizer.joins_spaces else ""
    return tokenizer.encode([space + token if token.strip() else "" for token in tokens])
