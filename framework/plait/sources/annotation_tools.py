"""The exports of Label Studio and Prodigy, as flat records of the annotations that stand."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from plait.contract.column_names import simplify
from plait.errors import PlaitError, require
from plait.sources.reading import Reading

Records = Iterator[tuple[int, Any]]  # each after its line


def annotated(path: Path, first: Any, records: Records, reading: Reading) -> Records | None:
    """What stands of these records, if the first is one of such a tool's."""
    if _is_task(first):
        return _label_studio(path, records, reading)
    is_marked = isinstance(first, dict) and first.keys() & {"spans", "_input_hash", "_task_hash"}
    if is_marked and first.get("answer") in ("accept", "reject", "ignore") and reading.with_targets:
        return None if reading.is_version_1 else _prodigy(records, reading)
    return None


def _prodigy(records: Records, reading: Reading) -> Records:
    for line, record in records:
        answer = record.pop("answer", "accept") if isinstance(record, dict) else "accept"
        if answer == "accept":
            yield line, record
        else:
            reading.left_out[f"whose answer is {answer}"] += 1


def _is_task(value: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(value.get("data"), dict)):
        return False
    annotations = value.get("annotations")
    return isinstance(annotations, list) and all(
        isinstance(each, dict) and isinstance(each.get("result"), list) for each in annotations
    )


def _label_studio(path: Path, tasks: Records, reading: Reading) -> Records:
    """A task's data, with a column for each control that was used on it."""
    labels = {name for key in reading.targets for name in (key, *reading.fields[key].names)}
    labels -= set(map(simplify, reading.named_columns))
    for line, task in tasks:
        where = f"{path}, line {line}"
        require(_is_task(task), f"{where}: not a Label Studio task, as the first record is.")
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
        # A label that was imported with the text is the one that the annotation corrects.
        data = {key: each for key, each in task["data"].items() if simplify(key) not in labels}
        yield line, data | first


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
