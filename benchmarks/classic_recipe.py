"""transformers' classic recipe for BERT-Tiny, for a set time, on the text of one of Plait's runs.

AdamW, 15% masks, dropout, full rows of 128 tokens, and a linear decay that ends on time.
"""

import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import plait
from contenders import peer_model
from plait.run.evaluating import run_corpus
from plait.tokenization.loading import ROLES

ROWS, LENGTH, WARMUP = 32, 128, 0.1


def batches_of(run: Path, tokenizer: Any) -> Iterator[Any]:
    """As their run_mlm.py joins and cuts texts, shuffled in each epoch."""
    texts = [row.text for row in run_corpus(str(run)).splits["train"]]
    ids = np.fromiter(itertools.chain.from_iterable(tokenizer(texts)["input_ids"]), np.int64)
    rows = ids[: len(ids) // LENGTH * LENGTH].reshape(-1, LENGTH)
    collate, generator = (
        transformers.DataCollatorForLanguageModeling(tokenizer),
        np.random.default_rng(0),
    )
    while True:
        for numbers in generator.permutation(len(rows))[: len(rows) // ROWS * ROWS].reshape(
            -1, ROWS
        ):
            yield collate([{"input_ids": row} for row in rows[numbers].tolist()])


def backward(model: Any, batch: Any, in_bf16: bool) -> float:
    with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
        loss = model(**batch).loss
    loss.backward()
    return loss.item()


def is_faster_in_bf16(model: Any, batch: Any) -> bool:
    seconds = {}
    for in_bf16 in (False, True, False, True):  # the second turn of each is what counts
        started = time.perf_counter()
        backward(model, batch, in_bf16)
        seconds[in_bf16] = time.perf_counter() - started
    model.zero_grad()
    return seconds[True] < seconds[False]


def pretrain(run: Path, seconds: float, rate: float, folder: Path) -> dict[str, float]:
    """With that run's tokenizer. Only the steps are timed."""
    ours = plait.load(run).model.tokenizer
    special = {ROLES[role]: token for role, token in vars(ours.special).items()}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=ours.backend, **special)
    torch.manual_seed(0)
    model = peer_model({"encoder": "bert", "width": 128, "layers": 2}, tokenizer).train()
    matrices = [each for each in model.parameters() if each.ndim > 1]
    vectors = [each for each in model.parameters() if each.ndim == 1]
    groups = [{"params": matrices, "weight_decay": 0.01}, {"params": vectors, "weight_decay": 0}]
    optimizer, batches = torch.optim.AdamW(groups, fused=True), batches_of(run, tokenizer)
    in_bf16 = is_faster_in_bf16(model, next(batches))
    started, steps = time.perf_counter(), 0
    while (done := (time.perf_counter() - started) / seconds) < 1:
        for group in optimizer.param_groups:
            group["lr"] = rate * min(done / WARMUP, (1 - done) / (1 - WARMUP))
        loss = backward(model, next(batches), in_bf16)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        steps += 1
        if steps % 500 == 0:
            print(f"classic recipe, bf16 {in_bf16}: step {steps:,}, loss {loss:.3f}", flush=True)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return {"seconds": seconds, "tokens": steps * ROWS * LENGTH}
