"""Refusing a mistyped key at once, before the plugins have loaded torch."""

import re
from collections.abc import Sequence

from plait.config.schema import MOVED_KEYS, Config
from plait.contract.structure import keys_of
from plait.errors import PlaitError, suggest

CLOSED = ("trainer", "tokenizer", "checkpoint", "early_stopping")  # no plugin adds keys to these
OWN_CONFIGS = ("--config", "-cd", "-cp", "-cn")  # which may have groups of any name


def refuse_mistyped(arguments: Sequence[str]) -> None:
    """Any other mistake is found when the config is composed."""
    if any(each.startswith(OWN_CONFIGS) for each in arguments):
        return
    keys = list(keys_of(Config))
    sections = {key.partition(".")[0] for key in keys} | {"hydra"}
    for argument in arguments:
        found = re.match(r"\+*((\w+)\.[\w.]+)=", argument)
        if not found or found[1] in keys or found[1] in MOVED_KEYS:
            continue
        key, section = found.groups()
        if section in CLOSED:
            own = [each for each in keys if each.startswith(f"{section}.")]
            raise PlaitError(f"There is no key {key}. {suggest(key, own)}")
        if section not in sections:
            raise PlaitError(f"There is no key {key}. {suggest(key, keys)}")
