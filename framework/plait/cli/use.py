"""`plait predict`, `encode` and `score`. For an ONNX folder, nothing here imports torch."""

import argparse
import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from plait.cli.inputs import divide_arguments, entries_from_file, rows_from_texts
from plait.cli.outputs import (
    VECTOR,
    Line,
    beside_inputs,
    print_json,
    require_writable,
    with_progress,
    write_output,
)
from plait.contract.pipeline import pipelines
from plait.contract.rows import Row
from plait.contract.sentence_recipe import ROLES
from plait.errors import require
from plait.interop.loading import load
from plait.interop.onnx_folder import is_onnx_folder
from plait.model.answering import Answerer
from plait.sources.shards import file_shards
from plait.speed import collector_paused

TASK_OPTION = "task."
TRUTH = re.compile("true|false|yes|no|on|off|0|1", re.IGNORECASE)


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        help="a run folder, a model folder, an ONNX folder, or a Hugging Face name or folder",
    )
    parser.add_argument("--revision", help="of a Hugging Face name: a branch, tag or commit")


def _add_input_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument(
        "texts",
        nargs="*",
        metavar="TEXT",
        help="inputs, two at a time for a model of pairs; with none, lines of standard input. "
        "data.max_length=N is a setting, and anything after -- is a text.",
    )
    parser.add_argument(
        "--input", metavar="FILE", help="a file as for training; data.text= and the like apply"
    )
    parser.add_argument(
        "--output",
        metavar="FILE",
        type=Path,
        help=".jsonl, .csv, .tsv, .parquet or, for vectors, .npy: a row for every row of the input",
    )
    parser.add_argument(
        "--keep",
        metavar="COLUMNS",
        action="append",
        default=[],
        help="of the input, to put before each answer: id,text or '*'",
    )
    parser.add_argument(
        "--pairs",
        action=argparse.BooleanOptionalAction,
        help="whether an input is two texts, if the model does not say",
    )
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--device", choices=("cpu", "cuda", "mps"))
    parser.add_argument("--precision", choices=("32", "bf16", "16"), help="half on a CUDA GPU")


def _kinds(arguments: list[str]) -> Sequence[Any]:
    """The tasks, or only the pipelines, whose fields and options the command is to know."""
    if any(map(is_onnx_folder, arguments)):
        return pipelines.usable()
    with collector_paused():
        from plait.contract.registry import tasks

        return tasks.usable()


def _parse(
    parser: argparse.ArgumentParser, arguments: list[str], kinds: Sequence[Any]
) -> argparse.Namespace:
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options = parser.parse_intermixed_args(_with_values(arguments[:end], kinds))
    options.texts, options.data = divide_arguments(options.texts, arguments[end + 1 :], kinds)
    options.keep = tuple(name.strip() for each in options.keep for name in each.split(","))
    require(not (options.texts and options.input), "Give texts or --input, not both.")
    require(not (options.texts and options.keep), "--keep takes columns of a file. Add --input.")
    if options.output:
        options.output = options.output.expanduser()
        require_writable(options.output, "role" in options, bool(options.keep))
    return options


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _with_values(arguments: list[str], kinds: Sequence[Any]) -> list[str]:
    """A switch such as --probabilities means true, unless a word for true or false follows it."""
    fields = [field for kind in kinds for field in dataclasses.fields(kind.Options)]
    switches = {_flag(field.name) for field in fields if field.default is False}
    return [
        f"{own}=true" if own in switches and not TRUTH.fullmatch(after) else own
        for own, after in zip(arguments, [*arguments[1:], ""], strict=False)
    ]


def _load(options: argparse.Namespace, pooler: str | None = None) -> Answerer:
    predictor: Answerer = load(
        options.model,
        options.device,
        options.batch_size,
        pooler,
        pairs=options.pairs,
        max_length=options.data.max_length,
        windows=options.data.windows,
        precision=options.precision,
        revision=options.revision,
    )
    return predictor


def _inputs(
    options: argparse.Namespace, predictor: Answerer, predicting: bool
) -> Iterable[tuple[Row, Mapping[str, Any]]]:
    width = predictor.interface.cells_for_each(predictor.pairs, predicting)
    if options.texts:
        return [(row, {}) for row in rows_from_texts(options.texts, predictor, width)]
    reading = predictor.interface.input_reading(options.data, predictor.pairs, width)
    keeps_blanks = bool(options.output or options.keep)
    reading = dataclasses.replace(reading, keep=options.keep, keeps_blanks=keeps_blanks)
    if options.output and options.output.exists() and options.input not in (None, "-"):
        paths = [each.path for each in file_shards("--input", options.input, reading)]
        require(
            not any(path and path.samefile(options.output) for path in paths),
            f"--output {options.output} is among the input, which it would replace. Name another.",
        )
    entries = entries_from_file(options.input, reading, predictor, width)
    return ((entry.row, entry.kept) for entry in entries)


def _give(
    options: argparse.Namespace,
    inputs: Iterable[tuple[Row, Mapping[str, Any]]],
    answer: Callable[[Iterator[Row]], Iterator[Line]],
) -> None:
    lines = beside_inputs(inputs, answer)
    if options.input:
        lines = with_progress(lines, is_printed=not options.output)
    if options.output:
        write_output(options.output, lines)
    else:
        for line in lines:
            print_json(line)


def _add_task_options(parser: argparse.ArgumentParser, kinds: Sequence[Any]) -> None:
    """Every task's, since the model is not open yet."""
    meanings = defaultdict(list)
    for kind in kinds:
        for field in dataclasses.fields(kind.Options):
            meanings[field.name].append(f"{kind.name}: {field.metadata.get('help', field.default)}")
    group = parser.add_argument_group("options of a task")
    for name, lines in meanings.items():
        about = "; ".join(lines).replace("%", "%%")
        group.add_argument(_flag(name), dest=TASK_OPTION + name, metavar="VALUE", help=about)


def predict(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    kinds = _kinds(arguments)
    _add_input_arguments(parser)
    _add_task_options(parser, kinds)
    options = _parse(parser, arguments, kinds)
    predictor = _load(options)
    given = {
        key.removeprefix(TASK_OPTION): value
        for key, value in vars(options).items()
        if key.startswith(TASK_OPTION) and value is not None
    }
    own = predictor.options(given)
    _give(
        options, _inputs(options, predictor, True), lambda rows: predictor.predict_rows(rows, own)
    )


def encode(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("--pooler", help="pool another way than the model does, such as mean")
    parser.add_argument("--role", choices=ROLES, help="which of an embedding model's prefixes")
    parser.add_argument("--width", type=int, help="keep only the start of each vector")
    _add_input_arguments(parser)
    options = _parse(parser, arguments, _kinds(arguments))
    predictor = _load(options, options.pooler)
    predictor.pairs = bool(predictor.pairs)  # any encoder can take one text

    def answer(rows: Iterator[Row]) -> Iterator[Line]:
        return ({VECTOR: each} for each in predictor.vector_rows(rows, options.role, options.width))

    _give(options, _inputs(options, predictor, False), answer)


def score(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    _add_input_arguments(parser)
    options = _parse(parser, arguments, _kinds(arguments))
    predictor = _load(options)
    predictor.score_rows([])  # which refuses another kind of model, before its fields are sought
    _give(options, _inputs(options, predictor, True), predictor.score_rows)
