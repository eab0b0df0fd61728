"""A `tokenizers` tokenizer together with the roles of its special tokens."""

import functools
import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from plait.contract.framing import Framing
from plait.contract.rows import Example, Row
from plait.errors import PlaitError, require

_WIDE = r"\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0002ffff"
_SPACE_IN_CHINESE = re.compile(rf"(?<=[{_WIDE}]) (?=[{_WIDE}“”‘’…])|(?<=[“”‘’…]) (?=[{_WIDE}])")


@dataclass(frozen=True)
class SpecialTokens:
    pad: str = "[PAD]"
    unknown: str = "[UNK]"
    start: str = "[CLS]"
    end: str = "[SEP]"
    mask: str = "[MASK]"


def vocabulary_fingerprint(backend: Any) -> str:
    """A hash of the vocabulary. It is stored in saved weights, so it must never change."""
    pieces = sorted(backend.get_vocab().items())
    return hashlib.sha256(json.dumps(pieces).encode()).hexdigest()


class Tokenizer:
    """Treats all text as ordinary: a literal `[SEP]` in a corpus is not the special token."""

    def __init__(self, definition: str, special: SpecialTokens = SpecialTokens()) -> None:
        self.definition = definition  # the text of tokenizer.json
        self.special = special
        self.backend = self._load()
        self.backend.encode_special_tokens = True
        self.vocab_size: int = max(self.backend.get_vocab().values()) + 1
        ids = {role: self.backend.token_to_id(token) for role, token in asdict(special).items()}
        missing = [getattr(special, role) for role, found in ids.items() if found is None]
        require(not missing, f"The tokenizer lacks {', '.join(missing)}, which Plait needs.")
        self.pad_id: int = ids["pad"]
        self.unknown_id: int = ids["unknown"]
        self.start_id: int = ids["start"]
        self.end_id: int = ids["end"]
        self.mask_id: int = ids["mask"]
        framing = Framing.of(self.backend.post_processor)
        if framing is None:
            raise PlaitError(
                "The tokenizer does not put one special token before a text and one after it, as "
                "Plait's tasks need. Its post_processor in tokenizer.json says what it does."
            )
        self._framing = framing
        self.pair_marks = 2 + len(framing.between)  # a single text has 2
        self.joins_spaces = isinstance(self.backend.decoder, tokenizers.decoders.ByteLevel)
        added = self.backend.get_added_tokens_decoder()
        self.is_special: NDArray[np.bool_] = np.zeros(self.vocab_size, dtype=bool)
        self.is_special[[*ids.values(), *(key for key in added if added[key].special)]] = True
        # A decoder would normalise an added token, and not put back the space before an added word.
        puts_spaces = isinstance(self.backend.decoder, tokenizers.decoders.WordPiece | None)
        self._spellings: dict[int, str] = {
            key: f" {each.content}" if each.single_word and not puts_spaces else each.content
            for key, each in added.items()
            if not each.special
        }

    def _load(self) -> Any:
        backend = tokenizers.Tokenizer.from_str(self.definition)
        # A published file may ask for both, which would silently cut long texts.
        backend.no_truncation()
        backend.no_padding()
        return backend

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling the backend would reset `encode_special_tokens`.
        return Tokenizer, (self.definition, self.special)

    @functools.cached_property
    def fingerprint(self) -> str:
        return vocabulary_fingerprint(self.backend)

    @functools.cached_property
    def _prompt_backend(self) -> Any:
        return self._load()

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, with no special tokens around them."""
        encodings = self.backend.encode_batch_fast(list(texts), add_special_tokens=False)
        return [each.ids for each in encodings]

    def encode_with_offsets(
        self, texts: Sequence[str]
    ) -> list[tuple[list[int], list[tuple[int, int]]]]:
        """The ids of each text, and the span of characters behind each id."""
        encodings = self.backend.encode_batch(list(texts), add_special_tokens=False)
        found = [(each.ids, each.offsets) for each in encodings]
        for ids, offsets in found if self._spellings else ():
            for place in range(1, len(ids)):
                # It may have taken a space that the normaliser put after the character before.
                if ids[place] in self._spellings:
                    start, end = offsets[place]
                    offsets[place] = min(max(start, offsets[place - 1][1]), end), end
        return found

    def encode_prompt(self, text: str) -> list[int]:
        """Like `encode`, but special tokens are read as such, and `[MASK]` as the model's own."""
        text = text.replace(SpecialTokens.mask, self.special.mask)
        return list(self._prompt_backend.encode(text, add_special_tokens=False).ids)

    def frame(self, first: Sequence[int], second: Sequence[int] | None = None) -> Example:
        """`ids` and `segments`, as in BERT's `[CLS] first [SEP] second [SEP]`.

        One token starts and one ends. What parts a pair is the tokenizer's own.
        """
        return self._framing.apply(first, second)

    def encode_rows(self, rows: Sequence[Row], max_length: int) -> list[Example]:
        """One framed example for each row. The longer text of a pair is cut first."""
        # No token is this long, so the rest of a huge cell need not be tokenized to be dropped.
        reach = max_length * 200
        encoded = iter(self.encode([text[:reach] for row in rows for text in row.texts]))
        examples = []
        for row in rows:
            parts = [next(encoded) for _ in row.texts]
            room = max_length - (self.pair_marks if len(parts) > 1 else 2)
            truncated = sum(map(len, parts)) > room or max(map(len, row.texts)) > reach
            shorter, *longer = sorted(parts, key=len)
            del shorter[room // len(parts) :]
            for part in longer:
                del part[room - len(shorter) :]
            examples.append({**self.frame(*parts), "truncated": truncated})
        return examples

    def decode(self, ids: Sequence[int]) -> str:
        pieces = [self._spellings.get(each) or self.backend.id_to_token(each) or "" for each in ids]
        decoder = self.backend.decoder
        text: str = " ".join(pieces) if decoder is None else decoder.decode(pieces)
        keeps_spaces = isinstance(
            self.backend.decoder, tokenizers.decoders.ByteLevel | tokenizers.decoders.Fuse
        )
        return text if keeps_spaces else _SPACE_IN_CHINESE.sub("", text)
