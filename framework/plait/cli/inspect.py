"""`plait data` and `plait evaluate`: looking at data, without a model and with one."""

import argparse
import dataclasses
from typing import Any

from plait.cli.inputs import reading_for
from plait.cli.train import add_config_arguments, request_of
from plait.cli.use import add_model_argument, print_json
from plait.config.compose import compose
from plait.config.overrides import split as split_override
from plait.config.schema import Config, DataConfig
from plait.console import say
from plait.contract.texts import TEXTS
from plait.data.cache import trim_cache
from plait.data.corpus import find_shards, load_corpus, reading_of, require_compatible
from plait.data.split import load_split
from plait.data.summary import summarise
from plait.engine.processes.children import run_ranks
from plait.engine.processes.world import World, device_numbers, joining, started_by_launcher
from plait.errors import require
from plait.fields import Label, Words
from plait.interop.opening import load
from plait.model.precision import choose_precision, inference
from plait.model.predictor import Predictor
from plait.sources.entries import joined
from plait.sources.reading import Reading

EVALUATION_KEYS = (
    "data.",
    "batch_size",
    "micro_batch_size",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.precision",
)


def data(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_config_arguments(parser)
    request = request_of(parser.parse_intermixed_args(arguments))
    config = compose(request)
    reading = reading_of(config)
    if not (reading.targets or request.sets("task") or request.sets("experiment")):
        # Show what there is, such as a CoNLL file's words.
        fields = {**TEXTS, "text": Words(per_word=False), "label": Label(optional=True)}
        reading = Reading(config.data, fields, needs_targets=False)
    corpus = load_corpus(config.data, reading, config.seed, must_hold_out=False)
    trim_cache()
    for entry in joined(
        each for shard in find_shards(reading)["train"] for each in shard.read(reading)
    ):
        shown: dict[str, Any] = {}
        for name, value in entry.row.values.items():
            if value is not None:
                shown |= reading.fields[name].show(name, value)
        print_json(shown)
    for line in summarise(corpus):
        say(line)


def evaluate(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model_argument(parser)
    add_config_arguments(parser)
    options = parser.parse_intermixed_args(arguments)
    config = compose(request_of(options))
    for key, _ in map(split_override, options.overrides):
        require(
            key.startswith(EVALUATION_KEYS),
            f"plait evaluate does not take {key}: the model settles it.",
        )
    given = config.data.test or config.data.validation or (config.data.hub and "test")
    require(given, "Name the data to score, with data.test=FILE.")
    devices = len(device_numbers(config.trainer))
    if devices > 1 and not started_by_launcher():
        run_ranks(["evaluate", *arguments], devices)
        return
    named = dataclasses.replace(config.data, test=given, validation=None)
    if named.hub is None:  # a mistyped name is refused before the model is fetched
        find_shards(Reading(named, TEXTS))
    with joining(config.trainer) as world:
        predictor = load(
            options.model, "cpu", max_length=config.data.max_length, revision=options.revision
        )
        metrics = _scores(predictor, named, config, world)
    if world.rank == 0:
        print_json(metrics)


def _scores(
    predictor: Predictor, named: DataConfig, config: Config, world: World
) -> dict[str, Any]:
    from plait.data.examples import prepare_examples
    from plait.engine.scoring import score

    predictor.require_head()
    model, blueprint = predictor.model, predictor.model.blueprint
    reading = reading_for(predictor, named, needs_targets=True)
    split = load_split(find_shards(reading, only="test")["test"], reading)
    columns = blueprint.columns or split.columns
    if not blueprint.columns and predictor.pairs is not None:  # all that a published model says
        columns = dict.fromkeys(reading.texts[: 2 if predictor.pairs else 1])
    labels = dict.fromkeys(model.fields, blueprint.labels) | blueprint.other_labels
    require_compatible(split, labels, columns, reading)
    examples = prepare_examples(split, model.task)
    trim_cache()
    say(f"{split.name}: {examples.describe()}")
    precision = choose_precision(config.trainer.precision, world.device, training=False)
    with inference(precision, world.device):
        return score(model, examples, world, config)
