"""Held-out MLM loss against time: transformers' classic BERT recipe, then experiment=fast_pretrain.

Both use one tokenizer, the same rows and the same evaluation masks. Validation is not timed.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers

from contenders import peer_model
from plait.config.compose import Request, compose
from plait.data.plan import BatchPlan
from plait.data.steps import Collator
from plait.plotting import figure
from plait.run.planning import make_plan

Curve = list[tuple[float, float]]  # seconds of training, and held-out loss


def classic(overrides: list[str], options: argparse.Namespace) -> Curve:
    """bert_tiny, AdamW, 15% masks, 10% warm-up and a linear decay that ends on time."""
    config = compose(Request(overrides))
    prepared = make_plan(config)
    task, train, held_out = (
        prepared.model.task,
        *(prepared.examples[name] for name in ("train", "validation")),
    )
    special = {
        "pad_token": "[PAD]",
        "unk_token": "[UNK]",
        "cls_token": "[CLS]",
        "sep_token": "[SEP]",
        "mask_token": "[MASK]",
    }
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=task.tokenizer.backend, **special
    )
    torch.manual_seed(0)
    model = peer_model({"encoder": "bert", "width": 128, "layers": 2}, tokenizer).to(options.device)
    groups = [
        {
            "params": [each for each in model.parameters() if (each.ndim > 1) == decays],
            "weight_decay": 0.01 * decays,
        }
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    collate, plan = (
        transformers.DataCollatorForLanguageModeling(tokenizer),
        BatchPlan(train.take, len(train), 32, 0),
    )
    scoring = BatchPlan(held_out.take, len(held_out), 32, None)
    batches = [
        Collator(task, False)(scoring[step]).batches[0].to(model.device)
        for step in range(scoring.steps_per_epoch)
    ]

    @torch.no_grad()
    def held_out_loss() -> float:
        total = 0.0
        for tokens, targets, *_ in batches:
            hidden = model.eval().bert(tokens.ids, tokens.mask.long()).last_hidden_state
            logits = model.cls(hidden.flatten(0, 1)[targets["positions"]])
            total += F.cross_entropy(logits, targets["hidden"], reduction="sum").item()
        model.train()
        return total / sum(batch.counts["mlm"] for batch in batches)

    def loss_of(batch: Any) -> torch.Tensor:
        if not options.peer_steps:
            return model(**batch).loss
        masked = batch["labels"] >= 0  # tuning is not timed, so it may skip the other positions
        hidden = model.bert(batch["input_ids"], batch["attention_mask"]).last_hidden_state
        return F.cross_entropy(model.cls(hidden[masked]), batch["labels"][masked])

    curve: Curve = []
    seconds = done = 0.0
    for step in itertools.count():
        started = time.perf_counter()
        for group in optimizer.param_groups:
            group["lr"] = options.peer_lr * min(done / 0.1, (1 - done) / 0.9)
        batch = collate([{"input_ids": row["ids"]} for row in plan[step].examples])
        loss_of(batch.to(model.device)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds += time.perf_counter() - started
        done = (
            (step + 1) / options.peer_steps
            if options.peer_steps
            else seconds / (60 * options.minutes)
        )
        if done >= (len(curve) + 1) / 8:
            curve.append((seconds, held_out_loss()))
            print(f"classic: step {step + 1}, {seconds:.0f} s, loss {curve[-1][1]:.3f}", flush=True)
        if done >= 1:
            return curve


def fast(overrides: list[str]) -> Curve:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, "-m", "plait", "train", *overrides, f"run_dir={folder}"], check=True
        )
        history: dict[str, Any] = json.loads(Path(folder, "history.json").read_text())
    return [(each["seconds"], each["loss"]) for each in history["validations"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("validation")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--peer-lr", type=float, default=1e-3)
    parser.add_argument(
        "--peer-steps", type=int, help="to tune the peer's rate: these steps of it alone"
    )
    parser.add_argument("--steps", type=int, default=1600, help="of the fast recipe")
    parser.add_argument("--device", default="cpu", help="for --peer-steps")
    parser.add_argument("--picture", type=Path, default=Path("time_to_quality.png"))
    options = parser.parse_args()
    overrides = [
        "experiment=fast_pretrain",
        f"data.train={options.train}",
        f"data.validation={options.validation}",
    ]
    overrides += ["tokenizer.vocab_size=8192", "trainer.accelerator=cpu"]
    theirs = classic(overrides, options)
    if options.peer_steps:
        return
    ours = fast(
        [
            *overrides,
            f"trainer.max_steps={options.steps}",
            f"trainer.val_check_interval={options.steps // 20}",
        ]
    )
    (budget, goal), last = theirs[-1], ours[-1]
    print(f"fast: {', '.join(f'{loss:.3f} at {seconds:.0f} s' for seconds, loss in ours)}")
    reached = next((seconds for seconds, loss in ours if loss <= goal), None)
    print(
        f"The classic recipe ends at {goal:.3f} after {budget:.0f} s, "
        f"and the fast one at {last[1]:.3f} after {last[0]:.0f} s."
    )
    print(
        f"It passed {goal:.3f} by {reached:.0f} s: {budget / reached:.1f}× sooner."
        if reached
        else "It fell short."
    )
    with figure(options.picture, 6.5, 3.8) as drawing:
        axes = drawing.subplots()
        for name, curve in (
            ("transformers, classic BERT recipe", theirs),
            ("Plait, experiment=fast_pretrain", ours),
        ):
            axes.plot(
                [seconds / 60 for seconds, _ in curve],
                [loss for _, loss in curve],
                "o-",
                label=name,
            )
        axes.axhline(goal, color="grey", linestyle="--", linewidth=1)
        axes.set(xlabel="minutes of training", ylabel="held-out MLM loss (nats)", xlim=(0, None))
        axes.legend(frameon=False)


if __name__ == "__main__":
    main()
