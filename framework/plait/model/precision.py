"""The number format and the kernels that a model runs with on each kind of device."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from plait.config.schema import PRECISIONS
from plait.errors import require, require_choice

HAS_BF16 = any(torch.cpu.get_capabilities().get(each) for each in ("avx512_bf16", "amx_bf16"))
_HALVES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def choose_precision(named: str | None, device: torch.device, training: bool) -> str:
    """The precision to use, by Lightning's name for it."""
    if named == "auto" and device.type == "cpu":
        return "bf16-mixed" if HAS_BF16 else "32-true"
    if named is not None and named != "auto":
        require_choice("precision", named, PRECISIONS)
        require(
            PRECISIONS[named] != "64-true" or (training and device.type != "mps"),
            "float64 is for training only, and Apple's GPUs lack it. Use a precision of 32.",
        )
        return PRECISIONS[named]
    if device.type != "cuda":
        return "32-true"
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return "bf16-mixed"
    # fp16 is fast from Volta on. Only its gradients are hard to keep in range.
    has_fp16 = torch.cuda.get_device_capability(device) >= (7, 0)
    return "16-mixed" if has_fp16 and not training else "32-true"


@contextmanager
def steady_attention() -> Iterator[None]:
    """Keep torch from cuDNN's attention, which it prefers on an H100.

    That plans anew for each shape, and nearly every batch of text brings a new one.
    """
    enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(enabled)


@contextmanager
def inference(precision: str, device: torch.device) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(steady_attention())
        if precision in _HALVES:
            stack.enter_context(torch.autocast(device.type, _HALVES[precision]))
        yield
