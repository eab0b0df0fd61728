"""Tagging raw text: against a model's score on its words, and against transformers' pipeline."""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import plait
from plait_plugins.pipelines._tag_sequences import entities

PEOPLE = ["Angela Merkel", "Nelson Mandela", "Maria Garcia Lopez", "John Smith", "Akira Kurosawa"]
GROUPS = ["the World Health Organization", "Deutsche Bank", "General Motors", "the Red Cross"]
PLACES = ["New York", "Buenos Aires", "South Africa", "Hong Kong", "Rio de Janeiro", "Oslo"]
FORMS = [
    "Last week {PER} flew from {LOC} to {LOC} for talks with {ORG}.",
    "A spokesman for {ORG} said that {PER} would meet {PER} in {LOC} before the summer.",
    "After years in {LOC}, {PER} left {ORG} and now writes for a paper in {LOC}.",
]


def run(*arguments: object) -> list[dict]:
    command = [sys.executable, "-m", "plait", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return [json.loads(line) for line in done.stdout.split("\n") if line]


def written(rows: list[dict], as_typed: bool) -> tuple[str, set]:
    """One text of these sentences, and its entities. People type no space before a comma."""
    text, found = "", set()
    for row in rows:
        spans = []
        for word in row["words"]:
            is_tight = re.fullmatch(r"[.,!?:;)'’%]+", word) or text[-1:] in "('’@#"
            text += "" if not text or (as_typed and is_tight) else " "
            spans.append((len(text), len(text) + len(word)))
            text += word
        found |= {(kind, spans[a][0], spans[b][1]) for kind, a, b in entities(row["label"])}
    return text, found


def located(prediction: dict) -> set:
    return {(each["label"], each["start"], each["end"]) for each in prediction["entities"]}


def f1(model: plait.Predictor, rows: list[dict], together: int, as_typed: bool) -> float:
    parts = [written(rows[n : n + together], as_typed) for n in range(0, len(rows), together)]
    texts, true = zip(*parts, strict=True)
    guessed = [located(each) for each in model.predict(list(texts))]
    right = sum(len(one & other) for one, other in zip(true, guessed, strict=True))
    return 200 * right / sum(map(len, [*true, *guessed]))


def long_document(seed: int) -> tuple[str, set]:
    """40 made-up sentences, with four entities each."""
    generator, text, found = random.Random(seed), "", set()
    names = {"PER": PEOPLE, "ORG": GROUPS, "LOC": PLACES}
    for form in generator.choices(FORMS, k=40):
        for part in re.split(r"{(\w+)}", form + " "):
            name = generator.choice(names[part]) if part in names else part
            text += name
            if part in names:
                found.add((part, len(text) - len(name.removeprefix("the ")), len(text)))
    return text, found


def compare_on_wnut(folder: Path, start: str) -> None:
    files = [f"data.train={folder / 'train.conll'}", f"data.validation={folder / 'dev.conll'}"]
    rows = run("data", "task=token_classification", f"data.train={folder / 'dev.conll'}")
    with tempfile.TemporaryDirectory() as scratch:
        settings = ["encoder=pretrained", f"encoder.path={start}", "task=token_classification"]
        settings += ["optim.lr=1e-3", "trainer.max_epochs=3", f"run_dir={scratch}"]
        plait.train([*settings, *files])
        (scores,) = run("evaluate", scratch, f"data.test={folder / 'dev.conll'}")
        model = plait.load(scratch)
        print("| WNUT-17 dev, as | Entity F1 |\n|---|--:|")
        print(f"| Words, by `plait evaluate` | {100 * scores['f1']:.1f} |")
        print(f"| Raw sentences, a space between all words | {f1(model, rows, 1, False):.1f} |")
        print(f"| Raw sentences, punctuation as typed | {f1(model, rows, 1, True):.1f} |")
        print(f"| Raw texts of 50 sentences | {f1(model, rows, 50, True):.1f} |")


def compare_on_long_documents(name: str) -> None:
    from transformers import pipeline

    texts, true = zip(*map(long_document, range(5)), strict=True)
    peer = pipeline("ner", name, aggregation_strategy="first", stride=128, device="cpu")
    found = {
        "Plait": [located(each) for each in plait.load(name, "cpu").predict(list(texts))],
        "transformers, stride 128": [
            {(each["entity_group"], each["start"], each["end"]) for each in peer(text)}
            for text in texts
        ],
    }
    print(f"\n| {name} | Whole, of {sum(map(len, true))} entities | Wrong |\n|---|--:|--:|")
    for system, guessed in found.items():
        right = sum(len(one & other) for one, other in zip(true, guessed, strict=True))
        print(f"| {system} | {right} | {sum(map(len, guessed)) - right} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with wnut17 in it")
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--tagger", default="dslim/bert-base-NER")
    options = parser.parse_args()
    if options.data:
        compare_on_wnut(options.data / "wnut17", options.model)
    compare_on_long_documents(options.tagger)


if __name__ == "__main__":
    main()
