"""How much arithmetic a token takes, and how much a device can do."""

import functools
import math
import time
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from plait.contract.batch import Batch
from plait.data.examples import Examples
from plait.data.plan import Selection
from plait.data.steps import Collator
from plait.model.model import Model

TRIALS = 4
DTYPES = {
    "64-true": torch.float64,
    "32-true": torch.float32,
    "bf16-mixed": torch.bfloat16,
    "16-mixed": torch.float16,
}
TYPICAL_TOKENS = 384


def _projection(rows: Any, weight: Any, *_: Any, **__: Any) -> int:
    return int(2 * math.prod(rows) * weight[0])


def _attention(query: Any, key: Any, *_: Any, **__: Any) -> int:
    return int(4 * math.prod(query) * key[2])


def _recurrence(rows: Any, first: Any, second: Any, *_: Any, **__: Any) -> int:
    return int(2 * math.prod(rows[:-1]) * (math.prod(first) + math.prod(second)))


def typical_batch(model: Model, examples: Examples) -> Batch:
    """A few hundred tokens from all over the training data, drawn as half-way through the run."""
    count = math.ceil(TYPICAL_TOKENS / examples.mean_size)
    numbers = np.linspace(0, len(examples) - 1, count + 2)[1:-1].astype(int).tolist()
    selection = Selection(examples.take(numbers), [(0, 0, 0, number) for number in numbers])
    return Collator(model.task, training=True)(selection, 0.5).batches[0]


def work_for_a_token(model: Model, batch: Batch, passes: int) -> float:
    """The operations in the products of one forward pass, as torch counts them, times `passes`."""
    from torch.utils.flop_counter import FlopCounterMode

    on_a_cpu = {
        (torch.ops.mkldnn, "_linear_pointwise"): _projection,
        (torch.ops.aten, "_scaled_dot_product_flash_attention_for_cpu"): _attention,
        (torch.ops.aten, "mkldnn_rnn_layer"): _recurrence,
    }
    more = {getattr(*name): count for name, count in on_a_cpu.items() if hasattr(*name)}
    with torch.no_grad(), FlopCounterMode(display=False, custom_mapping=more) as counter:
        model.eval().task.forward(model.encoder, model.head, batch)
    model.train()
    return passes * int(counter.get_total_flops()) / len(batch.tokens.real)


@functools.cache
def peak_rate(device: torch.device, precision: str) -> float:
    """Operations a second in a large product, by the fastest of torch's libraries here."""
    size, repeats = (768, 1) if device.type == "cpu" else (4096, 10)
    square = torch.rand(size, size, generator=torch.Generator().manual_seed(0))
    forms = [square.to(device, DTYPES[precision])]
    if device.type == "cpu" and precision == "32-true" and torch.backends.mkldnn.is_available():
        forms.append(square.to_mkldnn())
    best = math.inf
    with torch.autocast(device.type, enabled=False):
        for form in forms * TRIALS:
            started = time.perf_counter()
            for _ in range(repeats):
                product = F.linear(form, form)
            if device.type != "cpu":
                product[0, 0].item()
            best = min(best, time.perf_counter() - started)
    return 2 * size**3 * repeats / best
