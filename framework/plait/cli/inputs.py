"""What `plait predict` and `plait encode` are given: texts, settings, a file or standard input."""

import copy
import dataclasses
import os.path
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from plait.config.compose import Request, compose
from plait.config.overrides import looks_like_setting, split
from plait.config.plugin_keys import field_names
from plait.config.schema import DataConfig
from plait.console import say
from plait.contract.conversion import HeadKind
from plait.contract.rows import Row
from plait.errors import require
from plait.model.inputs import by_own_names, input_names, row_of
from plait.model.predictor import SAY_WHICH, Predictor
from plait.sources.decoding import STANDARD_INPUT, kind_of
from plait.sources.entries import joined
from plait.sources.formats import READERS
from plait.sources.reading import FILE_KEYS, Reading
from plait.sources.shards import file_shards, read_file


def divide_arguments(loose: list[str], literal: list[str]) -> tuple[list[str], DataConfig]:
    """The texts, and what the settings among them say. `literal` stood after `--`."""
    texts = [each for each in loose if not looks_like_setting(each)]
    settings = [each for each in loose if looks_like_setting(each)]
    for_files = [f"data.{name}" for name in (*FILE_KEYS, *field_names())]
    for setting in settings:
        key, _ = split(setting)
        as_text = "If it is a text, put -- before it."
        require(
            key in (*for_files, "data.max_length", "data.windows"),
            f"{setting} is not a setting of this command, which takes data.max_length, "
            "data.windows, the data.* keys that say how to read a file, and the options in "
            f"--help. {as_text}",
        )
        require(
            key not in for_files or not (texts or literal),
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


def reading_for(predictor: Predictor, data: DataConfig, needs_targets: bool) -> Reading:
    """Read as training did: by the same columns, where the file has them."""
    model = predictor.model
    fields, columns = model.fields, model.blueprint.columns
    if model.head_kind is HeadKind.VECTOR and not needs_targets:
        # Of a file like its training data, the user has to say which column is meant.
        return Reading(
            data, model.input_fields, None, False, may_pair=bool(columns or predictor.pairs)
        )
    data = dataclasses.replace(data, columns=by_own_names(data.columns, fields))
    wanted = fields if needs_targets else input_names(fields)
    remembered = {name: columns[name] for name in wanted if name in columns}
    may_pair = not columns and predictor.pairs is not False and len(input_names(fields)) > 1
    reading = Reading(data, fields, None, needs_targets, remembered, may_pair, model.labels)
    return dataclasses.replace(reading, arranger=model.task.arranger) if needs_targets else reading


def cells_for_each(predictor: Predictor, predicting: bool) -> int:
    """How many arguments, or parts of a line, make one input."""
    required = len(input_names(predictor.model.input_fields, required=True)) if predicting else 1
    return max(required, 2 if predictor.pairs else 1)


def rows_from_texts(texts: list[str], predictor: Predictor, width: int) -> list[Row]:
    fields = predictor.model.input_fields
    groups = [[text] for text in texts]
    if width == 1:
        require(
            predictor.pairs is False or len(texts) % 2,
            f"These {len(texts)} texts could be pairs, and {predictor.name} {SAY_WHICH}",
        )
    elif all(text.count("\t") == width - 1 for text in texts):
        groups = [text.split("\t") for text in texts]
    else:
        taken = "pairs of texts" if width == 2 else f"{width} values at a time"
        require(
            len(texts) % width == 0 and not any("\t" in text for text in texts),
            f"{predictor.name} takes {taken}: {', then '.join(input_names(fields)[:width])}. Give "
            f"{width} arguments with no tab in them for each input, or put a tab between the parts "
            "of every argument.",
        )
        groups = [texts[start : start + width] for start in range(0, len(texts), width)]
    return [row_of(cells, fields, f"Input {number}") for number, cells in enumerate(groups, 1)]


def rows_from_file(
    name: str | None, data: DataConfig, predictor: Predictor, width: int
) -> Iterator[Row]:
    data = dataclasses.replace(data, unwrap=bool(data.unwrap))  # or lines would lack their answers
    reading = reading_for(predictor, data, needs_targets=False)
    fields, names = dict(reading.fields), input_names(reading.fields)
    require(width <= len(names), f"{predictor.name} takes one text, not a pair.")
    for key in input_names(fields, required=True)[width:]:  # `encode` can do without these
        fields[key] = copy.copy(fields[key])
        fields[key].optional = True
    reading = dataclasses.replace(reading, fields=fields)
    if name in (None, "-"):
        if sys.stdin.isatty():
            predictor.read_ahead = 1
            say("Type a text on each line. Ctrl-D ends.")
        entries = read_file(STANDARD_INPUT, reading)
    else:
        shards = file_shards("--input", name, reading)
        entries = (each for shard in shards for each in shard.read(reading))
    for row, where, *_ in joined(entries):
        if width > 1 and len(row.values.keys() & names) == 1:
            cells = row.texts[0].split("\t")
            require(
                len(cells) == width,
                f"{where}: this model takes a pair of texts. Put one tab between them, or set "
                f"data.{names[1]}.",
            )
            row = row_of(cells, fields, where)
        yield row
