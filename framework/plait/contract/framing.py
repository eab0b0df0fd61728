"""The special tokens that a tokenizer's post-processor puts around one text or two."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tokenizers

from plait.contract.rows import Example


class Framing(NamedTuple):
    """`start first end`, or `start first between second end`. Tasks rely on that shape."""

    start: int
    between: tuple[int, ...]
    end: int
    between_segments: tuple[int, ...]
    second_segment: int

    @classmethod
    def of(cls, processor: Any) -> "Framing | None":
        """What a post-processor does, if it has that shape."""
        stand_in = 2**31  # for a text, and no token's id
        backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": stand_in}, "a"))
        backend.post_processor = processor
        single, pair = backend.encode("a"), backend.encode("a", "a")
        ids, segments = pair.ids, pair.type_ids
        framing = cls(ids[0], tuple(ids[2:-2]), ids[-1], tuple(segments[2:-2]), segments[-1])
        found = [{"ids": each.ids, "segments": each.type_ids} for each in (single, pair)]
        expected = [framing.apply([stand_in]), framing.apply([stand_in], [stand_in])]
        return framing if found == expected else None

    def apply(self, first: Sequence[int], second: Sequence[int] | None = None) -> Example:
        if second is None:
            return {"ids": [self.start, *first, self.end], "segments": [0] * (len(first) + 2)}
        segments = [0] * (1 + len(first)) + list(self.between_segments)
        return {
            "ids": [self.start, *first, *self.between, *second, self.end],
            "segments": segments + [self.second_segment] * (len(second) + 1),
        }

    def processor(self, backend: Any) -> Any:
        """The post-processor that frames so."""
        names = {each: backend.id_to_token(each) for each in (self.start, *self.between, self.end)}
        start, end, second = names[self.start], names[self.end], self.second_segment
        between = zip(self.between, self.between_segments, strict=True)
        middle = [f"{names[token]}:{segment}" for token, segment in between]
        return tokenizers.processors.TemplateProcessing(
            single=[start, "$A", end],
            pair=[start, "$A", *middle, f"$B:{second}", f"{end}:{second}"],
            special_tokens=[(name, number) for number, name in names.items()],
        )


def bert_processor(backend: Any, start: str, end: str) -> Any:
    start_id, end_id = backend.token_to_id(start), backend.token_to_id(end)
    return Framing(start_id, (end_id,), end_id, (0,), 1).processor(backend)
