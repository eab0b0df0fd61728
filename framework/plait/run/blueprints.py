"""The model that a run starts from: a new one, one like a saved model, or a checkpoint's."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from plait.config.plugin_keys import SOURCE_KEYS
from plait.config.schema import Config, TokenizerConfig
from plait.console import say
from plait.contract.encoder_spec import Direction
from plait.contract.head_kind import HeadKind
from plait.contract.recipe import Defaults
from plait.contract.registry import encoders, tasks
from plait.contract.sentence_recipe import SentenceRecipe
from plait.contract.tokenizer import Tokenizer
from plait.data.cache import cached
from plait.data.corpus import Corpus
from plait.data.split import Split
from plait.errors import PlaitError, listing, require
from plait.files import write_text
from plait.interop.opening import find_model
from plait.model.blueprint import Blueprint, can_read_windows, choose_direction, require_windows
from plait.model.checkpoint_file import blueprint_in, is_checkpoint, read_checkpoint_file
from plait.model.folder import read_blueprint
from plait.model.model import Model
from plait.model.transfer import adjusted, keeps_head, lends_head
from plait.run.defaults import choose_length, choose_tokenizer
from plait.tokenization.adding import add_tokens
from plait.tokenization.learning import learn_tokenizer
from plait.tokenization.loading import VOCABULARY_FILES, load_tokenizer

LONGEST_BY_DEFAULT = 512  # for an encoder that has no limit
LONGEST_ROWS, MOST_POSITIONS = 50, 8192


def new_blueprint(config: Config, corpus: Corpus) -> Blueprint:
    tokenizer = named_tokenizer(config.tokenizer) or _learned_tokenizer(config, corpus)
    tokenizer = add_tokens(tokenizer, config.tokenizer.add or ())
    direction = choose_direction(encoders[config.encoder["name"]], tasks[config.task["name"]])
    sizes = tokenizer.vocab_size, choose_length(config)
    return Blueprint(encoders.complete(config.encoder), config.task, direction, tokenizer, *sizes)


def inherited_blueprint(config: Config, source: Model) -> Blueprint:
    saved, path, chosen = source.blueprint, config.encoder["path"], config.tokenizer
    named, is_plain = named_tokenizer(chosen), chosen == TokenizerConfig(add=chosen.add)
    require(
        named.fingerprint == saved.tokenizer.fingerprint if named else is_plain,
        f"The weights of {path} work only with the tokenizer that they were trained with, which "
        "is loaded with them. Leave out tokenizer= and tokenizer.*, but for tokenizer.add.",
    )
    task = tasks[config.task["name"]]
    plugin = encoders[saved.encoder["name"]]
    direction = saved.direction if saved.direction in task.directions else Direction.BIDIRECTIONAL
    # Attention may be let see ahead. A recurrent encoder has no weights for reading backwards.
    can_change = direction in plugin.directions and not plugin.recurrent
    require(
        direction in task.directions and (direction is saved.direction or can_change),
        f"task={task.name} needs a {' or '.join(task.directions)} encoder, and {path} was "
        f"trained as a {saved.direction} one. Choose another task, or train from scratch.",
    )
    if direction is not saved.direction:
        say(f"{path} was trained as a causal encoder. From here on, it sees both ways.")
    changes = {key: each for key, each in config.encoder.items() if key not in SOURCE_KEYS}
    tokenizer = add_tokens(saved.tokenizer, chosen.add or ())
    blueprint = dataclasses.replace(
        saved,
        encoder=adjusted(source, changes),
        task=config.task,
        direction=direction,
        windows=False,
        continues=(saved.task or {}).get("name") == task.name or lends_head(source, task.name),
        recipe=_inherited_recipe(source, path) if task.head_kind is HeadKind.VECTOR else None,
        tokenizer=tokenizer,
        vocab_size=saved.vocab_size + tokenizer.vocab_size - saved.tokenizer.vocab_size,
    )
    return blueprint.with_length(choose_length(config, most=saved.max_length))


def _inherited_recipe(source: Model, path: str) -> SentenceRecipe | None:
    if source.recipe and source.recipe.obstacle:
        say(
            f"{path} makes its vectors with {source.recipe.obstacle}, which Plait cannot "
            "reproduce. Training starts, and the start is scored, without that."
        )
    return source.recipe and source.recipe.for_training()


def suited_blueprint(
    blueprint: Blueprint, config: Config, corpus: Corpus, recipe: Defaults, source: Model | None
) -> Blueprint:
    """With the encoder's options and the length that suit the task and its data."""
    plugin, changes = encoders[blueprint.encoder["name"]], dict[str, Any]()
    if recipe.repools and not (source and keeps_head(source, blueprint)):
        changes["pooler"] = plugin.new_head_pooler
    if source:
        changes["dropout"] = recipe.dropout
    unset = [key for key in blueprint.encoder if config.encoder.get(key) is None]
    changes = {key: each for key, each in changes.items() if each is not None and key in unset}
    blueprint = dataclasses.replace(blueprint, encoder=plugin.adjusted(blueprint.encoder, changes))
    require_windows(config.task, config.data.windows)
    _refuse_idle_pooler(blueprint, config)
    return _with_windows(blueprint, config, corpus, source)


def _refuse_idle_pooler(blueprint: Blueprint, config: Config) -> None:
    """A sentence recipe does its own pooling."""
    pooler, usual = config.encoder.get("pooler"), None
    if not config.is_pretrained:
        usual = encoders.complete({"name": config.encoder["name"]}).get("pooler")
    if tasks[config.task["name"]].head_kind is HeadKind.VECTOR and pooler not in (None, usual):
        poolings = blueprint.build_task().sentence_recipe().poolings
        require(
            poolings == (pooler,),
            f"task={config.task['name']} pools by {' and '.join(poolings)}, whatever "
            f"encoder.pooler={pooler} says. Choose with task.pooling.",
        )


def _with_windows(
    blueprint: Blueprint, config: Config, corpus: Corpus, source: Model | None
) -> Blueprint:
    if not can_read_windows(config.task) or corpus.data_version == 1:
        return blueprint
    blueprint = dataclasses.replace(blueprint, windows=config.data.windows is not False)
    if config.data.max_length:
        return blueprint
    limit = blueprint.encoder.get("max_positions", LONGEST_BY_DEFAULT)
    limit = source.blueprint.encoder_spec.max_length if source else limit
    length = max(
        blueprint.max_length, min(limit, _longest(corpus.whole_train, blueprint.tokenizer))
    )
    longer = dataclasses.replace(blueprint, max_length=length)
    plugin, options = encoders.configure(longer.encoder)
    try:
        plugin.validate(options, longer.encoder_spec)
    except PlaitError:  # a plugin's limit that goes by another name. Windows make up for it.
        return blueprint
    return longer


def _longest(split: Split, tokenizer: Tokenizer) -> int:
    """The tokens of the longest row, which is sought among those of the most characters."""
    numbers = set(np.argsort(split.index["size"])[-LONGEST_ROWS:].tolist())
    rows = [row for row in split if row.number in numbers]
    return max(len(each["ids"]) for each in tokenizer.encode_rows(rows, MOST_POSITIONS))


def restored_blueprint(config: Config, checkpoint: dict[str, Any], corpus: Corpus) -> Blueprint:
    before, now = checkpoint["data"], corpus.fingerprints()
    for name in before | now:
        named = getattr(config.data, name) or listing(config.data.sources) or "not named"
        require(
            before.get(name) == now.get(name),
            f"The rows of data.{name} ({named}) have changed "
            "since this run began. Restore them, or start a new run.",
        )
    saved = blueprint_in(checkpoint, "the checkpoint")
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
    if is_checkpoint(path):
        return blueprint_in(read_checkpoint_file(path), path).tokenizer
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
