"""Refusing held-out data that is named as training data too."""

from plait.data.split import Split
from plait.errors import PlaitError, listing
from plait.sources.reading import Reading
from plait.sources.shards import Shard


def require_apart(shards: dict[str, list[Shard]], reading: Reading) -> None:
    advice = "Name other rows, or the training files alone, with a list or a narrower glob."
    if reading.data.hub:
        advice = "Name slices that do not meet, as in 'data.validation=train[:10%]' and "
        advice += "'data.train=train[10%:]'."
    train = shards.get("train", [])
    trained_on = {source for shard in train for source in shard.sources}
    for name in ("validation", "test"):
        shared = [
            held.name
            for held in shards.get(name, [])
            if held.sources & trained_on and any(_meet(held, each, reading) for each in train)
        ]
        if shared:
            raise PlaitError(
                f"data.train includes rows of {listing(dict.fromkeys(shared))}, which data.{name} "
                f"holds out, so their score would not be true. {advice}"
            )


def require_no_copy(splits: dict[str, Split]) -> None:
    """A copy may stand as validation, to see whether a model can memorise. It is no test."""
    train, test = splits["train"], splits.get("test")
    if test and test.fingerprint == train.fingerprint:
        raise PlaitError(
            f"{test.name} has the very rows of the training data, so its score would not be true. "
            "Name other rows with data.test."
        )


def _meet(one: Shard, other: Shard, reading: Reading) -> bool:
    if not one.sources & other.sources:
        return False
    if one.part and other.part and one.sources == other.sources:
        return one.part.meets(other.part, reading)
    return True
