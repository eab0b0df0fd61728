"""`plait plugins`, `plait new` and `plait check`."""

import argparse
import dataclasses
import keyword
import re
import string
import textwrap
from pathlib import Path
from typing import Any

from plait.checks.runner import run_checks
from plait.contract.discovery import discover, failures
from plait.contract.encoder import Encoder
from plait.contract.encoder_spec import PRETRAINED
from plait.contract.registry import adapters, config_class, encoders, optimizers, schedules, tasks
from plait.contract.task import Task
from plait.errors import PlaitError, RunFailed, require
from plait.source_code import origin

TEMPLATES = Path(__file__).parent.parent / "templates"


def plugins(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.parse_args(arguments)
    for registry in (encoders, tasks, adapters, optimizers, schedules):
        print(f"{registry.kind}s")
        for name in registry.names():
            try:
                _describe(registry[name])
            except PlaitError as error:
                print(f"  {name}: {error}")
        print()
    for path, failure in failures.items():
        print(f"Could not import {path}: {failure.splitlines()[-1]}")


def _describe(plugin: Any) -> None:
    def spelled(schema: type) -> str:
        values = dataclasses.asdict(schema()).items()
        return " ".join(f"{key}={'null' if each is None else each}" for key, each in values)

    about = (plugin.__doc__ or "").strip().partition("\n")[0]
    print(f"  {plugin.name}: {about}" if about else f"  {plugin.name}")
    lines = {"options": spelled(config_class(plugin)) or "none"}
    if issubclass(plugin, Task):
        lines |= {"fields": ", ".join(plugin.fields), "predict": spelled(plugin.Options)}
    if issubclass(plugin, Encoder | Task):
        partners = tasks.usable() if issubclass(plugin, Encoder) else encoders.usable()
        fitting = [each.name for each in partners if set(each.directions) & set(plugin.directions)]
        lines["with"] = ", ".join(fitting)
    for title, text in lines.items():
        if text:
            start = f"    {title}:".ljust(13)
            print(textwrap.fill(text, 100, initial_indent=start, subsequent_indent=" " * 13))
    print(f"    from:    {origin(plugin)}")


def new(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("kind", choices=("encoder", "task"))
    parser.add_argument("name", help="such as my_encoder")
    options = parser.parse_args(arguments)
    kind, name, folder = options.kind, options.name, Path("plugins")
    require(
        re.fullmatch(r"(?!test_|conftest)[a-z][a-z0-9_]*", name) and not keyword.iskeyword(name),
        f"{name} cannot name a plugin. Use small letters, digits and _, and do not start with "
        "test_.",
    )
    files = {folder / f"{name}.py": kind, folder / f"test_{name}.py": "test"}
    taken = name in (*encoders.names(), *tasks.names(), PRETRAINED) or any(map(Path.exists, files))
    require(not taken, f"There is a plugin called {name} already. Choose another name.")
    folder.mkdir(exist_ok=True)
    # The class must not shadow a name that the template imports.
    title = name.title().replace("_", "").removesuffix(kind.title()) or "My"
    for path, template in files.items():
        text = string.Template((TEMPLATES / f"{template}.py.txt").read_text(encoding="utf-8"))
        path.write_text(text.substitute(name=name, title=title + kind.title()), encoding="utf-8")
    prefix = "" if folder.resolve() in discover() else "PLAIT_PLUGINS=plugins "
    pair = (
        f"encoder={name} task=classification" if kind == "encoder" else f"encoder=bert task={name}"
    )
    print(f"Wrote {' and '.join(map(str, files))}. Check it, then train it:")
    print(f"  {prefix}plait check {name}\n  {prefix}plait train {pair}")


def check(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("name", help="an encoder or a task")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="the plugin's options")
    options = parser.parse_args(arguments)
    problems = []
    for name, problem in run_checks(options.name, options.overrides):
        print(
            f"FAILED  {name}\n{textwrap.indent(problem, ' ' * 8)}"
            if problem
            else f"ok      {name}",
            flush=True,
        )
        problems.append(problem)
    if any(problems):
        raise RunFailed(f"{sum(map(bool, problems))} of {len(problems)} checks failed.")
    print(f"All {len(problems)} checks passed.")
