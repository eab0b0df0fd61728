"""Cutting raw text into words as a tagged corpus does.

Text starts as characters, each with its accents and vowel signs. A *joint* is a pattern whose
characters may stay together, such as a run of letters or a hyphen between two. Which joints hold
is learned from training's words.
"""

import bisect
import itertools
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import regex

from ._segmenting import HAN

Span = tuple[int, int]

_SCRIPTS = r"\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_SYLLABLE = rf"(?:(?=\p{{L}})[{_SCRIPTS}]\p{{M}}*)"
_LETTER = rf"(?:(?![{HAN}{_SCRIPTS}])\p{{L}}[\p{{M}}\u00ad\u200c\u200d]*)"
_DIGIT = r"\p{Nd}"
_EITHER = rf"(?:{_LETTER}|{_DIGIT})"
_ENDING = r"(?i:s|re|ve|ll|d|m)\b"  # after an apostrophe
_SHORTENED = r"\b(?:Mrs?|Ms|Dr|St|Jr|Inc|Co|Corp|Ltd)"


class Joint(NamedTuple):
    together: str  # how it looks in one word
    apart: str  # how it looks in several, with a space between them
    weight: int = 1  # of the first kind of evidence, where the second also comes about by chance


def _between(sign: str, side: str = _EITHER) -> Joint:
    return Joint(rf"{side}(?:{sign}{side})+", rf"{side} {sign} {side}")


# A saved head holds a flag for each, in this order.
JOINTS = {
    "letters": Joint(rf"{_LETTER}{{2,}}", rf"(?<!\S){_LETTER} {_LETTER}(?!\S)", 10),
    "digits": Joint(rf"{_DIGIT}{{2,}}", rf"(?<!\S){_DIGIT} {_DIGIT}(?!\S)", 10),
    "chinese": Joint(rf"[{HAN}]{{2,}}", rf"(?<!\S)[{HAN}] [{HAN}](?!\S)", 3),
    "syllables": Joint(rf"{_SYLLABLE}{{2,}}", rf"(?<!\S){_SYLLABLE} {_SYLLABLE}(?!\S)", 3),
    "mentions": Joint(rf"(?<!\w)@(?:{_EITHER}|_)+", r"(?<!\S)@ \w"),
    "hashtags": Joint(rf"(?<!\w)#(?:{_EITHER}|_)+", r"(?<!\S)# \w"),
    "links": Joint(r"\b(?:https?://|www\.)[!-~]*[A-Za-z0-9/]", r"\bhttps? :|\bwww \."),
    "hyphens": _between("-"),
    "underscores": _between("_"),
    "ampersands": _between("&"),
    "slashes": _between("/"),
    "numbers": _between("[.,:]", _DIGIT),
    "initials": Joint(rf"\b(?:{_LETTER}\.){{2,}}", rf"\b{_LETTER} \. {_LETTER} \."),
    "titles": Joint(rf"{_SHORTENED}\.", rf"{_SHORTENED} \."),
    "repeats": Joint(r"[.!?]{2,}|-{2,}", r"[.!?] [.!?]|- -"),
    "apostrophes": Joint(rf"{_LETTER}['’](?!{_ENDING}){_LETTER}", rf"{_LETTER} ['’] ?t\b"),
    "endings": Joint(rf"['’]{_ENDING}", rf"['’] {_ENDING}"),
    "possessives": Joint(rf"{_EITHER}['’]{_ENDING}", rf"{_EITHER} ['’] ?{_ENDING}"),
}
SPACES, NEGATIONS = "spaces", "negations"  # a space is a word; so is n't
HABITS = (*JOINTS, SPACES, NEGATIONS)
_SENTENCE_END = regex.compile(
    r"(?:(?<!\b\p{Lu}\p{L}{0,3} ?|\b\p{L} ?)\.|[!?।])[\"')”’]*\s+(?=\W?[\p{Lu}\p{Lo}])"
    r"|[。！？]+[”’」』]*|\n\s*\n"
)
# BERT's own way, for a model whose training is unknown.
USUAL = frozenset(["letters", "digits", "syllables"])


def _count(pattern: str, text: str) -> int:
    return sum(1 for _ in regex.finditer(pattern, text))


def learn_habits(sentences: Iterable[list[str]]) -> frozenset[str]:
    """The joints that hold in these words more often than not."""
    sentences = list(sentences)
    # Composed, or a Korean syllable could count as several.
    text = unicodedata.normalize("NFC", "\n".join(" ".join(words) for words in sentences))
    holds = {}
    for name, joint in JOINTS.items():
        together, apart = _count(joint.together, text), _count(joint.apart, text)
        if together or apart:
            holds[name] = joint.weight * together > apart
    # What the corpus never shows is cut as its like is.
    holds.setdefault("letters", holds.get("chinese", True))
    holds.setdefault("digits", holds["letters"])
    holds.setdefault("syllables", holds["letters"])
    has_spaces = any(word.isspace() for words in sentences for word in words)
    holds[SPACES] = has_spaces and not (holds["letters"] or holds.get("chinese"))
    holds[NEGATIONS] = _count(r"(?i) n['’]t\b", text) > _count(r"(?i)\wn['’]t\b", text)
    return frozenset(name for name in holds if holds[name])


def cut(text: str, habits: Collection[str] = USUAL, also_at: Iterable[int] = ()) -> list[Span]:
    """Where each word of `text` starts and ends."""
    cuts = {0, *(found.end() for found in regex.finditer(r"\X", text))}
    patterns = [JOINTS[name].together for name in JOINTS if name in habits and name != "chinese"]
    if "letters" in habits and "digits" in habits:
        mixed = rf"(?:{_EITHER}|{_SYLLABLE})" if "syllables" in habits else _EITHER
        patterns.append(rf"{mixed}{{2,}}")
    for pattern in patterns:
        for found in regex.finditer(pattern, text):
            cuts.difference_update(range(found.start() + 1, found.end()))
    for found in regex.finditer(JOINTS["chinese"].together, text) if "chinese" in habits else ():
        import rjieba  # loads its dictionary, so only when there is Chinese to cut

        # Its guesses at unknown words join a name to the next word, which no tag could undo.
        for _, start, end in rjieba.tokenize(found[0], hmm=False):
            cuts.difference_update(range(found.start() + start + 1, found.start() + end))
    if NEGATIONS in habits:
        cuts.update(found.start() for found in regex.finditer(r"(?i)(?<=\w)n['’]t\b", text))
    visible = regex.compile(r"[^\s\p{Cc}\p{Cf}]" + ("|[ \u3000]" if SPACES in habits else ""))
    spans = itertools.pairwise(sorted(cuts.union(also_at)))
    return [(start, end) for start, end in spans if visible.search(text, start, end)]


def sentence_starts(text: str, words: Sequence[Span]) -> list[int]:
    """The numbers of the words that surely begin a sentence: "St." and "J." end none."""
    starts = [start for start, _ in words]
    return sorted({bisect.bisect_left(starts, each.end()) for each in _SENTENCE_END.finditer(text)})
