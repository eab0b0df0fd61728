"""The model card: what a model is, and how it was made. It holds no text or path of the user's."""

import hashlib
import importlib.metadata
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from plait.config.command_line import arguments_from, arguments_of
from plait.config.overrides import GROUPS
from plait.config.schema import Config
from plait.console import command
from plait.engine.folder import RunFolder
from plait.engine.plan import Plan
from plait.errors import counted
from plait.files import write_text
from plait.interop.opening import find_model
from plait.model.model import PARTS, Model
from plait.run.scores_table import score_table, splits_of

CARD = "README.md"
_MARK = "tags: [plait]"
_LEFT_OUT = re.compile(r"(callbacks|loggers)\b.*|task\.class_weights\..*|encoder\.revision")
_PLAIN = re.compile(r"true|false|null|[-+\d.e,\[\]]+")
_NAMED_BY_PLAIT = re.compile(
    r"trainer\..*|monitor|optim\.schedule|.*\.(pooler|pooling|attention|activation|revision)"
    r"|encoder\.model_type|data\.encoding"
)
_FROM_THE_HUB = ("encoder.path", "tokenizer.path", "data.hub")  # unless they are local


def _is_card(path: Path) -> bool:
    """Any other file of that name holds the user's own notes."""
    return path.is_file() and _MARK.encode() in path.read_bytes().splitlines()[:4]


def write_card(folder: RunFolder, asked: Config, plan: Plan, metrics: dict[str, Any]) -> None:
    path = folder.path / CARD
    if _is_card(path) or not path.exists():
        write_text(path, _run_card(asked, plan, metrics))


def _run_card(asked: Config, plan: Plan, metrics: dict[str, Any]) -> str:
    config, model = plan.config, plan.model
    path = config.encoder.get("path") if config.is_pretrained else None
    facts = _facts(model) | {"Base model": _base(path, config.encoder.get("revision"))}
    if config.branch:
        facts["Base model"] = f"step {plan.state.branched_at:,} of {_base(config.branch, None)}"
    facts["Training"] = (
        f"{counted(metrics['step'], 'step')} of {plan.step_size}, with "
        f"{config.optim.name} at {config.optim.lr:g}. Step {metrics['best_step']:,} scored best "
        f"by {plan.monitor}."
    )
    splits = [
        (name, f"{split.rows:,}", f"{split.characters:,}", f"`{split.fingerprint}`")
        for name, split in plan.corpus.splits.items()
    ]
    notes = ["The hash is of the rows as they were read."]
    if plan.corpus.is_streamed:
        notes.append("Training read a stream, of which only the start is counted here.")
    if "refit" in metrics:
        notes.append("The model was then trained again, on the validation rows too.")
    scores = score_table(model.task, splits_of(metrics), "")
    return _page(
        model,
        path if path and not _is_local(path) else None,
        _listed(facts),
        "## Data",
        _table(("Split", "Rows", "Characters", "Hash"), splits),
        " ".join(notes),
        "## Scores",
        _table(scores.columns, scores.rows),
        scores.note.strip(),
        "## Command",
        f"```sh\n{command('train', *_arguments(asked, plan))}\n```",
        "Capitals stand for the user's own paths and text.",
    )


def exported_card(
    model: Model, name: str, revision: str | None, form: str, facts: Sequence[str] = ()
) -> str:
    """The card of the model's run, if it has finished, and how this copy was made."""
    folder = RunFolder.of_model(name)
    if folder.metrics.is_file() and _is_card(folder.path / CARD):
        card = (folder.path / CARD).read_text(encoding="utf-8")
    else:
        is_local = Path(name).expanduser().exists()
        source = _base(str(Path(name).expanduser().absolute()) if is_local else name, revision)
        card = _page(model, None if is_local else name, _listed(_facts(model) | {"Source": source}))
    weights = " It is of scored_model/." if Path(name).name == folder.scored_model.name else ""
    return f"{card}\n## This copy\n\n{' '.join([f'Exported for {form}.{weights}', *facts])}\n"


def _page(model: Model, base: str | None, *parts: str) -> str:
    header = ["---", *([f"base_model: {base}"] if base else []), _MARK, "---"]
    task = f" for {model.task.name}" if model.blueprint.task else ""
    title = f"# A {model.encoder.name} model{task}"
    return "\n\n".join(filter(None, ["\n".join(header), title, *parts])) + "\n"


def _facts(model: Model) -> dict[str, str]:
    blueprint = model.blueprint
    saved = {n for n in model.state_dict() if not n.startswith(PARTS)} - model.adapter_start.keys()
    size = sum(each.numel() for key, each in model.named_parameters() if key in saved)
    longer = ", and longer texts are read in windows" if blueprint.windows else ""
    facts = {
        "Made with": f"Plait {importlib.metadata.version('plait')}",
        "Size": f"{size:,} parameters, and a vocabulary of {blueprint.vocab_size:,}",
        "Length": f"{blueprint.max_length:,} tokens{longer}",
    }
    return facts | {"Labels": f"{len(blueprint.labels):,}"} if blueprint.labels else facts


def _is_local(name: str) -> bool:
    """A run makes the path of whatever is on this machine absolute."""
    return Path(name).is_absolute()


def _base(name: str | None, revision: str | None) -> str:
    if name is None:
        return "none: it was trained from random weights"
    if not _is_local(name):
        return f"`{name}`, at revision `{revision or find_model(name, weights=False).name}`"
    files = [Path(name)] if Path(name).is_file() else []  # a checkpoint
    for folder in (Path(name), Path(name, "model")):
        files += sorted([*folder.glob("*.safetensors"), *folder.glob("*.bin")])
    for path in files[:1]:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return f"a local one, whose `{path.suffix}` file has the SHA-256 `{digest}`"
    return "a local one"


def _arguments(asked: Config, plan: Plan) -> list[str]:
    config, parent = plan.config, plan.state.parent
    public = {"encoder.path": config.encoder.get("path")}
    public |= {"tokenizer.path": config.tokenizer.path, "data.hub": config.data.hub}
    arguments = []
    given = arguments_from(parent, asked, _LEFT_OUT) if parent else arguments_of(asked, _LEFT_OUT)
    for argument in given:
        key, _, value = argument.partition("=")
        is_text = key.startswith("data.") and isinstance(config.data.columns.get(key[5:]), str)
        is_plain = _PLAIN.fullmatch(value) and not (
            is_text or key.endswith(("label", "prefix", "add"))
        )
        is_public = key in _FROM_THE_HUB and not _is_local(public[key] or "")
        if not (is_plain or is_public or key in GROUPS or _NAMED_BY_PLAIT.fullmatch(key)):
            value = key.upper().replace(".", "_")
        arguments.append(f"{key}={value}")
    revision = config.encoder.get("revision")
    return [*arguments, f"encoder.revision={revision}"] if revision else arguments


def _listed(facts: dict[str, str]) -> str:
    return "\n".join(f"- **{name}:** {fact}" for name, fact in facts.items())


def _table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
