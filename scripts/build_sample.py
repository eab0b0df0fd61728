"""Rebuild the embedded sample from WordNet 3.0's noun glosses.

    python scripts/build_sample.py DATA_NOUN

DATA_NOUN is WordNet's `data.noun`, which Debian's `wordnet-base` package installs.
"""

import itertools
import random
import re
import sys
from collections import defaultdict
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "framework" / "plait" / "sample"
# Lexicographer files, by their number in WordNet's lexnames(5).
LABELS = {
    "05": "animal",
    "06": "artifact",
    "08": "body",
    "13": "food",
    "15": "location",
    "18": "person",
    "20": "plant",
    "27": "substance",
}
MOST_FOR_A_LABEL = 5_800
HELD_OUT = 1_500  # rows for validation, and as many for testing
MARKED_USAGES = {"ethnic_slur", "obscenity", "disparagement", "slang"}
OFFENSIVE = re.compile(
    r"offensive|derogat|disparag|pejorat|\bslur|obscen|vulgar|insult|contempt|racist|racial|negro"
    r"|\bsex|prostitut|whore|slut|\brap(e|ist)|porn|erotic|promiscu|masturb|homosex|lesbian"
    r"|retard|cripple|idiot|stupid|savage|primitive (people|tribe)|uncivili|\brace\b|gypsy"
    r"|(black|white|colored) (person|people|man|woman|ancestry)|(ugly|unattractive) (woman|girl)",
    re.IGNORECASE,
)


def main(source: Path) -> None:
    lines = source.read_text(encoding="ascii").splitlines()
    licence = [re.sub(r"^ +\d+ ", "", line).rstrip() for line in lines if line.startswith(" ")]
    synsets = [line.split(" | ", 1) for line in lines if not line.startswith(" ")]
    fields = {head.split()[0]: head.split() for head, _ in synsets}
    marked = {offset for offset, each in fields.items() if MARKED_USAGES & set(each[4::2])}
    labels_of = defaultdict(set)
    for head, gloss in synsets:
        parts = head.split()
        usages = {offset for mark, offset in itertools.pairwise(parts) if mark == ";u"}
        definition = gloss.split('"')[0].strip(" ;:,")  # examples of use follow in quotes
        if parts[1] in LABELS and definition and not (usages & marked or OFFENSIVE.search(gloss)):
            labels_of[definition].add(LABELS[parts[1]])

    # One row for each definition, whatever its case, so that no text stands in two splits.
    distinct = {
        text.lower(): (text, *found) for text, found in labels_of.items() if len(found) == 1
    }
    rows = sorted(distinct.values())
    random.Random(0).shuffle(rows)
    rows = [
        row
        for label in LABELS.values()
        for row in [each for each in rows if each[1] == label][:MOST_FOR_A_LABEL]
    ]
    random.Random(1).shuffle(rows)
    splits = {
        "validation": rows[:HELD_OUT],
        "test": rows[HELD_OUT : 2 * HELD_OUT],
        "train": rows[2 * HELD_OUT :],
    }
    for name, split in splits.items():
        table = "".join(f"{text}\t{label}\n" for text, label in [("text", "label"), *split])
        (FOLDER / f"{name}.tsv").write_text(table, encoding="utf-8")
    preface = (
        "The .tsv files in this folder are definitions of nouns from WordNet 3.0, each labelled\n"
        "with the lexicographer file that WordNet's authors put it in. scripts/build_sample.py\n"
        "selects them. WordNet's licence follows.\n\n"
    )
    (FOLDER / "NOTICE").write_text(preface + "\n".join(licence) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
