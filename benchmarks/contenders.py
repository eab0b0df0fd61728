"""One contender of the throughput benchmark, in a process of its own.

It trains for as many steps as it is told on standard input, reports, and waits for its next turn.
"""

import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F


def peak_memory() -> int:
    """In bytes. On Linux, `ru_maxrss` starts from that of the process which started this one."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


class Turns:
    def __init__(self, device: str) -> None:
        self.device, self.left, self.tokens, self.started = device, 1, 0, time.perf_counter()
        self.replies = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # whatever a library prints is not a reply

    def step(self, tokens: int) -> None:
        self.tokens, self.left = self.tokens + tokens, self.left - 1
        if self.left:
            return
        memory = peak_memory()
        if self.device == "cuda":
            torch.cuda.synchronize()
            memory = torch.cuda.max_memory_allocated()
        reply = {
            "tokens": self.tokens,
            "seconds": time.perf_counter() - self.started,
            "memory": memory,
        }
        print(json.dumps(reply), file=self.replies, flush=True)
        while (order := sys.stdin.readline()) == "rest\n":
            torch.cuda.empty_cache()  # all contenders together do not fit on one card
        if not order:
            os._exit(0)
        self.left, self.tokens, self.started = int(order), 0, time.perf_counter()


def plait_loop(case: dict[str, Any], turns: Turns) -> None:
    """The `plait train` command itself, timed from a callback."""
    if case.get("mkl"):  # which every version of Plait asks before it prefers oneDNN
        torch.backends.mkldnn.is_available = lambda: False

    import pytorch_lightning as pl

    from plait.cli.main import main

    class Timer(pl.Callback):
        def on_train_batch_end(
            self, trainer: Any, module: Any, loss: Any, step: Any, _: int
        ) -> None:
            if getattr(step, "share", None) is None:
                turns.step(sum(len(batch.tokens.real) for batch in step.batches))
            else:  # a text that stands twice counts twice, as it does for the peer
                (whole,) = step.batches
                turns.step(sum(whole.tokens.lengths[n] for n in whole.targets["texts"].tolist()))

    globals()["Timer"] = Timer
    endless = [
        f"trainer.max_steps={2 * len(list(rows_of(case)))}",  # which also bounds a head's sample
        "trainer.val_check_interval=100000",
        "checkpoint.every_n_minutes=1000",
    ]
    main(["train", *case["overrides"], *endless, "callbacks.timer._target_=__main__.Timer"])


def rows_of(case: dict[str, Any]) -> Iterator[list[dict[str, Any]]]:
    """The rows of each of Plait's steps, which the driver has written out for the peers."""
    with Path(case["rows"]).open() as file:
        yield from map(json.loads, file)


def peer_model(case: dict[str, Any], tokenizer: Any) -> Any:
    import transformers

    width = case["width"]
    shape = {
        "vocab_size": len(tokenizer),
        "hidden_size": width,
        "num_hidden_layers": case["layers"],
    }
    shape |= {"num_attention_heads": width // 64, "pad_token_id": tokenizer.pad_token_id}
    if case["encoder"] == "bert":
        return transformers.BertForMaskedLM(
            transformers.BertConfig(intermediate_size=4 * width, **shape)
        )
    shape |= {f"{role}_token_id": tokenizer.sep_token_id for role in ("bos", "eos", "cls", "sep")}
    config = transformers.ModernBertConfig(
        intermediate_size=width * 3 // 2, sparse_prediction=True, **shape
    )
    return transformers.ModernBertForMaskedLM(config)


def transformers_loop(case: dict[str, Any], turns: Turns) -> None:
    """Their model and their collator in a bare loop, which is a little quicker than Trainer."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(case["tokenizer"])
    model = peer_model(case, tokenizer).to(turns.device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    forward = torch.compile(model) if case.get("compile") else model
    steps = [[{"input_ids": row["ids"]} for row in rows] for rows in rows_of(case)]
    if case.get("group"):  # as group_by_length does, over just the steps that are timed
        size = len(steps[0])
        ranked = sorted(
            (row for rows in steps[case["warmup"] :] for row in rows),
            key=lambda row: -len(row["input_ids"]),
        )
        steps[case["warmup"] :] = [
            ranked[start : start + size] for start in range(0, len(ranked), size)
        ]
    on_gpu = turns.device == "cuda"
    collator = transformers.DataCollatorForLanguageModeling(
        tokenizer, pad_to_multiple_of=8 if on_gpu else None
    )
    for batch in torch.utils.data.DataLoader(
        steps, None, collate_fn=collator, num_workers=4 * on_gpu, pin_memory=on_gpu
    ):
        tokens = int(batch["attention_mask"].sum())
        with torch.autocast(turns.device, torch.bfloat16, enabled=on_gpu):
            loss = forward(
                **{key: each.to(turns.device, non_blocking=True) for key, each in batch.items()}
            ).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        turns.step(tokens)


def trainer_loop(case: dict[str, Any], turns: Turns) -> None:
    import transformers

    steps = list(rows_of(case))

    class Timer(transformers.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            turns.step(sum(len(row["ids"]) for row in steps[state.global_step - 1]))

    class InOrder(torch.utils.data.IterableDataset):
        def __iter__(self) -> Iterator[dict[str, Any]]:
            return (
                {"input_ids": row["ids"], "label": row["label"]} for rows in steps for row in rows
            )

    options = {
        "per_device_train_batch_size": len(steps[0]),
        "max_steps": len(steps),
        "save_strategy": "no",
    }
    options |= {
        "use_cpu": turns.device == "cpu",
        "bf16": turns.device == "cuda",
        "disable_tqdm": True,
    }
    transformers.Trainer(
        transformers.AutoModelForSequenceClassification.from_pretrained(
            case["model"], num_labels=case["labels"]
        ),
        transformers.TrainingArguments(tempfile.mkdtemp(dir=Path(case["rows"]).parent), **options),
        train_dataset=InOrder(),
        processing_class=transformers.AutoTokenizer.from_pretrained(case["model"]),
        callbacks=[Timer()],
    ).train()


def sentence_transformers_loop(case: dict[str, Any], turns: Turns) -> None:
    """Its trainer, with in-batch negatives."""
    import datasets
    import sentence_transformers as peer
    import transformers
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    steps = list(rows_of(case))

    class Timer(transformers.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            rows = steps[state.global_step - 1]
            turns.step(sum(len(each["ids"]) for row in rows for each in (row, *row["others"])))

    queries, positives = zip(*(row["texts"] for rows in steps for row in rows), strict=True)
    pairs = datasets.Dataset.from_dict({"query": queries, "positive": positives})
    model = peer.SentenceTransformer(case["model"], device=turns.device)
    model.max_seq_length = 256
    arguments = peer.SentenceTransformerTrainingArguments(
        tempfile.mkdtemp(dir=Path(case["rows"]).parent),
        per_device_train_batch_size=len(steps[0]),
        max_steps=len(steps),
        save_strategy="no",
        use_cpu=turns.device == "cpu",
        disable_tqdm=True,
    )
    peer.SentenceTransformerTrainer(
        model,
        arguments,
        pairs.to_iterable_dataset(),  # which it does not shuffle
        loss=MultipleNegativesRankingLoss(model),
        callbacks=[Timer()],
    ).train()


def rnn_loop(case: dict[str, Any], turns: Turns) -> None:
    """A tied two-layer RNN LM with truncated BPTT, as one would write it by hand."""
    embedding = torch.nn.Embedding(case["vocab_size"], 200)
    rnn, output = torch.nn.RNN(200, 200, 2, dropout=0.1), torch.nn.Linear(200, case["vocab_size"])
    output.weight = embedding.weight
    torch.nn.init.normal_(embedding.weight, std=0.1)
    model = torch.nn.ModuleList([embedding, rnn, output]).to(turns.device)
    optimizer, state = torch.optim.AdamW(model.parameters(), 1e-3, fused=True), None
    steps = [
        [[row["before"], *row["ids"], *[0] * (35 - len(row["ids"]))] for row in rows]
        for rows in rows_of(case)
    ]
    for window in torch.tensor(steps, device=turns.device).mT.contiguous():  # (36, batch)
        hidden, state = rnn(F.dropout(embedding(window[:-1]), 0.1), state)
        F.cross_entropy(
            output(F.dropout(hidden, 0.1)).flatten(0, 1), window[1:].flatten()
        ).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        state = state.detach()
        turns.step(window[1:].numel())


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    globals()[job["loop"]](job, Turns(job["device"]))
