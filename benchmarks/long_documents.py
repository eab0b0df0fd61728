"""A default classifier on documents in which one sentence decides, after 512 words or more."""

import argparse
import csv
import random
import tempfile
from pathlib import Path

from quality import TINY, train

SENTENCES = {
    "approved": ["The committee approved the request.", "In the end the request was granted."],
    "rejected": ["The committee rejected the request.", "In the end the request was denied."],
}


def write_documents(path: Path, count: int, words: list[str]) -> Path:
    generator = random.Random(path.name)
    with path.open("w", newline="") as file:
        csv.writer(file).writerow(["text", "label"])
        for number in range(count):
            label, start = list(SENTENCES)[number % 2], generator.randrange(len(words) - 1000)
            place = start + generator.randint(512, 620)
            after = words[place : place + generator.randint(0, 100)]
            text = [*words[start:place], generator.choice(SENTENCES[label]), *after]
            csv.writer(file).writerow([" ".join(text), label])
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="running text to take the other words from")
    words = parser.parse_args().text.read_text().split()
    half = len(words) // 2
    with tempfile.TemporaryDirectory() as scratch:
        parts = {"train": (300, words[:half]), "test": (200, words[half:])}
        files = [
            f"data.{name}={write_documents(Path(scratch, f'{name}.csv'), *part)}"
            for name, part in parts.items()
        ]
        model = "encoder=pretrained", f"encoder.path={TINY}", "task=classification"
        scores = train(Path(scratch, "run"), *model, *files)["test"]
    print(f"Plait: {scores['accuracy']:.1%}. TF-IDF: {scores['linear_accuracy']:.1%}.")


if __name__ == "__main__":
    main()
