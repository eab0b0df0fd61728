"""Question answering beside transformers' Trainer: same settings and threads, one after the other.

Only the training steps are timed. Tokenizing and scoring are not, on either side.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

RATE, EPOCHS, LENGTH, OVERLAP, BATCH = 5e-4, 2, 384, 128, 32


def time_plait(data: Path, model: str, scratch: str) -> dict[str, Any]:
    settings = ["encoder=pretrained", f"encoder.path={model}", "task=question_answering"]
    settings += [f"data.train={data}/train.json", f"data.validation={data}/dev.json"]
    settings += [f"optim.lr={RATE}", f"trainer.max_epochs={EPOCHS}", f"batch_size={BATCH}"]
    settings += [f"data.max_length={LENGTH}", f"task.overlap={OVERLAP}"]
    settings += ["trainer.accelerator=cpu", f"run_dir={scratch}/plait"]
    subprocess.run([sys.executable, "-m", "plait", "train", *settings], check=True, stdout=2)
    return json.loads(Path(scratch, "plait", "metrics.json").read_text())


def peer_windows(path: Path, tokenizer: Any) -> Iterator[dict[str, Any]]:
    """Each window with its answer's first and last token, or 0 where it does not hold it."""
    for article in json.loads(path.read_text())["data"]:
        for paragraph in article["paragraphs"]:
            for question in paragraph["qas"]:
                windows = tokenizer(
                    question["question"].lstrip(),
                    paragraph["context"],
                    truncation="only_second",
                    max_length=LENGTH,
                    stride=OVERLAP,
                    return_overflowing_tokens=True,
                )
                answer = question["answers"][0]
                start = answer["answer_start"]
                for window in windows.encodings:
                    first = window.char_to_token(start, 1)
                    last = window.char_to_token(start + len(answer["text"].rstrip()) - 1, 1)
                    held = first is not None and last is not None
                    yield {
                        "input_ids": window.ids,
                        "token_type_ids": window.type_ids,
                        "start_positions": first if held else 0,
                        "end_positions": last if held else 0,
                    }


def time_peer(data: Path, model: str, scratch: str) -> float:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    options = transformers.TrainingArguments(
        scratch,
        per_device_train_batch_size=BATCH,
        num_train_epochs=EPOCHS,
        learning_rate=RATE,
        weight_decay=0.01,
        warmup_steps=0.1,
        save_strategy="no",
        use_cpu=True,
        disable_tqdm=True,
        seed=0,
    )
    trainer = transformers.Trainer(
        transformers.AutoModelForQuestionAnswering.from_pretrained(model),
        options,
        train_dataset=list(peer_windows(data / "train.json", tokenizer)),
        processing_class=tokenizer,
    )
    return trainer.train().metrics["train_runtime"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.json and dev.json of SQuAD 1")
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        ours = time_plait(options.data, options.model, scratch)
        theirs = time_peer(options.data, options.model, scratch)
    seconds, scores = ours["train"]["seconds"], ours["validation_last"]
    print(f"Plait: {seconds:.0f} s, F1 {scores['f1']:.1%}, exact match {scores['exact_match']:.1%}")
    print(f"Trainer: {theirs:.0f} s. Plait is {theirs / seconds:.2f} times as fast.")


if __name__ == "__main__":
    main()
