"""The settings that Plait chooses where the user has not."""

import math
from dataclasses import replace

from plait.config.plugin_keys import optim_plugins
from plait.config.schema import Config, TokenizerConfig
from plait.contract.recipe import Defaults, Survey
from plait.contract.registry import encoders, tasks
from plait.contract.two_phases import TwoPhaseTask
from plait.data.corpus import Corpus, uses_sample
from plait.data.split import texts_in
from plait.engine.state import RunState
from plait.errors import require
from plait.model.blueprint import Blueprint
from plait.model.model import Model

SAMPLE_VOCABULARY = 4096
SAMPLE_EPOCHS = 2  # a few minutes on two cores
MOST_STEPS_BETWEEN_VALIDATIONS = 5000
HEAD_RATE = 3e-3  # under a frozen encoder
TOKENS_FOR_EACH_ROW = 256  # of a step, that one forward pass may take where rows can be long
REPLAYED_TOKENS = 6144  # the same under a two-phase loss: those of some 32 passages


def choose_recipe(config: Config, corpus: Corpus, blueprint: Blueprint) -> Defaults:
    """A run or a study that began in format version 1 goes on by the rules that it began with."""
    task, train = tasks[config.task["name"]], corpus.whole_train
    if corpus.data_version == 1:
        return task.defaults(config.is_pretrained)
    counts = train.label_counts(next(iter(train.labels))) if train.labels else {}
    survey = Survey(
        encoder=encoders[blueprint.encoder["name"]],
        width=blueprint.encoder.get("hidden_size", 0),
        pretrained=config.is_pretrained,
        continues=blueprint.continues,
        frozen=config.optim.freeze_encoder,
        options=config.task,
        rows=train.rows,
        texts=len(texts_in(train.columns, train.fields)),
        longest=int(train.index["size"].max()),
        label_counts=counts,
        fields=tuple(train.columns),
        held_out_fields=tuple(corpus.splits["validation"].columns),
        batch_size=config.batch_size,
    )
    return task.recipe(survey)


def choose_length(config: Config, most: int | None = None) -> int:
    """Before the data is known."""
    usual = tasks[config.task["name"]].defaults(config.is_pretrained).max_length
    most = most or config.encoder.get("max_positions")
    return config.data.max_length or min(usual, most or usual)


def choose_micro_batch(config: Config, blueprint: Blueprint) -> int | None:
    if config.micro_batch_tokens:
        return config.micro_batch_tokens
    if blueprint.task and issubclass(tasks[blueprint.task["name"]], TwoPhaseTask):
        return None if config.micro_batch_size else REPLAYED_TOKENS
    return TOKENS_FOR_EACH_ROW * max(config.batch_size, 32) if blueprint.windows else None


def choose_refit(config: Config, corpus: Corpus, recipe: Defaults) -> bool:
    """Not by default where the user has set a budget, or has callbacks that it would leave out."""
    trainer = config.trainer
    is_held_out = corpus.splits["validation"].keep is not None
    is_possible = is_held_out and not (corpus.stream or config.branch)
    if config.refit is not None:
        require(
            is_possible or not config.refit,
            "refit=true trains on the rows that Plait held out, so it needs no data.validation, "
            "data.streaming, data.sources or branch.",
        )
        return config.refit
    limits = [trainer.max_steps, trainer.max_tokens, trainer.max_time]
    limits += [trainer.limit_train_batches, trainer.fast_dev_run]
    return is_possible and recipe.refits and not any(limits) and not any(config.callbacks.values())


def choose_tokenizer(config: Config) -> TokenizerConfig:
    options = config.tokenizer
    is_learned = options.path is None and not config.is_pretrained
    if is_learned and uses_sample(config.data) and options.name != "word":
        return replace(options, vocab_size=options.vocab_size or SAMPLE_VOCABULARY)
    return options


def choose_epochs(config: Config, recipe: Defaults, epoch: int) -> int | None:
    """The usual number, or more if that would be too few steps to learn in."""
    if config.trainer.max_steps or config.trainer.max_epochs or config.trainer.max_tokens:
        return config.trainer.max_epochs
    if uses_sample(config.data):
        return 1 if config.is_pretrained else SAMPLE_EPOCHS
    return max(recipe.epochs, min(recipe.most_epochs, math.ceil(recipe.least_steps / epoch)))


def choose_pace(state: RunState, step_tokens: float) -> list[float]:
    """Only a branch changes the size of a step. The tokens before it count as they were."""
    if state.pace and state.pace[2] == step_tokens:
        return state.pace
    return [state.step, state.tokens, step_tokens]


def count_steps(config: Config, epochs: int | None, epoch: int, pace: list[float]) -> int:
    limits = [config.trainer.max_steps, epochs and epochs * epoch]
    if config.trainer.max_tokens:
        step, tokens, step_tokens = pace
        left = round((config.trainer.max_tokens - tokens) / step_tokens, 6)
        limits.append(max(1, math.ceil(step + left)))
    return 1 if config.trainer.fast_dev_run else min(filter(None, limits))


def choose_rate(config: Config, recipe: Defaults, model: Model) -> float:
    if config.optim.lr is not None:
        return config.optim.lr
    pretrained = config.is_pretrained
    rate = optim_plugins(config.optim)[0].learning_rate(pretrained)
    if rate is None and config.optim.freeze_encoder:
        rate = HEAD_RATE
    if rate is None:
        rate = model.encoder.learning_rate(pretrained) * recipe.rate_factor
        rate *= model.adapter.rate_factor if model.adapter else 1
    return float(f"{rate:.2g}")


def choose_interval(config: Config, steps: int, epoch: int) -> int | None:
    """The steps between validations, unless the user has given them in epochs."""
    given = config.trainer.val_check_interval
    if isinstance(given, float):
        return max(1, round(given * epoch))
    if given is not None or config.trainer.check_val_every_n_epoch is not None:
        return given  # type: ignore[no-any-return]
    # After each epoch; but at least 3 times in a run, and at most 20 unless it is long.
    usual = epoch * math.ceil(steps / epoch / 20) if steps >= 3 * epoch else math.ceil(steps / 4)
    return min(max(usual, min(epoch, 50)), MOST_STEPS_BETWEEN_VALIDATIONS)
