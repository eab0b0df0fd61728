"""What a row is known by. Checkpoints rest on both of these, so neither may ever change."""

import hashlib
import json

from plait.contract.rows import Row


def group_key(row: Row, group_by: str | None) -> int:
    """Equal for copies of a row's texts, or of one field, whatever their case and outer spaces."""
    texts = row.texts
    if group_by and row.values.get(group_by) is not None:
        texts = [str(row.values[group_by])]
    text = "\0".join(each.strip().lower() for each in texts)
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def content_of(row: Row) -> bytes:
    """The row's part in the fingerprint of its split."""
    parts = row.texts
    others = [value for name, value in row.values.items() if not row.fields[name].holds_text]
    for value in others or [""]:
        if isinstance(value, list) and all(isinstance(each, str) for each in value):
            parts += ["", *value]
        else:
            parts.append(value if isinstance(value, str) else json.dumps(value))
    return "\0".join([*parts, ""]).encode()
