"""A folder for each label, in which each file is one text."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from plait.errors import PlaitError, require
from plait.sources.decoding import CELL_LIMIT, fragments, kind_of
from plait.sources.fasttext import is_fasttext
from plait.sources.reading import Reading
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
    if not are_plain or all(_is_table(path, reading) for path in texts[:20]):
        return []
    for path in texts if reading.with_targets else ():
        require(
            path.parent.parent == folder,
            f"{path}: its label could be {' or '.join(path.relative_to(folder).parts[:-1])}. Name "
            "the folder that holds one folder for each label, or a list of such folders.",
        )
    return texts


def _is_table(path: Path, reading: Reading) -> bool:
    """Whether its lines hold their own labels."""
    head = list(itertools.islice(filter(str.strip, fragments(path, reading.data.encoding)), 20))
    if not head:
        return True
    has_header = any(reading.recognised(head[0].split(each)) > 1 for each in "\t,;|")
    return has_header or is_fasttext(head[0]) or all("\t" in line.strip() for line in head)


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
