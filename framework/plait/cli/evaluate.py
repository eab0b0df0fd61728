"""`plait evaluate`: a model's scores on some rows, and a report on its errors."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from plait.cli.inputs import reading_for
from plait.cli.train import add_config_arguments, request_of
from plait.cli.use import add_model_argument, print_json
from plait.config.compose import compose
from plait.config.overrides import split as split_override
from plait.config.schema import Config, DataConfig
from plait.console import muted, say
from plait.contract.batch import Records
from plait.contract.conversion import HeadKind
from plait.contract.field import has_targets
from plait.data.cache import trim_cache
from plait.data.corpus import find_shards, load_corpus, reading_of, require_compatible
from plait.data.examples import prepare_examples
from plait.data.split import Split, load_split
from plait.engine.folder import RunFolder, new_folder_for
from plait.engine.processes.children import run_ranks
from plait.engine.processes.world import World, device_numbers, joining, started_by_launcher
from plait.engine.scoring import Scored, score
from plait.errors import PlaitError, counted, require
from plait.files import read_json
from plait.interop.opening import load
from plait.model.precision import choose_precision, inference
from plait.model.predictor import Predictor
from plait.model.transfer import with_task
from plait.run.baseline import has_linear_baseline, linear_scores, rival_scores
from plait.run.defaults import choose_micro_batch
from plait.run.page import write_page
from plait.run.resuming import saved_config
from plait.run.scores_table import score_lines, score_table
from plait.sources.shards import require_files

EVALUATION_KEYS = (
    "data.",
    "task",
    "batch_size",
    "micro_batch_size",
    "micro_batch_tokens",
    "linear_baseline",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.precision",
)


def evaluate(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model_argument(parser)
    add_config_arguments(parser)
    parser.add_argument("--report", type=Path, metavar="FILE", help="where to write report.html")
    parser.add_argument("--no-report", action="store_true", help="print the scores alone")
    options = parser.parse_intermixed_args(arguments)
    request = request_of(options)
    for key, _ in map(split_override, options.overrides):
        require(
            key.startswith(EVALUATION_KEYS),
            f"plait evaluate does not take {key}: the model settles it.",
        )
        require(
            not key.startswith("task.") or request.sets("task"),
            f"{key} needs the task too, as in task=embedding.",
        )
    config = compose(request)
    given = config.data.test or config.data.validation or (config.data.hub and "test")
    require(given, "Name the data to score, with data.test=FILE.")
    require(
        not options.report or options.report.suffix.lower() in (".html", ".htm"),
        f"--report {options.report} must name a file that ends in .html.",
    )
    devices = len(device_numbers(config.trainer))
    if devices > 1 and not started_by_launcher():
        run_ranks(["evaluate", *arguments], devices)
        return
    named = dataclasses.replace(config.data, test=given, validation=None)
    if named.hub is None:  # a mistyped name is refused before the model is fetched
        require_files("data.test", given)
    with joining(config.trainer) as world:
        predictor = load(
            options.model,
            "cpu",
            revision=options.revision,
            max_length=named.max_length,
            windows=named.windows,
        )
        if request.sets("task"):
            predictor = _under_task(predictor, config, options.overrides)
        (metrics, records), split = _scores(predictor, named, config, world)
    if world.rank:
        return
    task = predictor.model.task
    train = _training_rows(predictor, named) if has_targets(task.fields) else None
    if train and (seen := int(np.isin(split.index["key"], train.index["key"]).sum())):
        say(f"{seen:,} of these texts also stand in training, which flatters the scores.")
    if config.linear_baseline and has_linear_baseline(task):
        if train:
            metrics |= linear_scores(task, train, [split])[0]
        else:
            say("To see what TF-IDF and a linear model score, name its rows with data.train=FILE.")
    if config.linear_baseline:
        metrics |= rival_scores(task, split)
    folder = RunFolder(options.model)
    scored = folder.model if folder.model.is_dir() else options.model
    say("\n".join(score_lines(predictor.model.task, {str(scored): metrics})))
    for line in task.remarks(metrics):
        say(f"  {line}")
    print_json(metrics)
    if not options.no_report:
        _report(options.report, predictor, config, split, metrics, records)


def _under_task(predictor: Predictor, config: Config, overrides: list[str]) -> Predictor:
    """Such as any encoder under `task=embedding`. Options that are not named stay as saved."""
    named = {"name", *(key.removeprefix("task.") for key, _ in map(split_override, overrides))}
    options = {key: value for key, value in config.task.items() if key in named}
    return Predictor(with_task(predictor.model, options), predictor.name)


def _scores(
    predictor: Predictor, named: DataConfig, config: Config, world: World
) -> tuple[Scored, Split]:
    model = predictor.model
    if model.recipe:
        predictor.require_pooling()
    if model.head_kind is not HeadKind.VECTOR:
        predictor.require_head()
    split = _read(predictor, named, "test")
    examples = prepare_examples(split, model.task)
    trim_cache()
    say(f"{split.name}: {examples.describe()}")
    precision = choose_precision(config.trainer.precision, world.device, training=False)
    config = dataclasses.replace(
        config, micro_batch_tokens=choose_micro_batch(config, model.blueprint)
    )
    with inference(precision, world.device):
        return score(model, examples, world, config), split


def _read(predictor: Predictor, named: DataConfig, name: str) -> Split:
    model, blueprint = predictor.model, predictor.model.blueprint
    reading = reading_for(predictor, named, needs_targets=True)
    split = load_split(find_shards(reading, only=name)[name], reading)
    columns = blueprint.columns or split.columns
    if not blueprint.columns and predictor.pairs is not None:  # all that a published model says
        columns = dict.fromkeys(reading.texts[: 2 if predictor.pairs else 1])
    labels = dict.fromkeys(model.fields, blueprint.labels) | blueprint.other_labels
    require_compatible(split, labels, columns, reading)
    return split


def _training_rows(predictor: Predictor, named: DataConfig) -> Split | None:
    """Those that the user names, or else those of a run's model, if its files are as they were."""
    if named.train is not None:
        return _read(predictor, named, "train")
    folder = RunFolder.of_model(predictor.name)
    if not (folder.metrics.is_file() and folder.config.is_file()):
        return None
    try:
        config, metrics = saved_config(folder), read_json(folder.metrics)
        if config.data.hub or config.data.streaming or "fingerprint" not in metrics["train"]:
            return None
        with muted():
            corpus = load_corpus(config.data, reading_of(config), config.seed)
    except PlaitError:  # they have moved, or are on another machine
        return None
    if corpus.whole_train.fingerprint != metrics["train"]["fingerprint"]:
        return None
    has_seen_all = "refit" in metrics and Path(predictor.name).name != folder.scored_model.name
    return corpus.whole_train if has_seen_all else corpus.splits["train"]


def _report(
    path: Path | None,
    predictor: Predictor,
    config: Config,
    split: Split,
    metrics: dict[str, Any],
    records: Records,
) -> None:
    model = predictor.model
    try:
        place = path.expanduser() if path else new_folder_for(config, "evaluation") / "report.html"
        facts = [f"{model.task.name}, on {counted(split.rows, 'row')} of {split.name}."]
        parts = [
            score_table(predictor.model.task, {"these rows": metrics}, ""),
            *model.task.review(model.head, records, metrics),
        ]
        write_page(place, f"Plait: {predictor.name}", facts, [], parts)
    except PlaitError:
        if path:
            raise
        say("No report could be written under runs/. Name a place for it with --report FILE.")
    else:
        say(f"Report: {place}")
