"""`plait.train` and `plait.evaluate`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from plait.api.tables import with_tables
from plait.config.compose import Request
from plait.config.overrides import as_overrides
from plait.console import quiet_libraries
from plait.engine.processes.world import joining, started_by_launcher
from plait.errors import require
from plait.model.answering import Answerer
from plait.run.results import Result, Scores
from plait.run.scores_table import score_rows
from plait.run.start import start
from plait.speed import tuned_memory

Settings = Mapping[str, Any] | Iterable[str]


def train(
    overrides: Settings = (), *, train: Any = None, validation: Any = None, test: Any = None
) -> Result:
    """Train as `plait train` does with these settings. A mistake raises `PlaitError`.

    Each split may be a path, a DataFrame, a `datasets.Dataset`, a dict of columns or records.
    """
    tables = {"train": train, "validation": validation, "test": test}
    with with_tables(as_overrides(overrides), tables) as arguments:
        return start(Request(arguments))


def evaluate(
    model: str | os.PathLike[str] | Answerer,
    data: Any = None,
    overrides: Settings = (),
    *,
    report: str | os.PathLike[str] | None = None,
    revision: str | None = None,
) -> Scores:
    """Score a model as `plait evaluate` does. `report` names an HTML file to write as well."""
    from plait.run import evaluating  # which `train` alone does without

    with with_tables(as_overrides(overrides), {"test": data}) as arguments:
        request = Request(arguments)
        config = evaluating.evaluation_config(request)
        require(
            config.trainer.devices == 1 or started_by_launcher(),
            "plait.evaluate runs in this process. For several devices, use the command.",
        )
        if isinstance(model, Answerer):
            predictor = evaluating.loaded_to_score(model, config.data)
        else:
            predictor = evaluating.open_to_score(os.fspath(model), revision, config.data)
        home = predictor.device
        try:
            with quiet_libraries(), tuned_memory(), joining(config.trainer) as world:
                found = evaluating.evaluate_model(predictor, request, config, world)
        finally:
            predictor.model.to(home)
    if report and world.rank == 0:
        evaluating.write_evaluation(Path(report), found)
    title = f"{found.metrics['rows']:,} rows"
    return Scores(found.metrics, score_rows(found.predictor.model.task, {title: found.metrics}))
