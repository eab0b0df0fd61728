"""One tag for each word: named entities, parts of speech and the like."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from plait import (
    Batch,
    Encoder,
    Example,
    HeadKind,
    LinearHead,
    Metric,
    Records,
    Row,
    Tags,
    Task,
    TaskOutput,
    TaskSpec,
    Words,
    require,
    tasks,
)

from ._labelling import class_metrics, draw_confusion, precision_recall_f1
from ._segmenting import HAN
from ._tag_sequences import PREFIXED, best_tags, crf_loss, entities, possible_moves, rules_kept

_WORD = re.compile(rf"[{HAN}]|[@#]?[^\W{HAN}]+|\S")


MOST_TAGS = 1000  # of a CRF, which weighs every pair of them at each word
MOVE_GAIN = 10  # the moves start from nothing, so they have to learn faster than the encoder
HIGHER = Metric(higher_is_better=True)


class TagHead(LinearHead):
    rules: Tensor  # whether training's entities open with B, and close with E; both 0 if not known

    def __init__(self, encoder: Encoder, tags: int, crf: bool) -> None:
        super().__init__(encoder, "token_classification", tags)
        self.register_buffer("rules", torch.zeros(2))
        self.transitions = nn.Parameter(torch.zeros(tags + 1, tags + 1)) if crf else None


@tasks.register("token_classification")
class TokenClassification(Task):
    """A linear head on each word's first token. Long sentences are cut into windows."""

    fields = {"text": Words(), "label": Tags()}
    metrics = dict.fromkeys(("f1", "precision", "recall", "accuracy", "mcc"), HIGHER)
    head_kind = HeadKind.TOKEN
    training_options = ("crf",)
    exported_buffers = ("rules",)

    @dataclass
    class Config:
        crf: bool = False  # also learn which tag follows which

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
        self.has_entities = typed or outside in ([], ["O"])
        if not self.has_entities:
            self.metrics = dict.fromkeys(("accuracy", "mcc"), HIGHER)
        require(
            not config.crf or len(spec.labels) <= MOST_TAGS,
            f"task.crf takes at most {MOST_TAGS:,} tags, and there are {len(spec.labels):,}.",
        )

    def _windows(self, sentences: Sequence[Sequence[str]]) -> Iterator[Example]:
        """Each window's `ids`, its words' `columns`, its sentence and its first word."""
        room = self.spec.max_length - 2
        # Byte-level vocabularies know a word by its leading space. Others drop the space.
        spaced = [
            f" {word}" if place and self.tokenizer.joins_spaces else word
            for words in sentences
            for place, word in enumerate(words)
        ]
        encoded = iter(self.tokenizer.encode(spaced))
        for sentence, words in enumerate(sentences):
            # A word that yields no token still needs a position to be tagged at.
            pieces = [next(encoded) or [self.tokenizer.unknown_id] for _ in words]
            place = 0
            while place < len(words):
                ids, columns, first = pieces[place][:room], [1], place
                place += 1
                while place < len(words) and len(ids) + len(pieces[place][:room]) <= room:
                    columns.append(len(ids) + 1)
                    ids += pieces[place][:room]
                    place += 1
                yield {
                    "ids": self.tokenizer.frame(ids)["ids"],
                    "columns": columns,
                    "row": sentence,
                    "word": first,
                    "ends": place == len(words),
                    "truncated": len(pieces[first]) > room,
                }

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        for window in self._windows([row.text for row in rows]):
            row = rows[window["row"]]
            tags = row.label[window["word"] :][: len(window["columns"])]
            yield window | {"row": row.number, "tags": [self.numbers[tag] for tag in tags]}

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
        for each in examples:
            if each["word"] == 0:
                sentences.append([])
            sentences[-1] += each["tags"]
        head.count([tag for tags in sentences for tag in tags])
        if self.has_entities:
            named = ([self.spec.labels[tag] for tag in tags] for tags in sentences)
            head.rules.copy_(torch.tensor(rules_kept(named)))

    def migrate(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"rules": torch.zeros(2)} | tensors  # a head without them tags each word alone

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

    def _decode(self, head: TagHead, logits: Tensor, lengths: list[int]) -> list[list[int]]:
        """For each whole sentence, the best of the sequences of tags that are possible."""
        guesses = [each.tolist() for each in logits.argmax(1).split(lengths)]
        if head.transitions is None and not head.rules.any():
            return guesses
        possible = possible_moves(self.spec.labels, *map(bool, head.rules.round().tolist()))
        moves = np.where(possible, 0.0, -np.inf)
        if head.transitions is not None:
            moves += MOVE_GAIN * head.transitions.detach().cpu().double().numpy()
        for number, scores in enumerate(logits.detach().cpu().double().split(lengths)):
            tags = guesses[number]
            if head.transitions is not None or not possible[[-1, *tags], [*tags, -1]].all():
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
                for entity in entities([labels[tag] for tag in sentence.tolist()])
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
        texts, spans = [row.texts[0] for row in rows], [_spans(row.text) for row in rows]
        sentences = [
            [text[start:end] for start, end in each]
            for text, each in zip(texts, spans, strict=True)
        ]
        windows = list(self._windows(sentences))
        logits = [head.prior.new_zeros(0, len(self.numbers))]
        for start in range(0, len(windows), len(rows)):
            batch = windows[start : start + len(rows)]
            tokens = self.pad(batch, encoder)
            positions = tokens.positions(each["columns"] for each in batch).to(tokens.ids.device)
            logits.append(head(encoder.pick(tokens, positions)))
        decoded = self._decode(head, torch.cat(logits), list(map(len, spans)))
        answers = []
        for row, text, words, numbers in zip(rows, texts, spans, decoded, strict=True):
            tags = [self.spec.labels[number] for number in numbers]
            found = (
                entities(tags) if self.has_entities else [(tag, n, n) for n, tag in enumerate(tags)]
            )
            located = [(label, words[first][0], words[last][1]) for label, first, last in found]
            answer: dict[str, Any] = {
                "entities": [
                    {"label": label, "start": start, "end": end, "text": text[start:end]}
                    for label, start, end in located
                ]
            }
            answers.append(answer | ({} if isinstance(row.text, str) else {"tags": tags}))
        return answers

    def describe(self, prediction: dict[str, Any]) -> str:
        shown = [f"{each['text']} ({each['label']})" for each in prediction["entities"]]
        return ", ".join(shown) or "no entities"

    @classmethod
    def claims(cls, theirs: dict[str, Any], labels: list[str]) -> list[str] | None:
        return labels


def _spans(text: str | list[str]) -> list[tuple[int, int]]:
    if isinstance(text, str):
        return [word.span() for word in _WORD.finditer(text)]
    spans, start = [], 0
    for word in text:  # as a string, it is the words with a space between
        spans.append((start, start + len(word)))
        start += len(word) + 1
    return spans
