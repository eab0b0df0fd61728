"""Tracing a model into an ONNX graph, and checking that against the model."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plait.contract.head_kind import HeadKind
from plait.contract.network import logits_of
from plait.contract.tokens import Tokens, TracedTokens
from plait.errors import PlaitError, require
from plait.interop.onnx_folder import INPUTS, Graph
from plait.model.model import Model

OPSET = 20  # the first with Gelu
TOLERANCE = 1e-4  # of an output's largest value, or of 1
LONGEST_CHECKED = 520
READS_TOKENS = (HeadKind.TOKEN, HeadKind.SPAN, HeadKind.VOCABULARY)


def outputs_of(model: Model, tokens: Tokens, positions: Tensor) -> dict[str, Tensor]:
    """What the graph gives. A last layer runs only where they read it."""
    kind, encoder = model.head_kind, model.encoder
    if kind in READS_TOKENS:
        hidden, pooled, _ = encoder.select(tokens, positions)
        logits = logits_of(kind, encoder, model.head, hidden)
        return {"logits": logits, "sequence_output": hidden, "pooled_output": pooled}
    if kind is HeadKind.SEQUENCE:
        pooled = encoder.pool(tokens)
        return {"logits": model.head(pooled), "pooled_output": pooled}
    return {"pooled_output": model.vectors(tokens)}


class _Traced(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor, segments: Tensor, positions: Tensor) -> Any:
        tokens = TracedTokens.of(ids, mask, segments)
        return tuple(outputs_of(self.model, tokens, positions).values())


def _batch(model: Model, lengths: list[int]) -> tuple[Tokens, Tensor]:
    """Random rows, of which every other one is a pair, and some of their positions."""
    generator, tokenizer = np.random.default_rng(lengths), model.tokenizer
    ordinary, examples = np.flatnonzero(~tokenizer.is_special), []
    for number, length in enumerate(lengths):
        is_pair = number % 2 and length > tokenizer.pair_marks + 1
        ids = generator.choice(ordinary, length - (tokenizer.pair_marks if is_pair else 2)).tolist()
        examples.append(tokenizer.frame(ids[:1], ids[1:]) if is_pair else tokenizer.frame(ids))
    tokens = model.pad(examples)
    return tokens, tokens.real[1 :: 1 + len(tokens.real) // 20]


def _inputs(tokens: Tokens, positions: Tensor) -> tuple[Tensor, ...]:
    return tokens.ids, tokens.mask.long(), tokens.segments, positions


@torch.no_grad()
def write_graph(model: Model, path: Path) -> None:
    """By TorchScript's tracer. torch.export takes many times as long, and unrolls an RNN."""
    longest = model.blueprint.max_length
    tokens, positions = _batch(model, [min(length, longest) for length in (11, 7, 9)])
    names = list(outputs_of(model, tokens, positions))
    axes = {name: {0: "batch", 1: "time"} for name in INPUTS[:3]} | {"positions": {0: "positions"}}
    for name in names:
        by_position = model.head_kind in READS_TOKENS and name != "pooled_output"
        axes[name] = {0: "positions" if by_position else "batch"}
    with warnings.catch_warnings():
        warnings.simplefilter(
            "ignore"
        )  # of values that it may fix. The check finds any that matter.
        try:
            torch.onnx.export(
                _Traced(model).eval(),
                _inputs(tokens, positions),
                path,
                input_names=list(INPUTS),
                output_names=names,
                dynamic_axes=axes,
                opset_version=OPSET,
                dynamo=False,
            )
        except Exception as error:  # a plugin's code may fail in any way under the tracer
            cause = str(error).strip().partition("\n")[0][:300]
            raise PlaitError(
                f"The encoder {model.encoder.name} cannot be traced: {cause}"
            ) from None


@torch.no_grad()
def check_graph(model: Model, path: Path) -> float:
    """On shapes other than the traced one. Returns the largest difference from the model."""
    graph, longest, largest = Graph(path), min(model.blueprint.max_length, LONGEST_CHECKED), 0.0
    for lengths in ([3], [5, 17, 4, 12, 17], [longest, max(3, longest // 2)]):
        tokens, positions = _batch(model, [min(length, longest) for length in lengths])
        expected, shape = outputs_of(model, tokens, positions), list(tokens.ids.shape)
        refusal = (
            f"The graph of the encoder {model.encoder.name} does not give the model's outputs for "
            f"a batch of shape {shape}, so nothing was written. Usually its forward takes a size "
            "from len() or tokens.lengths, which tracing fixes"
        )
        try:
            found = graph.run(
                list(expected), *(each.numpy() for each in _inputs(tokens, positions))
            )
        except Exception as error:  # its errors have no base class of their own
            raise PlaitError(f"{refusal} ({str(error).strip()[-200:]}).") from None
        for ours, theirs in zip(expected.values(), map(torch.from_numpy, found), strict=True):
            require(ours.shape == theirs.shape, f"{refusal}.")
            difference = (ours - theirs).abs().max().item() / max(1, ours.abs().max().item())
            require(difference <= TOLERANCE, f"{refusal} (they differ by {difference:.1e}).")
            largest = max(largest, difference)
    return largest
