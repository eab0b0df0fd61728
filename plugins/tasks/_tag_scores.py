"""Scoring a tagger's guesses: by word, by entity, and for report.html."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from plait import Records, Row, Section

from ..pipelines._tag_sequences import entities
from ._labelling import precision_recall_f1
from ._review import abstaining, confused_pairs, label_table, likely_mistakes, worst_rows

CONTEXT_WORDS = 12  # that are shown to each side of a wrong one


def entity_metrics(
    guesses: Tensor, targets: Tensor, lengths: list[int], tags: Sequence[str]
) -> dict[str, Any]:
    """An entity is right if its type and both its ends are."""
    true, guessed = (
        {
            (row, *entity)
            for row, sentence in enumerate(numbers.split(lengths))
            for entity in entities([tags[number] for number in sentence.tolist()])
        }
        for numbers in (targets, guesses)
    )
    counts = [Counter(each[1] for each in found) for found in (true & guessed, guessed, true)]
    per_class = {
        kind: precision_recall_f1(*(each[kind] for each in counts))
        for kind in sorted(counts[1] | counts[2])
    }
    return precision_recall_f1(*(each.total() for each in counts)) | {"per_class": per_class}


def review_tags(
    words: Records, tags: Sequence[str], scores: dict[str, Any], unit: str
) -> list[Section]:
    """`words` has each one's `row`, `place`, `target`, `guess` and `confidence`.

    Only those that are `given` stand in a prediction.
    """
    guesses, targets, confidence = words["guess"], words["target"], words["confidence"]
    wrong, given = guesses != targets, words["given"]
    pairs = torch.stack([targets, guesses], 1)[wrong].tolist()

    def cells(row: Row, number: int) -> tuple[Any, ...]:
        place = int(words["place"][number])
        around = " ".join(row.text[max(0, place - CONTEXT_WORDS) : place + CONTEXT_WORDS + 1])
        guess = tags[int(guesses[number])]
        return around, row.text[place], row.label[place], guess, confidence[number].item()

    # An entity that is missed is more often the model's fault than one that it is sure of.
    errors = worst_rows(words, confidence * (wrong & given), cells)
    columns = "text", "word", "labelled", "predicted", "score"
    return [
        label_table(scores["per_class"], unit),
        confused_pairs(Counter((tags[true], tags[guess]) for true, guess in pairs), "words"),
        likely_mistakes(columns, errors, int((wrong & given).sum())),
        *abstaining(confidence[given], ~wrong[given], "the tagged words"),
    ]
