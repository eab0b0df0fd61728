"""What a column that no field has taken could be, judged by its name and its first cells."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from plait.contract.column_names import simplify
from plait.sources.table import ID_NAME

# A column whose name ends in one of these words says where its row came from.
BOOKKEEPING = {
    *("id", "ids", "idx", "index", "uid", "uuid", "guid", "split", "fold", "version"),
    *("date", "time", "datetime", "timestamp", "year", "at", "created", "updated"),
    *("source", "url", "link", "file", "filename", "path", "lang", "language"),
    *("author", "user", "username", "annotator", "rater", "reviewer"),
    *("日期", "时间", "来源", "链接", "作者", "用户", "用户名", "编号", "序号"),
}
# What a text is judged about. It repeats as a label does, and is the text's pair all the same.
SUBJECTS = ("aspect", "target", "entity", "subject", "claim", "query", "方面", "对象")
LONGEST_LABEL = 40  # characters
_CODE = re.compile(r"(?i)[!-~]*[\d/@][!-~]*|true|false|yes|no|[yn]")


def is_index(name: str) -> bool:
    """Whether a column is an identifier or a row number."""
    return not name or ID_NAME.fullmatch(name) is not None


def is_bookkeeping(title: str, values: Sequence[str]) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[^\W\dA-Za-z_]{2}\b", title) or [title]
    is_named = words[-1].lower() in BOOKKEEPING or simplify(title) in BOOKKEEPING
    is_prose = fmean(len(re.findall(r"[^\W\d]{2,}\s", each)) for each in values) > 3
    return is_named and not is_prose and fmean(map(len, values)) <= LONGEST_LABEL


def could_be_label(values: Sequence[str]) -> bool:
    """Whether these are short, and repeat."""
    longest = max(map(len, values), default=0)
    return len(set(values)) <= len(values) / 2 and longest <= LONGEST_LABEL


def could_be_text(cells: Sequence[Any]) -> bool:
    """Whether most of these are words, and not numbers, dates, codes, links, flags or lists."""
    texts = [each.strip() for each in cells if isinstance(each, str) and each.strip()]
    worded = [each for each in texts if re.search(r"[^\W\d_]", each) and not _CODE.fullmatch(each)]
    return 2 * len(worded) > len(texts)
