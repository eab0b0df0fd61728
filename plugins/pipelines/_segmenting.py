"""Where words and sentences begin, in English and in Chinese."""

import re

HAN = r"\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_WORD = re.compile(rf"([{HAN}]+)|[^\W{HAN}]+|\S")
_SENTENCE_END = re.compile(r"[.!?][\"')\]”’]*(?=\s)|[。！？]+[”’」』]*")
# A title or an initial before the stop, or a quotation that its sentence goes on from.
_UNFINISHED = re.compile(
    r"(\b(Mrs?|Ms|Dr|St|Prof|Rev|Mt|No|vs|[A-HJ-Z])\.|\w\.\w\.)\n|[\"')\]”’]\n\s*[a-z]"
)


def word_numbers(text: str, offsets: list[tuple[int, int]]) -> list[int]:
    """For each token's span, the number of the word in which it ends."""
    starts = []
    for found in _WORD.finditer(text):
        if found[1]:
            import rjieba  # loads its dictionary, so only when there is Chinese to cut

            starts += [found.start() + start for _, start, _ in rjieba.tokenize(found[1])]
        else:
            starts.append(found.start())
    numbers, word = [], 0
    for _, end in offsets:
        while word + 1 < len(starts) and starts[word + 1] < end:
            word += 1
        numbers.append(word)
    return numbers


def sentences(text: str) -> list[str]:
    """`text` cut after each sentence. Joining the parts gives it back."""
    cuts = [0, *(found.end() for found in _SENTENCE_END.finditer(text))]
    parts = [text[start:end] for start, end in zip(cuts, [*cuts[1:], None], strict=True)]
    return [part for part in parts if part.strip()]


def whole_sentences(text: str) -> list[str]:
    """As `sentences`, with no cut in `Mr. Smith` or in `"Go!" she said.`"""
    found: list[str] = []
    for part in sentences(text):
        if found and _UNFINISHED.search(f"{found[-1][-8:]}\n{part[:4]}"):
            found[-1] += part
        else:
            found.append(part)
    return found
