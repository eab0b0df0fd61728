"""`plait predict`, `plait encode` and `plait export`."""

import argparse
import dataclasses
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from plait.cli.inputs import cells_for_each, divide_arguments, rows_from_file, rows_from_texts
from plait.console import say
from plait.contract.registry import tasks
from plait.contract.rows import Row
from plait.contract.sentence_recipe import ROLES
from plait.errors import require
from plait.interop.exporting import FORMATS, export_model
from plait.interop.opening import load, open_model
from plait.model.predictor import Predictor

TASK_OPTION = "task."


def print_json(value: Any) -> None:
    """One line, even for readers that end lines at Unicode's other separators."""
    line = json.dumps(value, ensure_ascii=False)
    print(re.sub("[\x7f-\x9f\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", line))


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", help="a run folder, a model folder, or a Hugging Face name or folder"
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
        "--pairs",
        action=argparse.BooleanOptionalAction,
        help="whether an input is two texts, if the model does not say",
    )
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--device", choices=("cpu", "cuda", "mps"))
    parser.add_argument("--precision", choices=("32", "bf16", "16"), help="half on a CUDA GPU")


def _parse(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options = parser.parse_intermixed_args(arguments[:end])
    options.texts, options.data = divide_arguments(options.texts, arguments[end + 1 :])
    require(not (options.texts and options.input), "Give texts or --input, not both.")
    return options


def _load(options: argparse.Namespace, pooler: str | None = None) -> Predictor:
    return load(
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


def _inputs(options: argparse.Namespace, predictor: Predictor, predicting: bool) -> Iterable[Row]:
    width = cells_for_each(predictor, predicting)
    if options.texts:
        return rows_from_texts(options.texts, predictor, width)
    return rows_from_file(options.input, options.data, predictor, width)


def _add_task_options(parser: argparse.ArgumentParser) -> None:
    """Every task's, since the model is not open yet."""
    meanings = defaultdict(list)
    for task in tasks.usable():
        for field in dataclasses.fields(task.Options):
            meanings[field.name].append(f"{task.name}: {field.metadata.get('help', field.default)}")
    group = parser.add_argument_group("options of a task")
    for name, lines in meanings.items():
        flag, about = f"--{name.replace('_', '-')}", "; ".join(lines).replace("%", "%%")
        group.add_argument(flag, dest=TASK_OPTION + name, metavar="VALUE", help=about)


def predict(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    _add_input_arguments(parser)
    _add_task_options(parser)
    options = _parse(parser, arguments)
    predictor = _load(options)
    given = {
        key.removeprefix(TASK_OPTION): value
        for key, value in vars(options).items()
        if key.startswith(TASK_OPTION) and value is not None
    }
    own = predictor.options(given)
    for prediction in predictor.predict_rows(_inputs(options, predictor, True), own):
        print_json(prediction)


def encode(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("--pooler", help="pool another way than the model does, such as mean")
    parser.add_argument("--role", choices=ROLES, help="which of an embedding model's prefixes")
    parser.add_argument("--width", type=int, help="keep only the start of each vector")
    _add_input_arguments(parser)
    options = _parse(parser, arguments)
    predictor = _load(options, options.pooler)
    predictor.pairs = bool(predictor.pairs)  # any encoder can take one text
    rows = _inputs(options, predictor, False)
    for encoding in predictor.encode_rows(rows, role=options.role, width=options.width):
        numbers = encoding.pooled_output.tolist()
        # Nine digits give any float32 back, in a third of the time that json takes.
        print(f'{{"pooled_output": [{", ".join(["%.9g"] * len(numbers)) % tuple(numbers)}]}}')


def export(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model_argument(parser)
    parser.add_argument("out_dir", type=Path, help="a new or empty folder")
    parser.add_argument(
        "--format", choices=FORMATS, help="the first, unless the model is an embedding model"
    )
    options = parser.parse_args(arguments)
    model = open_model(options.model, options.revision)
    export_model(model, options.out_dir.expanduser(), options.format)
    say(f"Exported to {options.out_dir}")
