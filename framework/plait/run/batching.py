"""Choosing the batch plan: by epochs of rows where that will do, and else a mixture."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from plait.config.mixture import weights_of
from plait.config.schema import Config
from plait.console import say
from plait.contract.rows import Example
from plait.data.corpus import Corpus
from plait.data.examples import Examples
from plait.data.mixing import Mixture, Shuffled, Source
from plait.data.plan import BatchPlan, Position
from plait.data.pooled import parts_of
from plait.data.readers import count_readers
from plait.data.stream import Stream
from plait.engine.scoring import limited
from plait.errors import counted, listing, require
from plait.model.model import Model

USUAL_READERS = 8


class Batching(NamedTuple):
    batches: BatchPlan | Mixture
    epoch: int  # the steps that hold as many tokens as the cached examples
    step_tokens: float  # on average
    shares: Mapping[str, float]  # each source's, of the tokens


def choose_readers(config: Config, corpus: Corpus, devices: int) -> int | None:
    if not corpus.is_streamed:
        return config.data.readers
    return config.data.readers or max(USUAL_READERS, 1 << (devices - 1).bit_length())


def choose_batching(
    config: Config,
    model: Model,
    corpus: Corpus,
    train: Examples,
    companions: Tensor | None,
    position: Position,
) -> Batching:
    """`position` is where a checkpoint stands, if the run goes on from one."""
    lanes = model.task.carries_state(model.encoder)
    if corpus.sources or corpus.stream or (config.batch_tokens and not lanes):
        return _mixture(config, model, corpus, train, companions, position)
    rows = max(1, round(config.batch_tokens / train.mean_size)) if config.batch_tokens else None
    take = _taker(train, companions)
    batches = BatchPlan(take, len(train), rows or config.batch_size, config.seed, lanes)
    whole = batches.steps_per_epoch
    batches.limit = limited(whole, config.trainer.limit_train_batches)
    batches.key = corpus.fingerprints()["train"]
    return Batching(batches, batches.steps_per_epoch, train.counts["tokens"] / whole, {"": 1.0})


def _taker(
    examples: Examples, companions: Tensor | None
) -> Callable[[Sequence[int]], list[Example]]:
    return examples.take if companions is None else partial(examples.take_with, companions)


def _shares(config: Config, parts: Mapping[str, Examples]) -> dict[str, float]:
    """With no weights, each source has the share that it has of all the text."""
    given = weights_of(config.data)
    weights = {
        name: each.counts["tokens"] if (weight := given.get(name)) is None else weight
        for name, each in parts.items()
    }
    return {name: each / sum(weights.values()) for name, each in weights.items() if each}


def _mixture(
    config: Config,
    model: Model,
    corpus: Corpus,
    train: Examples,
    companions: Tensor | None,
    position: Position,
) -> Batching:
    parts, in_tokens = parts_of(train), bool(config.batch_tokens)
    shares = _shares(config, parts)
    rows_a_token = {name: share / parts[name].mean_size for name, share in shares.items()}
    step_tokens = config.batch_tokens or config.batch_size / sum(rows_a_token.values())
    held_out = [
        split for each in (corpus, *corpus.sources.values()) for split in each.kept_from_stream()
    ]
    sources: list[Source] = []
    for name in shares:
        own, examples = corpus.parts[name], parts[name]
        fingerprint = own.fingerprints()["train"]
        if own.stream:
            most = min(config.data.readers or 1, int(step_tokens * rows_a_token[name]))
            readers = _saved_readers(position, fingerprint)
            readers = readers or count_readers(own, model.task, most, in_tokens)
            sources.append(Stream(own, model.task, config.seed, readers, held_out))
        else:
            take = _taker(examples, companions)
            sources.append(Shuffled(take, examples.sizes, config.seed, [fingerprint]))
    quotas = [step_tokens * each for each in (shares if in_tokens else rows_a_token).values()]
    row_sizes = [parts[name].mean_size for name in shares]
    if in_tokens:
        _require_room(config, row_sizes, sources, quotas)
    epoch = math.ceil(sum(parts[name].counts["tokens"] for name in shares) / step_tokens)
    epoch = limited(epoch, config.trainer.limit_train_batches)
    mixture = Mixture(sources, quotas, in_tokens, row_sizes, train.take([0])[0])
    return Batching(mixture, epoch, step_tokens, shares)


def _saved_readers(position: Position, fingerprint: str) -> int | None:
    found = (re.fullmatch(rf"{fingerprint} \d+/(\d+)", key) for key in position)
    return next((int(each[1]) for each in found if each), None)


def _require_room(
    config: Config, row_sizes: list[float], sources: list[Source], quotas: list[float]
) -> None:
    """Each step has a row from the largest reader, which would otherwise exceed its share."""
    each = [quota / len(source.keys) for source, quota in zip(sources, quotas, strict=True)]
    largest = each.index(max(each))
    least = math.ceil(sum(quotas) * row_sizes[largest] / each[largest])
    require(
        row_sizes[largest] <= each[largest] * (1 + 1e-9),
        f"batch_tokens={config.batch_tokens} is too few for each step to have whole rows in "
        f"these shares. Use {least} or more, or lower data.max_length.",
    )


def position_by_step(
    config: Config, checkpoint: dict[str, Any], corpus: Corpus, train: Examples
) -> dict[str, Any]:
    """For a checkpoint of a format that recorded none, since it followed from the step."""
    key, step = checkpoint["data"]["train"], checkpoint["state"]["step"]
    before = checkpoint.get("parent") or config
    is_recut = before.data.max_length != config.data.max_length
    for name, source in corpus.parts.items():
        if step and source.fingerprints()["train"] == key:
            part = parts_of(train)[name]
            plan = BatchPlan(part.take, len(part), before.batch_size, config.seed, key=key)
            plan.limit = limited(plan.steps_per_epoch, before.trainer.limit_train_batches)
            if is_recut:  # the size of its epochs is not known, and it had no more than steps
                return {key: {"place": [step, 0, len(part)]}}
            return dict(plan.position_after(step - 1))
    return {}


def describe(batching: Batching, corpus: Corpus, train: Examples, steps: int, devices: int) -> None:
    """Say how often each source will be read, and whether a stream is read more than need be."""
    if steps <= 0 or not isinstance(batching.batches, Mixture):
        return
    told = []
    for (name, share), source in zip(
        batching.shares.items(), batching.batches.sources, strict=True
    ):
        passes = share * batching.step_tokens * steps / parts_of(train)[name].counts["tokens"]
        is_stream = corpus.parts[name].stream
        told.append(
            f"{name} {share:.1%} ({'streamed' if is_stream else f'{passes:.2f} epochs from here'})"
        )
        if is_stream and (teams := source.teams(devices)) < devices:
            part = "all" if teams == 1 else f"1/{teams}"
            say(
                f"Each of the {devices} processes reads {part} of {name or 'the stream'}, which "
                f"has {counted(len(source.keys), 'reader')}. To share it out further, use more "
                "shards of like size, and a power of two of processes."
            )
    if corpus.sources:
        say(f"Shares of the tokens: {listing(told, 40)}.")
