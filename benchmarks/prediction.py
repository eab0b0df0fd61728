"""Prediction beside transformers' pipeline and ONNX Runtime's own optimised int8 export.

All run one classifier on the same texts: all of them at once, and then one at a time. Each is a
process of its own, and they take turns.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

ROUNDS, BATCH, SINGLES = 5, 32, 150
Classify = Callable[[list[str]], list[str]]


def command(*arguments: object) -> str:
    words = [sys.executable, "-m", "plait", *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def export_as_the_peer(folder: Path) -> None:
    """By ONNX Runtime's recipe for BERT: trace, fuse with its optimiser, and quantise."""
    import torch
    import transformers
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = transformers.AutoModelForSequenceClassification.from_pretrained(
                folder, attn_implementation="eager"
            )

        def forward(self, ids: torch.Tensor, mask: torch.Tensor, segments: torch.Tensor) -> Any:
            return self.model(ids, mask, token_type_ids=segments).logits

    names, ids = ["input_ids", "attention_mask", "token_type_ids"], torch.ones(2, 9).long()
    inputs = ids, ids.tril(5), ids * 0
    model, axes = Logits().eval(), {name: {0: "batch", 1: "time"} for name in names}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"input_names": names, "dynamic_axes": axes, "opset_version": 17}
        torch.onnx.export(model, inputs, folder / "plain.onnx", dynamo=False, **options)
    sizes = model.model.config.num_attention_heads, model.model.config.hidden_size
    fused = optimize_model(str(folder / "plain.onnx"), "bert", *sizes)
    if not fused.is_fully_optimized():
        print("The peer's optimiser left part of its graph unfused, which slows it.", flush=True)
    quantize_dynamic(fused.model, folder / "int8.onnx", extra_options={"DefaultTensorType": 1})


def peer_onnx(folder: Path) -> Classify:
    """With batches sorted by length, as a careful user would write it."""
    import onnxruntime
    import tokenizers

    session = onnxruntime.InferenceSession(folder / "int8.onnx")
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    labels = json.loads((folder / "config.json").read_text())["id2label"]

    def classify(texts: list[str]) -> list[str]:
        ids = [each.ids for each in tokenizer.encode_batch_fast(texts)]
        order, found = sorted(range(len(ids)), key=lambda place: len(ids[place])), {}
        for start in range(0, len(order), BATCH):
            places = order[start : start + BATCH]
            padded, mask, segments = np.zeros((3, len(places), len(ids[places[-1]])), np.int64)
            for row, place in enumerate(places):
                padded[row, : len(ids[place])], mask[row, : len(ids[place])] = ids[place], 1
            inputs = {"input_ids": padded, "attention_mask": mask, "token_type_ids": segments}
            (logits,) = session.run(None, inputs)
            found.update(zip(places, logits.argmax(1).tolist(), strict=True))
        return [labels[str(found[place])] for place in range(len(ids))]

    return classify


def peer_pipeline(folder: Path) -> Classify:
    import transformers

    pipeline = transformers.pipeline("text-classification", str(folder), device="cpu")
    return lambda texts: [each["label"] for each in pipeline(texts, batch_size=BATCH)]


def ours(folder: Path) -> Classify:
    import plait

    model = plait.load(folder, "cpu", BATCH)
    return lambda texts: [each["label"] for each in model.predict(texts)]


CONTENDERS = {
    "transformers' pipeline": (peer_pipeline, "exported"),
    "ONNX Runtime's optimised int8": (peer_onnx, "exported"),
    "Plait, float32": (ours, "run"),
    "Plait, ONNX": (ours, "onnx"),
    "Plait, ONNX int8": (ours, "int8"),
}


def contend(name: str, scratch: Path) -> None:
    """Takes a turn for each line of standard input."""
    rows = json.loads((scratch / "rows.json").read_text())
    opener, folder = CONTENDERS[name]
    classify, texts = opener(scratch / folder), [row["text"] for row in rows]
    right = [guess == row["label"] for guess, row in zip(classify(texts), rows, strict=True)]
    print(fmean(right), flush=True)
    for _ in sys.stdin:
        time.sleep(0.3)  # until the last one's threads have stopped spinning
        started = time.perf_counter()
        classify(texts)
        middle = time.perf_counter()
        for text in texts[:SINGLES]:
            classify([text])
        single = (time.perf_counter() - middle) / len(texts[:SINGLES])
        print(json.dumps([len(texts) / (middle - started), single]), flush=True)


def prepare(model: str, train: str, test: str, scratch: Path, settings: list[str]) -> None:
    if (Path(model) / "metrics.json").is_file():
        (scratch / "run").symlink_to(Path(model).absolute())
    else:
        start = "encoder=pretrained", f"encoder.path={model}", "task=classification"
        command("train", *start, f"data.train={train}", *settings, f"run_dir={scratch / 'run'}")
    command("export", scratch / "run", scratch / "exported")
    command("export", scratch / "run", scratch / "onnx", "--format=onnx")
    command("export", scratch / "run", scratch / "int8", "--format=onnx", "--int8")
    export_as_the_peer(scratch / "exported")
    rows = command("data", "task=classification", f"data.train={test}").splitlines()
    (scratch / "rows.json").write_text(f"[{','.join(rows)}]")


def compare_prediction(model: str, train: str, test: str) -> None:
    """`model` is a finished run, or what one epoch on `train` starts from."""
    with tempfile.TemporaryDirectory() as scratch:
        # With transformers' own pooler, since an export of Plait's has one more layer.
        prepare(model, train, test, Path(scratch), ["trainer.max_epochs=1", "encoder.pooler=dense"])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        processes, accuracies, turns = {}, {}, {name: [] for name in CONTENDERS}
        for name in CONTENDERS:
            words = [sys.executable, __file__, "--contend", name, scratch]
            processes[name] = subprocess.Popen(words, text=True, **pipes)
            accuracies[name] = float(processes[name].stdout.readline())
        for _ in range(ROUNDS):
            for name, process in processes.items():
                print(file=process.stdin, flush=True)
                turns[name].append(json.loads(process.stdout.readline()))
        for process in processes.values():
            process.communicate()
    print("\n| Prediction | Texts/s | Ratio | One text, ms | Ratio | Accuracy |")
    print("|---|--:|--:|--:|--:|--:|")
    medians = {name: list(map(median, zip(*own, strict=True))) for name, own in turns.items()}
    usual_speed, usual_wait = next(iter(medians.values()))
    for name, (speed, wait) in medians.items():
        print(
            f"| {name} | {speed:,.0f} | {speed / usual_speed:.2f}× | {1000 * wait:.2f} | "
            f"{usual_wait / wait:.2f}× | {100 * accuracies[name]:.1f} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contend", nargs=2, metavar=("NAME", "FOLDER"), required=True)
    contender, place = parser.parse_args().contend
    contend(contender, Path(place))
