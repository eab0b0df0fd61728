"""From a head with one output to a number."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from plait import JUDGEMENT, TEXTS, Network, Number, Row, SecondText, pipelines

from . import _search_columns as names
from ._documents import PooledPipeline
from ._search_fields import Judgement, Negatives, Passage, Positives, Relevance


@pipelines.register("regression")
class RegressionPipeline(PooledPipeline):
    fields = {**TEXTS, "label": Number()}

    def predict(self, rows: Sequence[Row], network: Network, options: Any) -> list[dict[str, Any]]:
        return [{"value": fmean(windows)} for windows in self.outputs(rows, network)]


@pipelines.register("reranking")
class RerankingPipeline(RegressionPipeline):
    fields = {
        "query": Passage(names=names.flat(names.FIRST)),
        "passage": Passage(names=names.flat(names.SECOND), pair_names=SecondText.pair_names),
        "label": Relevance(names=names.flat(names.SCORE)),
        "positive": Positives(names=names.POSITIVE),
        "negative": Negatives(names=names.NEGATIVE),
        JUDGEMENT: Judgement(),
    }
