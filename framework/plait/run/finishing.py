"""From the last step to a finished folder: the final scores, any refit, and the report."""

import math
from statistics import fmean
from typing import Any

from plait.config.schema import Config
from plait.contract.task import Task
from plait.engine.best_model import BestModel
from plait.engine.divergence import require_finite, require_near_baseline
from plait.engine.module import Module
from plait.engine.plan import Plan
from plait.engine.scoring import Scored, score
from plait.files import write_json
from plait.model.folder import load_weights
from plait.run.advice import advise
from plait.run.baseline import START, has_linear_baseline, linear_scores, prefixed, rival_scores
from plait.run.card import write_card
from plait.run.predictions import write_predictions
from plait.run.refit import is_refitted, refit, undo_refit
from plait.run.report import print_report, write_report
from plait.speed import release_freed_memory


def finish(asked: Config, plan: Plan, module: Module, best: BestModel, forward: Any) -> None:
    """`asked` is the config as the user gave it, and `forward()` the context of its precision."""
    config, model, world, state = plan.config, plan.model, module.world, module.state
    folder, task = module.folder, plan.model.task

    def scored(name: str) -> Scored:
        with forward():
            return score(model, plan.examples[name], world, config)

    refits = plan.refits and not is_refitted(folder)
    limited = state.limits[-1] is not None or config.trainer.limit_val_batches is not None
    latest = scored("validation") if limited or refits else None
    last = latest.metrics if latest and limited else state.last
    require_finite(module, last["loss"], "validation loss")
    require_near_baseline(module, last)
    world.gather(None)  # model/ is written
    if world.rank == 0 and not plan.refits and folder.refit_checkpoint.exists():
        undo_refit(folder)  # one that was begun, and is no longer wanted
    world.gather(None)
    release_freed_memory()

    chosen = folder.scored_model if folder.scored_model.exists() else folder.model
    best_step = load_weights(model.to(world.device).eval(), chosen)
    refits = refits and best_step > 0  # or training did no good, and would do none again
    wanted = refits or type(task).review is not Task.review or not best.is_latest
    kept = scored("validation") if wanted else None
    validation = kept.metrics if kept else last
    review = task.review(model.head, kept.records, validation) if kept else []
    metrics: dict[str, Any] = {"step": state.step, "best_step": best_step}
    metrics["train"] = _training(plan, module)
    metrics |= {"validation": validation, "validation_last": last}
    if world.rank == 0:
        with forward():
            write_predictions(folder.path / "predictions.csv", plan)

    if refits and latest and kept:
        if _has_fallen(validation.get(plan.monitor), last.get(plan.monitor), last["rows"]):
            refit(plan, best_step, kept.records, world, folder)
        else:
            refit(plan, state.step, latest.records, world, folder)
    if is_refitted(folder):
        rows = plan.corpus.whole_train.rows
        metrics["refit"] = {"rows": rows, "validation": folder.scored_model.name, "test": "model"}
        load_weights(model, folder.model)
    if "test" in plan.examples and config.score_test:
        metrics["test"] = scored("test").metrics
    if world.rank == 0:
        if "refit" in metrics:  # the sample answers are of held-out rows
            load_weights(model, folder.scored_model)
        _add_linear_scores(plan, metrics)
        for name in filter(metrics.__contains__, ("validation", "test")):
            metrics[name] = metrics[name] | prefixed(START, task, state.start.get(name, {}))
            if config.linear_baseline:
                metrics[name] |= rival_scores(task, plan.corpus.splits[name])
        advice = advise(asked, plan, metrics)
        write_report(folder, plan, state, metrics, review, advice)
        write_card(folder, asked, plan, metrics)
        write_json(folder.metrics, metrics)
        print_report(folder, plan, metrics, advice)


def _has_fallen(best: float | None, last: float | None, rows: int) -> bool:
    """By about a standard error. On few rows, a smaller lead of an earlier step is luck."""
    if best is None or last is None:
        return best is not None
    return abs(best - last) > max(abs(best), 1) / (2 * math.sqrt(rows))


def _training(plan: Plan, module: Module) -> dict[str, Any]:
    state, train = module.state, plan.examples["train"]
    recent = [loss for step, loss in state.losses if step > 0.9 * state.losses[-1][0]]
    rows_read = state.step * plan.config.batch_size
    if plan.config.batch_tokens:
        rows_read = round(state.tokens / train.mean_size)
    return {
        "rows": rows_read if plan.corpus.is_streamed else train.rows,
        "tokens": state.tokens,
        "seconds": state.seconds,
        "loss": state.losses[-1][1],
        "recent_loss": fmean(recent),  # over the last tenth of the steps
        "tokens_per_second": state.tokens_per_second,
        "mfu": state.utilisation,
        "skipped_steps": state.skipped,
        "fingerprint": plan.corpus.whole_train.fingerprint,
    }


def _add_linear_scores(plan: Plan, metrics: dict[str, Any]) -> None:
    """Each is of a linear model that learned the same rows as the model beside it."""
    task, corpus = plan.model.task, plan.corpus
    if not (plan.config.linear_baseline and has_linear_baseline(task)):
        return
    names = [name for name in ("validation", "test") if name in metrics]
    fits = [(corpus.splits["train"], names)]
    if "refit" in metrics and "test" in metrics:
        fits = [(corpus.splits["train"], ["validation"]), (corpus.whole_train, ["test"])]
    for train, scored in fits:
        found = linear_scores(task, train, [corpus.splits[name] for name in scored])
        for name, scores in zip(scored, found, strict=True):
            metrics[name] = metrics[name] | scores
