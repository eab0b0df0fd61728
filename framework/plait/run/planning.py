"""From a config to a plan. Each stage reads only what the stages before it returned."""

import gc
import os
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from plait.config.schema import Config, with_values
from plait.console import say
from plait.contract.task import main_metric
from plait.data.cache import trim_cache
from plait.data.corpus import DATA_VERSION, STUDY_DATA_VERSION, Corpus, reading_of
from plait.data.examples import Examples
from plait.data.pooled import PooledExamples, examples_of
from plait.data.sources import load_data
from plait.data.steps import Collator, Step
from plait.data.summary import summarise
from plait.engine.optim import Layers, layers_of
from plait.engine.plan import Plan
from plait.engine.probe import probe
from plait.engine.processes.world import World
from plait.engine.scoring import evaluation_plan
from plait.engine.state import RunState
from plait.engine.utilisation import typical_batch, work_for_a_token
from plait.errors import listing, require
from plait.interop.opening import open_model
from plait.model.blueprint import Blueprint
from plait.model.model import Model
from plait.run import defaults
from plait.run.batching import choose_batching, choose_readers, describe, position_by_step
from plait.run.blueprints import (
    inherited_blueprint,
    new_blueprint,
    restored_blueprint,
    suited_blueprint,
)
from plait.run.branching import branched_blueprint
from plait.run.companions import find_companions
from plait.run.first_weights import Checkpoint, fill, honest_source

ALONE = World(torch.device("cpu"))


def make_plan(config: Config, checkpoint: Checkpoint = None, world: World = ALONE) -> Plan:
    """The `world` lends its device to the task's preparations. The plan's model is on the CPU."""
    source = blueprint = None
    if config.is_pretrained and not checkpoint:
        source = open_model(config.encoder["path"], config.encoder["revision"])
        blueprint = inherited_blueprint(config, source)  # it may refuse, so it comes first
    corpus = _read(config, checkpoint)
    if source:
        source = honest_source(config, corpus, source)
    if checkpoint:
        restore = branched_blueprint if "parent" in checkpoint else restored_blueprint
        blueprint = restore(config, checkpoint, corpus)
    blueprint = (blueprint or new_blueprint(config, corpus)).with_labels(corpus.labels)
    recipe = defaults.choose_recipe(config, corpus, blueprint)
    if not checkpoint:
        blueprint = suited_blueprint(blueprint, config, corpus, recipe, source)
    options = dict(blueprint.task or {}) if checkpoint else recipe.options
    if checkpoint and config.branch:  # its config is settled, and a null in it is the user's
        options = {}
    options = {key: n for key, n in options.items() if config.task.get(key, n) is None}
    config = with_values(config, {"task": config.task | options})
    blueprint = replace(blueprint, task=config.task, columns=corpus.whole_train.columns)
    plan = assemble(config, blueprint, corpus, source, checkpoint, world)
    if source:
        del source
        gc.collect()  # its layers refer to themselves, and training has a use for their memory
    return plan


def assemble(
    config: Config,
    blueprint: Blueprint,
    corpus: Corpus,
    source: Model | None,
    checkpoint: Checkpoint,
    world: World,
) -> Plan:
    """The plan to train this model on these rows, from `source`, a `checkpoint` or nothing."""
    torch.manual_seed(config.seed)
    model, recipe = Model(blueprint), defaults.choose_recipe(config, corpus, blueprint)
    examples = _prepare(model, corpus, foreign=bool(source or config.tokenizer.path))
    train, is_version_1 = examples["train"], corpus.data_version == 1
    _mention_unused_tokens(config, model, train)
    new = fill(model, config, source, checkpoint, train, None if is_version_1 else world.device)

    micro_batch_tokens = defaults.choose_micro_batch(config, blueprint)
    config = replace(config, micro_batch_tokens=micro_batch_tokens)
    if checkpoint:
        companions = checkpoint.get("companions")
    else:
        companions = find_companions(model, train, config, world, corpus.is_streamed)
    state = RunState(**checkpoint["state"]) if checkpoint else RunState()
    config = with_values(config, {"data.readers": choose_readers(config, corpus, world.size)})
    batching = choose_batching(config, model, corpus, train, companions, state.position)
    state.pace = defaults.choose_pace(state, batching.step_tokens)
    step, tokens, step_tokens = state.pace
    state.lead = round(tokens / step_tokens - step) if config.trainer.max_tokens else 0
    if checkpoint and not state.position:
        state.position = position_by_step(config, checkpoint, corpus, train)
    epoch = batching.epoch
    epochs = defaults.choose_epochs(config, recipe, epoch)
    steps = defaults.count_steps(config, epochs, epoch, state.pace)
    describe(batching, corpus, train, steps - state.step, world.size)
    epoch = steps if corpus.is_streamed else epoch  # a stream counts as one
    interval = defaults.choose_interval(config, steps, epoch)
    monitor = config.monitor or recipe.monitor or main_metric(model.task)
    chosen: dict[str, Any] = {
        "data.max_length": blueprint.max_length,
        "data.windows": blueprint.windows or config.data.windows,
        "tokenizer": defaults.choose_tokenizer(config),
        "optim.lr": defaults.choose_rate(config, recipe, model),
        "trainer.max_epochs": epochs,
        "trainer.val_check_interval": interval,
        "monitor": monitor,
    }
    if not config.is_pretrained and config.encoder.get("pooler", "") is None:
        chosen["encoder.pooler"] = blueprint.encoder["pooler"]
    in_epochs = (config.trainer.check_val_every_n_epoch or 1) * batching.epoch

    layers = _version_1_layers(model) if is_version_1 else _layers(model, config)
    unreached = _freeze(model, examples, new, tries_training=not is_version_1)
    is_frozen = bool(config.optim.freeze_encoder or config.adapter)
    # Only now: what the head learns to read is part of the model.
    for name, parameter in model.encoder.named_parameters("encoder"):
        if is_frozen and name not in model.adapter_start:
            parameter.requires_grad_(False)
    # The backward pass makes two products for each, or one where weights are frozen.
    passes = 1 if config.optim.freeze_encoder else 2 if config.adapter else 3
    token_work = work_for_a_token(model, typical_batch(model, train), passes)
    if config.compile:
        model.encoder.compile_layers()
    return Plan(
        config=with_values(config, chosen),
        model=model,
        corpus=corpus,
        examples=examples,
        batches=batching.batches,
        state=state,
        companions=companions,
        steps=steps,
        token_work=token_work,
        validation_interval=interval or in_epochs,
        monitor=monitor,
        refits=defaults.choose_refit(config, corpus, recipe),
        layers=layers,
        unreached=() if is_frozen or is_version_1 else unreached,
    )


def _read(config: Config, checkpoint: Checkpoint) -> Corpus:
    version = int(os.environ.get(STUDY_DATA_VERSION, DATA_VERSION))
    version = checkpoint["data_version"] if checkpoint else version
    corpus = load_data(config.data, reading_of(config), config.seed, data_version=version)
    for line in summarise(corpus):
        say(line)
    return corpus


def _prepare(model: Model, corpus: Corpus, foreign: bool) -> dict[str, Examples]:
    """`foreign` says that the tokenizer was not learned from this corpus."""
    examples = {name: examples_of(split, model.task) for name, split in corpus.splits.items()}
    if not isinstance(examples["validation"], PooledExamples):
        examples["validation"].beside = {
            name: examples_of(each.splits["validation"], model.task)
            for name, each in corpus.sources.items()
        }
    trim_cache()
    say(f"tokenizer: {model.blueprint.tokenizer.vocab_size:,} pieces")
    for name, prepared in examples.items():
        say(f"  {name}: {prepared.describe()}")
    counts = examples["train"].counts
    require(
        not foreign or counts["unknown"] <= counts["tokens"] / 2,
        "Most of the training text is [UNK]: the tokenizer was made for another language. Start "
        "from a model of this one, or pretrain on text like yours.",
    )
    return examples


def _mention_unused_tokens(config: Config, model: Model, train: Examples) -> None:
    if added := config.tokenizer.add:
        seen = {token for each in train.sample(whole=False) for token in each["ids"]}
        ids = model.tokenizer.encode([f" {token}" for token in added])
        if unused := [token for token, own in zip(added, ids, strict=True) if own[-1] not in seen]:
            say(
                f"Not found in the training examples, so not learned: {listing(map(repr, unused))}."
            )


def trial_step(model: Model, examples: Examples, progress: float | None = None) -> Step:
    """The first two examples, as in training at some `progress` or else as in evaluation."""
    first = evaluation_plan(model, examples, 2)[0]
    collate = Collator(model.task, training=progress is not None)
    return collate(
        first._replace(examples=first.examples[:2]), 1.0 if progress is None else progress
    )


def _freeze(
    model: Model, examples: dict[str, Examples], new: tuple[str, ...], tries_training: bool
) -> tuple[str, ...]:
    """Freeze the parameters that no loss reaches, and return them."""
    (held_out,) = trial_step(model, examples["validation"]).batches
    stages = (0.0, 1.0) if tries_training else ()
    training = [trial_step(model, examples["train"], progress).batches[0] for progress in stages]
    unreached = probe(model, held_out, training)
    for name in unreached:
        model.get_parameter(name).requires_grad_(False)
    frozen = {name: each for name, each in model.named_parameters() if not each.requires_grad}
    # A constant that is frozen at zero, like a bias that a formula lacks, waits for no training.
    waiting = {name.rpartition(".")[0] for name, each in frozen.items() if each.any()}
    model.mark_untrained(n for n in new if n in frozen and n.rpartition(".")[0] in waiting)
    return unreached


def _layers(model: Model, config: Config) -> Layers:
    layers = layers_of(model.encoder)
    require(
        layers or config.optim.layer_decay == 1,
        f"optim.layer_decay needs to know the layers of the encoder {model.encoder.name}. Have its "
        "blocks() return them, or leave optim.layer_decay out.",
    )
    return layers


def _version_1_layers(model: Model) -> Layers:
    """A checkpoint's optimiser holds its parameters in the groups that its run began with."""
    lists = [each for each in model.encoder.children() if isinstance(each, nn.ModuleList)]
    return [list(layer.parameters()) for first in lists[:1] for layer in first]
