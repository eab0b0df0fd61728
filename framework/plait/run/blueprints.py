"""The model that a run starts from: a new one, one like a saved model, or a checkpoint's."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from plait.config.plugin_keys import SOURCE_KEYS
from plait.config.schema import Config, TokenizerConfig
from plait.console import say
from plait.contract.registry import encoders, tasks
from plait.contract.tokenizer import Tokenizer
from plait.data.cache import cached
from plait.data.corpus import Corpus
from plait.errors import require
from plait.files import write_text
from plait.interop.opening import find_model
from plait.model.blueprint import Blueprint, choose_direction
from plait.model.folder import read_blueprint
from plait.model.model import Model
from plait.model.transfer import adjusted
from plait.run.defaults import choose_length, choose_tokenizer
from plait.tokenization.adding import add_tokens
from plait.tokenization.learning import learn_tokenizer
from plait.tokenization.loading import VOCABULARY_FILES, load_tokenizer


def new_blueprint(config: Config, corpus: Corpus) -> Blueprint:
    tokenizer = named_tokenizer(config.tokenizer) or _learned_tokenizer(config, corpus)
    tokenizer = add_tokens(tokenizer, config.tokenizer.add or ())
    direction = choose_direction(encoders[config.encoder["name"]], tasks[config.task["name"]])
    sizes = tokenizer.vocab_size, choose_length(config)
    return Blueprint(config.encoder, config.task, direction, tokenizer, *sizes)


def inherited_blueprint(config: Config, source: Model) -> Blueprint:
    saved, path, chosen = source.blueprint, config.encoder["path"], config.tokenizer
    named, is_plain = named_tokenizer(chosen), chosen == TokenizerConfig(add=chosen.add)
    require(
        named.fingerprint == saved.tokenizer.fingerprint if named else is_plain,
        f"The weights of {path} work only with the tokenizer that they were trained with, which "
        "is loaded with them. Leave out tokenizer= and tokenizer.*, but for tokenizer.add.",
    )
    task = tasks[config.task["name"]]
    require(
        saved.direction in task.directions,
        f"task={task.name} needs a {' or '.join(task.directions)} encoder, and {path} was "
        f"trained as a {saved.direction} one. Choose another task, or train from scratch.",
    )
    changes = {key: each for key, each in config.encoder.items() if key not in SOURCE_KEYS}
    tokenizer = add_tokens(saved.tokenizer, chosen.add or ())
    blueprint = dataclasses.replace(
        saved,
        encoder=adjusted(source, changes),
        task=config.task,
        tokenizer=tokenizer,
        vocab_size=saved.vocab_size + tokenizer.vocab_size - saved.tokenizer.vocab_size,
    )
    return blueprint.with_length(choose_length(config, most=saved.max_length))


def restored_blueprint(config: Config, checkpoint: dict[str, Any], corpus: Corpus) -> Blueprint:
    before, now = checkpoint["data"], corpus.fingerprints()
    for name in before | now:
        require(
            before.get(name) == now.get(name),
            f"The rows of data.{name} ({getattr(config.data, name) or 'not named'}) have changed "
            "since this run began. Restore them, or start a new run.",
        )
    described = json.loads(checkpoint["model"])
    saved = Blueprint.restore(described, checkpoint["tokenizer"], "the checkpoint")
    free = encoders[saved.encoder["name"]].speed_options
    changes = {key: config.encoder[key] for key in free if config.encoder.get(key) is not None}
    return dataclasses.replace(saved, encoder=saved.encoder | changes)


def named_tokenizer(config: TokenizerConfig) -> Tokenizer | None:
    if config.path is None:
        return None
    require(
        config.vocab_size is None and config.lowercase is None,
        "tokenizer.path loads a finished tokenizer. Leave out tokenizer.vocab_size and .lowercase.",
    )
    path = Path(config.path)
    holds_one = any((path / name).is_file() for name in VOCABULARY_FILES)
    as_is = (path.is_file() or holds_one) and config.revision is None
    found = path if as_is else find_model(config.path, config.revision, weights=False)
    if (found / "model.json").is_file():
        return read_blueprint(found).tokenizer
    return load_tokenizer(found, extend=True)


def _learned_tokenizer(config: Config, corpus: Corpus) -> Tokenizer:
    options, train = choose_tokenizer(config), corpus.splits["train"]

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
