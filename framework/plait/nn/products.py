"""Matrix products, by whichever of torch's two CPU libraries is faster on this processor.

torch gives float32 products to MKL, which uses AVX-512 only on Intel's processors. oneDNN uses it
on AMD's too, and is up to twice as fast there. The choice never rests on a timing, so that a run
can be repeated bit for bit.

torch offers oneDNN's products only as private operators, which any release may change. They are
used once they have agreed with the public ones in this process.
"""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

PREFER_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "AMD" in torch.cpu.get_capabilities()["cpu_name"]
)
LEAST_WORK = 1 << 26  # multiplications that repay oneDNN for building a kernel for a new shape

HALF_ROWS = 64  # bf16 products are padded to a multiple, so that their shapes come again


def project(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`: (..., inputs) and (outputs, inputs) -> (..., outputs)"""
    if in_bf16(rows) and rows.ndim == 2 and len(rows) % HALF_ROWS:
        return F.linear(_steadied(rows), weight, bias)[: len(rows)]
    if not _suits_onednn(rows, len(weight)):
        return F.linear(rows, weight, bias)
    projected: Tensor = _Projection.apply(rows.flatten(0, -2), weight, bias)  # type: ignore[no-untyped-call]
    return projected.unflatten(0, rows.shape[:-1]) if rows.ndim > 2 else projected


def add_outer(total: Tensor, left: Tensor, right: Tensor) -> None:
    """`total += left.T @ right`, outside autograd."""
    if in_bf16(left):
        total += _steadied(left).T @ _steadied(right)
    elif _suits_onednn(left, right.shape[1]):
        total += _outer(left, right, total)
    else:
        total.addmm_(left.T, right)


def in_bf16(rows: Tensor) -> bool:
    """Whether a CPU is to multiply these in bf16."""
    return (
        rows.is_cpu
        and torch.is_autocast_enabled("cpu")
        and torch.get_autocast_dtype("cpu") is torch.bfloat16
        and not torch.compiler.is_compiling()
    )


def _steadied(rows: Tensor) -> Tensor:
    """torch builds a bf16 kernel for each new shape, which takes as long as the product."""
    halved, missing = rows.to(torch.bfloat16), -len(rows) % HALF_ROWS
    return F.pad(halved, (0, 0, 0, missing)) if missing else halved


def _suits_onednn(rows: Tensor, outputs: int) -> bool:
    return (
        PREFER_ONEDNN
        and bool(torch.backends.mkldnn.enabled)
        and not (torch.compiler.is_compiling() or torch.jit.is_tracing())  # type: ignore[attr-defined,no-untyped-call]
        and rows.is_cpu
        and rows.dtype is torch.float32
        and rows.ndim > 1
        and rows.numel() * outputs >= LEAST_WORK
        and not torch.is_autocast_enabled("cpu")
        and _onednn_agrees()
    )


@functools.cache
def _onednn_agrees() -> bool:
    generator = torch.Generator().manual_seed(0)  # the run's own must not move
    rows, weight, bias, gradient = (
        torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
        for shape in ((37, 24), (19, 24), (19,), (37, 19))
    )
    try:
        pairs = [
            (_product(rows, weight, bias), F.linear(rows, weight, bias)),
            (_product(gradient, weight.T, None), gradient @ weight),
            (_outer(gradient, rows, weight), gradient.T @ rows),
        ]
        return all(torch.allclose(private, public, atol=1e-4) for private, public in pairs)
    except (AttributeError, RuntimeError, TypeError):  # gone, or called in another way now
        return False


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # The operator misreads a tensor with gaps in it.
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return product


def _outer(left: Tensor, right: Tensor, like: Tensor) -> Tensor:
    sides = left.to_mkldnn(), right.to_mkldnn()
    return torch.mkldnn_linear_backward_weights(*sides, like, False)[0]


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        context.save_for_backward(rows, weight)
        return _product(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), wanted = context.saved_tensors, context.needs_input_grad
        to_rows = project(gradient, weight.T) if wanted[0] else None
        to_weight = None
        if wanted[1]:  # a loss on gradients needs a product that has a derivative itself
            twice = torch.is_grad_enabled()
            to_weight = gradient.T @ rows if twice else _outer(gradient, rows, weight)
        return to_rows, to_weight, gradient.sum(0) if wanted[2] else None
