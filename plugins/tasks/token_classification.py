"""One tag for each word: named entities, parts of speech and the like."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from plait import (
    Batch,
    Encoder,
    Example,
    Fields,
    HeadKind,
    Metric,
    Records,
    Row,
    Task,
    TaskOutput,
    TaskSpec,
    require,
    require_choice,
    tasks,
)

from ._cutting import Span, cut, learn_habits, sentence_starts
from ._labelling import class_metrics, draw_confusion, precision_recall_f1
from ._spans import OFFSETS, Sentence, TagsOrSpans
from ._tag_head import MOVE_GAIN, TagHead, flags_of, unknown_training
from ._tag_sequences import (
    PREFIXED,
    as_inner,
    crf_loss,
    entities,
    marginals,
    rules_kept,
)
from ._windows import (
    Pieces,
    blended,
    composed_pieces,
    framed,
    passages,
    pieces_of,
    read_in_windows,
    windows,
)

MOST_TAGS = 1000  # of a CRF, which weighs every pair of them at each word
SAMPLE_WORDS = 100_000  # from which the way to cut raw text is learned
BATCH_TOKENS = 1024  # of windows that are run together, however few the texts
HIGHER = Metric(higher_is_better=True)


@tasks.register("token_classification")
class TokenClassification(Task):
    """A linear head on each word's first token. Long sentences are cut into windows."""

    fields = {"text": Sentence(), "label": TagsOrSpans()}
    metrics = dict.fromkeys(("f1", "precision", "recall", "accuracy", "mcc"), HIGHER)
    head_kind = HeadKind.TOKEN
    training_options = ("crf",)
    exported_buffers = ("rules", "habits", "lengths")

    @dataclass
    class Config:
        crf: bool = False  # also learn which tag follows which
        offsets: str | None = None  # what spans are counted in, where a text does not show it

    @dataclass
    class Options:
        pretokenized: bool = field(default=False, metadata={"help": "true cuts only at spaces"})

    @classmethod
    def fields_for(cls, config: Any) -> Fields:
        if config.offsets is None:
            return cls.fields
        require_choice("task.offsets", config.offsets, OFFSETS)
        return {**cls.fields, "label": TagsOrSpans(offsets=config.offsets)}

    def __init__(self, config: Any, spec: TaskSpec) -> None:
        super().__init__(config, spec)
        self.numbers = {label: number for number, label in enumerate(spec.labels)}
        outside = [tag for tag in spec.labels if not PREFIXED.fullmatch(tag)]
        typed = any(tag.startswith(("B-", "B_", "I-", "I_")) for tag in spec.labels)
        require(
            not typed or len(outside) < 2,
            f"The tags mark entities, as B-PER does, yet {', '.join(outside[:9])} do not. One such "
            "tag can mean a word outside any entity: correct the others.",
        )
        # In a set of parts of speech, which has tags for punctuation, O is a tag like the others.
        are_names = all(re.search(r"\w", tag) for tag in spec.labels)
        is_plain = not typed and "O" in outside and len(outside) > 1 and are_names
        self.has_entities = typed or is_plain or outside in ([], ["O"])
        # The tags as `entities` reads them.
        self.prefixed = [as_inner(tag) if is_plain else tag for tag in spec.labels]
        self.room = spec.max_length - 2
        if not self.has_entities:
            self.metrics = dict.fromkeys(("accuracy", "mcc"), HIGHER)
        require(
            not config.crf or len(spec.labels) <= MOST_TAGS,
            f"task.crf takes at most {MOST_TAGS:,} tags, and there are {len(spec.labels):,}.",
        )

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        sentences = pieces_of(self.tokenizer, [row.text for row in rows])
        for row, pieces in zip(rows, sentences, strict=True):
            for part in windows(pieces, self.room):
                yield framed(self.tokenizer, pieces[part], self.room) | {
                    "row": row.number,
                    "word": part.start,
                    "ends": part.stop == len(pieces),
                    "truncated": len(pieces[part.start]) > self.room,
                    "words": row.text[part],
                    "tags": [self.numbers[tag] for tag in row.label[part]],
                }

    def collate(self, examples: Sequence[Example]) -> Batch:
        tokens = self.pad(examples)
        words = [
            (each["row"], each["word"] + n, tag)
            for each in examples
            for n, tag in enumerate(each["tags"])
        ]
        targets = {
            "positions": tokens.positions(each["columns"] for each in examples),
            "words": torch.tensor(words),  # (words, 3): row, place in the row, tag
        }
        if self.config.crf:
            numbers = torch.arange(len(words)).split([len(each["tags"]) for each in examples])
            targets["grid"] = pad_sequence(list(numbers), batch_first=True, padding_value=-1)
            targets["edges"] = torch.tensor([(not n["word"], n["ends"]) for n in examples])
        return Batch(tokens, targets, {"tag": len(words)})

    def build_head(self, encoder: Encoder) -> nn.Module:
        return TagHead(encoder, len(self.numbers), self.config.crf)

    def initialise(self, head: TagHead, examples: Iterable[Example], new: bool) -> None:
        sentences: list[list[int]] = []
        words, lengths = [], []
        for each in examples:
            if each["word"] == 0:
                sentences.append([])
            sentences[-1] += each["tags"]
            words.append(each["words"])
            lengths.append(len(each["ids"]) - 2)
        head.lengths.copy_(torch.tensor([median(lengths), max(lengths)]))
        step = 1 + sum(map(len, words)) // SAMPLE_WORDS
        head.habits.copy_(flags_of(learn_habits(words[::step])))
        head.count([tag for tags in sentences for tag in tags])
        if self.has_entities:
            named = ([self.prefixed[tag] for tag in tags] for tags in sentences)
            head.rules.copy_(torch.tensor(rules_kept(named)))

    def migrate(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return unknown_training() | tensors

    def forward(self, encoder: Encoder, head: TagHead, batch: Batch) -> TaskOutput:
        logits = head(encoder.pick(batch.tokens, batch.targets["positions"]))
        words = batch.targets["words"]
        if head.transitions is None:
            loss = F.cross_entropy(logits, words[:, 2], reduction="sum")
        else:
            grid, moves = batch.targets["grid"], MOVE_GAIN * head.transitions
            scores, tags = logits.to(moves.dtype)[grid], words[grid, 2]
            loss = crf_loss(scores, tags, grid >= 0, batch.targets["edges"], moves)
        if self.has_entities or self.config.crf:
            return TaskOutput({"tag": loss}, {"words": words, "logits": logits})
        return TaskOutput({"tag": loss}, {"words": words, "guesses": logits.argmax(1)})

    def score(self, head: TagHead, records: Records, losses: dict[str, float]) -> dict[str, Any]:
        # Back into sentences, so that an entity may cross from one window to the next.
        order = (records["words"][:, 0] * 2**31 + records["words"][:, 1]).argsort()
        rows, _, targets = records["words"][order].unbind(1)
        lengths, labels = rows.unique_consecutive(return_counts=True)[1].tolist(), self.spec.labels
        if "logits" in records:
            decoded = head.decode(records["logits"][order], lengths, self.prefixed)
            guesses = torch.tensor([tag for tags in decoded for tag in tags])
        else:
            guesses = records["guesses"][order]
        metrics = class_metrics(guesses, targets, labels)
        metrics |= {"words": len(targets), **head.baseline(targets)}
        if not self.has_entities:
            return metrics
        true, guessed = (
            {
                (row, *entity)
                for row, sentence in enumerate(tags.split(lengths))
                for entity in entities([self.prefixed[tag] for tag in sentence.tolist()])
            }
            for tags in (targets, guesses)
        )
        counts = [Counter(each[1] for each in found) for found in (true & guessed, guessed, true)]
        kinds = sorted(counts[1] | counts[2])
        metrics["per_class"] = {
            kind: precision_recall_f1(*(each[kind] for each in counts)) for kind in kinds
        }
        del metrics["mcc"]
        return precision_recall_f1(*(each.total() for each in counts)) | metrics

    def plot(self, scores: dict[str, Any], folder: Path) -> None:
        draw_confusion(folder / "confusion.png", **scores["confusion"])

    def predict(
        self, encoder: Encoder, head: TagHead, rows: Sequence[Row], options: Any
    ) -> list[dict[str, Any]]:
        habits = head.cutting_habits()
        texts = [row.texts[0] for row in rows]
        spans = [_spans(row.text, habits, options.pretokenized) for row in rows]
        sentences = [
            [text[start:end] for start, end in each]
            for text, each in zip(texts, spans, strict=True)
        ]
        parts = []
        encoded = composed_pieces(self.tokenizer, sentences)
        for text, words, pieces in zip(texts, spans, encoded, strict=True):
            length = head.passage_for(sum(map(len, pieces)))
            parts += passages(pieces, sentence_starts(text, words), length) if length else [pieces]
        lengths = list(map(len, spans))
        every = torch.cat(self._logits(encoder, head, parts, len(rows)))
        decoded = head.decode(every, lengths, self.prefixed)
        moves = None if head.transitions is None else torch.from_numpy(head.moves(self.prefixed))
        answers = []
        for row, text, words, scores, numbers in zip(
            rows, texts, spans, every.split(lengths), decoded, strict=True
        ):
            shares = scores.softmax(1) if moves is None else marginals(scores, moves)
            chances = shares[range(len(numbers)), numbers].tolist()
            answer: dict[str, Any] = {"entities": self._entities(text, words, numbers, chances)}
            if options.pretokenized or not isinstance(row.text, str):
                answer["tags"] = [self.spec.labels[number] for number in numbers]
            answers.append(answer)
        return answers

    def _logits(
        self, encoder: Encoder, head: TagHead, sentences: list[Pieces], batch_size: int
    ) -> list[Tensor]:
        """(words, tags) for each sentence. A long one is read in windows like training's rows."""

        def run(examples: Sequence[Example]) -> Tensor:
            tokens = self.pad(examples, encoder)
            positions = tokens.positions(each["columns"] for each in examples)
            logits: Tensor = head(encoder.pick(tokens, positions.to(tokens.ids.device)))
            return logits

        rooms = [head.window_for(sum(map(len, each)), self.room) for each in sentences]
        batch_size = max(batch_size, BATCH_TOKENS // min(rooms))
        found = read_in_windows(self.tokenizer, sentences, rooms, run, batch_size)
        return [blended(each, len(self.numbers)) for each in found]

    def _entities(
        self, text: str, words: list[Span], numbers: list[int], chances: list[float]
    ) -> list[dict[str, Any]]:
        """Where tags mark no entities, as parts of speech do not, each word stands as one."""
        tags = [self.prefixed[number] for number in numbers]
        found = entities(tags) if self.has_entities else [(tag, n, n) for n, tag in enumerate(tags)]
        located = []
        for label, first, last in found:
            start, end = words[first][0], words[last][1]
            place = {"start": start, "end": end, "text": text[start:end]}
            located.append({"label": label, **place, "score": fmean(chances[first : last + 1])})
        return located

    def describe(self, prediction: dict[str, Any]) -> str:
        shown = [f"{each['text']} ({each['label']})" for each in prediction["entities"]]
        return ", ".join(shown) or "no entities"

    @classmethod
    def claims(cls, theirs: dict[str, Any], labels: list[str]) -> list[str] | None:
        return labels


def _spans(text: str | list[str], habits: set[str], pretokenized: bool) -> list[Span]:
    if isinstance(text, str):
        return (
            [word.span() for word in re.finditer(r"\S+", text)]
            if pretokenized
            else cut(text, habits)
        )
    spans, start = [], 0
    for word in text:  # as a string, it is the words with a space between
        spans.append((start, start + len(word)))
        start += len(word) + 1
    return spans
