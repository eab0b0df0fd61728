"""Fixing whatever comes from the Hugging Face hub to one commit, which config.yaml then keeps."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from plait.config.schema import Config, with_values
from plait.engine.folder import RunFolder
from plait.interop.opening import find_model
from plait.run.resuming import saved_config
from plait.sources.hub import data_set_commit


def pin_revisions(config: Config, folder: RunFolder) -> Config:
    """A run that goes on keeps the commits that it began with, wherever the hub has moved."""
    saved = saved_config(folder) if folder.config.is_file() else None

    def pinned(
        name: str | None,
        revision: str | None,
        before: str | None,
        look_up: Callable[[str, str | None], str | None],
    ) -> str | None:
        if not name or Path(name).exists() or re.fullmatch("[0-9a-f]{40}", revision or ""):
            return revision
        return before if saved and revision is None else look_up(name, revision)

    data, tokenizer, encoder, old = config.data, config.tokenizer, config.encoder, saved or config
    commits: dict[str, Any] = {
        "data.revision": pinned(data.hub, data.revision, old.data.revision, data_set_commit),
        "tokenizer.revision": pinned(
            tokenizer.path, tokenizer.revision, old.tokenizer.revision, _model_commit
        ),
    }
    sources = {}
    for name, values in data.sources.items():
        before = old.data.sources.get(name, {}).get("revision")
        commit = pinned(values.get("hub"), values.get("revision"), before, data_set_commit)
        sources[name] = values | {"revision": commit} if commit else values
    commits["data.sources"] = sources
    if config.is_pretrained:
        commits["encoder.revision"] = pinned(
            encoder["path"], encoder["revision"], old.encoder.get("revision"), _model_commit
        )
    return with_values(config, commits)


def _model_commit(name: str, revision: str | None) -> str:
    return find_model(name, revision, weights=False).name  # the hub's cache names folders so
