"""One peer on one set, for quality.py: transformers' Trainer at a rate, or frozen vectors."""

import json
import math
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier

from plait import Row
from plait.config.compose import Request, compose
from plait.data.corpus import load_corpus, reading_of
from plait_plugins.tasks._tag_scores import entity_metrics

BATCH, LENGTH, EPOCHS, LEAST_STEPS = 32, 128, 3, 300
SCRATCH_TOKENIZER = "google-bert/bert-base-chinese"
PROBLEMS = {
    "classification": "single_label_classification",
    "multi_label": "multi_label_classification",
    "regression": "regression",
}


class Problem:
    """The rows as Plait reads them, and as transformers' tokenizer encodes them."""

    def __init__(self, job: dict[str, Any]) -> None:
        config = compose(Request(job["data"]))
        corpus = load_corpus(config.data, reading_of(config), seed=0)
        self.task, self.labels = config.task["name"], corpus.labels.get("label", ())
        self.tags = self.task == "token_classification"
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(
            job["model"] or SCRATCH_TOKENIZER
        )
        self.splits = {name: list(map(self.encode, rows)) for name, rows in corpus.splits.items()}

    def encode(self, row: Row) -> dict[str, Any]:
        if not self.tags:
            inputs = self.tokenizer(*row.texts, truncation=True, max_length=LENGTH)
            return dict(inputs) | {"labels": self.target(row.label)}
        inputs = self.tokenizer([word or "_" for word in row.text], is_split_into_words=True)
        words = inputs.word_ids()
        firsts = [
            None if n == before else n for before, n in zip([None, *words], words, strict=False)
        ]
        tags = [-100 if n is None else self.labels.index(row.label[n]) for n in firsts]
        return dict(inputs) | {"labels": tags}

    def target(self, label: Any) -> Any:
        if self.task == "multi_label":
            return [float(each in label) for each in self.labels]
        return self.labels.index(label) if self.labels else float(label)

    def targets(self, split: str) -> Any:
        found = [each["labels"] for each in self.splits[split]]
        return np.array([n for tags in found for n in tags if n >= 0] if self.tags else found)

    def run(self, model: Any, split: str, frozen: bool) -> Any:
        """Logits or mean vectors: for each row, or each word."""
        outputs, rows = [], self.splits[split]
        for start in range(0, len(rows), BATCH):
            batch = [dict(each) for each in rows[start : start + BATCH]]
            targets = [each.pop("labels") for each in batch]
            inputs = self.tokenizer.pad(batch, return_tensors="pt")
            with torch.no_grad():
                output = model.eval()(**inputs)[0]
            if self.tags:
                pairs = zip(output, map(torch.tensor, targets), strict=True)
                output = torch.cat([own[: len(tags)][tags >= 0] for own, tags in pairs])
            elif frozen:
                mask = inputs["attention_mask"][..., None]
                output = (output * mask).sum(1) / mask.sum(1)
            outputs.append(output)
        return torch.cat(outputs).numpy()

    def scores(self, outputs: dict[str, Any]) -> dict[str, float]:
        """Several labels get the one threshold that is best on validation."""
        if self.task != "multi_label":
            return {split: self.score(split, each) for split, each in outputs.items()}
        tried = [
            {n: f1_score(self.targets(n), outputs[n] > cut, average="micro") for n in outputs}
            for cut in np.linspace(-3, 0, 16)
        ]
        return max(tried, key=lambda each: each["validation"])

    def score(self, split: str, outputs: Any) -> float:
        targets = self.targets(split)
        if self.task == "regression":
            return np.corrcoef(outputs.ravel(), targets)[0, 1]
        if not self.tags:
            return (outputs.argmax(1) == targets).mean()
        lengths = [sum(n >= 0 for n in each["labels"]) for each in self.splits[split]]
        guesses, true = torch.tensor(outputs.argmax(1)), torch.tensor(targets)
        return entity_metrics(guesses, true, lengths, self.labels)["f1"]


def with_trainer(problem: Problem, job: dict[str, Any], held_out: list[str]) -> dict[str, Any]:
    transformers.set_seed(job["seed"])
    kind, collator = transformers.AutoModelForSequenceClassification, None
    head = {"num_labels": len(problem.labels) or 1, "problem_type": PROBLEMS.get(problem.task)}
    if problem.tags:
        kind = transformers.AutoModelForTokenClassification
        collator = transformers.DataCollatorForTokenClassification(problem.tokenizer)
    if job["model"]:
        model = kind.from_pretrained(job["model"], **head)
    else:
        shape = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
        shape |= {"intermediate_size": 512, "vocab_size": len(problem.tokenizer)}
        model = kind.from_config(transformers.BertConfig(**shape, **head))
    train = problem.splits["train"]
    with tempfile.TemporaryDirectory() as scratch:
        options = transformers.TrainingArguments(
            scratch,
            per_device_train_batch_size=BATCH,
            num_train_epochs=max(EPOCHS, math.ceil(LEAST_STEPS * BATCH / len(train))),
            learning_rate=job["rate"],
            weight_decay=0.01,
            warmup_steps=0.1,
            save_strategy="no",
            use_cpu=True,
            disable_tqdm=True,
            seed=job["seed"],
        )
        transformers.Trainer(
            model, options, collator, train, processing_class=problem.tokenizer
        ).train()
    return {split: problem.run(model, split, frozen=False) for split in held_out}


def with_frozen_vectors(problem: Problem, model: str, held_out: list[str]) -> dict[str, Any]:
    encoder = transformers.AutoModel.from_pretrained(model)
    vectors = {split: problem.run(encoder, split, frozen=True) for split in problem.splits}
    mean = vectors["train"].mean(0)
    length = np.linalg.norm(vectors["train"] - mean, axis=1).mean()
    vectors = {split: (each - mean) / length for split, each in vectors.items()}
    linear = LogisticRegression(C=10, max_iter=200)
    others = {"regression": RidgeCV(), "multi_label": OneVsRestClassifier(linear)}
    solved = others.get(problem.task, linear).fit(vectors["train"], problem.targets("train"))
    if problem.task in others:
        answer = solved.decision_function if problem.labels else solved.predict
    else:
        answer = solved.predict_proba
    return {split: answer(vectors[split]) for split in held_out}


def main() -> None:
    job = json.loads(sys.argv[1])
    problem = Problem(job)
    held_out = [split for split in problem.splits if split != "train"]
    if "rate" in job:
        outputs = with_trainer(problem, job, held_out)
    else:
        outputs = with_frozen_vectors(problem, job["model"], held_out)
    Path(sys.argv[2]).write_text(json.dumps(problem.scores(outputs)))


if __name__ == "__main__":
    main()
