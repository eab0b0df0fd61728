"""The reader for each kind of file."""

from collections.abc import Callable
from pathlib import Path

from plait.errors import require
from plait.sources.conll import is_conll, read_conll
from plait.sources.decoding import STANDARD_INPUT, kind_of
from plait.sources.delimited import read_delimited
from plait.sources.excel import read_excel
from plait.sources.json_records import read_json_records
from plait.sources.parquet import read_parquet
from plait.sources.plain_text import read_text
from plait.sources.reading import Reading
from plait.sources.table import Table


def read_table(path: Path, reading: Reading) -> Table:
    kind = kind_of(path)
    require(
        kind not in FOREIGN,
        f"{path} is a {kind} file, which Plait does not read. "
        f"Unpack it or save it as one of {', '.join(READERS)}.",
    )
    return _reader_of(path, reading)(path, reading)


def _reader_of(path: Path, reading: Reading) -> Callable[[Path, Reading], Table]:
    kind = kind_of(path)
    reader = READERS.get(kind, read_text)
    if reading.is_version_1:  # to which any tagged text file was CoNLL, and CoNLL-U a text file
        is_text = reader is read_text or kind == ".conllu"
        return (read_conll if reading.per_word else read_text) if is_text else reader
    may_be_conll = reading.per_word and (reader is read_text or kind == ".tsv")
    if may_be_conll and path is not STANDARD_INPUT and is_conll(path, reading):
        return read_conll
    return reader


READERS: dict[str, Callable[[Path, Reading], Table]] = {
    ".txt": read_text,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".jsonl": read_json_records,
    ".ndjson": read_json_records,
    ".json": read_json_records,
    ".parquet": read_parquet,
    ".xlsx": read_excel,
    ".conll": read_conll,
    ".conllu": read_conll,
}
FOREIGN = (".xls", ".ods", ".doc", ".docx", ".pdf", ".zip", ".tar", ".tgz", ".7z", ".rar")
