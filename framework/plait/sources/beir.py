"""A folder in BEIR's layout (Thakur et al., 2021): corpus.jsonl, queries.jsonl and qrels/."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from plait.config.schema import DataConfig
from plait.contract.arranger import JUDGEMENT
from plait.contract.field import Cell, as_text
from plait.contract.texts import TEXTS
from plait.errors import PlaitError, counted, listing, require
from plait.sources.decoding import kind_of, lines
from plait.sources.json_records import read_json_records
from plait.sources.reading import Reading
from plait.sources.table import Record, Table, is_number

SPLIT_NAMES = {"train": ("train",), "validation": ("dev", "validation"), "test": ("test",)}


class BeirFiles(NamedTuple):
    corpus: Path
    queries: Path
    judgements: Path


class _Judgement(NamedTuple):
    query: str
    relevance: str
    where: str


def beir_files(path: Path, split: str) -> BeirFiles | None:
    """`path` is the folder, or one of the files in its qrels/."""
    is_file = path.is_file() and path.resolve().parent.name == "qrels"
    folder = path.resolve().parent.parent if is_file else path
    corpus, queries = (_files(folder, name, ".jsonl") for name in ("corpus", "queries"))
    if not corpus or not (queries or (folder / "qrels").is_dir()):
        return None
    files = _files(folder / "qrels", "[!.]*", ".tsv")
    require(
        queries and files,
        f"{folder} has a corpus.jsonl, so it needs queries.jsonl and qrels/test.tsv too.",
    )
    own = [each for each in files if each.name.partition(".")[0] in SPLIT_NAMES[split]]
    # Training never falls back on the judgements that are there to test with.
    found = [path] if is_file else own or ([] if split == "train" else files)
    require(
        len(found) == 1,
        f"{folder / 'qrels'} has {listing(each.name for each in files)}, and no single file for "
        f"{split}. Name one, as in data.{split}={files[0]}.",
    )
    return BeirFiles(corpus[0], queries[0], found[0])


def _files(folder: Path, stem: str, kind: str) -> list[Path]:
    return sorted(each for each in folder.glob(f"{stem}.*") if kind_of(each) == kind)


def read_beir(files: BeirFiles, encoding: str, for_training: bool) -> Table:
    """A record for each judgement, and for each document that has none."""
    records = _records(files, encoding)
    if for_training:
        records = _with_negatives(each for each in records if "query" in each.cells[0])
    return Table([JUDGEMENT], records, form=f"BEIR's layout, with qrels/{files.judgements.name}")


def _records(files: BeirFiles, encoding: str) -> Iterator[Record]:
    queries = {name: text for _, name, text in _texts(files.queries, encoding)}
    waiting, seen = _judgements(files, encoding, queries), set()
    for where, name, text in _texts(files.corpus, encoding):
        require(name not in seen, f"{where}: the _id {name} is an earlier document's too.")
        document = {"document": text, "document_id": name}
        if name in waiting:
            seen.add(name)
        else:
            yield Record(0, [document], place=where)
        for query, relevance, place in waiting.pop(name, ()):
            judged = {"query": queries[query], "query_id": query, "relevance": relevance}
            yield Record(0, [document | judged], place=place)
    if waiting:
        name, (first, *_) = next(iter(waiting.items()))
        raise PlaitError(
            f"{first.where}: the document {name} is not in {files.corpus.name}, which lacks "
            f"{counted(len(waiting), 'judged document')}. Add them, or remove their judgements."
        )


def _with_negatives(judged: Iterable[Record]) -> Iterator[Record]:
    """Only the relevant ones, among which each query's other documents are dealt out."""
    right, wrong = defaultdict(list), defaultdict(list)
    for record in judged:
        (cell,) = record.cells
        if float(cell["relevance"]) > 0:
            right[cell["query_id"]].append(record)
        else:
            wrong[cell["query_id"]].append(cell["document"])
    for query, records in right.items():
        for number, record in enumerate(records):
            cell = {name: record.cells[0][name] for name in ("query", "document", "relevance")}
            yield record._replace(
                cells=[cell | {"negatives": wrong[query][number :: len(records)]}]
            )


def _texts(path: Path, encoding: str) -> Iterator[tuple[str, str, str]]:
    """Each record's place, its id, and its text after any title."""
    table = read_json_records(path, Reading(DataConfig(encoding=encoding), TEXTS))
    for record in table.records:
        where = f"{path}, line {record.line}"
        cells: dict[str, Any] = dict(zip(table.names, record.cells, strict=False))
        name = as_text(cells.get("_id", cells.get("id"))).strip()
        require(name and "text" in cells, f'{where}: each record needs an "_id" and a "text".')
        try:
            parts = [Cell.text_of(cells.get(key) or "", key) for key in ("title", "text")]
        except PlaitError as error:
            raise PlaitError(f"{where}: {error}") from None
        yield where, name, " ".join(parts).strip()


def _judgements(
    files: BeirFiles, encoding: str, queries: dict[str, str]
) -> dict[str, list[_Judgement]]:
    """By document."""
    path, found = files.judgements, defaultdict(list)
    filled = ((n, line) for n, line in enumerate(lines(path, encoding), 1) if line.strip())
    for order, (number, line) in enumerate(filled):
        where, cells = f"{path}, line {number}", [each.strip() for each in line.strip().split("\t")]
        if order == 0 and len(cells) == 3 and not is_number(cells[2]):
            continue  # the header
        require(
            len(cells) == 3 and is_number(cells[2]),
            f"{where}: write a query's id, a document's id and a number, with tabs between them.",
        )
        query, document, relevance = cells
        require(
            query in queries,
            f"{where}: the query {query} is not in {files.queries.name}. Add it, or remove "
            "its judgements.",
        )
        found[document].append(_Judgement(query, relevance.replace(",", "."), where))
    require(found, f"{path} holds no judgement.")
    return found
