"""`plait evaluate`: a model's scores on some rows, and a report on its errors."""

import argparse
from pathlib import Path

from plait.cli.outputs import print_json
from plait.cli.train import add_config_arguments, request_of
from plait.cli.use import add_model_argument
from plait.console import say
from plait.engine.folder import RunFolder
from plait.engine.processes.children import run_ranks
from plait.engine.processes.world import device_numbers, joining, started_by_launcher
from plait.errors import require
from plait.run.evaluating import evaluate_model, evaluation_config, open_to_score, write_evaluation
from plait.run.scores_table import score_lines


def evaluate(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_model_argument(parser)
    add_config_arguments(parser)
    parser.add_argument("--report", type=Path, metavar="FILE", help="where to write report.html")
    parser.add_argument("--no-report", action="store_true", help="print the scores alone")
    options = parser.parse_intermixed_args(arguments)
    request = request_of(options)
    config = evaluation_config(request)
    require(
        not options.report or options.report.suffix.lower() in (".html", ".htm"),
        f"--report {options.report} must name a file that ends in .html.",
    )
    devices = len(device_numbers(config.trainer))
    if devices > 1 and not started_by_launcher():
        run_ranks(["evaluate", *arguments], devices)
        return
    with joining(config.trainer) as world:
        predictor = open_to_score(options.model, options.revision, config.data)
        evaluation = evaluate_model(predictor, request, config, world)
    if world.rank:
        return
    task, metrics = evaluation.predictor.model.task, evaluation.metrics
    folder = RunFolder(options.model)
    scored = folder.model if folder.model.is_dir() else options.model
    lines = score_lines(task, {str(scored): metrics})
    say("\n".join([*lines, *(f"  {line}" for line in task.remarks(metrics))]))
    print_json(metrics)
    if not options.no_report:
        write_evaluation(options.report, evaluation)
