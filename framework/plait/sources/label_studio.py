"""Label Studio's full export, read as the flat records of its JSON-MIN export."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from plait.errors import PlaitError, require
from plait.sources.reading import Reading


def is_task(value: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(value.get("data"), dict)):
        return False
    annotations = value.get("annotations")
    return isinstance(annotations, list) and all(
        isinstance(each, dict) and isinstance(each.get("result"), list) for each in annotations
    )


def flat_records(
    path: Path, tasks: Iterable[tuple[int, Any]], reading: Reading
) -> Iterator[tuple[int, Any]]:
    """A task's data, with a column for each control that was used on it."""
    for line, task in tasks:
        where = f"{path}, line {line}"
        require(is_task(task), f"{where}: not a Label Studio task, as the first record is.")
        if not reading.with_targets:
            yield line, task["data"]
            continue
        done = [each for each in task["annotations"] if not each.get("was_cancelled")]
        done = [each for each in done if each.get("ground_truth")] or done
        if not done:
            reading.left_out["that nobody has annotated"] += 1
            continue
        first, *others = (_columns(where, each["result"]) for each in done)
        require(
            all(each == first for each in others),
            f"{where}: the annotations of task {task.get('id')} disagree. Keep one of them, or "
            'give one "ground_truth": true.',
        )
        yield line, task["data"] | first


def _columns(where: str, results: list[Any]) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    try:
        for result in results:
            if "value" in result:  # a relation has none
                value = result["value"]
                own = [value] if "start" in value else value.get(result["type"], value)
                listed = own if isinstance(own, list) else [own]
                columns.setdefault(result["from_name"], []).extend(listed)
    except (KeyError, TypeError, AttributeError):
        raise PlaitError(f"{where}: a result lacks its from_name, type or value.") from None
    return {name: sorted(items, key=_content) for name, items in columns.items()}


def _content(item: Any) -> str:
    return str(sorted(item.items()) if isinstance(item, dict) else item)
