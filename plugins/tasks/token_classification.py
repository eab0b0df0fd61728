"""One tag for each word: named entities, parts of speech and the like."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from plait import (
    Batch,
    Defaults,
    Encoder,
    Example,
    Fields,
    HeadKind,
    Metric,
    Records,
    Row,
    Section,
    Survey,
    Task,
    TaskOutput,
    TaskSpec,
    pipeline_of,
    require,
    require_choice,
    tasks,
)

from ..pipelines._cutting import learn_habits
from ..pipelines._spans import OFFSETS, TagsOrSpans
from ..pipelines._tag_sequences import (
    PREFIXED,
    rules_kept,
)
from ..pipelines._windows import (
    framed,
    pieces_of,
    windows,
)
from ..pipelines.tagging import MOVE_GAIN, TagPipeline, read_tags
from . import _linear
from ._calibration import calibration_error, probabilities, softmax_records, softmax_temperature
from ._crf import crf_loss
from ._labelling import class_metrics, draw_confusion
from ._recipes import recipe_for
from ._tag_head import TagHead, flags_of, unknown_training
from ._tag_scores import entity_metrics, review_tags
from ._tuned_head import untuned

MOST_TAGS = 1000  # of a CRF, which weighs every pair of them at each word
SAMPLE_WORDS = 100_000  # from which the way to cut raw text is learned
TAGS_IN_A_ROW = 2**8  # the choices in a row: far more than one label has, whatever the set
HIGHER = Metric(higher_is_better=True)


@tasks.register("token_classification")
class TokenClassification(Task):
    """A linear head on each word's first token. Long sentences are cut into windows."""

    pipeline = TagPipeline
    metrics = dict.fromkeys(("f1", "precision", "recall", "accuracy", "mcc"), HIGHER)
    head_kind = HeadKind.TOKEN
    training_options = ("crf",)
    exported_buffers = ("rules", "habits", "lengths")

    @dataclass
    class Config:
        crf: bool = False  # also learn which tag follows which
        offsets: str | None = None  # what spans are counted in, where a text does not show it

    @classmethod
    def recipe(cls, survey: Survey) -> Defaults:
        recipe = recipe_for(cls.defaults(survey.pretrained), survey, TAGS_IN_A_ROW)
        return recipe._replace(repools=False)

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
        self.prefixed, self.has_entities = read_tags(spec.labels)
        self.room = spec.max_length - 2
        self.is_given = torch.tensor([bool(PREFIXED.fullmatch(tag)) for tag in self.prefixed])
        if not self.has_entities:
            self.is_given.fill_(True)  # `predict` lists every word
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
        return unknown_training() | untuned(tensors)

    def exported(self, head: TagHead) -> dict[str, Tensor]:
        return head.folded()

    def warm_start(
        self, encoder: Encoder, head: TagHead, batches: Iterable[Batch], known: Sequence[str]
    ) -> None:
        features, tags = [], []
        for batch in batches:
            features.append(head.features(encoder.pick(batch.tokens, batch.targets["positions"])))
            tags.append(batch.targets["words"][:, 2])
        loss, flags = partial(F.cross_entropy, reduction="sum"), [n in known for n in self.numbers]
        head.solve(torch.cat(features), torch.cat(tags), loss, flags)

    def forward(self, encoder: Encoder, head: TagHead, batch: Batch) -> TaskOutput:
        logits = head(encoder.pick(batch.tokens, batch.targets["positions"]), calibrated=False)
        words = batch.targets["words"]
        if head.transitions is None:
            loss = F.cross_entropy(logits, words[:, 2], reduction="sum")
        else:
            grid, moves = batch.targets["grid"], MOVE_GAIN * head.transitions
            scores, tags = logits.to(moves.dtype)[grid], words[grid, 2]
            loss = crf_loss(scores, tags, grid >= 0, batch.targets["edges"], moves)
        if head.training:
            return TaskOutput({"tag": loss})
        records = {"words": words} | softmax_records(logits, words[:, 2])
        if self.has_entities or self.config.crf:
            records["logits"] = logits
        return TaskOutput({"tag": loss}, records)

    def tune(self, head: TagHead, records: Records) -> None:
        """On the words that get a score. A CRF's logits are only a part of its probabilities."""
        given = self.is_given[records["guesses"]]
        head.temperature.fill_(1)
        if head.transitions is None and given.any():
            head.temperature.copy_(softmax_temperature({n: records[n][given] for n in records}))

    def _tagged(self, head: TagHead, records: Records) -> tuple[Records, list[int]]:
        """The words back in their sentences, so that an entity may cross from window to window."""
        order = (records["words"][:, 0] * 2**31 + records["words"][:, 1]).argsort()
        rows, places, targets = records["words"][order].unbind(1)
        lengths = rows.unique_consecutive(return_counts=True)[1].tolist()
        if "logits" in records:
            logits = records["logits"][order] / head.temperature.cpu()
            sentences = [each.double().numpy() for each in logits.detach().split(lengths)]
            decoded = map(pipeline_of(self, head).decode, sentences)
            guesses = torch.tensor([tag for tags in decoded for tag in tags])
            confidence = logits.softmax(1).gather(1, guesses[:, None])[:, 0]
        else:
            guesses = records["guesses"][order]
            confidence = probabilities(records, head.temperature)[0][order]
        found = {"guess": guesses, "confidence": confidence, "given": self.is_given[guesses]}
        return records.only(row=rows, place=places, target=targets, **found), lengths

    def _tag_metrics(self, guesses: Tensor, targets: Tensor, lengths: list[int]) -> dict[str, Any]:
        metrics = class_metrics(guesses, targets, self.spec.labels) | {"words": len(targets)}
        if not self.has_entities:
            return metrics
        del metrics["mcc"], metrics["per_class"]
        return entity_metrics(guesses, targets, lengths, self.prefixed) | metrics

    def score(self, head: TagHead, records: Records, losses: dict[str, float]) -> dict[str, Any]:
        words, lengths = self._tagged(head, records)
        guesses, targets, given = words["guess"], words["target"], words["given"]
        metrics = self._tag_metrics(guesses, targets, lengths) | head.baseline(targets)
        if head.transitions is None:
            right = (guesses == targets)[given]
            metrics["calibration_error"] = calibration_error(words["confidence"][given], right)
            if len(losses) == 1:  # that of the probabilities that a user gets
                metrics["loss"] = -probabilities(records, head.temperature)[1].mean().item()
        return metrics

    def linear_scores(
        self, train: Sequence[Row], held_out: Sequence[Iterable[Row]]
    ) -> list[dict[str, float]]:
        def tags(rows: Sequence[Row]) -> list[int]:
            return [self.numbers[tag] for row in rows for tag in row.label]

        train, tfidf = (
            _linear.affordable(train, len(self.numbers)),
            _linear.word_tfidf(len(self.numbers)),
        )
        if not 1 < len(set(tags(train))) <= len(self.numbers) <= _linear.MOST_OUTPUTS:
            return []
        features = tfidf.fit_transform(_linear.word_features(train))
        model = _linear.fitted(_linear.support_vectors(3), features, tags(train))

        def guess(rows: list[Row]) -> Any:
            return model.predict(tfidf.transform(_linear.word_features(rows)))

        scores = []
        for rows in held_out:
            guesses, targets = map(torch.from_numpy, _linear.answers(rows, guess, tags))
            scores.append(self._tag_metrics(guesses, targets, [len(row.label) for row in rows]))
        return [each | {"rows": len(train)} for each in scores]

    def review(self, head: TagHead, records: Records, scores: dict[str, Any]) -> list[Section]:
        unit = "entities" if self.has_entities else "words"
        return review_tags(self._tagged(head, records)[0], self.spec.labels, scores, unit)

    def plot(self, scores: dict[str, Any], folder: Path) -> None:
        draw_confusion(folder / "confusion.png", **scores["confusion"])

    def describe(self, prediction: dict[str, Any]) -> str:
        shown = [f"{each['text']} ({each['label']})" for each in prediction["entities"]]
        return ", ".join(shown) or "no entities"

    @classmethod
    def claims(cls, theirs: dict[str, Any], labels: list[str]) -> list[str] | None:
        return labels
