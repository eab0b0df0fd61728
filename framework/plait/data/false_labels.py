"""Refusing labels that would become classes, and are likelier to be slips."""

import numpy as np

from plait.data.split import Split
from plait.errors import PlaitError
from plait.sources.reading import Reading
from plait.sources.table import without_zero_fraction

# What stands for "unlabelled", each with its opposite, beside which it may be the end of a scale.
MARKS = {"-1": "1", "-1.0": "1.0", "-": "+", "unlabelled": "", "unlabeled": "", "unsup": ""}
RARE = 0.1  # of the rows


def refuse_false_labels(split: Split, reading: Reading) -> None:
    counts = np.bincount(split.occurrences["label"])
    spellings: dict[tuple[str, str], str] = {}
    for (name, label, where), count in zip(split.about["labels"], counts, strict=True):
        labels = split.labels[name]
        twin = spellings.setdefault((name, without_zero_fraction(label)), label)
        if twin != label:
            raise PlaitError(
                f"{where}: the label {label} would be another class than {twin} ({labels[twin]}). "
                "Write them in one way or, if they differ, rename one."
            )
        is_asked = reading.fields[name].stratifies and reading.data.unlabelled is None
        if is_asked and label in MARKS and not _is_class(label, set(labels), count / split.rows):
            raise PlaitError(
                f"{where}: the label {label} could be a class or mean that the row has none. Leave "
                f"such rows out with data.unlabelled={label}, or keep it as a class with "
                "'data.unlabelled=[]'."
            )


def _is_class(mark: str, labels: set[str], share: float) -> bool:
    """As in -1 and 1; in -1, 0 and 1 where -1 is not rare; and in -2 to 2."""
    others = {label.removeprefix("+") or "+" for label in labels} - {mark}
    if others == {MARKS[mark]} or others & {"-2", "-2.0"}:
        return True
    return share >= RARE and others - {"0", "0.0"} == {MARKS[mark]}
