"""A saved model's scores on some rows, beside its baselines, and a report on its errors."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from plait.config.compose import Request, compose
from plait.config.overrides import split as split_override
from plait.config.schema import Config, DataConfig
from plait.console import muted, say
from plait.contract.batch import Records
from plait.contract.field import has_targets
from plait.contract.head_kind import HeadKind
from plait.data.cache import trim_cache
from plait.data.corpus import Corpus, find_shards, reading_of, require_compatible
from plait.data.examples import prepare_examples
from plait.data.sources import load_data
from plait.data.split import Split, load_split
from plait.engine.folder import RunFolder, new_folder_for
from plait.engine.processes.world import World
from plait.engine.scoring import Scored, score
from plait.errors import PlaitError, counted, require
from plait.files import read_json
from plait.interop.loading import load
from plait.interop.onnx_folder import is_onnx_folder
from plait.interop.onnx_scoring import open_for_scoring
from plait.model.answering import Answerer
from plait.model.precision import choose_precision, inference
from plait.model.predictor import Predictor
from plait.model.transfer import with_length, with_task
from plait.run.baseline import has_linear_baseline, linear_scores, rival_scores
from plait.run.defaults import choose_micro_batch
from plait.run.page import write_page
from plait.run.resuming import saved_config
from plait.run.scores_table import score_table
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


class Evaluation(NamedTuple):
    predictor: Predictor
    config: Config
    split: Split
    metrics: dict[str, Any]
    records: Records


def evaluation_config(request: Request) -> Config:
    """With the rows to score as its `data.test`."""
    for key, _ in map(split_override, request.overrides):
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
    if config.data.hub is None:  # a mistyped name is refused before the model is fetched
        require_files("data.test", given)
    data = dataclasses.replace(config.data, test=given, validation=None)
    return dataclasses.replace(config, data=data)


def open_to_score(name: str, revision: str | None, data: DataConfig) -> Predictor:
    if is_onnx_folder(name):
        return Predictor(open_for_scoring(Path(name), data.max_length, data.windows), name)
    opened: Predictor = load(
        name, "cpu", revision=revision, max_length=data.max_length, windows=data.windows
    )
    return opened


def loaded_to_score(loaded: Answerer, data: DataConfig) -> Predictor:
    """With the options that it was loaded with, unless `data` has others."""
    length, windows = data.max_length, data.windows
    if isinstance(loaded, Predictor):
        if length is None and windows is None:
            return loaded
        return Predictor(with_length(loaded.model, length, windows), loaded.name)
    spec = loaded.interface.spec
    if windows is None and loaded.interface.reads_windows:
        windows = spec.windows
    model = open_for_scoring(Path(loaded.name), length or spec.max_length, windows)
    model.takes_pairs = loaded.pairs
    return Predictor(model, loaded.name)


def evaluate_model(
    predictor: Predictor, request: Request, config: Config, world: World
) -> Evaluation:
    """The baselines are added on the first process alone."""
    if request.sets("task"):
        require(not is_onnx_folder(predictor.name), "An ONNX folder's task was fixed on export.")
        predictor = _under_task(predictor, config, request.overrides)
    (metrics, records), split = _scores(predictor, config.data, config, world)
    if world.rank == 0:
        metrics |= _baselines(predictor, config, split)
    return Evaluation(predictor, config, split, metrics, records)


def _baselines(predictor: Predictor, config: Config, split: Split) -> dict[str, Any]:
    task = predictor.model.task
    train = _training_rows(predictor, config.data) if has_targets(task.fields) else None
    if train and (seen := int(np.isin(split.index["key"], train.index["key"]).sum())):
        say(f"{seen:,} of these texts also stand in training, which flatters the scores.")
    if not config.linear_baseline:
        return {}
    scores = rival_scores(task, split)
    if has_linear_baseline(task) and train:
        scores |= linear_scores(task, train, [split])[0]
    elif has_linear_baseline(task):
        say("To see what TF-IDF and a linear model score, name its rows with data.train=FILE.")
    return scores


def _under_task(predictor: Predictor, config: Config, overrides: Sequence[str]) -> Predictor:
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
    split = read_split(predictor, named, "test")
    examples = prepare_examples(split, model.task)
    trim_cache()
    say(f"{split.name}: {examples.describe()}")
    precision = choose_precision(config.trainer.precision, world.device, training=False)
    config = dataclasses.replace(
        config, micro_batch_tokens=choose_micro_batch(config, model.blueprint)
    )
    with inference(precision, world.device):
        return score(model, examples, world, config), split


def read_split(predictor: Predictor, named: DataConfig, name: str) -> Split:
    model, blueprint = predictor.model, predictor.model.blueprint
    reading = predictor.interface.reading(named, predictor.pairs, needs_targets=True)
    reading = dataclasses.replace(reading, arranger=model.task.arranger)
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
        return read_split(predictor, named, "train")
    folder = RunFolder.of_model(predictor.name)
    if not folder.config.is_file():
        return None
    with suppress(PlaitError):
        data = saved_config(folder).data
        if not (data.hub or data.streaming) and (corpus := run_corpus(predictor.name)):
            is_whole = folder.scored_model.exists() and Path(predictor.name).name != "scored_model"
            return corpus.whole_train if is_whole else corpus.splits["train"]
    return None


def run_corpus(name: str) -> Corpus | None:
    """The rows of the run that a model is of, if its files are as they were."""
    folder = RunFolder.of_model(name)
    if not (folder.metrics.is_file() and folder.config.is_file()):
        return None
    try:
        config, metrics = saved_config(folder), read_json(folder.metrics)
        with muted():
            corpus = load_data(config.data, reading_of(config), config.seed)
    except PlaitError:  # they have moved, or are on another machine
        return None
    is_same = corpus.whole_train.fingerprint == metrics["train"].get("fingerprint")
    return corpus if is_same else None


def write_evaluation(path: Path | None, evaluation: Evaluation) -> None:
    predictor, config, split, metrics, records = evaluation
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
