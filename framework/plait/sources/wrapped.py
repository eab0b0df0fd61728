"""Hard-wrapped prose: telling it from a text on each line, and joining its paragraphs."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from plait.sources.table import Record

SAMPLE_LINES = 2000
MARGINS = range(30, 201)  # in columns
FULL = 0.85  # of the margin, since lines that were filled by hand are ragged
PART = 1 << 16  # characters of a paragraph that are held at once

_WIDE = r"\u2e80-\u9fff\uf900-\ufaff\uff00-\uff60\U00020000-\U0003ffff"
_WIDE_CHARACTER = re.compile(f"[{_WIDE}]")
_FIRST_WORD = re.compile(rf"\s*([{_WIDE}]|[^\s{_WIDE}]*)")
_STOP_AT_END = re.compile(r"""[.!?:。．！？：…]["')\]”’」』_]*\s*$""")
_STOP_INSIDE = re.compile(r"""[.!?]["')”’]*\s+\w|[。．].*\w""")
_AT_DASH = re.compile(r"[^\s-](--?|—)\n|\n--\w")
_IN_CHINESE = re.compile(rf"[{_WIDE}][“”‘’…]*\n[“”‘’…]*[{_WIDE}]")


def _columns(line: str) -> int:
    line = line.rstrip()
    return len(line) if line.isascii() else len(line) + len(_WIDE_CHARACTER.findall(line))


def _margin_of(lines: Sequence[str]) -> int:
    """The width that lines were filled to. A few may stand out, such as headings and links."""
    widths = [width for width in map(_columns, lines) if width] or [0]
    return int(np.percentile(widths, 95, method="lower"))


def _is_full(line: str, following: str, margin: int) -> bool:
    """Whether the next word would not have fitted."""
    word = _FIRST_WORD.match(following)[1]  # type: ignore[index]
    return _columns(line) + 1 + _columns(word) > FULL * margin


def is_wrapped(lines: Sequence[str]) -> bool:
    """Whether prose runs up to one margin, and mostly breaks there in the middle of a sentence."""
    margin, pairs = _margin_of(lines), list(itertools.pairwise(lines))
    breaks = [(line, following) for line, following in pairs if line.strip() and following.strip()]
    in_sentence = [
        (line, following)
        for line, following in breaks
        if not _STOP_AT_END.search(line) and not following.lstrip()[0].isupper()
    ]
    full = [line for line, following in in_sentence if _is_full(line, following, margin)]
    if margin not in MARGINS or len(full) <= max(2, len(breaks) / 2, 0.85 * len(in_sentence)):
        return False
    # Texts of like length, in lower case or in Chinese, pass so far.
    last_lines = _last_lines(lines)
    short_ends = sum(1 for line in last_lines if not _is_full(line, "", margin))
    indents = sum(1 for line, following in breaks if _indent(following) > _indent(line) + 1)
    if max(short_ends, indents) > max(len(last_lines) / 3, len(full) / 100):
        return True
    lengths = Counter(len(line.rstrip("\r\n")) for line in full)
    were_cut = max(lengths.values()) > 0.8 * len(full)
    return not were_cut and sum(1 for line in full if _STOP_INSIDE.search(line)) > len(full) / 10


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _last_lines(lines: Sequence[str]) -> list[str]:
    pairs = itertools.pairwise(lines)
    return [line for line, following in pairs if line.strip() and not following.strip()]


def _goes_on(line: str, following: str, margin: int) -> bool:
    """Where no empty line ends a paragraph, a short line does, or an indent after a stop."""
    if following.lstrip()[0].islower():
        return True
    if not _STOP_AT_END.search(line):
        return _columns(line) > margin / 2  # or it is a heading
    return _is_full(line, following, margin) and _indent(following) <= _indent(line)


def _space_between(line: str, following: str) -> str:
    """A line is broken at a space, at a hyphen or a dash, or anywhere in Chinese."""
    seam = f"{line[-4:]}\n{following.lstrip()[:4]}"
    is_unspaced = " " not in line.strip() and _WIDE_CHARACTER.search(line)
    return "" if is_unspaced or _AT_DASH.search(seam) or _IN_CHINESE.search(seam) else " "


def paragraphs(lines: Iterable[str], sample: Sequence[str]) -> Iterator[Record]:
    """What a file with each paragraph on one line would give."""
    margin, has_empty_lines = _margin_of(sample), len(_last_lines(sample)) > len(sample) / 50
    text, first, follows = "", 1, False
    for number, (line, following) in enumerate(itertools.pairwise(itertools.chain(lines, [""])), 1):
        part = line.rstrip() if number == first else line.strip()
        is_break = line.strip() and following.strip()
        if is_break and (has_empty_lines or _goes_on(line, following, margin)):
            text += part + _space_between(line.rstrip(), following)
            if len(text) > PART:
                yield Record(first, [text], follows, continues=True)
                text, follows = "", True
        else:
            yield Record(first, [text + part], follows)
            text, first, follows = "", number + 1, bool(line.strip())
