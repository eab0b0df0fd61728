"""What `plait predict` and `plait encode` are given: texts, settings, a file or standard input."""

import dataclasses
import os.path
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from plait.config.schema import DataConfig
from plait.console import say
from plait.contract.rows import Row
from plait.contract.structure import names_of, structure
from plait.errors import require
from plait.model.answering import SAY_WHICH, Answerer
from plait.model.inputs import input_names, row_of
from plait.model.interface import as_inputs
from plait.sources.decoding import STANDARD_INPUT, kind_of
from plait.sources.entries import Entry
from plait.sources.formats import READERS
from plait.sources.reading import FILE_KEYS, Reading
from plait.sources.shards import file_shards, read_file


def divide_arguments(
    loose: list[str], literal: list[str], kinds: Sequence[Any]
) -> tuple[list[str], DataConfig]:
    """The texts, and what the settings among them say. `literal` stood after `--`."""
    texts, data = loose, DataConfig()
    if any("=" in each for each in loose):
        texts, data = _take_settings(loose, bool(literal), kinds)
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
    return texts + literal, data


def _take_settings(
    loose: list[str], has_texts: bool, kinds: Sequence[Any]
) -> tuple[list[str], DataConfig]:
    from plait.config import overrides  # which loads Hydra

    settings = [each for each in loose if overrides.looks_like_setting(each, kinds)]
    texts, values = [each for each in loose if each not in settings], {}
    for_files = [f"data.{name}" for kind in kinds for name in (*FILE_KEYS, *kind.fields)]
    for setting in settings:
        key, _ = overrides.split(setting)
        as_text = "If it is a text, put -- before it."
        require(
            key in (*for_files, "data.max_length", "data.windows"),
            f"{setting} is not a setting of this command, which takes data.max_length, "
            "data.windows, the data.* keys that say how to read a file, and the options in "
            f"--help. {as_text}",
        )
        require(
            key not in for_files or not (texts or has_texts),
            f"{setting} says how to read a file, so it needs --input. {as_text}",
        )
        parsed: Any = overrides.parse(overrides.for_hydra(setting))
        values[key.removeprefix("data.")] = parsed.value()
    plain: Any = OmegaConf.to_container(OmegaConf.create(values), resolve=True)
    own = {key: plain.pop(key) for key in names_of(DataConfig) if key in plain}
    return texts, dataclasses.replace(structure(DataConfig, own, "data."), columns=plain)


def rows_from_texts(texts: list[str], predictor: Answerer, width: int) -> list[Row]:
    fields = predictor.interface.input_fields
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


def entries_from_file(
    name: str | None, reading: Reading, predictor: Answerer, width: int
) -> Iterator[Entry]:
    if name in (None, "-"):
        if sys.stdin.isatty():
            predictor.read_ahead = 1
            say("Type a text on each line. Ctrl-D ends.")
        return as_inputs(read_file(STANDARD_INPUT, reading), width)
    shards = file_shards("--input", name, reading)
    return as_inputs((each for shard in shards for each in shard.read(reading)), width)
