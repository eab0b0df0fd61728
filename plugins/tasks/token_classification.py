"""One tag for each word: named entities, parts of speech and the like."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plait import (
    Batch,
    Decoding,
    Encoder,
    Example,
    LinearHead,
    Row,
    Target,
    Task,
    TaskOutput,
    TaskSpec,
    require,
    tasks,
)

from ._labelling import class_metrics, precision_recall_f1
from ._segmenting import HAN

_PREFIXED = re.compile(r"([BIMESLU])(?:[-_](.+))?")
_WORD = re.compile(rf"[{HAN}]|[@#]?[^\W{HAN}]+|\S")


def entities(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """Each entity's type, first word and last word, from BIO, BIOES, BMES or BILOU tags.

    As in conlleval, an inner tag with no beginning begins an entity.
    """
    found: list[tuple[str, int, int]] = []
    open_kind = None
    for place, tag in enumerate(tags):
        parts = _PREFIXED.fullmatch(tag)
        if parts is None:
            open_kind = None
            continue
        kind = parts[2] or "entity"
        if parts[1] in "IMEL" and kind == open_kind:
            found[-1] = kind, found[-1][1], place
        else:
            found.append((kind, place, place))
        open_kind = None if parts[1] in "ESLU" else kind
    return found


@tasks.register("token_classification")
class TokenClassification(Task):
    """A linear head on each word's first token. Long sentences are cut into windows."""

    target = Target.TAGS
    objective = "f1"
    decoding_options = ()

    def __init__(self, config: Any, spec: TaskSpec) -> None:
        super().__init__(config, spec)
        self.numbers = {label: number for number, label in enumerate(spec.labels)}
        outside = [tag for tag in spec.labels if not _PREFIXED.fullmatch(tag)]
        typed = any(tag.startswith(("B-", "B_", "I-", "I_")) for tag in spec.labels)
        require(
            not typed or len(outside) < 2,
            f"The tags mark entities, as B-PER does, yet {', '.join(outside[:9])} do not. One such "
            "tag can mean a word outside any entity: correct the others.",
        )
        self.has_entities = typed or outside in ([], ["O"])
        self.objective = "f1" if self.has_entities else "accuracy"

    def _windows(self, sentences: Sequence[Sequence[str]]) -> Iterator[Example]:
        """Each window's `ids`, its words' `columns`, its sentence and its first word."""
        room = self.spec.max_length - 2
        # Byte-level vocabularies know a word by its leading space. Others drop the space.
        spaced = [
            " " * bool(n and self.tokenizer.joins_spaces) + word
            for words in sentences
            for n, word in enumerate(words)
        ]
        encoded = iter(self.tokenizer.encode(spaced))
        for sentence, words in enumerate(sentences):
            ids: list[int] = []
            columns: list[int] = []
            for place in range(len(words) + 1):
                # A word that yields no token still needs a position to be tagged at.
                pieces = (
                    next(encoded)[:room] or [self.tokenizer.unknown_id]
                    if place < len(words)
                    else []
                )
                if columns and (not pieces or len(ids) + len(pieces) > room):
                    framed = self.tokenizer.frame(ids)["ids"]
                    yield {
                        "ids": framed,
                        "columns": columns,
                        "row": sentence,
                        "word": place - len(columns),
                    }
                    ids, columns = [], []
                columns.append(len(ids) + 1)
                ids += pieces

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        for window in self._windows([row.words or [] for row in rows]):
            row = rows[window["row"]]
            tags = (row.tags or [])[window["word"] :][: len(window["columns"])]
            yield window | {"row": row.number, "tags": [self.numbers[tag] for tag in tags]}

    def collate(self, examples: Sequence[Example]) -> Batch:
        tokens = self.pad(examples)
        words = [
            (each["row"], each["word"] + n, tag)
            for each in examples
            for n, tag in enumerate(each["tags"])
        ]
        positions = tokens.positions(each["columns"] for each in examples)
        return Batch(
            tokens, {"positions": positions, "words": torch.tensor(words)}, {"tag": len(words)}
        )

    def build_head(self, encoder: Encoder) -> nn.Module:
        return LinearHead(encoder, "token_classification", len(self.numbers))

    def initialise(self, head: LinearHead, examples: Iterable[Example], new: bool) -> None:
        head.count([tag for each in examples for tag in each["tags"]])

    def forward(self, encoder: Encoder, head: LinearHead, batch: Batch) -> TaskOutput:
        logits = head(encoder.pick(batch.tokens, batch.targets["positions"]))
        words = batch.targets["words"]  # (words, 3): row, place in the row, tag
        loss = F.cross_entropy(logits, words[:, 2], reduction="sum")
        return TaskOutput({"tag": loss}, {"words": words, "guesses": logits.argmax(1)})

    def score(
        self, head: LinearHead, records: dict[str, Tensor], losses: dict[str, float]
    ) -> dict[str, Any]:
        words, labels = records["words"], self.spec.labels
        metrics = class_metrics(records["guesses"], words[:, 2], labels)
        metrics |= {"words": len(words), **head.baseline(words[:, 2])}
        if not self.has_entities:
            return metrics
        # Back into sentences, so that an entity may cross from one window to the next.
        order = (words[:, 0] * 2**31 + words[:, 1]).argsort()
        lengths = words[order, 0].unique_consecutive(return_counts=True)[1].tolist()
        true, guessed = (
            {
                (row, *entity)
                for row, sentence in enumerate(tags[order].split(lengths))
                for entity in entities([labels[tag] for tag in sentence.tolist()])
            }
            for tags in (words[:, 2], records["guesses"])
        )
        counts = [Counter(each[1] for each in found) for found in (true & guessed, guessed, true)]
        kinds = sorted(counts[1] | counts[2])
        metrics["per_class"] = {
            kind: precision_recall_f1(*(each[kind] for each in counts)) for kind in kinds
        }
        del metrics["mcc"]
        return precision_recall_f1(*(each.total() for each in counts)) | metrics

    def predict(
        self, encoder: Encoder, head: LinearHead, rows: Sequence[Row], decoding: Decoding
    ) -> list[dict[str, Any]]:
        require(all(row.text_pair is None for row in rows), "Tagging takes one text, not a pair.")
        spans = [_spans(row) for row in rows]
        sentences = [
            [row.text[start:end] for start, end in each]
            for row, each in zip(rows, spans, strict=True)
        ]
        windows = list(self._windows(sentences))
        guesses: list[int] = []
        for start in range(0, len(windows), len(rows)):
            batch = windows[start : start + len(rows)]
            tokens = self.pad(batch, encoder)
            positions = tokens.positions(each["columns"] for each in batch).to(tokens.ids.device)
            guesses += head(encoder.pick(tokens, positions)).argmax(1).tolist()
        remaining, answers = iter(guesses), []
        for row, words in zip(rows, spans, strict=True):
            tags = [self.spec.labels[next(remaining)] for _ in words]
            found = (
                entities(tags) if self.has_entities else [(tag, n, n) for n, tag in enumerate(tags)]
            )
            located = [(label, words[first][0], words[last][1]) for label, first, last in found]
            answer: dict[str, Any] = {
                "entities": [
                    {"label": label, "start": start, "end": end, "text": row.text[start:end]}
                    for label, start, end in located
                ]
            }
            answers.append(answer | ({} if row.words is None else {"tags": tags}))
        return answers

    def describe(self, prediction: dict[str, Any]) -> str:
        shown = [f"{each['text']} ({each['label']})" for each in prediction["entities"]]
        return ", ".join(shown) or "no entities"


def _spans(row: Row) -> list[tuple[int, int]]:
    if row.words is None:
        return [word.span() for word in _WORD.finditer(row.text)]
    spans, start = [], 0
    for word in row.words:  # the text is the words with a space between
        spans.append((start, start + len(word)))
        start += len(word) + 1
    return spans
