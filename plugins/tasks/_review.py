"""The parts of report.html that the supervised tasks share."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from plait import Chart, Records, Row, Section, Table

from ._calibration import reliability

MOST_PAIRS, MOST_ERRORS = 25, 50
THRESHOLDS = (0.0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
CURVE_POINTS = 200
MISTAKES_NOTE = "Where a good model is sure, the label is often what is wrong."


def _shown(rows: Sequence[Any], total: int) -> str:
    return f"The first {len(rows):,} of {total:,}. " if len(rows) < total else ""


def label_table(per_class: Mapping[str, Mapping[str, float]], unit: str = "rows") -> Table:
    ranked = sorted(per_class.items(), key=lambda each: (each[1]["f1"], -each[1]["support"]))
    return Table(
        "Labels, worst first",
        f"All that occur or are predicted: {len(ranked):,}. On few {unit}, a score is rough.",
        ("label", "F1", "precision", "recall", unit),
        [
            (label, each["f1"], each["precision"], each["recall"], int(each["support"]))
            for label, each in ranked
        ],
        bar="F1",
    )


def confused_pairs(pairs: Counter[tuple[str, str]], unit: str = "rows") -> Table:
    """`pairs` counts each true label with the one that was given in its place."""
    ranked = sorted(pairs.items(), key=lambda each: (-each[1], each[0]))[:MOST_PAIRS]
    return Table(
        "Most confused pairs",
        f"{_shown(ranked, len(pairs))}Two labels that are confused both ways may mean the same.",
        ("labelled", "predicted", unit, "the other way"),
        [(true, guess, count, pairs[guess, true]) for (true, guess), count in ranked],
    )


def worst_rows(
    records: Records, badness: Tensor, cells: Callable[[Row, int], Sequence[Any]]
) -> list[Sequence[Any]]:
    """`cells` of the records with the highest badness above 0, each given its row and its place."""
    by_row = records["row"].argsort(stable=True)  # so that ties do not depend on the devices
    places = by_row[badness[by_row].argsort(descending=True, stable=True)[:MOST_ERRORS]]
    places = places[badness[places] > 0]
    found = {
        place: cells(row, place)
        for row, own in records.only(row=records["row"][places], place=places).by_row()
        for place in own["place"].tolist()
    }
    return [found[place] for place in places.tolist()]


def text_of(row: Row) -> str:
    return "\n".join(row.texts)


def likely_mistakes(columns: Sequence[str], rows: Sequence[Sequence[Any]], errors: int) -> Table:
    note = _shown(rows, errors) + MISTAKES_NOTE
    return Table("Most confident errors: likely label mistakes", note, columns, rows)


def abstaining(confidence: Tensor, right: Tensor, of: str = "the rows") -> list[Section]:
    """What answering only from some score up gains, and whether scores mean what they say."""
    if not len(right):
        return []
    order = confidence.argsort(descending=True)
    counts = torch.arange(1, len(order) + 1)
    curve = torch.stack([counts / len(order), right[order].cumsum(0) / counts], 1)
    shown = torch.linspace(0, len(order) - 1, CURVE_POINTS).round().long().unique()
    kept = [(each, confidence >= each) for each in THRESHOLDS]
    bins = [(each.confidence, each.accuracy) for each in reliability(confidence, right)]
    return [
        Chart(
            "Accuracy against coverage",
            f"Answering only those of {of} that have the highest scores.",
            "coverage",
            "accuracy",
            {"answered": curve[shown].tolist()},
        ),
        Chart(
            "Calibration",
            "Of answers with a score of 0.8, 80% should be right.",
            "score",
            "accuracy",
            {"model": bins, "calibrated": [(0, 0), (1, 1)]},
            guide="calibrated",
        ),
        Table(
            "Choosing a threshold to abstain below",
            f"Coverage is the share of {of} with at least that score.",
            ("threshold", "coverage", "accuracy", "answers", "wrong"),
            [
                (
                    f"{threshold:g}",
                    own.double().mean().item(),
                    right[own].double().mean().item(),
                    int(own.sum()),
                    int((~right[own]).sum()),
                )
                for threshold, own in kept
                if own.any()
            ],
            bar="coverage",
        ),
    ]
