"""A model of a plugin, and random rows for it: there is nothing in them to learn."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from plait.checks.encoder import FIRST_ORDINARY, VOCABULARY, expect
from plait.config.schema import Config, TokenizerConfig
from plait.contract.arranger import Arranger, Column
from plait.contract.batch import Batch
from plait.contract.column_names import simplify
from plait.contract.encoder_spec import Direction
from plait.contract.field import Fields
from plait.contract.registry import encoders
from plait.contract.rows import Example, Row, labels_in
from plait.contract.tokenizer import Tokenizer
from plait.data.corpus import reading_of
from plait.data.plan import Selection
from plait.data.steps import Collator
from plait.errors import require
from plait.model.blueprint import Blueprint, can_read_windows
from plait.model.model import Model
from plait.run.blueprints import named_tokenizer
from plait.run.defaults import choose_length
from plait.sources.entries import parse_cells
from plait.tokenization.learning import learn_tokenizer

WORDS = [f"w{number}" for number in range(VOCABULARY - FIRST_ORDINARY)]
LEAST_LENGTH = 16


def build(config: Config, direction: Direction, with_task: bool = True) -> Model:
    """With the tokenizer and the length that training would have, if the config names them."""
    tokenizer = named_tokenizer(config.tokenizer)
    tokenizer = tokenizer or learn_tokenizer(TokenizerConfig("word"), WORDS, 0)
    sizes = max(VOCABULARY, tokenizer.vocab_size), choose_length(config)
    require(
        sizes[1] >= LEAST_LENGTH, f"The checks need a data.max_length of {LEAST_LENGTH} or more."
    )
    task = config.task if with_task else None
    encoder, windows = encoders.complete(config.encoder), can_read_windows(task)
    blueprint = Blueprint(encoder, task, direction, tokenizer, *sizes, windows=windows)
    torch.manual_seed(0)
    if not with_task:
        return Model(blueprint).eval()
    reading, labels = reading_of(config), defaultdict(set)
    fields = reading.fields
    for row in fake_rows(fields, tokenizer, 1000, seed=8, arranger=reading.arranger):
        for name, label in labels_in(row):
            labels[name].add(label)
    ordered = {name: tuple(sorted(labels[name])) for name in fields if name in labels}
    model = Model(blueprint.with_labels(ordered))
    model.task.initialise(model.head, examples_for(model, 64, seed=9), True)
    model.add_parts()
    return model.eval()


def _words(tokenizer: Tokenizer) -> list[str]:
    """A few that the tokenizer knows."""
    ordinary = np.flatnonzero(~tokenizer.is_special).tolist()
    pieces = (tokenizer.decode([each]).strip() for each in ordinary)
    return list(itertools.islice(filter(str.isalnum, pieces), len(WORDS)))


def fake_rows(
    fields: Fields,
    tokenizer: Tokenizer,
    count: int,
    seed: int = 0,
    lengths: tuple[int, int] = (6, 14),
    arranger: Arranger | None = None,
) -> list[Row]:
    """Each field makes up a cell and then parses it. An optional second text is left out."""
    generator, words, rows = np.random.default_rng(seed), _words(tokenizer), list[Row]()
    fields_used = {name: n for name, n in fields.items() if not (n.optional and n.pair_names)}
    if arranger:  # the shape that it finds in a table with a column for each field
        columns = [Column(n, name, simplify(name), "text", ()) for n, name in enumerate(fields)]
        found = arranger.arrange({}, columns).columns
        fields_used = {name: each for name, each in fields.items() if name in found}
    for _ in range(count):
        cells: dict[str, Any] = {}
        values: dict[str, Any] = {}
        for name, field in fields_used.items():
            drawn = generator.integers(len(words), size=generator.integers(*lengths))
            cells[name] = field.fake(generator, [words[each] for each in drawn], values)
            values, _ = parse_cells("A made-up row", fields, cells, with_targets=True)
        for own in arranger.rows(values) if arranger else [values]:
            rows.append(Row(fields, own, len(rows)))
    return rows[:count]


def rows_for(
    model: Model, count: int, seed: int = 0, lengths: tuple[int, int] = (6, 14)
) -> list[Row]:
    return fake_rows(model.fields, model.tokenizer, count, seed, lengths, model.task.arranger)


def examples_for(
    model: Model, count: int, seed: int = 0, lengths: tuple[int, int] = (6, 14)
) -> list[Example]:
    rows = rows_for(model, count, seed, lengths)
    examples = list(model.task.prepare(rows))
    if len(examples) < count:  # it packs rows together, and the checks need several examples
        examples = [each for row in rows for each in model.task.prepare([row])] or examples
    expect(examples, "prepare gave no examples for rows of ordinary words.")
    return examples


def batches_of(
    model: Model,
    examples: list[Example],
    size: int | None = None,
    seed: int = 0,
    training: bool = True,
) -> Sequence[Batch]:
    seeds = [(seed, number) for number in range(len(examples))]
    collate = Collator(model.task, training, size)
    return collate(Selection(examples, seeds), 0.5 if training else 1.0).batches
