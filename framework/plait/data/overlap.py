"""Refusing held-out data that is named as training data too."""

from plait.errors import PlaitError, listing
from plait.reading.shards import Shard
from plait.reading.table import Reading


def require_apart(shards: dict[str, list[Shard]], reading: Reading) -> None:
    advice = "Name the training files alone, or leave data.validation out to have rows held out."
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


def _meet(one: Shard, other: Shard, reading: Reading) -> bool:
    if not one.sources & other.sources:
        return False
    if one.part and other.part and one.sources == other.sources:
        return one.part.meets(other.part, reading)
    return True
