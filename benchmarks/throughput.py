"""Training throughput beside the peers: same rows, shape, precision and threads, taking turns."""

import argparse
import contextlib
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from encoding import compare_encoding
from offline_corpus import write_pairs
from plait.config.compose import Request, compose
from plait.data.corpus import SAMPLE_FOLDER
from plait.data.plan import BatchPlan
from plait.model.precision import HAS_BF16
from plait.nn.products import PREFER_ONEDNN, project
from plait.run.planning import make_plan
from prediction import compare_prediction

ROUNDS = 8
TINY = "google/bert_uncased_L-2_H-128_A-2"
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(1 << 33), "MALLOC_MMAP_THRESHOLD_": str(1 << 33)}


@dataclass
class Case:
    name: str
    overrides: list[str]
    steps: int  # in one turn
    peer: dict[str, Any]
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)  # more contenders


def cases(options: argparse.Namespace) -> list[Case]:
    on_gpu = options.device == "cuda" or options.rehearse
    more: dict[str, dict[str, Any]] = {"peer, allocator raised": {"environment": ALLOCATOR}}
    if PREFER_ONEDNN:
        more["Plait, MKL only"] = {"mkl": True}
    if HAS_BF16:
        more["Plait, bf16"] = {"extra": ["trainer.precision=bf16"]}
    if options.against:
        earlier = {"mkl": True, "environment": {"PYTHONPATH": options.earlier_code}}
        more[f"Plait at {options.against}, MKL only"] = earlier
    if on_gpu:
        more = {
            "peer, compiled": {"compile": True},
            "Plait, compiled": {"extra": ["compile=true"]},
            "Plait, varlen": {"extra": ["encoder.attention=varlen"]},
            "Plait, varlen, compiled": {"extra": ["compile=true", "encoder.attention=varlen"]},
        }
    more = {
        name: each
        for name, each in more.items()
        if not options.without or not re.search(options.without, name)
    }

    def mlm(preset: str, batch: int, full: bool, steps: int, length: int = 128) -> Case:
        name = f"{preset} MLM, {batch} {f'full rows of {length}' if full else 'natural lines'}"
        overrides = [f"encoder={preset}", "task=mlm", f"task.pack={full}", f"batch_size={batch}"]
        overrides += [
            f"data.train={options.text}",
            f"data.max_length={length}",
            f"tokenizer.path={options.tokenizer}",
        ]
        shape = compose(Request(overrides)).encoder
        peer = {
            "loop": "transformers_loop",
            "tokenizer": options.tokenizer,
            "encoder": shape["name"],
        }
        peer |= {"width": shape["hidden_size"], "layers": shape["num_layers"]}
        grouped = (
            {"peer, grouped by length": {"group": True}} if "modern" in preset and not full else {}
        )
        useful = {key: each for key, each in more.items() if not (full and "varlen" in key)}
        return Case(name, overrides, steps, peer, useful | grouped)

    if options.rehearse:
        return [mlm("bert_tiny", 8, False, 1), mlm("bert_tiny", 2, True, 1, 512)]
    if on_gpu:
        return [mlm("bert_base", 256, False, 12), mlm("bert_base", 64, True, 12, 512)]

    def tuning(name: str, model: str, steps: int, variants: dict[str, dict[str, Any]]) -> Case:
        overrides = ["encoder=pretrained", f"encoder.path={model}", "task=classification"]
        # The peer's own pooler, so that both do the same work.
        pooler = "cls" if "roberta" in model else "dense"
        overrides += [f"data.train={options.labelled}", f"encoder.pooler={pooler}"]
        peer = {"loop": "trainer_loop", "model": model}
        return Case(f"{name} fine-tuning, batch 32", overrides, steps, peer, more | variants)

    def embedding(name: str, model: str, steps: int) -> Case:
        overrides = ["encoder=pretrained", f"encoder.path={model}", "task=embedding"]
        overrides += [f"data.train={options.pairs}", "data.max_length=256", "encoder.dropout=0.1"]
        overrides += ["data.holdout=0.01"]  # it is scored before the first step
        peer = {"loop": "sentence_transformers_loop", "model": model}
        return Case(f"{name} embedding, 32 pairs", overrides, steps, peer, more)

    lora = {
        "Plait, LoRA": {"extra": ["adapter=lora"]},
        "Plait, LoRA, not recomputing": {"extra": ["adapter=lora", "adapter.recompute=false"]},
    }
    rnn = [
        "encoder=basic_rnn",
        "encoder.hidden_size=200",
        "encoder.num_layers=2",
        "task=lm",
        "tokenizer=word",
    ]
    rnn += [f"data.train={options.words}", "batch_size=20", "data.max_length=35"]
    return [
        *(mlm("bert_mini", 32, full, 1) for full in (False, True)),
        *(mlm("bert_base", 8, full, 1) for full in (False, True)),
        *(mlm("modernbert_mini", 32, full, 2) for full in (False, True)),
        tuning("MiniLM", options.model, 3, {}),
        tuning("DistilRoBERTa", "distilbert/distilroberta-base", 2, lora),
        tuning("ALBERT (through transformers)", "albert/albert-base-v2", 1, {}),
        embedding("BERT-Tiny", TINY, 6),
        embedding("MiniLM", options.model, 1),
        Case("basic_rnn LM, 2 × 200, batch 20 × 35", rnn, 15, {"loop": "rnn_loop"}, more),
    ]


def matrix_peak(device: str, mkl: bool) -> float:
    """The best rate of a large product, in FLOP/s: float32 on a CPU, bf16 on a GPU."""
    size, dtype, repeats = (
        (8192, torch.bfloat16, 10) if device == "cuda" else (2048, torch.float32, 1)
    )
    one, other = (torch.randn(size, size, device=device, dtype=dtype) for _ in range(2))
    rates = []
    for _ in range(20):
        started = time.perf_counter()
        for _ in range(repeats):
            out = one @ other if mkl else project(one, other)
        out[0, 0].item()
        rates.append(2 * size**3 * repeats / (time.perf_counter() - started))
    return max(rates)


def flops_per_token(peer: dict[str, Any], vocab_size: int, lengths: list[int]) -> float:
    """The products that Plait's BERT really makes, forward and backward, with 15% masked."""
    width, layers = peer["width"], peer["layers"]
    context = sum(length**2 for length in lengths) / sum(lengths)
    dense = (12 * layers - 9 * 0.85) * width**2 + 0.15 * width * (width + vocab_size)
    return 6 * (dense + 2 * layers * context * width)


class ContenderFailed(Exception):
    pass


class Contender:
    def __init__(self, job: dict[str, Any], log: Path) -> None:
        self.log, self.turns = log, []
        command = [sys.executable, str(Path(__file__).with_name("contenders.py")), json.dumps(job)]
        with log.open("w") as errors:
            environment = os.environ | job.get("environment", {})
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env=environment,
            )

    def order(self, *orders: int | str) -> None:
        with contextlib.suppress(BrokenPipeError):  # the reply that never comes will say why
            print(*orders, sep="\n", file=self.process.stdin, flush=True)

    def reply(self) -> dict[str, float]:
        if line := self.process.stdout.readline():
            return json.loads(line)
        raise ContenderFailed(self.log.read_text())

    def take_turn(self, lead: int, steps: int) -> None:
        if lead:
            self.order(lead)
            self.reply()
        self.order(steps, "rest")
        self.turns.append(self.reply())

    @property
    def speed(self) -> float:
        return sum(turn["tokens"] for turn in self.turns) / sum(
            turn["seconds"] for turn in self.turns
        )


class Contest:
    """One case. Its contenders start and warm up together, since that is not timed."""

    def __init__(self, case: Case, device: str, scratch: Path) -> None:
        self.case, self.device, self.contenders = case, device, {}
        self.lead = int(device == "cuda")  # an untimed step takes back the card's memory
        config = compose(Request([*case.overrides, "trainer.max_steps=1"]))
        with contextlib.redirect_stderr(io.StringIO()):  # the table stays in one piece
            prepared = make_plan(config)
        model, examples = prepared.model, prepared.examples["train"]
        whole = len(examples) // config.batch_size  # a short batch would compile the peer anew
        lanes = model.task.carries_state(model.encoder)
        plan = BatchPlan(examples.take, len(examples), config.batch_size, config.seed, lanes, whole)
        warmup = 1 + max(1, case.steps // 2)
        steps = [plan[n].examples for n in range(warmup + ROUNDS * (self.lead + case.steps))]
        if case.peer["loop"] == "sentence_transformers_loop":  # which takes texts, and not ids
            texts = {row.number: row.texts for row in examples.split}
            steps = [[each | {"texts": texts[each["row"]]} for each in rows] for rows in steps]
        (scratch / "rows.jsonl").write_text("".join(json.dumps(rows) + "\n" for rows in steps))
        self.lengths = [len(row["ids"]) for rows in steps for row in rows]
        self.vocab_size = model.blueprint.vocab_size
        common = {"device": device, "rows": str(scratch / "rows.jsonl"), "warmup": warmup}
        common |= {"vocab_size": self.vocab_size, "labels": len(model.blueprint.labels)}
        variants = {"Plait": {}, "peer": {}, **case.variants}
        for number, (name, variant) in enumerate(variants.items()):
            ours = [*case.overrides, *variant.get("extra", []), f"trainer.accelerator={device}"]
            ours += [f"trainer.limit_train_batches={whole}", f"run_dir={scratch / str(number)}"]
            job = {"loop": "plait_loop", "overrides": ours} if "Plait" in name else case.peer
            self.contenders[name] = Contender(common | job | variant, scratch / f"{number}.log")
            self.contenders[name].order(warmup - 1, "rest")

    def _each(self, action: Callable[[Contender], Any]) -> None:
        """A variant that fails is reported, and the others go on."""
        for name, each in list(self.contenders.items()):
            try:
                action(each)
            except ContenderFailed as error:
                if name in ("Plait", "peer"):
                    sys.exit(f"{name} failed:\n{error}")
                reason = (str(error).strip().splitlines() or ["no message"])[-1]
                print(f"| | {name} | | | FAILED: {reason[:150]} |", flush=True)
                del self.contenders[name]

    def await_warmup(self) -> None:
        self._each(lambda each: (each.reply(), each.reply()))

    def run(self) -> None:
        for _ in range(ROUNDS):
            self._each(lambda each: each.take_turn(self.lead, self.case.steps))
        for each in self.contenders.values():
            each.process.stdin.close()
        for each in self.contenders.values():
            each.process.wait()

    def report(self) -> None:
        case = self.case
        for name, each in self.contenders.items():
            note = f"Plait is {self.contenders['Plait'].speed / each.speed:.2f}×"
            if "Plait" in name:
                note = f"{each.speed / self.contenders['peer'].speed:.2f}× the peer"
            if "Plait" in name and "bf16" not in name and case.peer.get("encoder") == "bert":
                peak = matrix_peak(self.device, mkl="MKL" in name)
                rate = each.speed * flops_per_token(case.peer, self.vocab_size, self.lengths)
                note += f", {rate / peak:.0%} of {peak / 1e9:,.0f} GFLOP/s"
            if "LoRA" in name:
                share = each.turns[-1]["memory"] / self.contenders["Plait"].turns[-1]["memory"]
                note += f", in {share:.0%} of full fine-tuning's memory"
            work, memory = case.name * (name == "Plait"), each.turns[-1]["memory"] / 1e9
            print(f"| {work} | {name} | {each.speed:,.0f} | {memory:.2f} | {note} |", flush=True)


def code_at(commit: str, folder: Path) -> str:
    """A folder from which Python imports that commit's packages."""
    packages = {"plait": "framework/plait", "plait_conf": "conf", "plait_plugins": "plugins"}
    for package, source in packages.items():
        command = ["git", "archive", f"--prefix={package}/", f"{commit}:{source}"]
        archive = subprocess.check_output(command, cwd=Path(__file__).parent.parent)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return str(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sample = str(SAMPLE_FOLDER / "train.tsv")
    parser.add_argument("--text", default=sample, help="for MLM, such as WikiText-2")
    parser.add_argument("--labelled", default=sample, help="for fine-tuning, such as SST-2")
    parser.add_argument(
        "--dev", default=str(SAMPLE_FOLDER / "validation.tsv"), help="for prediction: its dev set"
    )
    parser.add_argument("--classifier", help="for prediction: a run to use, and not to train one")
    parser.add_argument("--words", default=sample, help="for the RNN, such as Penn Treebank")
    parser.add_argument("--pairs", help="for embedding: JSON lines of a query and a positive")
    parser.add_argument("--tokenizer", default="google-bert/bert-base-uncased")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--only", default="", help="run the cases that this pattern finds")
    parser.add_argument("--without", help="leave out the variants that this pattern finds")
    parser.add_argument(
        "--rehearse", action="store_true", help="a GPU's contenders, tiny, on a CPU"
    )
    parser.add_argument("--against", metavar="COMMIT", help="also time Plait as it was then")
    options = parser.parse_args()
    print("| Work | Contender | Tokens/s | Peak GB | |\n|---|---|--:|--:|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        options.pairs = options.pairs or write_pairs(Path(folder, "pairs.jsonl"))
        options.earlier_code = options.against and code_at(options.against, Path(folder))
        for case in cases(options):
            if re.search(options.only, case.name):
                with tempfile.TemporaryDirectory() as scratch:
                    contest = Contest(case, options.device, Path(scratch))
                    contest.await_warmup()
                    contest.run()
                    contest.report()
        if options.device == "cpu" and not options.rehearse:
            for name, model in (("BERT-Tiny", TINY), ("MiniLM", options.model)):
                if re.search(options.only, f"{name} embedding, encode"):
                    compare_encoding(name, model, Path(options.pairs), Path(folder))
            if re.search(options.only, "prediction"):
                compare_prediction(
                    options.classifier or options.model, options.labelled, options.dev
                )


if __name__ == "__main__":
    main()
