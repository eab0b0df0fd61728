"""From a config to a model and the examples that it will train on."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import torch

from plait.config.schema import Config, TokenizerConfig
from plait.console import say
from plait.contract.registry import PRETRAINED, encoders, tasks
from plait.contract.rows import Target
from plait.contract.tokenizer import Tokenizer
from plait.data.cache import cached, trim_cache
from plait.data.corpus import DATA_VERSION, STUDY_DATA_VERSION, Corpus, load_corpus, uses_sample
from plait.data.examples import prepare_examples
from plait.data.summary import summarise
from plait.engine.plan import Prepared
from plait.errors import require
from plait.files import write_text
from plait.interop.opening import find_model, open_model
from plait.model.model import Blueprint, Model, choose_direction
from plait.model.transfer import overridden, transfer
from plait.model.weights import load_strictly
from plait.run.defaults import MAX_LENGTH, SAMPLE_VOCABULARY
from plait.sources.table import Reading
from plait.tokenization.learning import learn_tokenizer
from plait.tokenization.loading import load_tokenizer


def prepare(config: Config, checkpoint: dict[str, Any] | None) -> Prepared:
    pretrained = config.encoder["name"] == PRETRAINED and checkpoint is None
    source = open_model(config.encoder["path"], config.encoder["revision"]) if pretrained else None
    blueprint = _inherited(config, source) if source else None  # may refuse, so it comes first

    task = tasks[config.task["name"]]
    version = int(os.environ.get(STUDY_DATA_VERSION, DATA_VERSION))
    version = checkpoint["data_version"] if checkpoint else version
    reading = Reading(config.data, task.target)
    corpus = load_corpus(config.data, reading, config.seed, data_version=version)
    for line in summarise(corpus):
        say(line)
    require(
        "text_pair" in corpus.whole_train.columns or not task.needs_pairs,
        f"task={task.name} needs pairs of texts. Name such data, and its data.text_pair column.",
    )
    if checkpoint:
        blueprint = _restored(config, checkpoint, corpus)
    blueprint = blueprint or _new(config, corpus)
    if sorted(blueprint.labels) != sorted(corpus.labels):  # a saved head keeps its own order
        blueprint.labels = corpus.labels
    blueprint.columns = corpus.whole_train.columns
    config.data.max_length = blueprint.max_length

    torch.manual_seed(config.seed)
    model = Model(blueprint)
    blueprint.untrained = (
        blueprint.untrained if checkpoint else tuple(dict(model.named_parameters()))
    )
    examples = {name: prepare_examples(split, model.task) for name, split in corpus.splits.items()}
    trim_cache()
    say(f"tokenizer: {blueprint.tokenizer.vocab_size:,} pieces")
    for name, prepared in examples.items():
        say(f"  {name}: {prepared.describe()}")
    counts = examples["train"].counts
    require(
        not (source or config.tokenizer.path) or counts["unknown"] <= counts["tokens"] / 2,
        "Most of the training text is [UNK]: the tokenizer was made for another language. Start "
        "from a model of this one, or pretrain on text like yours.",
    )
    kept_head = False
    if source:
        kept_head, loaded = transfer(source, model)
        say(f"Loaded from {config.encoder['path']}: {loaded}.")
    shown = examples["train"].sample(whole=task.target is not Target.NONE)  # rare labels count
    model.task.initialise(model.head, shown, not kept_head)
    if checkpoint:
        load_strictly(model, checkpoint["weights"], "the checkpoint")
    return Prepared(model, corpus, examples)


def _new(config: Config, corpus: Corpus) -> Blueprint:
    tokenizer = _named_tokenizer(config.tokenizer) or _learned_tokenizer(config, corpus)
    direction = choose_direction(encoders[config.encoder["name"]], tasks[config.task["name"]])
    length = config.data.max_length or MAX_LENGTH
    return Blueprint(
        config.encoder, config.task, direction, tokenizer, tokenizer.vocab_size, length
    )


def _inherited(config: Config, source: Model) -> Blueprint:
    saved, path, chosen = source.blueprint, config.encoder["path"], config.tokenizer
    named = _named_tokenizer(chosen)
    require(
        named.fingerprint == saved.tokenizer.fingerprint if named else chosen == TokenizerConfig(),
        f"The weights of {path} work only with the tokenizer that they were trained with, which "
        "is loaded with them. Leave out tokenizer= and tokenizer.*.",
    )
    task = tasks[config.task["name"]]
    require(
        saved.direction in task.directions,
        f"task={task.name} needs a {' or '.join(task.directions)} encoder, and {path} was "
        f"trained as a {saved.direction} one. Choose another task, or train from scratch.",
    )
    blueprint = dataclasses.replace(
        saved,
        encoder=overridden(source, config.encoder),
        task=config.task,
        max_length=config.data.max_length or min(MAX_LENGTH, saved.max_length),
    )
    plugin, options = encoders.configure(blueprint.encoder)
    plugin.validate(options, blueprint.encoder_spec)
    return blueprint


def _restored(config: Config, checkpoint: dict[str, Any], corpus: Corpus) -> Blueprint:
    before, now = checkpoint["data"], corpus.fingerprints()
    for name in before | now:
        require(
            before.get(name) == now.get(name),
            f"The rows of data.{name} ({getattr(config.data, name) or 'not named'}) have changed "
            "since this run began. Restore them, or start a new run.",
        )
    described = json.loads(checkpoint["model"])
    blueprint = Blueprint.restore(described, checkpoint["tokenizer"], "the checkpoint")
    free = {key: config.encoder.get(key) for key in ("gradient_checkpointing", "attention")}
    blueprint.encoder |= {key: value for key, value in free.items() if value is not None}
    return blueprint


def _named_tokenizer(config: TokenizerConfig) -> Tokenizer | None:
    if config.path is None:
        return None
    require(
        config.vocab_size is None and config.lowercase is None,
        "tokenizer.path loads a finished tokenizer. Leave out tokenizer.vocab_size and .lowercase.",
    )
    path = Path(config.path)
    holds_one = any((path / name).is_file() for name in ("tokenizer.json", "vocab.txt"))
    as_is = (path.is_file() or holds_one) and config.revision is None
    found = path if as_is else find_model(config.path, config.revision, weights=False)
    return load_tokenizer(found, extend=True)


def _learned_tokenizer(config: Config, corpus: Corpus) -> Tokenizer:
    options, train = config.tokenizer, corpus.splits["train"]
    if uses_sample(config.data) and options.name != "word":
        options.vocab_size = options.vocab_size or SAMPLE_VOCABULARY

    def build(folder: Path) -> None:
        texts = (text for row in train for text in row.texts)
        write_text(
            folder / "tokenizer.json", learn_tokenizer(options, texts, train.characters).definition
        )

    folder = cached("tokenizers", [train.fingerprint, dataclasses.asdict(options)], build)
    tokenizer = Tokenizer((folder / "tokenizer.json").read_text(encoding="utf-8"))
    if tokenizer.vocab_size > (options.vocab_size or tokenizer.vocab_size):
        say(f"The alphabet alone needs more than tokenizer.vocab_size={options.vocab_size}.")
    return tokenizer
