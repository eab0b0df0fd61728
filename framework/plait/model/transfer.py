"""Starting a new model from a saved one."""

from typing import Any

from plait.errors import listing, require
from plait.model.model import Model


def overridden(source: Model, options: dict[str, Any]) -> dict[str, Any]:
    """The saved encoder's options, with those that the user has set laid over them."""
    saved = source.blueprint.encoder
    changes = {key: each for key, each in options.items() if each is not None}
    changes = {
        key: each for key, each in changes.items() if key not in ("name", "path", "revision")
    }
    for key in changes:
        require(key in saved, f"The saved {saved['name']} encoder has no option encoder.{key}.")
    if "dropout" in changes:  # one rate for everything, wherever the checkpoint had several
        changes |= {key: None for key in saved if key.endswith("_dropout")}
    return saved | changes


def transfer(source: Model, model: Model) -> tuple[bool, str]:
    """Copy the encoder, and what still applies of the head.

    Returns whether the head was kept, and a sentence on what was loaded and what is new.
    """
    before, after = source.blueprint, model.blueprint
    same_task = before.task is not None and source.task.name == model.task.name
    same_head = same_task and before.labels == after.labels
    kept = ("encoder.", "head." if same_head else "head.transform.")
    own = model.state_dict()
    tensors = {
        key: each
        for key, each in source.state_dict().items()
        if key.startswith(kept) and key in own and key not in before.untrained
    }
    model.load_state_dict(own | tensors)
    sizes = {key: each.numel() for key, each in model.named_parameters()}
    after.untrained = tuple(key for key in sizes if key not in tensors)
    loaded = sum(size for key, size in sizes.items() if key in tensors)
    what = f"the {model.encoder.name} encoder" + f" and its {model.task.name} head" * same_head
    new = dict.fromkeys(
        key.removesuffix(".weight").removesuffix(".bias") for key in after.untrained
    )
    return same_head, f"{what} ({loaded:,} parameters); new: {listing(new) or 'nothing'}"
