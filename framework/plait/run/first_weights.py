"""The weights that a run starts from: new ones, a saved model's, or a checkpoint's."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from plait.config.schema import Config
from plait.console import progress_bar, say
from plait.contract.batch import Batch
from plait.contract.field import has_targets
from plait.contract.registry import adapters
from plait.data.corpus import Corpus
from plait.data.examples import Examples
from plait.data.plan import Selection
from plait.data.steps import Collator
from plait.engine.folder import RunFolder
from plait.errors import PlaitError, require
from plait.files import read_json
from plait.interop.opening import open_model
from plait.model.model import Model
from plait.model.transfer import transfer
from plait.run.resuming import saved_config

Checkpoint = dict[str, Any] | None

# Of the sample that a new head is fitted to. More would cost time that training spends better.
SAMPLE_EXAMPLES, SAMPLE_TOKENS = 20_000, 200_000
BATCH_TOKENS = 1024


def honest_source(config: Config, corpus: Corpus, source: Model) -> Model:
    """A model that has learned the rows that are now held out would flatter their scores."""
    is_same_task = (source.blueprint.task or {}).get("name") == config.task["name"]
    if corpus.splits["validation"].keep is None or not (
        is_same_task and has_targets(source.fields)
    ):
        return source
    folder = RunFolder.of_model(config.encoder["path"])
    if folder.scored_model.exists() and folder.metrics.is_file():
        before = read_json(folder.metrics)["train"]["fingerprint"], saved_config(folder).seed
        if before == (corpus.whole_train.fingerprint, config.seed):
            say(f"Starting from {folder.scored_model}, which has not learned the held-out rows.")
            return open_model(folder.scored_model)
    say(
        f"If {config.encoder['path']} was trained on some of these rows, validation will flatter "
        "it. Name rows that it has not seen with data.validation or data.test."
    )
    return source


def fill(
    model: Model,
    config: Config,
    source: Model | None,
    checkpoint: Checkpoint,
    train: Examples,
    device: torch.device | None,
) -> tuple[str, ...]:
    """Returns the parameters that have never been trained. With no `device`, no head is fitted."""
    new, kept_head, known = tuple(dict(model.named_parameters())), False, tuple[str, ...]()
    if source:
        kept_head, new, description, known = transfer(source, model)
        say(f"Loaded from {config.encoder['path']}: {description}.")
    shown = train.sample(whole=has_targets(model.fields))  # rare labels count too
    model.task.initialise(model.head, shown, not kept_head)
    if not (source or checkpoint) and device:
        with torch.no_grad():
            model.task.initialise_encoder(model.encoder, train.sample(whole=False))
    if source and device and (known or not kept_head):
        with torch.no_grad():
            batches = _sample(model, config, train, device)
            model.to(device).eval().task.warm_start(model.encoder, model.head, batches, known)
        model.cpu().train()
    model.add_parts()
    if config.adapter:
        plugin, options = adapters.configure(config.adapter)
        model.add_adapter(plugin(options))
    if not checkpoint:
        return new
    try:
        model.load_weights(checkpoint["weights"], "the checkpoint", parts=True)
    except PlaitError:
        require(
            "parent" not in checkpoint,
            "The changed task.* or encoder.* settings need other weights than the checkpoint "
            "holds. Start a new run from it, with encoder=pretrained encoder.path=CHECKPOINT.",
        )
        raise
    return model.blueprint.untrained


def _sample(model: Model, config: Config, train: Examples, device: torch.device) -> Iterator[Batch]:
    """The same on every process. It is no more than a short run would see."""
    steps = 1 if config.trainer.fast_dev_run else config.trainer.max_steps or math.inf
    affordable = len(train) * SAMPLE_TOKENS / train.counts["tokens"]
    size = math.ceil(min(SAMPLE_EXAMPLES, affordable, steps * config.batch_size))
    numbers = np.random.default_rng(config.seed).permutation(len(train))[:size].tolist()
    collate = Collator(model.task, training=False, micro_batch_tokens=BATCH_TOKENS)
    step = collate(Selection(train.take(numbers), [(0, 0, 0, number) for number in numbers]))
    with progress_bar() as bar:
        job = bar.add_task("Fitting the head", total=len(step.batches), detail="")
        for batch in step.batches:
            yield batch.to(device)
            bar.advance(job)
