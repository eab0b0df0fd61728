"""Masked language modelling, with BERT's next-sentence prediction as an option."""

import itertools
import math
import re
import textwrap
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
    Defaults,
    Encoder,
    Example,
    HeadKind,
    Metric,
    Records,
    Row,
    Survey,
    TaskOutput,
    TaskSpec,
    VocabularyHead,
    linear,
    require,
    require_share,
    tasks,
)

from ..pipelines._segmenting import HAN
from ..pipelines.mlm import MaskPipeline
from . import _passages as passages
from ._likelihood import Query, encoded, summed
from ._masking import RATES, SHAPE_ROWS, MaskingConfig, MaskingTask, positions_of, stacked
from ._matching import make_pairs, matches
from ._packing import apart

NO_PAIR = -1  # beside BERT's 0 for "follows" and 1 for "does not"
MATCHING, MATCHING_WEIGHT = 0.05, 0.3  # the usual share of texts, and the weight of their loss


class MaskedHead(VocabularyHead):
    def __init__(self, encoder: Encoder, vocab_size: int, next_sentence: bool) -> None:
        super().__init__(encoder, "mlm", vocab_size)
        # Always there, so that a pretrained one survives a run that does not use it.
        self.next_sentence = linear(encoder.hidden_size, 2).requires_grad_(next_sentence)


@tasks.register("mlm")
class MaskedLanguageModel(MaskingTask):
    """Hide some tokens and predict them. Only the hidden positions are scored."""

    metrics = {
        "loss": Metric(higher_is_better=False),
        "perplexity": Metric(higher_is_better=False),
        "accuracy": Metric(higher_is_better=True),
        "next_sentence_accuracy": Metric(higher_is_better=True),
    }
    pipeline = MaskPipeline
    head_kind = HeadKind.VOCABULARY
    training_options = (*RATES, "mask_share", "random_share", "matching")
    scoring_options = (
        *("evaluation_mask_probability", "mask_share", "random_share", "whole_word"),
        *("next_sentence", *SHAPE_ROWS),
    )

    @dataclass
    class Config(MaskingConfig):
        mask_share: float = 0.8  # of the chosen tokens, those shown as [MASK]
        random_share: float = 0.1  # those shown as a random token; the rest stay as they are
        next_sentence: bool = False
        matching: float | None = None  # the share of texts that training turns into pairs

        def __post_init__(self) -> None:
            super().__post_init__()
            require_share("task.", self, "mask_share", "random_share", "matching")
            require(
                self.mask_share + self.random_share <= 1 + 1e-9,
                f"task.mask_share={self.mask_share} and task.random_share={self.random_share} "
                "add up to more than 1. Lower one of them.",
            )
            for key in ("pack", "sentences", "matching"):
                require(
                    not (getattr(self, key) and self.next_sentence),
                    f"task.next_sentence fills rows with pairs of its own. Leave out task.{key}.",
                )

    def __init__(self, config: Config, spec: TaskSpec) -> None:
        super().__init__(config, spec)
        self.ordinary = np.flatnonzero(~self.tokenizer.is_special)

    @classmethod
    def recipe(cls, survey: Survey) -> Defaults:
        usual = super().recipe(survey)
        # A narrower one has no head to spare.
        can_match = getattr(survey.encoder, "can_match", False) and survey.width >= 128
        is_wanted = can_match and not (survey.pretrained or survey.options["next_sentence"])
        return usual._replace(options={**usual.options, "matching": MATCHING if is_wanted else 0.0})

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        if not self.config.next_sentence:
            yield from super().prepare(rows)
            return
        room = self.spec.max_length - self.tokenizer.pair_marks
        for first, second, other in passages.sentence_pairs(
            self.tokenizer, rows, room, self.config.whole_word
        ):
            yield self.framed(first, second) | {"other": other.ravel().tolist()}

    def draw(
        self, example: Example, generator: np.random.Generator, training: bool, progress: float
    ) -> Example:
        config, order = self.config, NO_PAIR
        ids, starts = np.array(example["ids"]), example.get("starts")
        first = example.get("first", len(ids))
        if example.get("other"):
            order = int(generator.integers(2))
            if order:
                other = np.reshape(example["other"], (2, -1))
                ids = np.concatenate([ids[:first], other[0], ids[-1:]])
                starts = starts and [*starts[:first], *other[1], 1]
        segments, lengths = self._segments(len(ids), first), example.get("lengths", [len(ids)])
        pairs = []
        if training and config.matching:
            pairs = make_pairs(ids, segments, lengths, config.matching, self.tokenizer, generator)
        columns = self.chosen(ids, starts, generator, training, progress)
        originals, fate = ids[columns], generator.random(len(columns))
        swapped = columns[fate < config.mask_share + config.random_share]
        ids[swapped] = self.ordinary[generator.integers(len(self.ordinary), size=len(swapped))]
        ids[columns[fate < config.mask_share]] = self.tokenizer.mask_id
        drawn = {"ids": ids, "segments": segments, "lengths": lengths, "order": order}
        if training and config.matching:
            drawn["paired"], drawn["matches"] = matches(ids, pairs, self.tokenizer)
        return drawn | {"columns": columns, "originals": originals}

    def _segments(self, length: int, first: int) -> NDArray[np.int64]:
        if length <= first:
            return np.zeros(length, dtype=np.int64)
        sizes = first + 1 - self.tokenizer.pair_marks, length - first - 1
        return np.array(self.tokenizer.frame(*([0] * size for size in sizes))["segments"])

    def collate(self, examples: Sequence[Example]) -> Batch:
        tokens = apart(examples, self.tokenizer.pad_id)
        targets = {
            "positions": positions_of(tokens, examples, "columns"),
            "originals": stacked(examples, "originals"),
        }
        counts: dict[str, float] = {"mlm": len(targets["originals"])}
        if self.config.next_sentence:
            targets["order"] = torch.tensor([each["order"] for each in examples])
            counts["next_sentence"] = int((targets["order"] != NO_PAIR).sum())
        if self.config.matching:
            counts["matching"] = sum(len(each.get("paired", ())) for each in examples)
        if "paired" in examples[0]:
            targets["paired"] = positions_of(tokens, examples, "paired")
            targets["matches"] = stacked(examples, "matches")
        return Batch(tokens, targets, counts)

    def build_head(self, encoder: Encoder) -> nn.Module:
        return MaskedHead(encoder, self.spec.vocab_size, self.config.next_sentence)

    def build_parts(self, encoder: Encoder) -> dict[str, nn.Module]:
        return {"matcher": linear(encoder.hidden_size, 2)} if self.config.matching else {}

    def loss_weights(self, progress: float) -> dict[str, float]:
        return {"matching": MATCHING_WEIGHT} if self.config.matching else {}

    def initialise(self, head: MaskedHead, examples: Iterable[Example], new: bool) -> None:
        sample = list(examples) if self.config.next_sentence else examples
        require(
            not self.config.next_sentence or any(each["other"] for each in sample),
            "task.next_sentence found no sentences that follow each other. It needs rows of "
            "several sentences, or a text file with an empty line between documents only.",
        )
        head.count(sample, np.flatnonzero(self.tokenizer.is_special), new)

    def initialise_encoder(self, encoder: Any, examples: Iterable[Example]) -> None:
        super().initialise_encoder(encoder, examples)
        if self.config.matching and hasattr(encoder, "start_by_matching"):
            encoder.start_by_matching()

    def forward(self, encoder: Encoder, head: MaskedHead, batch: Batch) -> TaskOutput:
        masked, paired = batch.targets["positions"], batch.targets.get("paired")
        inputs = batch.tokens, masked if paired is None else torch.cat([masked, paired])
        both = encoder.select(*inputs) if self.config.next_sentence else None
        hidden = both.sequence_output if both else encoder.pick(*inputs)
        loss, guesses = head.loss(encoder, hidden[: len(masked)], batch.targets["originals"])
        losses, records = {"mlm": loss}, {"targets": batch.targets["originals"], "guesses": guesses}
        if paired is not None and "matcher" in self.parts:
            logits = self.parts["matcher"](hidden[len(masked) :])
            losses["matching"] = F.cross_entropy(logits, batch.targets["matches"], reduction="sum")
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

    def likelihoods(
        self, encoder: Encoder, head: MaskedHead, rows: Sequence[Row]
    ) -> list[dict[str, Any]]:
        """The pseudo-log-likelihood (Salazar et al., 2020): each token is masked in turn."""
        room = self.spec.max_length - 2

        def queries() -> Iterator[Query]:
            for number, text in encoded(self, rows):
                for place, token in enumerate(text):
                    start = max(0, min(place - room // 2, len(text) - room))  # of its window
                    shown = text[start : start + room]
                    shown[place - start] = self.tokenizer.mask_id
                    ids = self.tokenizer.frame(shown)["ids"]
                    yield Query(number, ids, [1 + place - start], [token])

        return summed(self, encoder, head, queries(), len(rows))

    def prompt(self, row: Row) -> Row:
        text = "".join(textwrap.wrap(row.text.strip()[:140], 70)[:1])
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
