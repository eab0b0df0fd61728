"""A vector for each text, so that texts which belong together are close."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plait import (
    JUDGEMENT,
    POOLINGS,
    Batch,
    Defaults,
    Encoder,
    Example,
    HeadKind,
    Metric,
    Records,
    Row,
    Section,
    SentenceRecipe,
    Survey,
    TaskOutput,
    TaskSpec,
    Tokens,
    TwoPhaseTask,
    counted,
    require,
    require_choice,
    require_positive,
    require_share,
    say,
    sentence_vectors,
    tasks,
)

from ..pipelines import _search_columns as names
from ..pipelines._search_fields import (
    Group,
    Judgement,
    Negatives,
    Passage,
    Positives,
    Relevance,
    key_of,
)
from ._collection import DEPTH, Collection, items_of, with_places
from ._companions import Partners, hard_negatives, same_label
from ._contrast import Sequences, contrast_loss, contrast_targets, cosent_loss, scored_targets
from ._correlations import correlations
from ._recipes import search_recipe
from ._search_review import worst_pairs, worst_queries

TEMPERATURE = 0.05
FEW_DOCUMENTS = 100


@tasks.register("embedding")
class Embedding(TwoPhaseTask):
    """Vectors for search, from pairs, scored pairs or labelled texts."""

    fields = {
        "query": Passage(names=names.flat(names.FIRST), nested=True),
        "positive": Positives(names=names.POSITIVE),
        "negative": Negatives(names=names.NEGATIVE),
        "text": Passage(),
        "text_pair": Passage(names=names.flat(names.SECOND)),
        "score": Relevance(
            names=names.flat(names.SCORE),
            advice="If every pair is a match, name the second column with data.positive.",
        ),
        "label": Group(names=names.flat(names.GROUP)),
        JUDGEMENT: Judgement(),
    }
    arranger = names.EmbeddingArranger()
    group_by, also_group_by = "positive", "query"
    metrics = {
        name: Metric(higher_is_better=True) for name in ("ndcg", "recall", "mrr", "spearman")
    }
    head_kind = HeadKind.VECTOR
    scores_start = True
    rivals = {"bm25_": "BM25"}
    training_options = ("pooling", "temperature", "widths", "mine", "mine_margin")

    @dataclass
    class Config:
        pooling: str | None = None  # this and the prefixes are the starting model's, unless set
        query_prefix: str | None = None
        document_prefix: str | None = None
        temperature: float | None = None
        widths: list[int] = field(default_factory=list)  # shorter vectors that are to work too
        mine: int = 0  # hard negatives to find for each row
        mine_margin: float = 0.05

        def __post_init__(self) -> None:
            if self.pooling is not None:
                require_choice("task.pooling", self.pooling, POOLINGS)
            require_positive("task.", self, "temperature")
            require_share("task.", self, "mine_margin")
            require(self.mine >= 0, f"task.mine={self.mine} cannot be negative.")
            require(min(self.widths, default=1) > 0, f"task.widths={self.widths} must be above 0.")

    def __init__(self, config: Config, spec: TaskSpec) -> None:
        super().__init__(config, spec)
        changes: dict[str, Any] = {
            "poolings": config.pooling and (config.pooling,),
            "query_prefix": config.query_prefix,
            "document_prefix": config.document_prefix,
        }
        changes = {name: value for name, value in changes.items() if value is not None}
        self.encoding = replace(super().sentence_recipe(), **changes)
        self.partners = Partners()
        # A model that was trained on bare products has its temperature in its vectors' lengths.
        is_bare = self.encoding.similarity == "dot" and not self.encoding.unit_length
        self.temperature = config.temperature or (1.0 if is_bare else TEMPERATURE)

    def sentence_recipe(self) -> SentenceRecipe:
        return self.encoding

    @classmethod
    def defaults(cls, pretrained: bool) -> Defaults:
        return Defaults(max_length=512, rate_factor=0.4, dropout=0.0)

    @classmethod
    def recipe(cls, survey: Survey) -> Defaults:
        mines, is_pairs = survey.options["mine"], "text" not in survey.fields
        require(is_pairs or not mines, "task.mine is for queries with positives. Leave it out.")
        require(
            survey.batch_size > 1 or mines or "negative" in survey.fields,
            "batch_size=1 is too small to hold a negative: each row is compared with the others of "
            "its step. Raise it. To save memory, set micro_batch_size, which changes no result.",
        )
        recipe = search_recipe(cls.defaults(survey.pretrained), survey)
        return recipe._replace(monitor="spearman" if "score" in survey.held_out_fields else None)

    def prepare(self, rows: Sequence[Row]) -> Iterator[Example]:
        items = list(map(items_of, rows))
        written = {n: self.encoding.written(n.text, n.role) for n in chain.from_iterable(items)}
        texts = list(dict.fromkeys(written.values()))
        encoded = dict(zip(texts, self.inputs(list(map(Row.of, texts))), strict=True))
        for row, own in zip(rows, items, strict=True):
            inputs = [encoded[written[item]] for item in own]
            first, *others = (
                {"ids": each["ids"], "key": item.key}
                for each, item in zip(inputs, own, strict=True)
            )
            truncated = any(each["truncated"] for each in inputs)
            yield (
                first
                | _kind_of(row)
                | {"others": others, "row": row.number, "truncated": truncated}
            )

    def initialise(self, head: nn.Module, examples: Iterable[Example], new: bool) -> None:
        self.partners = Partners(_with_contrast(examples))

    def companions(
        self, examples: Iterable[Example], records: Callable[[], Records]
    ) -> Tensor | None:
        if self.config.mine:
            say("Mining hard negatives with the starting model.")
            mined = hard_negatives(records(), self.config.mine, self.config.mine_margin)
            say(f"Mined {int((mined >= 0).sum()):,} for {counted(len(mined), 'row')}.")
            return mined
        remaining = iter(examples)
        first = next(remaining)
        return same_label(chain([first], remaining)) if first["kind"] == "labelled" else None

    def draw(
        self, example: Example, generator: np.random.Generator, training: bool, progress: float
    ) -> Example:
        if training and example["kind"] == "pair":
            return example | {"partners": self.partners.of(example["key"])}
        if example["kind"] == "labelled" and (others := example.get("companions")):
            return example | {"companions": [others[generator.integers(len(others))]]}
        return example

    def collate(self, examples: Sequence[Example]) -> Batch:
        sequences = Sequences()
        is_scored = examples[0]["kind"] == "scored"
        targets = (scored_targets if is_scored else contrast_targets)(examples, sequences)
        texts = [(text, each["row"]) for each in examples for text in (each, *each["others"])]
        targets["texts"] = sequences.places([text for text, _ in texts])
        targets["row"] = torch.tensor([row for _, row in texts])
        return Batch(self.pad(sequences.distinct), targets, {"ranking": len(targets["queries"])})

    def build_head(self, encoder: Encoder) -> nn.Module:
        whole = self.encoding.width(encoder.hidden_size)
        require(
            max(self.config.widths, default=0) <= whole,
            f"task.widths={self.config.widths} goes past the {whole} numbers of this model's "
            "vectors. List shorter widths.",
        )
        return nn.Identity()

    def represent(self, encoder: Encoder, head: nn.Module, tokens: Tokens) -> Tensor:
        return sentence_vectors(self.encoding, encoder, tokens)

    def loss(self, head: nn.Module, vectors: Tensor, batch: Batch) -> TaskOutput:
        """The mean over the whole vector and each shorter start of it (Kusupati et al., 2022)."""
        targets = batch.targets
        loss = cosent_loss if "ranks" in targets else contrast_loss
        losses = [
            loss(self._compared(vectors[:, :width]), targets, self.temperature)
            for width in sorted({*self.config.widths, vectors.shape[1]})
        ]
        records = {"vector": self._compared(vectors.detach())[targets["texts"]]}
        records["row"] = targets["row"]
        if "masked" in targets:
            records["choices"] = (~targets["masked"]).sum(1)
        return TaskOutput({"ranking": torch.stack(losses).mean()}, records)

    def _compared(self, vectors: Tensor) -> Tensor:
        """So that their products rank as the model's own similarity does."""
        recipe = self.encoding
        require(
            recipe.similarity in ("cosine", "dot")
            or (recipe.similarity == "euclidean" and recipe.unit_length),
            f"This model compares vectors by {recipe.similarity}, and Plait by cosine or dot.",
        )
        return vectors if recipe.similarity == "dot" else F.normalize(vectors, dim=1)

    def score(self, head: nn.Module, records: Records, losses: dict[str, float]) -> dict[str, Any]:
        widths = sorted(set(self.config.widths) - {records["vector"].shape[1]}, reverse=True)
        if "choices" not in records:
            scores = {"spearman": _spearman(records, None)}
            return scores | {f"spearman_{width}": _spearman(records, width) for width in widths}
        collection = Collection(with_places(records))
        scores = collection.scores(collection.by_vectors(records))
        for width in widths:
            scores[f"ndcg_{width}"] = collection.scores(collection.by_vectors(records, width))[
                "ndcg"
            ]
        return scores | {"baseline_loss": records["choices"].double().log().mean().item()}

    def rival_scores(self, rows: Iterable[Row]) -> dict[str, dict[str, Any]]:
        searched = (row for row in rows if row.score is None)
        collection = Collection((row, [0] * len(row.texts)) for row in searched)
        return {"bm25_": collection.scores(collection.by_words())} if collection.queries else {}

    def review(self, head: nn.Module, records: Records, scores: dict[str, Any]) -> list[Section]:
        if "choices" not in records:
            return [worst_pairs(*_scored_pairs(records, None))]
        collection = Collection(with_places(records))
        return [worst_queries(collection, collection.by_vectors(records))]

    def remarks(self, scores: dict[str, Any]) -> list[str]:
        if "queries" not in scores:
            if scores["spearman"] is None:
                return ["Its pairs need different scores, to be ranked by."]
            if (scores.get("start_spearman") or 0) * scores["rows"] ** 0.5 < -2:
                return ["The start ranks these pairs backwards. A higher score has to mean closer."]
            return []
        queries = "1 query" if scores["queries"] == 1 else f"{scores['queries']:,} queries"
        sizes = f"{queries} against {counted(scores['documents'], 'document')}"
        if scores["ndcg"] is None:
            return [
                f"It has {sizes}. A search needs two documents, and a query that another text "
                "answers. Raise data.holdout, or name more rows with data.validation."
            ]
        lines = [f"Scored at {DEPTH}: {sizes}."]
        if scores["documents"] < FEW_DOCUMENTS:
            lines.append(
                "Among so few, any model scores high. For a truer score, name other queries about "
                "all of your documents with data.validation or data.test."
            )
        return lines

    def prompt(self, row: Row) -> Row:
        return Row.of(row.texts[0])

    @classmethod
    def claims(cls, theirs: dict[str, Any], labels: list[str]) -> list[str] | None:
        return []


def _kind_of(row: Row) -> dict[str, Any]:
    if row.score is not None:
        return {"kind": "scored", "score": float(row.score)}
    if row.label is not None:
        return {"kind": "labelled", "label": key_of("label", row.label.encode().hex())}
    return {"kind": "document" if row.query is None else "pair"}


def _with_contrast(examples: Iterable[Example]) -> Iterator[Example]:
    """The examples, and then a refusal if nothing in them could be told from anything else."""
    rivals, first_of_label, has_pair, kind = set[float](), dict[int, int](), False, "pair"
    for example in examples:
        yield example
        if has_pair and len(rivals) > 1:
            continue
        kind, key, others = example["kind"], example["key"], example["others"]
        if kind == "labelled":
            has_pair |= first_of_label.setdefault(example["label"], key) != key
            rivals.add(example["label"])
        elif kind == "scored":
            has_pair = True
            rivals.add(example["score"])
        else:
            has_pair |= kind == "pair" and others[0]["key"] != key
            rivals |= {each["key"] for each in others or [example]}
    lacking = {
        "labelled": "two labels, and two different texts with one of them",
        "scored": "pairs with different scores or, if all are matches, data.positive",
    }.get(kind, "two different documents, and a query that is not a copy of its positive")
    require(
        has_pair and len(rivals) > 1, f"The training data has no usable pair. It needs {lacking}."
    )


def _scored_pairs(records: Records, width: int | None) -> tuple[list[Row], Tensor, Tensor]:
    """The rows, their similarities and their scores."""
    rows, places = zip(*with_places(records), strict=True)
    vectors = F.normalize(records["vector"][:, :width], dim=1) if width else records["vector"]
    similarities = vectors[torch.tensor(places)].double().prod(1).sum(1)
    scores = torch.tensor([float(row.score) for row in rows], dtype=torch.float64)
    return list(rows), similarities, scores


def _spearman(records: Records, width: int | None) -> float | None:
    _, similarities, scores = _scored_pairs(records, width)
    return correlations(similarities, scores)["spearman"]
