"""One tag for each word: named entities, parts of speech and the like."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from plait import (
    Batch,
    Encoder,
    Example,
    Fields,
    HeadKind,
    LinearHead,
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

from ._cutting import HABITS, USUAL, Span, cut, learn_habits
from ._labelling import class_metrics, draw_confusion, precision_recall_f1
from ._spans import OFFSETS, Sentence, TagsOrSpans
from ._tag_sequences import (
    PREFIXED,
    as_inner,
    best_tags,
    crf_loss,
    entities,
    marginals,
    possible_moves,
    rules_kept,
)
from ._windows import Pieces, blended, composed_pieces, framed, pieces_of, read_in_windows, windows

MOST_TAGS = 1000  # of a CRF, which weighs every pair of them at each word
MOVE_GAIN = 10  # the moves start from nothing, so they have to learn faster than the encoder
SAMPLE_WORDS = 100_000  # from which the way to cut raw text is learned
SHORTEST_WINDOW = 16  # tokens
UNKNOWN_WINDOW = 256  # for a published model: most have seen few rows of their full length
BATCH_TOKENS = 1024  # of windows that are run together, however few the texts
HIGHER = Metric(higher_is_better=True)


def _flags(habits: frozenset[str]) -> Tensor:
    return torch.tensor([float(name in habits) for name in HABITS])


def _unknown_training() -> dict[str, Tensor]:
    """With these, a head tags each word alone, and cuts words as BERT does."""
    return {"rules": torch.zeros(2), "habits": _flags(USUAL), "lengths": torch.zeros(2)}


class TagHead(LinearHead):
    rules: Tensor  # whether training's entities open with B, and close with E; both 0 if not known
    habits: Tensor  # a flag for each of the ways in which training's text was cut into words
    lengths: Tensor  # the tokens in training's median and longest example; both 0 if not known

    def __init__(self, encoder: Encoder, tags: int, crf: bool) -> None:
        super().__init__(encoder, "token_classification", tags)
        for name, values in _unknown_training().items():
            self.register_buffer(name, values)
        self.transitions = nn.Parameter(torch.zeros(tags + 1, tags + 1)) if crf else None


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
        self.is_plain = not typed and "O" in outside and len(outside) > 1 and are_names
        self.has_entities = typed or self.is_plain or outside in ([], ["O"])
        self.marked = [as_inner(tag) if self.is_plain else tag for tag in spec.labels]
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
        head.habits.copy_(_flags(learn_habits(words[::step])))
        head.count([tag for tags in sentences for tag in tags])
        if self.has_entities:
            named = ([self.marked[tag] for tag in tags] for tags in sentences)
            head.rules.copy_(torch.tensor(rules_kept(named)))

    def migrate(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return _unknown_training() | tensors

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

    def _moves(self, head: TagHead) -> NDArray[np.float64]:
        """The score of each tag after each other, which is -inf where that cannot be."""
        possible = possible_moves(self.marked, *map(bool, head.rules.round().tolist()))
        moves = np.where(possible, 0.0, -np.inf)
        if head.transitions is not None:
            moves += MOVE_GAIN * head.transitions.detach().cpu().double().numpy()
        return moves

    def _decode(self, head: TagHead, logits: Tensor, lengths: list[int]) -> list[list[int]]:
        """For each whole sentence, the best of the sequences of tags that are possible."""
        guesses = [each.tolist() for each in logits.argmax(1).split(lengths)]
        if head.transitions is None and not head.rules.any():
            return guesses
        moves = self._moves(head)
        for number, scores in enumerate(logits.detach().cpu().double().split(lengths)):
            tags = guesses[number]
            if head.transitions is not None or np.isinf(moves[[-1, *tags], [*tags, -1]]).any():
                guesses[number] = best_tags(scores.numpy(), moves)
        return guesses

    def score(self, head: TagHead, records: Records, losses: dict[str, float]) -> dict[str, Any]:
        # Back into sentences, so that an entity may cross from one window to the next.
        order = (records["words"][:, 0] * 2**31 + records["words"][:, 1]).argsort()
        rows, _, targets = records["words"][order].unbind(1)
        lengths, labels = rows.unique_consecutive(return_counts=True)[1].tolist(), self.spec.labels
        if "logits" in records:
            decoded = self._decode(head, records["logits"][order], lengths)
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
                for entity in entities([self.marked[tag] for tag in sentence.tolist()])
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
        habits = {
            name for name, flag in zip(HABITS, head.habits.tolist(), strict=True) if flag > 0.5
        }
        texts = [row.texts[0] for row in rows]
        spans = [_spans(row.text, habits, options.pretokenized) for row in rows]
        sentences = [
            [text[start:end] for start, end in each]
            for text, each in zip(texts, spans, strict=True)
        ]
        logits = self._logits(encoder, head, composed_pieces(self.tokenizer, sentences))
        decoded = self._decode(head, torch.cat(logits), list(map(len, spans)))
        moves = None if head.transitions is None else torch.from_numpy(self._moves(head))
        answers = []
        for row, text, words, scores, numbers in zip(
            rows, texts, spans, logits, decoded, strict=True
        ):
            shares = scores.softmax(1) if moves is None else marginals(scores, moves)
            chances = shares[range(len(numbers)), numbers].tolist()
            answer: dict[str, Any] = {"entities": self._entities(text, words, numbers, chances)}
            if options.pretokenized or not isinstance(row.text, str):
                answer["tags"] = [self.spec.labels[number] for number in numbers]
            answers.append(answer)
        return answers

    def _logits(self, encoder: Encoder, head: TagHead, sentences: list[Pieces]) -> list[Tensor]:
        """(words, tags) for each sentence. A long one is read in windows like training's rows."""
        usual, longest = map(round, head.lengths.tolist())
        window = min(max(usual or UNKNOWN_WINDOW, SHORTEST_WINDOW), self.room)
        whole = min(max(longest, window), self.room) if longest else self.room

        def run(examples: Sequence[Example]) -> Tensor:
            tokens = self.pad(examples, encoder)
            positions = tokens.positions(each["columns"] for each in examples)
            logits: Tensor = head(encoder.pick(tokens, positions.to(tokens.ids.device)))
            return logits

        rooms = [whole if sum(map(len, each)) <= whole else window for each in sentences]
        batch_size = max(len(sentences), BATCH_TOKENS // window)
        found = read_in_windows(self.tokenizer, sentences, rooms, run, batch_size)
        return [blended(each, len(self.numbers)) for each in found]

    def _entities(
        self, text: str, words: list[Span], numbers: list[int], chances: list[float]
    ) -> list[dict[str, Any]]:
        """Where tags mark no entities, as parts of speech do not, each word stands as one."""
        tags = [self.marked[number] for number in numbers]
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
