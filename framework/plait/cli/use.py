"""`plait predict`, `plait encode` and `plait export`."""

import argparse
import dataclasses
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from plait.cli.inputs import divide_arguments, rows_from_file, rows_from_texts
from plait.console import say
from plait.contract.rows import Row
from plait.contract.task import Decoding
from plait.errors import require
from plait.interop.huggingface import export_model
from plait.interop.opening import load, open_model
from plait.model.predictor import Predictor


def print_json(value: Any) -> None:
    """One line, even for readers that end lines at Unicode's other separators."""
    line = json.dumps(value, ensure_ascii=False)
    print(re.sub("[\x7f-\x9f\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", line))


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", help="a run folder, a model folder, or a Hugging Face name or folder"
    )
    parser.add_argument("--revision", help="of a Hugging Face name: a branch, tag or commit")


def _parse_with_inputs(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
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
        precision=options.precision,
        revision=options.revision,
    )


def _inputs(options: argparse.Namespace, predictor: Predictor) -> Iterable[Row]:
    if options.texts:
        return rows_from_texts(options.texts, predictor)
    return rows_from_file(options.input, options.data, predictor)


def predict(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("--max-new-tokens", type=int, help="LM")
    parser.add_argument("--temperature", type=float, help="LM: 0 is greedy, the default")
    parser.add_argument("--top-k", type=int, help="LM: sample among these; MLM: candidates to list")
    parser.add_argument("--seed", type=int, help="LM")
    options = _parse_with_inputs(parser, arguments)
    predictor = _load(options)
    named = {field.name: getattr(options, field.name) for field in dataclasses.fields(Decoding)}
    decoding = predictor.decoding({key: each for key, each in named.items() if each is not None})
    for prediction in predictor.predict_rows(_inputs(options, predictor), decoding):
        print_json(prediction)


def encode(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("--pooler", help="pool another way than the model does, such as mean")
    options = _parse_with_inputs(parser, arguments)
    predictor = _load(options, options.pooler)
    predictor.pairs = bool(predictor.pairs)  # any encoder can take one text
    for encoding in predictor.encode_rows(_inputs(options, predictor)):
        print_json({"pooled_output": encoding.pooled_output.tolist()})


def export(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model_argument(parser)
    parser.add_argument("out_dir", type=Path, help="a new or empty folder")
    options = parser.parse_args(arguments)
    export_model(open_model(options.model, options.revision), options.out_dir.expanduser())
    say(f"Exported to {options.out_dir}")
