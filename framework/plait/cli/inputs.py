"""What `plait predict` and `plait encode` are given: texts, settings, a file or standard input."""

import os.path
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from plait.config.compose import Request, compose
from plait.config.overrides import looks_like_setting
from plait.config.schema import DataConfig
from plait.console import say
from plait.contract.rows import Row
from plait.errors import require
from plait.model.predictor import SAY_WHICH, Predictor
from plait.sources.decoding import STANDARD_INPUT, kind_of
from plait.sources.entries import joined
from plait.sources.formats import READERS
from plait.sources.shards import file_shards, read_file
from plait.sources.table import Reading

_FOR_FILES = re.compile(r"\+*data\.(text|text_pair|label|header|delimiter|sheet|encoding)=")
_FOR_ANY = re.compile(r"\+*data\.max_length=")


def divide_arguments(loose: list[str], literal: list[str]) -> tuple[list[str], DataConfig]:
    """The texts, and what the settings among them say. `literal` stood after `--`."""
    texts = [each for each in loose if not looks_like_setting(each)]
    settings = [each for each in loose if looks_like_setting(each)]
    for setting in settings:
        as_text = "If it is a text, put -- before it."
        require(
            _FOR_FILES.match(setting) or _FOR_ANY.match(setting),
            f"{setting} is not a setting of this command, which takes data.max_length, the data.* "
            f"keys that say how to read a file, and the options in --help. {as_text}",
        )
        require(
            _FOR_ANY.match(setting) or not (texts or literal),
            f"{setting} says how to read a file, so it needs --input. {as_text}",
        )
    for text in texts:
        require(
            kind_of(Path(text)) not in READERS or not os.path.isfile(text),  # noqa: PTH113
            f"{text} is a file. Write --input {shlex.quote(text)} to read it.",
        )
    for text in texts + literal:
        require(
            not re.search("[\ud800-\udfff]", text),
            f"{text!r} is not valid text in this terminal's encoding.",
        )
    return texts + literal, compose(Request(settings)).data if settings else DataConfig()


def reading_for(predictor: Predictor, data: DataConfig, needs_label: bool) -> Reading:
    """Read as training did: by the same columns, where the file has them."""
    columns = predictor.model.blueprint.columns
    remembered = {role: name for role, name in columns.items() if needs_label or role != "label"}
    may_pair = not columns and predictor.pairs is not False
    return Reading(data, predictor.target, needs_label, remembered, may_pair)


def rows_from_texts(texts: list[str], predictor: Predictor) -> list[Row]:
    if not predictor.pairs:
        require(
            predictor.pairs is False or len(texts) % 2,
            f"These {len(texts)} texts could be pairs, and {predictor.name} {SAY_WHICH}",
        )
        return list(map(Row, texts))
    tabbed = all(text.count("\t") == 1 for text in texts)
    parts = [part for text in texts for part in text.split("\t")] if tabbed else texts
    require(
        tabbed or (len(texts) % 2 == 0 and not any("\t" in text for text in texts)),
        f"{predictor.name} takes pairs of texts. Give two arguments with no tab in them for each "
        "input, or put one tab between the two texts of every argument.",
    )
    return list(map(Row, parts[::2], parts[1::2]))


def rows_from_file(name: str | None, data: DataConfig, predictor: Predictor) -> Iterator[Row]:
    reading = reading_for(predictor, data, needs_label=False)
    if name in (None, "-"):
        if sys.stdin.isatty():
            predictor.read_ahead = 1
            say("Type a text on each line. Ctrl-D ends.")
        entries = read_file(STANDARD_INPUT, reading)
    else:
        entries = (each for shard in file_shards("--input", name) for each in shard.read(reading))
    for row, where, *_ in joined(entries):
        if predictor.pairs and row.text_pair is None:
            require(
                row.text.count("\t") == 1,
                f"{where}: this model takes a pair of texts. Put a tab between them, or set "
                "data.text_pair.",
            )
            row = Row(*row.text.split("\t"))  # type: ignore[arg-type]
        yield row
