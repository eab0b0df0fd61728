"""A folder for each label, in which each file is one text."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from plait.errors import PlaitError, require
from plait.sources.added_columns import partitions_of
from plait.sources.decoding import CELL_LIMIT, fragments, kind_of
from plait.sources.fasttext import is_fasttext
from plait.sources.reading import Reading
from plait.sources.spare_columns import could_be_label
from plait.sources.table import Record, Table

TEXT, LABEL = "each file", "its folder"  # the names of the two columns
TEXT_KINDS = (".txt", ".text", ".md", "")


def documents_in(folder: Path, files: Sequence[Path], reading: Reading) -> list[Path]:
    """Those of a folder's files that are one text each, or none if they hold tables or lines."""
    if not reading.targets or reading.per_word or reading.chosen() or reading.data.delimiter:
        return []
    texts = list(files)
    if reading.with_targets:
        texts = [path for path in files if path.parent != folder]
    elif reading.remembered.get(reading.texts[0]) != TEXT:
        return []  # `predict` reads files as training did
    are_plain = texts and all(kind_of(path) in TEXT_KINDS for path in texts)
    if not are_plain or partitions_of(texts[0]) or _are_tables(texts[:20], reading):
        return []
    for path in texts if reading.with_targets else ():
        require(
            path.parent.parent == folder,
            f"{path}: its label could be {' or '.join(path.relative_to(folder).parts[:-1])}. Name "
            "the folder that holds one folder for each label, or a list of such folders.",
        )
    return texts


def _are_tables(files: Sequence[Path], reading: Reading) -> bool:
    """Whether their lines hold their own labels."""
    filled = (filter(str.strip, fragments(path, reading.data.encoding)) for path in files)
    heads = [head for each in filled if (head := list(itertools.islice(each, 20)))]

    def has_header(head: list[str]) -> bool:
        return any(reading.recognised(head[0].split(each)) > 1 for each in "\t,;|")

    if all(has_header(head) or is_fasttext(head) for head in heads):
        return True
    rows = [line.strip().split("\t") for head in heads for line in head]
    is_tabbed = all(len(cells) > 1 for cells in rows)
    return is_tabbed and (
        len(rows) > len(heads) or any(map(could_be_label, zip(*rows, strict=False)))
    )


def read_documents(files: Sequence[Path], reading: Reading) -> Table:
    def records() -> Iterator[Record]:
        for number, path in enumerate(files, 1):
            text = ""
            for fragment in fragments(path, reading.data.encoding):
                line = fragment.rstrip("\r\n")
                text += line if line == fragment else f"{line}\n"
                if len(text) > CELL_LIMIT:
                    raise PlaitError(f"{path} is past the limit of {CELL_LIMIT:,} characters.")
            yield Record(number, [text.rstrip("\n"), path.parent.name], place=str(path))

    form = "a text in each file, and a folder for each label"
    return Table([TEXT, LABEL], records(), form=form, is_arranged=True)
