"""Which columns of a table are queries, documents, negatives, scores and labels."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from plait import JUDGEMENT, Arrangement, Arranger, Column, PlaitError, listing, require

# Of each of these, a name in an earlier group goes before any in a later one.
FIRST = (
    ("query", "anchor", "queries", "查询"),
    ("question", "sentence1", "sentencea", "text1", "texta", "question1", "1string"),
    ("问题", "句子1"),
)
SECOND = (
    (
        "passage",
        "document",
        "doc",
        "context",
        "paragraph",
        "answer",
        "文档",
        "段落",
        "答案",
        "回答",
    ),
    ("sentence2", "sentenceb", "text2", "textb", "textpair", "question2", "2string", "句子2"),
    ("text", "sentence", "content", "文本"),
)
SCORE = (
    ("score", "label", "relevance", "similarity", "relevant", "分数", "标签", "相似度"),
    ("labels", "goldlabel", "target", "rating", "quality", "isduplicate", "评分"),
)
GROUP = (
    ("label", "labels", "标签"),
    ("class", "category", "intent", "group", "cluster", "topic", "sentiment", "类别", "分类"),
)
POSITIVE, NEGATIVE = ("positive", "pos", "正例", "正样本"), ("negative", "neg", "负例", "负样本")
_ENDING = r"(s|passages?|documents?|ctxs?|texts?)?\d*"

PAIRS = "pairs, each with the step's other documents as its negatives"
SCORED = "scored pairs, to be ranked by their scores"
LABELLED = "labelled texts, of which those with one label belong together"
JUDGED = "queries, documents and their judgements"


def flat(groups: Sequence[Sequence[str]]) -> tuple[str, ...]:
    return tuple(name for group in groups for name in group)


def _setting(field: str, column: Column) -> str:
    return shlex.quote(f"data.{field}={column.title}")


class _Table:
    """Columns are taken out of `free` as their roles are found."""

    def __init__(self, chosen: Mapping[str, list[Column]], others: Sequence[Column]) -> None:
        self.chosen, self.free = chosen, list(others)
        every = sorted([*others, *(each for own in chosen.values() for each in own)])
        self.listed = listing((each.title for each in every), 40)
        self.has_header = not all(each.title.isdecimal() for each in every)
        self.positives = self._all("positive", f"({'|'.join(POSITIVE)}){_ENDING}")
        self.negatives = self._all("negative", f"(hard)?({'|'.join(NEGATIVE)}){_ENDING}")
        self.is_first_named = True

    def _all(self, field: str, pattern: str) -> list[Column]:
        named = [n for n in self.free if re.fullmatch(pattern, n.name) and n.kind != "number"]
        self.free = [each for each in self.free if each not in named]
        return self.chosen.get(field) or named

    def given(self, *fields: str) -> Column | None:
        columns = [each for field in fields for each in self.chosen.get(field, ())]
        keys = " and ".join(f"data.{field}" for field in fields if field in self.chosen)
        require(len(columns) < 2, f"one column is wanted for {keys}, and there are several.")
        return columns[0] if columns else None

    def take(self, field: str, candidates: Sequence[Column]) -> Column | None:
        if len(candidates) > 1:
            raise PlaitError(
                f"the {field} could be column {' or '.join(each.title for each in candidates)}. "
                f"Choose one, as in {_setting(field, candidates[0])}."
            )
        self.free = [each for each in self.free if each not in candidates]
        return candidates[0] if candidates else None

    def named(self, field: str, groups: Sequence[Sequence[str]], text: bool) -> Column | None:
        usable = [each for each in self.free if not (text and each.kind == "number")]
        for names in groups:
            found = [each for each in usable if each.name in names]
            # Of SQuAD's context and answers, only one is a text.
            if found := [each for each in found if each.kind != "other"] or found:
                return self.take(field, found)
        return None

    def hinted(self, field: str, words: Sequence[str]) -> Column | None:
        """Such as "Customer question"."""
        found = [n for n in self.free if n.kind == "text" and any(each in n.name for each in words)]
        return self.take(field, found) if len(found) == 1 else None

    def texts(self, second_field: str, may_repeat: bool) -> tuple[Column | None, Column | None]:
        """Those with no usual name are taken in order. If they `may_repeat`, so are short ones."""
        first = self.given("query", "text") or self.named("query", FIRST, text=True)
        second = self.positives[0] if self.positives else self.given("passage", "text_pair")
        second = second or self.named(second_field, SECOND, text=True)
        first = first or self.hinted("query", ("query", "question"))
        second = second or self.hinted(second_field, ("answer", "reply", "response", "passage"))
        self.is_first_named = first is not None
        lacking = [first, second].count(None)
        marks = flat(SCORE + GROUP)
        worded = [n for n in self.free if n.kind in ("text", "label") and n.name not in marks]
        rest = [each for each in worded if each.kind == "text"]
        if len(rest) < lacking and (may_repeat or self.positives or self.negatives):
            rest = worded
        if lacking and len(rest) > lacking:
            one, other = first or rest[0], second or rest[lacking - 1]
            raise PlaitError(
                f"several columns hold text ({self.listed}). Say which is which, as in "
                f"{_setting('query', one)} {_setting(second_field, other)}, with data.negative for "
                "any wrong answers."
            )
        rest = rest if lacking else []
        self.free = [each for each in self.free if each not in rest]
        unnamed = iter(rest)
        return first or next(unnamed, None), second or next(unnamed, None)

    def score(self, field: str, second: Column) -> Column | None:
        """The column that says how well a pair matches. One that might is never passed over."""
        if given := self.given("score", "label"):
            return given
        if self.positives:
            return None
        named = self.named(field, SCORE, text=False)
        candidates = [named] if named else list(filter(self._could_be_score, self.free))
        if not self.has_header:
            is_sure = len(candidates) == 1 and not _is_id(candidates[0])
        elif self.is_first_named:
            is_sure = named is not None and not _could_be_inference(named, second)
        else:  # in title, text, label, that is likelier to be a class
            candidates += [each for each in self.free if each.name in flat(GROUP)]
            is_sure = False
        if candidates and (self.negatives or not is_sure):
            raise PlaitError(
                f"column {candidates[0].title} could say how well each pair matches. If higher "
                "is better there, set "
                f"{_setting(field, candidates[0])}. If every pair is a match, set "
                f"{_setting('positive', second)}."
            )
        return candidates[0] if candidates else None

    def _could_be_score(self, column: Column) -> bool:
        is_verdict = len(set(column.cells)) <= 3 and column.name not in flat(GROUP)
        is_short = column.kind == "label" and (is_verdict or not self.has_header)
        return column.kind == "number" or is_short

    def pairs(self, query: Column, second: Column) -> dict[str, Column | list[Column]]:
        found: dict[str, Column | list[Column]] = {"query": query}
        found["positive"] = self.positives if self.positives[1:] else second
        return found | {"negative": self.negatives} if self.negatives else found


def _is_id(column: Column) -> bool:
    cells = column.cells
    return len(set(cells)) == len(cells) > 10 and all(each.strip().isdecimal() for each in cells)


def _could_be_inference(column: Column, second: Column) -> bool:
    """Corpora of inference number their labels from 0 for the closest pair."""
    is_sentence = second.name in SECOND[1]
    return is_sentence and column.name != "score" and set(column.cells) - {"-1"} == set("012")


def _judged(others: Sequence[Column]) -> Arrangement | None:
    is_beir = [each.title for each in others] == [JUDGEMENT]
    return Arrangement(JUDGED, {JUDGEMENT: others[0]}) if is_beir else None


class EmbeddingArranger(Arranger):
    def arrange(self, chosen: Mapping[str, list[Column]], others: Sequence[Column]) -> Arrangement:
        if judged := _judged(others):
            return judged
        table = _Table(chosen, others)
        if "text" in chosen and chosen.keys() <= {"text", "label"}:
            return self._labelled(table, table.given("text"))
        first, second = table.texts("positive", may_repeat=False)
        if first is None or second is None:
            return self._labelled(table, first or second)
        if score := table.score("score", second):
            return Arrangement(SCORED, {"text": first, "text_pair": second, "score": score})
        return Arrangement(PAIRS, table.pairs(first, second))

    def _labelled(self, table: _Table, text: Column | None) -> Arrangement:
        label = table.given("label") or table.named("label", GROUP, text=False)
        repeating = [n for n in table.free if n.kind == "label" or n.kind == "number"]
        repeating = [n for n in repeating if n.name not in flat(SCORE) and not _is_id(n)]
        label = label or (table.take("label", repeating) if text else None)
        if text is None or label is None or table.positives or table.negatives:
            raise PlaitError(
                f"no usable pair was found in its columns ({table.listed}). It needs the texts of "
                "a query and a positive, two texts and a score, or a text and a label. Name the "
                "columns so, or "
                "choose them with data.query and data.positive."
            )
        return Arrangement(LABELLED, {"text": text, "label": label})

    def rows(self, values: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """One for each positive, so that the hold-out can keep a document's queries together."""
        if judged := values.get(JUDGEMENT):
            about = {JUDGEMENT: {n: judged[n] for n in judged if n.endswith(("_id", "relevance"))}}
            if float(judged.get("relevance", 0)) > 0:
                pair = {"query": judged["query"], "positive": judged["document"]}
                yield pair | {"negative": judged.get("negatives")} | about
            else:
                yield {"negative": [judged["document"]]} | about
        elif "positive" in values:
            yield from (values | {"positive": each} for each in values["positive"])
        else:
            yield values


class RerankingArranger(Arranger):
    def arrange(self, chosen: Mapping[str, list[Column]], others: Sequence[Column]) -> Arrangement:
        if judged := _judged(others):
            return judged
        table = _Table(chosen, others)
        if {"passage", "label"} <= {each.name for each in table.free} and "positive" not in chosen:
            table.positives = table.negatives = []
        query, passage = table.texts("passage", may_repeat=True)
        if query is None or passage is None:
            raise PlaitError(
                f"no usable pair was found in its columns ({table.listed}). It needs a query, a "
                "passage and a label, or a query, a positive and negatives. Name the columns so, "
                "or choose them with data.query, data.passage and data.label."
            )
        if label := table.score("label", passage):
            found = {"query": query, "passage": passage, "label": label}
            return Arrangement("pairs with labels", found)
        require(
            table.negatives,
            f"its columns ({table.listed}) hold no wrong passage to rank the right one against. "
            "Add a label or a negative, or use task=embedding, which needs neither.",
        )
        return Arrangement("queries with positives and negatives", table.pairs(query, passage))

    def rows(self, values: dict[str, Any]) -> Iterable[dict[str, Any]]:
        """One for each passage of a query."""
        if judged := values.get(JUDGEMENT):
            if "query" not in judged:
                return []
            query, labelled = judged["query"], [(judged["document"], judged["relevance"])]
            labelled += [(each, "0") for each in judged.get("negatives", ())]
        elif "positive" in values:
            query, labelled = values["query"], [(each, "1") for each in values["positive"]]
            labelled += [(each, "0") for each in values["negative"]]
        else:
            return [values]
        return [{"query": query, "passage": text, "label": label} for text, label in labelled]
