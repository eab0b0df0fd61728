"""Saying so when a finished run is no success, with the command to try next."""

import itertools
import re
from typing import Any

from plait.config.command_line import arguments_of
from plait.config.schema import Config
from plait.console import command
from plait.contract.field import has_targets
from plait.contract.task import is_minimised
from plait.engine.plan import Plan
from plait.run.baseline import PREFIX, START

# Shares of the loss of a model that ignores its input, at which training ends.
LEARNED_LITTLE, LEARNED_MOST = 0.85, 0.5
SMALL_WIDTH = 384  # of the models to suggest
MODELS = {
    "Chinese": "google-bert/bert-base-chinese",
    "English": "sentence-transformers/all-MiniLM-L6-v2",
    "other": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
_OF_THE_ENCODER = re.compile(
    r"(encoder|tokenizer|adapter|optim)\b.*|data\.max_length|trainer\.max_(steps|epochs)"
)


def advise(asked: Config, plan: Plan, metrics: dict[str, Any]) -> list[str]:
    """`asked` is the config as the user gave it. Test data has no part in the advice."""
    scores, name, task = metrics["validation"], plan.monitor, plan.model.task
    if not has_targets(task.fields):
        return []
    rivals = {PREFIX: "TF-IDF and a linear model", **task.rivals}
    if not any(prefix + name in scores for prefix in (*rivals, START)):
        name = next(iter(task.metrics), name)
    own = scores.get(name)
    sign = -1 if is_minimised(task, name) else 1
    lines = []
    if metrics["best_step"] == 0:
        return [
            f"No step beat the starting model's validation {plan.monitor}, so model/ holds that.",
            _other_rates(asked, plan, (0.1, 0.3, 3)),
        ]
    for prefix, rival in rivals.items():
        other = scores.get(prefix + name)
        if own is not None and other is not None and sign * own < sign * other:
            lines.append(
                f"This model loses to {rival}: its validation {name} is {own:.4f}, against "
                f"{other:.4f}."
            )
    blind = scores.get(f"baseline_{name}")
    if own is not None and blind is not None and sign * own <= sign * blind + 1e-9 < 1:
        lines.append(f"Its validation {name} is no better than that of ignoring the text.")
    left = metrics["train"]["recent_loss"] / (scores.get("baseline_loss") or float("inf"))
    if left > LEARNED_LITTLE and scores["loss"] > LEARNED_LITTLE * scores["baseline_loss"]:
        lines.append(
            f"It has underfitted: its training loss ends at {metrics['train']['recent_loss']:.4g}, "
            f"where a model that ignores the text has {scores['baseline_loss']:.4g}."
        )
    if not lines:
        return []
    return [*lines, _longer(asked, plan) if left > LEARNED_MOST else _other_model(asked, plan)]


def _longer(asked: Config, plan: Plan) -> str:
    trainer = plan.config.trainer
    length = f"trainer.max_epochs={3 * (trainer.max_epochs or 1)}"
    if trainer.max_steps:
        length = f"trainer.max_steps={3 * trainer.max_steps}"
    elif trainer.max_tokens:
        length = f"trainer.max_tokens={3 * trainer.max_tokens}"
    kept = arguments_of(asked, re.compile(r"trainer\.max_(steps|epochs|tokens)|optim\.lr"))
    if asked.optim.lr is not None and not asked.resume:
        return f"Train longer, at the default rate: {command('train', *kept, length)}"
    return f"Train longer: {command('train', *kept, length)}"


def _other_model(asked: Config, plan: Plan) -> str:
    if not asked.is_pretrained or plan.model.encoder.hidden_size < SMALL_WIDTH:
        model = ["encoder=pretrained", f"encoder.path={MODELS[_language(plan)]}"]
        kept = arguments_of(asked, _OF_THE_ENCODER)
        return f"Start from a stronger encoder: {command('train', *model, *kept)}"
    return _other_rates(asked, plan, (0.3, 1, 3))


def _other_rates(asked: Config, plan: Plan, factors: tuple[float, ...]) -> str:
    rates = ",".join(f"{(plan.config.optim.lr or 0) * each:.1g}" for each in factors)
    kept = arguments_of(asked, re.compile(r"optim\.lr"))
    return f"Try other rates: {command('train', '-m', *kept, f'optim.lr={rates}')}"


def _language(plan: Plan) -> str:
    rows = itertools.islice(plan.corpus.splits["train"], 200)
    letters = "".join(filter(str.isalpha, "".join(n[:200] for row in rows for n in row.texts)))
    if len(re.findall("[\u4e00-\u9fff]", letters)) > 0.2 * len(letters):
        return "other" if plan.model.recipe else "Chinese"  # that one makes no sentence vectors
    return "English" if sum(map(str.isascii, letters)) >= 0.99 * len(letters) else "other"
