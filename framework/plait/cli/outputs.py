"""Where answers go: standard output, or a file whose ending names its format."""

import itertools
import json
import pickle
import re
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from plait.console import progress_bar, say, stderr
from plait.contract.rows import Row
from plait.errors import PlaitError, counted, listing, require
from plait.files import replacing
from plait.model.predictions import as_cell, flattened
from plait.spreadsheets import write_csv

Line = dict[str, Any]
Chunks = Callable[[], Iterator[list[Line]]]  # which can be read more than once
VECTOR = "pooled_output"
CHUNK, SECONDS_BETWEEN_LINES = 1000, 20


def json_line(value: Any) -> str:
    """One line, even for readers that end lines at Unicode's other separators."""
    if isinstance(value, dict) and isinstance(value.get(VECTOR), np.ndarray):
        numbers = value[VECTOR].tolist()
        others = json_line({key: each for key, each in value.items() if key != VECTOR})[1:-1]
        # Nine digits give any float32 back, in a third of the time that json takes.
        vector = f'"{VECTOR}": [{", ".join(["%.9g"] * len(numbers)) % tuple(numbers)}]'
        return f"{{{others}, {vector}}}" if others else f"{{{vector}}}"
    line = json.dumps(value, ensure_ascii=False, default=_plain)
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", line)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else str(value)  # such as a date


def print_json(value: Any) -> None:
    print(json_line(value))


def require_writable(path: Path, is_vectors: bool, keeps: bool) -> None:
    """Before any work is done."""
    endings = [each for each in _WRITERS if is_vectors or each != ".npy"]
    require(
        path.suffix.lower() in endings and not path.is_dir(),
        f"--output {path} must name a file that ends in {listing(endings)}.",
    )
    require(
        not keeps or path.suffix.lower() != ".npy",
        "A .npy file holds vectors alone, in the order of the input. For --keep, write Parquet.",
    )


def beside_inputs(
    inputs: Iterable[tuple[Row, Mapping[str, Any]]],
    answer: Callable[[Iterator[Row]], Iterator[Line]],
) -> Iterator[Line]:
    """Each input's kept cells, and then its answer. A blank one has the same keys, all None."""
    waiting: deque[tuple[bool, Mapping[str, Any]]] = deque()

    def rows() -> Iterator[Row]:
        for row, kept in inputs:
            waiting.append((bool(row.values), kept))
            if row.values:
                yield row

    def joined(kept: Mapping[str, Any], found: Line) -> Line:
        answered, line = {*found, *flattened(found)} if kept else (), {}
        for key, cell in kept.items():
            name = key
            while name in answered or name in line or (name != key and name in kept):
                name = f"input_{name}"
            line[name] = cell
        return line | found

    found: Line | None = None
    for found in answer(rows()):
        while not waiting[0][0]:
            yield _blank(joined(waiting.popleft()[1], found), found)
        yield joined(waiting.popleft()[1], found)
    for _, kept in waiting:
        if found is None:
            raise PlaitError("Every row of the input is blank. Is the text in another column?")
        yield _blank(joined(kept, found), found)


def _blank(line: Line, answer: Line) -> Line:
    return line | dict.fromkeys(answer)


def with_progress(lines: Iterable[Line], is_printed: bool) -> Iterator[Line]:
    """A bar on a terminal, and otherwise a line now and then, unless the answers show it."""
    is_seen = is_printed and sys.stdout.isatty()
    started = last = time.monotonic()
    with progress_bar(not is_seen) as bar:
        job = bar.add_task("Answering", total=None, detail="")
        for count, line in enumerate(lines, 1):
            now = time.monotonic()
            detail = f"{counted(count, 'row')}, {count / (now - started + 1e-9):,.0f} a second"
            bar.update(job, detail=detail)
            if now - last > SECONDS_BETWEEN_LINES and not (is_seen or stderr.is_terminal):
                say(detail)
                last = now
            yield line


def write_output(path: Path, lines: Iterable[Line]) -> None:
    """It appears only when it is whole."""
    with _spooled(lines) as chunks:
        count = sum(map(len, chunks()))
        _WRITERS[path.suffix.lower()](path, chunks)
    say(f"Wrote {counted(count, 'row')} to {path}")


@contextmanager
def _spooled(lines: Iterable[Line]) -> Iterator[Chunks]:
    """A format's header depends on all of the rows, which need not fit in memory."""
    with tempfile.TemporaryFile() as file:
        remaining, count = iter(lines), 0
        while chunk := list(itertools.islice(remaining, CHUNK)):
            pickle.dump(chunk, file)
            count += 1

        def chunks() -> Iterator[list[Line]]:
            file.seek(0)
            return (pickle.load(file) for _ in range(count))

        yield chunks


def _write_json_lines(path: Path, chunks: Chunks) -> None:
    with replacing(path) as file:
        file.writelines(f"{json_line(line)}\n".encode() for each in chunks() for line in each)


def _write_table(path: Path, chunks: Chunks) -> None:
    def rows() -> Iterator[Line]:
        return (flattened(line) for chunk in chunks() for line in chunk)

    def cells(row: Line) -> Line:
        return {
            n: as_cell(_plain(row[n]) if n == VECTOR and row[n] is not None else row[n])
            for n in row
        }

    columns = list(dict.fromkeys(key for row in rows() for key in row))
    write_csv(path, columns, map(cells, rows()), "\t" if path.suffix.lower() == ".tsv" else ",")


def _write_parquet(path: Path, chunks: Chunks) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    try:
        schemas = [pa.schema(pa.array(chunk).type) for chunk in chunks()] or [pa.schema([])]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        with replacing(path) as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
            for chunk in chunks():
                writer.write_table(pa.Table.from_pylist(chunk, schema))
    except (
        pa.ArrowInvalid,
        pa.ArrowTypeError,
        pa.ArrowNotImplementedError,
        OverflowError,
    ) as error:
        raise PlaitError(
            f"Parquet needs one plain type in each kept column ({error}). Write .jsonl or .csv."
        ) from None


def _write_array(path: Path, chunks: Chunks) -> None:
    def vectors() -> Iterator[Any]:
        return (line.get(VECTOR) for chunk in chunks() for line in chunk)

    count = sum(1 for _ in vectors())
    width = next((len(each) for each in vectors() if each is not None), 0)
    header = {"descr": "<f4", "fortran_order": False, "shape": (count, width)}
    with replacing(path) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for each in vectors():
            file.write(np.asarray([np.nan] * width if each is None else each, "<f4").tobytes())


_WRITERS: dict[str, Callable[[Path, Chunks], None]] = {
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".csv": _write_table,
    ".tsv": _write_table,
    ".parquet": _write_parquet,
    ".npy": _write_array,
}
