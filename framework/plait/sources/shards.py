"""A split as the user names it, resolved to shards that can be read and told apart."""

import glob
import hashlib
import re
from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from plait.config.schema import SPLITS, DataConfig
from plait.console import say
from plait.contract.arranger import JUDGEMENT
from plait.contract.texts import TEXTS
from plait.errors import PlaitError, listing, require, suggest
from plait.sources.added_columns import with_partitions
from plait.sources.beir import BeirFiles, beir_files, read_beir
from plait.sources.decoding import kind_of
from plait.sources.entries import Entry, entries_of
from plait.sources.formats import FOREIGN, READERS, read_table
from plait.sources.label_folders import TEXT_KINDS, documents_in, read_documents
from plait.sources.reading import Reading

ENDLESS = 2**62  # stands in for a number of rows that does not matter
_ABOUT = re.compile(r"(readme|licen[cs]e|notice|copying)(\.|$)|_(success|(common_)?metadata)$")
_say_once = cache(say)  # a run lists its files more than once


class Slice(NamedTuple):
    """Some of a split's rows, as in `train[:10%]`."""

    bounds: list[str]  # the start and the stop, as typed
    count_rows: Callable[[Reading], int]  # of the whole split, which means reading it

    def rows(self, reading: Reading) -> range:
        counted = re.search("[%-]", "".join(self.bounds))
        return self._among(self.count_rows(reading) if counted else ENDLESS)

    def meets(self, other: "Slice", reading: Reading) -> bool:
        units = {re.sub(r"\d", "", bound) for bound in self.bounds + other.bounds if bound}
        total = ENDLESS if len(units) < 2 else self.count_rows(reading)
        one, two = self._among(total), other._among(total)
        return max(one.start, two.start) < min(one.stop, two.stop)

    def _among(self, total: int) -> range:
        start, stop = (
            round(int(bound[:-1]) * total / 100) if "%" in bound else int(bound) if bound else None
            for bound in self.bounds
        )
        return range(total)[start:stop]


class Shard(NamedTuple):
    name: str
    read: Callable[[Reading], Iterator[Entry]]
    identity: Callable[[], str]  # changes whenever the content does
    size: int = 0  # in bytes, if it is a file
    sources: frozenset[Hashable] = frozenset()  # the files or splits that it reads
    part: Slice | None = None  # if it reads only some of their rows
    path: Path | None = None  # if it is a file


def read_file(path: Path, reading: Reading) -> Iterator[Entry]:
    table = read_table(path, reading)
    is_table = not table.has_word_rows and (reading.with_targets or not table.form)
    if is_table and not reading.is_version_1:
        table = with_partitions(table, path)
    return entries_of(str(path), table, reading)


def content_hash(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return kind_of(path) + hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise PlaitError(f"{path} could not be read: {error.strerror}.") from None


def _source(path: Path) -> Hashable:
    """The same for a file under any name."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def file_shard(path: Path) -> Shard:
    identity, sources = cache(partial(content_hash, path)), frozenset([_source(path)])
    read = partial(read_file, path)
    return Shard(str(path), read, identity, path.stat().st_size, sources, path=path)


def _read_documents(folder: Path, files: list[Path], reading: Reading) -> Iterator[Entry]:
    return entries_of(str(folder), read_documents(files, reading), reading)


def _documents_hash(files: list[Path]) -> str:
    contents = [(path.parent.name, content_hash(path)) for path in files]
    return hashlib.sha256(repr(contents).encode()).hexdigest()


def _read_beir(
    name: str, files: BeirFiles, for_training: bool, reading: Reading
) -> Iterator[Entry]:
    table = read_beir(files, reading.data.encoding, for_training)
    return entries_of(name, table, reading)


def _beir_shard(path: Path, files: BeirFiles, for_training: bool) -> Shard:
    """Its splits share their documents, so only the judgements tell them apart."""
    read = partial(_read_beir, str(path), files, for_training)
    identity = partial(_beir_hash, files, for_training)
    return Shard(str(path), read, cache(identity), 0, frozenset([_source(files.judgements)]))


def _beir_hash(files: BeirFiles, for_training: bool) -> str:
    return f"{_documents_hash(list(files))} {for_training}"


def file_shards(key: str, named: Any, reading: Reading) -> list[Shard]:
    """The files behind a path, folder, glob or list of them, each once."""
    patterns = named if isinstance(named, list) else [named]
    require(patterns and all(patterns), f"{key} is empty. Name a file, a folder or a glob.")
    shards: dict[Path, Shard] = {}
    for pattern in map(str, patterns):
        folder, split = Path(pattern).expanduser(), key.removeprefix("data.")
        if split in SPLITS and JUDGEMENT in reading.fields and (found := beir_files(folder, split)):
            shards[found.judgements.resolve()] = _beir_shard(folder, found, split == "train")
            continue
        files = _expand(key, pattern, reading)
        may_be_labels = folder.is_dir() and not reading.is_version_1
        if may_be_labels and (texts := documents_in(folder, files, reading)):
            if loose := sorted(path.name for path in set(files) - set(texts)):
                _say_once(f"{key}={folder}: passing over {listing(loose)}, in no label's folder.")
            read, identity = (
                partial(_read_documents, folder, texts),
                partial(_documents_hash, texts),
            )
            sources = frozenset(map(_source, texts))
            shards[folder.resolve()] = Shard(str(folder), read, cache(identity), 0, sources)
        else:
            shards |= {path.resolve(): file_shard(path) for path in files}
    return list(shards.values())


def require_files(key: str, named: Any) -> None:
    """A quick look, before it is known how they are to be read."""
    for pattern in map(str, named if isinstance(named, list) else [named]):
        if not Path(pattern).expanduser().is_dir():
            _expand(key, pattern, Reading(DataConfig(), TEXTS))


def absolute(named: Any) -> Any:
    """The same files, named so that they are found from any folder."""
    if isinstance(named, list):
        return [absolute(each) for each in named]
    path = Path(str(named)).expanduser()
    return str(path.absolute() if path.exists() else glob.escape(str(Path.cwd())) / path)


def _expand(key: str, pattern: str, reading: Reading) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.is_file():
        return [path]
    require(not path.exists() or path.is_dir(), f"{key}={pattern} is not a regular file.")
    if path.is_dir():
        return _folder(key, path, reading)
    matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if files := [match for match in matches if match.is_file()]:
        return files
    siblings = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
    hint = suggest(path.name, siblings) if siblings else f"There is no folder {path.parent}."
    raise PlaitError(f"{key}={pattern} matches no file. {hint}")


def _folder(key: str, folder: Path, reading: Reading) -> list[Path]:
    def is_data(path: Path) -> bool:
        hidden = any(part.startswith((".", "~$", "__")) for part in path.relative_to(folder).parts)
        about = _ABOUT.match(path.name.lower())
        return path.is_file() and not hidden and not about

    everything = sorted(filter(is_data, folder.rglob("*")))
    require(
        not any((folder / name).is_file() for name in ("dataset_dict.json", "dataset_info.json"))
        or not any(kind_of(path) == ".arrow" for path in everything),
        f"{key}={folder} was saved by datasets. Name it with data.hub={folder}.",
    )
    kinds = {*READERS, *TEXT_KINDS} - ({".conllu"} if reading.is_version_1 else set())
    files = [path for path in everything if kind_of(path) in kinds]
    require(files, f"{key}={folder} holds no file of a kind that Plait reads: {listing(READERS)}.")

    known = set(files)
    others = [path.name for path in everything if path not in known]
    require(
        not any(kind_of(Path(name)) in FOREIGN for name in others),
        f"{key}={folder} also holds {listing(others)}, which Plait does not read. Unpack or "
        "convert them, or name the other files with a glob.",
    )
    if others:
        _say_once(
            f"{key}={folder}: passing over {listing(others)}. A glob would read them as text."
        )

    def named(words: str) -> list[str]:
        names = [str(path.relative_to(folder)) for path in files]
        return [name for name in names if re.search(rf"(?i)(?<![a-z])({words})(?![a-z])", name)]

    held_out = named("dev|val|valid|validation|test|验证集|测试集")
    require(
        not (held_out and named("train|training|训练集")),
        f"{key}={folder} holds training files and also {listing(held_out)}, and all would be read "
        "as one split. Name the files with data.train, data.validation and data.test.",
    )
    return files
