"""How well an answer agrees with the true ones."""

import re
import string
import unicodedata
from collections import Counter

from ..pipelines._segmenting import HAN


def agreement(answer: str, truths: list[str], question: str) -> tuple[float, float]:
    """The F1 and the exact match against the nearest truth.

    They are SQuAD's (Rajpurkar et al., 2016 and 2018) or, for a question in Chinese, MLQA's (Lewis
    et al., 2020), in which each character is a word.
    """
    characters = len(re.findall(f"[{HAN}]", question))
    words_of = _chinese_words if characters > len(re.findall("[A-Za-z]+", question)) else _words
    given = words_of(answer)
    expected = [words for words in map(words_of, truths) if words] or [[]]
    shared = [(Counter(given) & Counter(each)).total() for each in expected]
    f1 = max(
        2 * common / (len(given) + len(each)) if given or each else 1.0
        for common, each in zip(shared, expected, strict=True)
    )
    return f1, float(given in expected)


def _words(text: str) -> list[str]:
    bare = text.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", bare).split()


def _chinese_words(text: str) -> list[str]:
    kept = [
        n for n in text.lower() if unicodedata.category(n)[0] != "P" and n not in string.punctuation
    ]
    return re.findall(rf"[{HAN}]|[^\s{HAN}]+", "".join(kept))
