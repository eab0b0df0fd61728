"""What a run will do."""

import dataclasses

from plait.data.corpus import Corpus
from plait.data.examples import Examples
from plait.model.model import Model


@dataclasses.dataclass
class Prepared:
    model: Model
    corpus: Corpus
    examples: dict[str, Examples]
