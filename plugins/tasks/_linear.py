"""The baseline that a model has to beat: TF-IDF and a linear model, in bounded time and memory.

scikit-learn is imported where it is used, since that takes a second.
"""

import itertools
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import Row

from ..pipelines._segmenting import HAN

MOST_WORK = 150_000_000  # training's characters, times the outputs
MOST_WEIGHTS = 20_000_000  # features times outputs
MOST_FEATURES = 300_000
MOST_OUTPUTS = 2000  # with more, too few rows of each would fit in that work to mean anything
CHUNK = 2000  # rows that are scored at a time
_WORD = re.compile(rf"[{HAN}]|[^\W{HAN}]+|[^\w\s]")  # a Chinese character counts as one


def affordable(rows: Sequence[Row], outputs: int) -> Sequence[Row]:
    """The first rows, as many as can be learned in a few seconds."""
    work = np.cumsum([sum(map(len, row.texts)) * outputs for row in rows])
    return rows[: max(2, int(np.searchsorted(work, MOST_WORK, side="right")))]


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _words_and_pairs(words: list[str]) -> list[str]:
    return words + [f"{one} {other}" for one, other in itertools.pairwise(words)]


class Tfidf:
    """Words and pairs of them, and 2 to 5 characters within a word."""

    def __init__(self, outputs: int) -> None:
        from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

        most = min(MOST_FEATURES, MOST_WEIGHTS // outputs) // 2
        self.words = CountVectorizer(analyzer=_words_and_pairs, max_features=most)
        self.parts = CountVectorizer(analyzer="char_wb", ngram_range=(2, 5), max_features=most)
        self.weighings = [TfidfTransformer(sublinear_tf=True) for _ in range(2)]

    def __call__(self, rows: Sequence[Row], learn: bool = False) -> Any:
        """A pair also has what its texts share and where they differ, and their cosines."""
        from scipy import sparse

        blocks = self._blocks([text for row in rows for text in row.texts], learn)
        if len(rows[0].texts) == 1:
            return sparse.hstack(blocks, "csr")
        halves = [(block[0::2], block[1::2]) for block in blocks]
        shared = [one.multiply(other) for one, other in halves]
        cosines = [sparse.csr_matrix(each.sum(1)) for each in shared]
        differences = [(other - one) / 4 for one, other in halves]
        return sparse.hstack([*cosines, *shared, *differences, *map(abs, differences)], "csr")

    def _blocks(self, texts: list[str], learn: bool) -> list[Any]:
        from sklearn.feature_extraction.text import CountVectorizer

        def apply(step: Any, inputs: Any) -> Any:
            return step.fit_transform(inputs) if learn else step.transform(inputs)

        words = [_words(text) or ["_"] for text in texts]
        # Each word is cut into its parts once, however often it stands.
        distinct = CountVectorizer(analyzer=list)
        counts = distinct.fit_transform(words)
        parts = counts @ apply(self.parts, distinct.get_feature_names_out())
        return list(map(apply, self.weighings, (apply(self.words, words), parts)))


def fitted(model: Any, features: Any, targets: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of an iteration limit, or a label that every row lacks
        return model.fit(features, targets)


def support_vectors(cost: float = 1.0) -> Any:
    from sklearn.svm import LinearSVC

    # The tolerance is liblinear's own, which is looser than scikit-learn's.
    return LinearSVC(C=cost, dual=True, tol=0.1, max_iter=50, random_state=0)


def one_against_rest(features: Any, present: NDArray[np.bool_]) -> Callable[[Any], NDArray[Any]]:
    """Gives each label's margin. One that all rows have, or none, gets a constant."""
    weights = np.zeros((features.shape[1], present.shape[1]), np.float32)
    biases = np.where(present.all(0), 10.0, -10.0)
    for label in np.flatnonzero(present.any(0) & ~present.all(0)):
        model = fitted(support_vectors(0.2), features, present[:, label])
        weights[:, label], biases[label] = model.coef_[0], model.intercept_[0]
    return lambda others: others @ weights + biases


def in_chunks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    remaining = iter(rows)
    while chunk := list(itertools.islice(remaining, CHUNK)):
        yield chunk


def answers(
    rows: Iterable[Row], guess: Callable[[list[Row]], Any], target: Callable[[list[Row]], Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The guesses and the targets of a whole split."""
    guesses, targets = zip(*((guess(n), target(n)) for n in in_chunks(rows)), strict=True)
    return np.concatenate(guesses), np.concatenate(targets)


def word_features(rows: Sequence[Row]) -> Iterator[list[str]]:
    """For a tagger: each word's own spelling and shape, and its neighbours."""
    for row in rows:
        lower = ["", "", *(word.lower() for word in row.text), "", ""]
        shapes = ["", *map(_shape, row.text), ""]
        for place, word in enumerate(lower[2:-2]):
            found = [f"word{n} {each}" for n, each in enumerate(lower[place : place + 5])]
            found += [f"shape{n} {each}" for n, each in enumerate(shapes[place : place + 3])]
            found += [f"before {lower[place + 1]} {word}", f"after {word} {lower[place + 3]}"]
            yield found + [f"{n} {word[:n] if n > 0 else word[n:]}" for n in (-3, -2, 2, 3)]


def _shape(word: str) -> str:
    kinds = (
        "A" if n.isupper() else "a" if n.isalpha() else "0" if n.isdigit() else n for n in word
    )
    return "".join(kind for kind, _ in itertools.groupby(kinds))


def word_tfidf(outputs: int) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    most = min(MOST_FEATURES, MOST_WEIGHTS // outputs)
    return TfidfVectorizer(analyzer=list, max_features=most)
