"""Failures that are shown as a short message, without a traceback."""

import difflib
from collections.abc import Iterable

LOG_IN = (
    "If it is gated or private, get access on its page, and log in: `hf auth login`, or HF_TOKEN."
)


class PlaitError(Exception):
    """A mistake that the user can mend. The message gives the value, the rule and the fix."""

    status = 2


class RunFailed(PlaitError):
    """The request was sound but the run could not go on: it diverged, or ran out of something."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def require(condition: object, message: str) -> None:
    """Refuse with `message` unless `condition` holds."""
    if not condition:
        raise PlaitError(message)


def require_choice(key: str, value: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    require(value in choices, f"{key}={value} is not known. {suggest(str(value), choices)}")


def require_positive(prefix: str, config: object, *names: str) -> None:
    """Refuse a zero or negative value in any of `config`'s named fields. None means unset."""
    for name in names:
        value = getattr(config, name)
        require(value is None or value > 0, f"{prefix}{name}={value} must be above 0.")


def require_share(prefix: str, config: object, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        require(value is None or 0 <= value <= 1, f"{prefix}{name}={value} must be from 0 to 1.")


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that names the choices nearest to `name`, or all of them if none is near."""
    choices = sorted(choices)
    near = difflib.get_close_matches(name, choices, cutoff=0.7)
    near += [choice for choice in choices if choice.endswith(f".{name}") and choice not in near]
    return f"Did you mean {' or '.join(near)}?" if near else f"Choose from {listing(choices, 40)}."


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def listing(values: Iterable[object], most: int = 12) -> str:
    names = [str(value) for value in values]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
