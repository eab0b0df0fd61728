"""Checks of an encoder alone, which takes rows of up to `length` tokens.

Each raises AssertionError with the fault and its usual cause.
"""

import copy
import itertools
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from plait.contract.encoder import Encoder
from plait.contract.encoder_spec import EncoderSpec
from plait.contract.tokens import Tokens
from plait.engine.probe import require_shapes, weights_behind
from plait.errors import PlaitError

VOCABULARY = 40
FIRST_ORDINARY = 5
MOST_CUTS = 128  # places at which a row is changed, to see what that reaches


def expect(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def close(one: Tensor, other: Tensor) -> bool:
    """Equal but for rounding, relative to the larger of the two."""
    if one.shape != other.shape or not one.numel():
        return one.shape == other.shape
    return bool((one - other).abs().max() <= 1e-6 + 2e-4 * max(one.abs().max(), other.abs().max()))


def random_rows(*lengths: int, seed: int = 0) -> list[list[int]]:
    generator = torch.Generator().manual_seed(seed)
    return [
        torch.randint(FIRST_ORDINARY, VOCABULARY, (n,), generator=generator).tolist()
        for n in lengths
    ]


def _changed(row: list[int], start: int, stop: int) -> list[int]:
    return [
        FIRST_ORDINARY + (token == FIRST_ORDINARY) if start <= n < stop else token
        for n, token in enumerate(row)
    ]


@torch.no_grad()
def perturbed(encoder: Encoder) -> Encoder:
    """A copy with every weight moved about as far as training might, unless that gives NaN.

    A weight that starts near 0, or a gate that starts shut, hides whatever passes through it.
    """
    for scale in (1, 0.1, 0.01):
        moved, generator = copy.deepcopy(encoder), torch.Generator().manual_seed(0)
        for weight in filter(lambda each: each.requires_grad, moved.parameters()):
            size = 0.3 / weight[0].numel() ** 0.5 if weight.ndim > 1 else 0.1
            noise = scale * size * torch.randn(weight.shape, generator=generator)
            # Away from 0, since a weight may have to stay positive.
            outwards = torch.where(weight == 0, noise, noise.abs() * weight.sign())
            weight.clamp_(-2 / scale, 2 / scale).add_(outwards)
        with suppress(Exception):  # the checks will report it
            if not moved(Tokens.pad(random_rows(7, 4))).pooled_output.isfinite().all():
                continue
        return moved
    return encoder


def gradients(module: torch.nn.Module, loss: Tensor) -> dict[str, Tensor | None]:
    trainable = {name: each for name, each in module.named_parameters() if each.requires_grad}
    if not loss.requires_grad:
        return dict.fromkeys(trainable)
    found = torch.autograd.grad(loss, list(trainable.values()), allow_unused=True)
    return dict(zip(trainable, found, strict=True))


def same_gradients(one: dict[str, Tensor | None], other: dict[str, Tensor | None]) -> bool:
    def joined(found: dict[str, Tensor | None]) -> Tensor:
        parts = [(found[name], one[name] if other[name] is None else other[name]) for name in one]
        return torch.cat(
            [
                (torch.zeros_like(like) if each is None else each).flatten()
                for each, like in parts
                if like is not None
            ]
        )

    return close(joined(one), joined(other))


def _weighted(*outputs: Tensor) -> Tensor:
    """A plain sum would have no gradient after a layer norm."""
    generator = torch.Generator().manual_seed(0)
    return torch.stack(
        [(each * torch.randn(each.shape, generator=generator)).sum() for each in outputs]
    ).sum()


def check_shapes(encoder: Encoder, length: int) -> None:
    tokens = Tokens.pad(random_rows(length, 4, 5))
    try:
        require_shapes(encoder, tokens, encoder(tokens))
    except PlaitError as error:
        raise AssertionError(str(error)) from None


def check_repeatable(encoder: Encoder, length: int) -> None:
    tokens = Tokens.pad(random_rows(7, 4))
    expect(
        close(encoder(tokens).pooled_output, encoder(tokens).pooled_output),
        "The same input gives two outputs in evaluation. Usually F.dropout lacks "
        "training=self.training, or a state is kept between calls.",
    )


def check_padding(encoder: Encoder, length: int) -> None:
    rows = random_rows(4, length, 7, length * 3 // 4)
    together = encoder(Tokens.pad(rows))
    for number, row in enumerate(rows):
        alone = encoder(Tokens.pad([row]))
        expect(
            close(alone.sequence_output[0], together.sequence_output[number, : len(row)]),
            "A row's sequence_output changes with its padding or its neighbours. Usually "
            "tokens.mask is ignored, a backward pass reads the padding first, or batch and time "
            "are swapped.",
        )
        expect(
            close(alone.pooled_output[0], together.pooled_output[number]),
            "A row's pooled_output changes with its padding. Use tokens.last(hidden) or "
            "tokens.mean(hidden): hidden[:, -1] and an RNN's final state lie in the padding.",
        )


@torch.no_grad()
def check_causal(encoder: Encoder, length: int) -> None:
    (row,) = random_rows(length)
    cuts = torch.linspace(1, length - 1, min(length - 1, MOST_CUTS)).round().long()

    def outputs(rows: list[list[int]]) -> Tensor:
        torch.manual_seed(0)  # the same dropout
        output: Tensor = encoder(Tokens.pad(rows)).sequence_output
        return output

    for training, some in itertools.product((False, True), cuts.split(16)):
        encoder.train(training)
        changed = outputs([_changed(row, cut, length) for cut in some.tolist()])
        plain = outputs([row] * len(some))
        for number, cut in enumerate(some.tolist()):
            expect(
                close(changed[number, :cut], plain[number, :cut]),
                f"The future leaks: changing tokens from {cut} on changes earlier outputs, so an "
                "LM would copy its answer. Usually the causal mask is missing or off by one, a "
                "convolution is padded on both sides, or something is normalised over time.",
            )


def check_bidirectional(encoder: Encoder, length: int) -> None:
    (row,) = random_rows(10)
    for side, changed in (("Later", _changed(row, 5, 10)), ("Earlier", _changed(row, 0, 4))):
        one, other = (encoder(Tokens.pad([each])).sequence_output[0, 4] for each in (row, changed))
        expect(
            not close(one, other),
            f"{side} tokens do not affect a position, though the encoder is built bidirectional. "
            "Read spec.direction, or declare only the directions that it has.",
        )


def check_pooled(encoder: Encoder, length: int) -> None:
    (row,) = random_rows(6)
    one, other = encoder(Tokens.pad([row, _changed(row, 1, 5)])).pooled_output
    expect(
        not close(one, other),
        "pooled_output does not depend on the text between [CLS] and [SEP]. Usually a causal "
        "encoder pools position 0, which has seen nothing: use tokens.last(hidden).",
    )


def check_gradients(encoder: Encoder, length: int) -> None:
    rows = random_rows(9, 6)
    tokens = Tokens.pad(rows, segments=[[n >= 3 for n in range(len(row))] for row in rows])
    output = encoder(tokens)
    found = gradients(encoder, _weighted(output.sequence_output[tokens.mask], output.pooled_output))
    idle = [name for name, each in found.items() if each is None]
    expect(
        not idle,
        f"No gradient reaches {', '.join(idle)}. Usually a layer is built but never called, or a "
        "tensor is detached. Freeze what is meant to stay fixed.",
    )
    registered = {id(each) for each in encoder.parameters()}
    stray = [each for each in weights_behind(encoder(tokens)[:2]) if id(each) not in registered]
    expect(
        not stray,
        "forward uses weights that the optimiser cannot see. Usually layers are kept in a plain "
        "list and not an nn.ModuleList, or are created inside forward.",
    )


def check_select(encoder: Encoder, length: int) -> None:
    tokens = Tokens.pad(random_rows(length, 4, 6))
    for positions in (tokens.positions([[0, 3, length - 1], [], [5]]), tokens.real[:0]):
        shortcuts: dict[str, tuple[Tensor, ...]] = {
            "select": encoder.select(tokens, positions)[:2],
            "pick": (encoder.pick(tokens, positions),),
        }
        for name, fast in shortcuts.items():
            plain = Encoder.select(encoder, tokens, positions)[:2][: len(fast)]
            expect(
                all(map(close, fast, plain)),
                f"{name} gives other outputs than forward. Positions index the flattened (batch * "
                "time) grid, padding included; and is_causal is wrong for a subset of queries.",
            )
            expect(
                same_gradients(*(gradients(encoder, _weighted(*each)) for each in (fast, plain))),
                f"{name} gives other gradients than forward. Usually something in it is detached.",
            )


def check_state(encoder: Encoder, length: int) -> None:
    rows, cuts = random_rows(10, 8), (6, 3)  # ragged, so a state taken in the padding shows
    first = encoder(Tokens.pad([row[:cut] for row, cut in zip(rows, cuts, strict=True)]))
    expect(
        isinstance(first.state, Tensor) and len(first.state) == len(rows),
        "A recurrent encoder must return its state as one tensor with the batch first.",
    )
    rest = encoder(
        Tokens.pad([row[cut:] for row, cut in zip(rows, cuts, strict=True)]), first.state
    )
    whole = encoder(Tokens.pad(rows)).sequence_output
    expect(
        all(
            close(rest.sequence_output[n, : len(rows[n]) - cut], whole[n, cut : len(rows[n])])
            for n, cut in enumerate(cuts)
        ),
        "Two windows with a carried state differ from one long window. Usually the state "
        "passed in is ignored, or the one returned has run on through the padding.",
    )


def _finite(encoder: Encoder, tokens: Tokens) -> bool:
    output = encoder(tokens)
    values = [output.sequence_output[tokens.mask].float(), output.pooled_output.float()]
    found = gradients(encoder, _weighted(*values)).values()
    return all(each.isfinite().all() for each in (*values, *found) if each is not None)


def check_one_token(encoder: Encoder, length: int) -> None:
    expect(
        _finite(encoder, Tokens.pad(random_rows(1)))
        and _finite(encoder, Tokens.pad(random_rows(1, 5))),
        "A row of one token gives NaN or infinity. Usually a softmax has every key masked, or "
        "something divides by the length minus one.",
    )


def check_bf16(encoder: Encoder, length: int) -> None:
    # oneDNN has no bf16 recurrent kernels on older CPUs, which is no fault of the plugin's.
    with (
        torch.autocast("cpu", torch.bfloat16),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
    ):
        try:
            finite = _finite(copy.deepcopy(encoder).train(), Tokens.pad(random_rows(7, 4)))
        except (RuntimeError, TypeError) as error:
            raise AssertionError(
                f"It fails under bf16, the default on a GPU: {error} Usually a tensor is made "
                "without the dtype of its neighbours."
            ) from error
    expect(finite, "It gives NaN or infinity under bf16. Usually a constant is out of range.")


def encoder_checks(encoder: Encoder, spec: EncoderSpec) -> list[Callable[[Encoder, int], None]]:
    """The checks that apply to what the encoder declares."""
    checks: list[Callable[[Encoder, int], None]] = [check_shapes, check_repeatable, check_padding]
    checks += [check_causal if spec.causal else check_bidirectional, check_pooled, check_gradients]
    if type(encoder).select is not Encoder.select or type(encoder).pick is not Encoder.pick:
        checks.append(check_select)
    if encoder.recurrent and spec.causal:
        checks.append(check_state)
    return [*checks, check_one_token, check_bf16]
