"""`plait predict`, `plait encode` and `plait export`."""

import argparse
import json
import os.path
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from plait.config.compose import Request, compose
from plait.config.schema import DataConfig
from plait.console import say
from plait.contract.rows import Row
from plait.contract.task import Decoding
from plait.errors import require
from plait.model.folder import open_model
from plait.model.huggingface import export_model
from plait.model.predictor import Predictor, load
from plait.reading.decoding import STANDARD_INPUT, kind_of
from plait.reading.entries import joined
from plait.reading.formats import READERS
from plait.reading.shards import file_shards, read_file
from plait.reading.table import Reading

_SETTING = re.compile(r"data\.(text|text_pair|label|header|delimiter|sheet|encoding)=")


def print_json(value: Any) -> None:
    """One line, even for readers that end lines at Unicode's other separators."""
    line = json.dumps(value, ensure_ascii=False)
    print(re.sub("[\x7f-\x9f\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", line))


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", help="a run folder, a model folder, or a Hugging Face name or folder"
    )


def reading_for(predictor: Predictor, data: DataConfig, needs_label: bool) -> Reading:
    """Read as training did: by the same columns, where the file has them."""
    columns = predictor.model.blueprint.columns
    remembered = {role: name for role, name in columns.items() if needs_label or role != "label"}
    return Reading(data, predictor.target, needs_label, remembered)


def _add_input_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument(
        "texts",
        nargs="*",
        metavar="TEXT",
        help="inputs, two at a time for a model of pairs; with none, lines of standard input",
    )
    parser.add_argument(
        "--input", metavar="FILE", help="a file as for training; data.text= and the like apply"
    )
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--device", choices=("cpu", "cuda", "mps"))


def _inputs(options: argparse.Namespace, predictor: Predictor) -> Iterable[Row]:
    settings = [text for text in options.texts if _SETTING.match(text)]
    texts = [text for text in options.texts if text not in settings]
    require(not (texts and options.input), "Give texts or --input, not both.")
    for text in texts:
        require(
            not re.search("[\ud800-\udfff]", text),
            f"{text!r} is not valid text in this terminal's encoding.",
        )
        require(
            kind_of(Path(text)) not in READERS or not os.path.isfile(text),  # noqa: PTH113
            f"{text} is a file. Write --input {shlex.quote(text)} to read it.",
        )
    if texts and predictor.pairs:
        parts = [part for text in texts for part in text.split("\t")]
        require(
            len(parts) % 2 == 0,
            f"{options.model} was trained on pairs of texts. Give two for each input.",
        )
        return list(map(Row, parts[::2], parts[1::2]))
    if texts:
        return list(map(Row, texts))
    reading = reading_for(predictor, compose(Request(settings)).data, needs_label=False)
    if options.input in (None, "-"):
        if sys.stdin.isatty():
            predictor.read_ahead = 1
            say("Type a text on each line. Ctrl-D ends.")
        entries = read_file(STANDARD_INPUT, reading)
    else:
        entries = (
            each for shard in file_shards("--input", options.input) for each in shard.read(reading)
        )

    def rows() -> Iterator[Row]:
        for row, where, *_ in joined(entries):
            if predictor.pairs and row.text_pair is None:
                require(
                    row.text.count("\t") == 1,
                    f"{where}: this model takes a pair of texts. Put a tab between them, or set "
                    "data.text_pair.",
                )
                row = Row(*row.text.split("\t"))  # type: ignore[arg-type]
            yield row

    return rows()


def predict(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    _add_input_arguments(parser)
    parser.add_argument("--max-new-tokens", type=int, default=Decoding.max_new_tokens, help="LM")
    parser.add_argument("--temperature", type=float, help="LM: 0 is greedy, the default")
    parser.add_argument("--top-k", type=int, help="LM: sample among these; MLM: candidates to list")
    parser.add_argument("--seed", type=int, default=Decoding.seed, help="LM")
    options = parser.parse_intermixed_args(arguments)
    decoding = Decoding(options.max_new_tokens, options.temperature, options.top_k, options.seed)
    predictor = load(options.model, options.device, options.batch_size)
    for prediction in predictor.predict_rows(_inputs(options, predictor), decoding):
        print_json(prediction)


def encode(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    _add_input_arguments(parser)
    parser.add_argument("--pooler", help="pool another way than the model does, such as mean")
    options = parser.parse_intermixed_args(arguments)
    predictor = load(options.model, options.device, options.batch_size, options.pooler)
    for encoding in predictor.encode_rows(_inputs(options, predictor)):
        print_json({"pooled_output": encoding.pooled_output.tolist()})


def export(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model_argument(parser)
    parser.add_argument("out_dir", type=Path, help="a new or empty folder")
    options = parser.parse_args(arguments)
    export_model(open_model(options.model), options.out_dir.expanduser())
    say(f"Exported to {options.out_dir}")
