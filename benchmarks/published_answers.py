"""A published question-answering model's answers in Plait, beside those from transformers.

The peer's logits are decoded in the usual way: the likeliest span of up to 30 tokens in any window.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

import torch
import transformers

import plait

LONGEST, OVERLAP = 30, 128


@torch.no_grad()
def peer_answer(model: Any, tokenizer: Any, question: str, context: str) -> tuple[float, str]:
    windows = tokenizer(
        question, context, truncation="only_second", stride=OVERLAP, return_overflowing_tokens=True
    )
    spans = []
    for window in windows.encodings:
        output = model(torch.tensor([window.ids]))
        inside = [column for column, text in enumerate(window.sequence_ids) if text == 1]
        starts, ends = (
            logits[0, [0, *inside]].softmax(0)[1:].tolist()
            for logits in (output.start_logits, output.end_logits)
        )
        for first, start in enumerate(starts):
            for last, end in enumerate(ends[first : first + LONGEST], first):
                left, right = window.offsets[inside[first]][0], window.offsets[inside[last]][1]
                spans.append((start * end, context[left:right]))
    return max(spans)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a file of SQuAD 1")
    parser.add_argument("--model", default="distilbert/distilbert-base-cased-distilled-squad")
    parser.add_argument("--questions", type=int, default=300)
    options = parser.parse_args()
    every = [
        (question["question"], paragraph["context"])
        for article in json.loads(options.data.read_text())["data"]
        for paragraph in article["paragraphs"]
        for question in paragraph["qas"]
    ]
    pairs = random.Random(0).sample(every, options.questions)
    ours = plait.load(options.model, "cpu").predict(pairs)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(options.model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    theirs = [peer_answer(model, tokenizer, *pair) for pair in pairs]
    both = list(zip(ours, theirs, strict=True))
    same = sum(mine["answer"] == answer for mine, (_, answer) in both)
    gap = max(abs(mine["score"] - score) for mine, (score, _) in both)
    print(f"{same} of {len(pairs)} answers are the same. Scores differ by {gap:.1g} at most.")


if __name__ == "__main__":
    main()
