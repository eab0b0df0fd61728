"""`plait export`."""

import argparse
from pathlib import Path

from plait.cli.use import add_model_argument
from plait.config.compose import Request, compose
from plait.config.overrides import split
from plait.config.schema import with_values
from plait.console import say
from plait.contract.head_kind import HeadKind
from plait.errors import require
from plait.interop.exporting import FORMATS, export_model
from plait.interop.opening import open_model
from plait.run.card import exported_card
from plait.run.onnx_export import export_onnx


def export(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model_argument(parser)
    parser.add_argument("out_dir", type=Path, help="a new or empty folder")
    parser.add_argument(
        "--format",
        choices=(*FORMATS, "onnx"),
        help="the first, or for an embedding model the second",
    )
    parser.add_argument(
        "--int8", action="store_true", help="quantise an ONNX graph, if it holds up"
    )
    parser.add_argument(
        "overrides", nargs="*", metavar="data.test=FILE", help="rows to judge --int8 on"
    )
    options = parser.parse_intermixed_args(arguments)
    require(options.format == "onnx" or not options.int8, "--int8 goes with --format onnx.")
    require(
        all(options.int8 and split(each)[0].startswith("data.") for each in options.overrides),
        "plait export takes only data.* settings, which name the rows to judge --int8 on.",
    )
    config = compose(Request(options.overrides))
    config = with_values(config, {"data.test": config.data.test or config.data.validation})
    model, target = open_model(options.model, options.revision), options.out_dir.expanduser()
    if options.format == "onnx":
        export_onnx(model, options.model, options.revision, target, options.int8, config)
    else:
        form = options.format or FORMATS[model.head_kind is HeadKind.VECTOR]
        card = exported_card(model, options.model, options.revision, form.replace("_", "-"))
        export_model(model, target, options.format, card)
    say(f"Exported to {options.out_dir}")
