"""Masked language modelling, with BERT's next-sentence prediction as an option."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import nn

from plait import (
    Batch,
    Direction,
    Encoder,
    Example,
    HeadKind,
    Metric,
    Records,
    Row,
    Task,
    TaskOutput,
    TaskSpec,
    VocabularyHead,
    linear,
    require,
    require_positive,
    require_share,
    tasks,
)

from ..pipelines._segmenting import HAN
from ..pipelines.mlm import MaskPipeline
from . import _passages as passages

NO_PAIR = -1  # beside BERT's 0 for "follows" and 1 for "does not"


class MaskedHead(VocabularyHead):
    def __init__(self, encoder: Encoder, vocab_size: int, next_sentence: bool) -> None:
        super().__init__(encoder, "mlm", vocab_size)
        # Always there, so that a pretrained one survives a run that does not use it.
        self.next_sentence = linear(encoder.hidden_size, 2).requires_grad_(next_sentence)


@tasks.register("mlm")
class MaskedLanguageModel(Task):
    """Hide some tokens and predict them. Only the hidden positions are scored."""

    metrics = {
        "loss": Metric(higher_is_better=False),
        "perplexity": Metric(higher_is_better=False),
        "accuracy": Metric(higher_is_better=True),
        "next_sentence_accuracy": Metric(higher_is_better=True),
    }
    pipeline = MaskPipeline
    head_kind = HeadKind.VOCABULARY
    directions = (Direction.BIDIRECTIONAL,)
    training_options = (
        "mask_probability",
        "evaluation_mask_probability",
        "mask_share",
        "random_share",
    )
    scores_tokens = True
    scoring_options = (
        *("evaluation_mask_probability", "mask_share", "random_share"),
        *("whole_word", "next_sentence", "pack", "data.max_length"),  # masks are drawn by row
    )

    @dataclass
    class Config:
        pack: bool = False
        mask_probability: float = 0.15
        evaluation_mask_probability: float = 0.15  # apart, so that runs can be compared
        mask_share: float = 0.8  # of the chosen tokens, those shown as [MASK]
        random_share: float = 0.1  # those shown as a random token; the rest stay as they are
        whole_word: bool = False
        next_sentence: bool = False

        def __post_init__(self) -> None:
            rates = "mask_probability", "evaluation_mask_probability"
            require_positive("task.", self, *rates)
            require_share("task.", self, *rates, "mask_share", "random_share")
            require(
                self.mask_share + self.random_share <= 1 + 1e-9,
                f"task.mask_share={self.mask_share} and task.random_share={self.random_share} "
                "add up to more than 1. Lower one of them.",
            )
            require(
                not (self.pack and self.next_sentence),
                "task.next_sentence fills rows with pairs of its own. Set task.pack=false.",
            )

    def __init__(self, config: Config, spec: TaskSpec) -> None:
        super().__init__(config, spec)
        self.ordinary = np.flatnonzero(~self.tokenizer.is_special)

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        config, tokenizer = self.config, self.tokenizer
        if config.next_sentence:
            room = self.spec.max_length - tokenizer.pair_marks
            for first, second, other in passages.sentence_pairs(
                tokenizer, rows, room, config.whole_word
            ):
                yield self._example(first, second) | {"other": other.ravel().tolist()}
            return
        texts = [text for row in rows for text in row.texts]
        encoded = passages.encode(tokenizer, texts, config.whole_word)
        for passage in [passages.packed(encoded, tokenizer.end_id)] if config.pack else encoded:
            yield from map(self._example, passages.windows(passage, self.spec.max_length - 2))

    def _example(
        self, first: passages.Passage, second: passages.Passage = passages.NOTHING
    ) -> Example:
        """`first` is the column at which the second text starts, if there is one."""
        ids = self.tokenizer.frame(first[0].tolist(), second[0].tolist() or None)["ids"]
        between = [1] * (self.tokenizer.pair_marks - 2)
        example = {"ids": ids, "first": 1 + first.shape[1] + len(between), "truncated": False}
        if self.config.whole_word:
            starts = [1, *first[1].tolist(), *between, *second[1].tolist(), 1]
            example["starts"] = starts[: len(ids)]
        return example

    def draw(
        self, example: Example, generator: np.random.Generator, training: bool, progress: float
    ) -> Example:
        config, first, order = self.config, example["first"], NO_PAIR
        ids, starts = np.array(example["ids"]), example.get("starts")
        if example.get("other"):
            order = int(generator.integers(2))
            if order:
                other = np.reshape(example["other"], (2, -1))
                ids = np.concatenate([ids[:first], other[0], ids[-1:]])
                starts = starts and [*starts[:first], *other[1], 1]
        chance = generator.random(len(ids))
        if starts:  # a word's tokens share one draw
            chance = chance[np.cumsum(starts) - 1]
        chance[self.tokenizer.is_special[ids]] = np.inf
        chosen = chance < (
            config.mask_probability if training else config.evaluation_mask_probability
        )
        if not training:  # so that even one short row has a score
            chosen |= chance == min(chance.min(), 1)
        columns = np.flatnonzero(chosen)
        originals, fate = ids[columns], generator.random(len(columns))
        swapped = columns[fate < config.mask_share + config.random_share]
        ids[swapped] = self.ordinary[generator.integers(len(self.ordinary), size=len(swapped))]
        ids[columns[fate < config.mask_share]] = self.tokenizer.mask_id
        return {
            "ids": ids,
            "segments": self._segments(len(ids), first),
            "columns": columns,
            "originals": originals,
            "order": order,
        }

    def _segments(self, length: int, first: int) -> NDArray[np.int64]:
        if length <= first:
            return np.zeros(length, dtype=np.int64)
        sizes = first + 1 - self.tokenizer.pair_marks, length - first - 1
        return np.array(self.tokenizer.frame(*([0] * size for size in sizes))["segments"])

    def collate(self, examples: Sequence[Example]) -> Batch:
        tokens = self.pad(examples)
        targets = {
            "positions": tokens.positions(each["columns"] for each in examples),
            "originals": torch.from_numpy(np.concatenate([each["originals"] for each in examples])),
        }
        counts: dict[str, float] = {"mlm": len(targets["originals"])}
        if self.config.next_sentence:
            targets["order"] = torch.tensor([each["order"] for each in examples])
            counts["next_sentence"] = int((targets["order"] != NO_PAIR).sum())
        return Batch(tokens, targets, counts)

    def build_head(self, encoder: Encoder) -> nn.Module:
        return MaskedHead(encoder, self.spec.vocab_size, self.config.next_sentence)

    def initialise(self, head: MaskedHead, examples: Iterable[Example], new: bool) -> None:
        sample = list(examples) if self.config.next_sentence else examples
        require(
            not self.config.next_sentence or any(each["other"] for each in sample),
            "task.next_sentence found no sentences that follow each other. It needs rows of "
            "several sentences, or a text file with an empty line between documents only.",
        )
        head.count(sample, np.flatnonzero(self.tokenizer.is_special), new)

    def forward(self, encoder: Encoder, head: MaskedHead, batch: Batch) -> TaskOutput:
        inputs = batch.tokens, batch.targets["positions"]
        both = encoder.select(*inputs) if self.config.next_sentence else None
        masked = both.sequence_output if both else encoder.pick(*inputs)
        loss, guesses = head.loss(encoder, masked, batch.targets["originals"])
        losses, records = {"mlm": loss}, {"targets": batch.targets["originals"], "guesses": guesses}
        if both:
            logits, order = head.next_sentence(both.pooled_output), batch.targets["order"]
            losses["next_sentence"] = F.cross_entropy(
                logits, order, ignore_index=NO_PAIR, reduction="sum"
            )
            records |= {"order": order, "order_guesses": logits.argmax(1)}
        return TaskOutput(losses, records)

    def score(self, head: MaskedHead, records: Records, losses: dict[str, float]) -> dict[str, Any]:
        require(len(records["targets"]), "Every held-out token is [UNK], so none can be scored.")
        metrics = {
            "perplexity": math.exp(min(losses["mlm"], 700)),
            "accuracy": (records["guesses"] == records["targets"]).double().mean().item(),
            "tokens": len(records["targets"]),
            **head.baseline(records["targets"]),
        }
        if self.config.next_sentence:
            right = (records["order_guesses"] == records["order"])[records["order"] != NO_PAIR]
            metrics["next_sentence_accuracy"] = right.double().mean().item()
            if "baseline_loss" in metrics and len(right):
                metrics["baseline_loss"] += math.log(2)
        return metrics

    def prompt(self, row: Row) -> Row:
        text = row.text.strip()[:70]
        words = list(re.finditer(rf"[{HAN}]|[^\W{HAN}]+", text))
        for word in itertools.islice(words, len(words) // 2, None):
            return Row.of(text[: word.start()] + self.tokenizer.special.mask + text[word.end() :])
        return Row.of(text + self.tokenizer.special.mask)

    def describe(self, prediction: dict[str, Any]) -> str:
        ranked = [each for mask in prediction["masks"][:1] for each in mask[:3]]
        return ", ".join(f"{each['token']} ({each['score']:.2f})" for each in ranked)

    @classmethod
    def claims(cls, theirs: dict[str, Any], labels: list[str]) -> list[str] | None:
        return []
