"""Predictions as a table."""

import json
from collections.abc import Iterable, Mapping
from typing import Any


def flattened(prediction: Mapping[str, Any]) -> dict[str, Any]:
    """With a column for each label's probability, and two for each of the `top` labels."""
    flat: dict[str, Any] = {}
    for key, value in prediction.items():
        if key == "probabilities" and isinstance(value, dict):
            flat |= {f"probability_{label}": each for label, each in value.items()}
        elif key == "top" and isinstance(value, list):
            flat |= {f"{n}_{rank}": each[n] for rank, each in enumerate(value, 1) for n in each}
        elif value is not None or key not in ("probabilities", "top"):
            flat[key] = value
    return flat


def as_cell(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


class Predictions(list[dict[str, Any]]):
    """One for each input, in order. That of a blank input is empty."""

    def __init__(self, predictions: Iterable[dict[str, Any]] = (), index: Any = None) -> None:
        super().__init__(predictions)
        self._index, self._given = index, list(self)

    def to_pandas(self) -> Any:
        """With the index of the DataFrame or Series that they are of, so that the two join."""
        import pandas

        return pandas.DataFrame(list(map(flattened, self)), index=self._own_index())

    def _own_index(self) -> Any:
        """The list may have been sorted since. A table of words has more rows than answers."""
        if self._index is None or len(self._index) != len(self._given):
            return None
        places = {id(each): place for place, each in enumerate(self._given)}
        own = [places.get(id(each)) for each in self]
        return None if None in own else self._index.take(own)

    def _repr_html_(self) -> str:
        return str(self.to_pandas()._repr_html_())
