"""Metrics as scikit-learn defines them, added up a chunk of rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphnet.data import Label
from graphnet.moments import Moments
from graphnet.state.heads import Head

Array: TypeAlias = NDArray[Any]
# By name: a metric's value, or the reason why it has none.
Results: TypeAlias = dict[str, float | str]

RANKING_METRICS = ("auc", "average_precision")
CLASS_METRICS = ("accuracy", "balanced_accuracy", *RANKING_METRICS, "f1", "precision", "recall")
NUMBER_METRICS = ("rmse", "r2", "mae")

MOST_SCORES = 2**24  # The ranking metrics keep and sort at most this many.


def as_loss(name: str, value: float) -> float:
    """The value of a metric, negated if more of it is better."""
    return value if name.rpartition("_")[2] in ("loss", "rmse", "mae") else -value


class NumberMetrics:
    """RMSE, MAE and R². Over several columns, R² compares their total error and variation."""

    def __init__(self, columns: Sequence[str]):
        """`columns` names all the columns if each is to get metrics of its own, or is empty."""
        self._columns, self._truth = columns, Moments()
        self._squares = self._distances = np.zeros(1)

    def add(self, values: Array, truth: Array, weights: Array) -> None:
        """Adds some rows, whose weights must be above 0."""
        truth = _by_row(truth).astype(np.float64)
        self._truth.add(truth, weights)
        errors = _by_row(values) - truth
        self._squares = self._squares + weights @ np.square(errors)
        self._distances = self._distances + weights @ np.abs(errors)

    def results(self) -> Results:
        results = self._over(slice(None))
        for at, column in enumerate(self._columns):
            results |= {f"{column}_{name}": x for name, x in self._over(slice(at, at + 1)).items()}
        return results

    def _over(self, columns: slice) -> Results:
        squares, variation = self._squares[columns].mean(), self._truth.scatter[columns].mean()
        r2: float | str = "the target does not vary"
        if variation or not squares:  # An exact fit is 1 in any case.
            r2 = float(1 - squares / (variation or 1))
        return {
            "rmse": float(np.sqrt(squares / self._truth.weight)),
            "r2": r2,
            "mae": float(self._distances[columns].mean() / self._truth.weight),
        }


class ClassMetrics(ABC):
    """Scores each class, or each yes-or-no question, against the rest, and takes the mean."""

    def __init__(self, head: Head, subjects: Sequence[str], wanted: Collection[str]):
        """`subjects` describes each class or question that is averaged over, for messages."""
        self._head, self._subjects = head, subjects
        self._weight = self._right = 0.0
        # By class: the weight of the rows that have it, that were given it, and both.
        self._actual, self._predicted, self._hits = np.zeros((3, len(subjects)))
        self._wants_ranking = not set(wanted).isdisjoint(RANKING_METRICS)
        self._score_count = 0
        self._chunks: list[tuple[Array, Array, Array]] = []  # scores, membership and weights

    @abstractmethod
    def add(self, values: Array, truth: Array, weights: Array) -> None:
        """Adds some rows. `truth` holds class numbers, and the weights must be above 0."""

    @abstractmethod
    def _balanced_accuracy(self) -> float: ...

    def results(self) -> Results:
        actual, predicted, hits = (
            each[self._averaged()] for each in (self._actual, self._predicted, self._hits)
        )
        subject = self._subjects[0] if len(self._subjects) == 1 else "any class"
        return {
            "accuracy": self._right / self._weight,
            "balanced_accuracy": self._balanced_accuracy(),
            **(self._ranking_results() if self._wants_ranking else {}),
            "f1": _macro(2 * hits, actual + predicted, f"no row has or is given {subject}"),
            "precision": _macro(hits, predicted, f"the model gives no row {subject}"),
            "recall": _macro(hits, actual, f"no row has {subject}"),
        }

    def _averaged(self) -> Array | slice:
        return slice(None)

    def _keeps_scores(self, count: int) -> bool:
        """Notes that there are `count` more scores, and returns whether to keep them."""
        self._score_count += count
        if self._score_count > MOST_SCORES:
            self._chunks.clear()
        return self._wants_ranking and self._score_count <= MOST_SCORES

    def _ranking_results(self) -> Results:
        if not self._actual.all():
            reason = f"no row has {self._subjects[int(self._actual.argmin())]}"
            return dict.fromkeys(RANKING_METRICS, reason)
        if not self._chunks:
            reason = f"there are over {MOST_SCORES:,} scores to rank; evaluate fewer rows"
            return dict.fromkeys(RANKING_METRICS, reason)
        scores, members, weights = map(np.concatenate, zip(*self._chunks, strict=True))
        if np.isnan(scores).any():
            return dict.fromkeys(RANKING_METRICS, "some of the model's scores are NaN")
        uneven = weights if weights.min() < weights.max() else None
        columns = zip(scores.T.copy(), members.T.copy(), strict=True)
        auc, precision = np.array([_areas(*column, uneven) for column in columns]).T
        alone = f"every row has {self._subjects[int(np.isnan(auc).argmax())]}"
        return {
            "auc": alone if np.isnan(auc).any() else float(auc.mean()),
            "average_precision": float(precision.mean()),
        }


class BinaryMetrics(ClassMetrics):
    """For two classes, of which one is positive, and for multi-label heads."""

    def __init__(self, head: Head, classes: list[Label], positive: int, wanted: Collection[str]):
        subjects = [f"the class {classes[positive]!r}"]
        if head.is_multi_label:
            subjects = [f"a yes for output {at}" for at in range(int(np.prod(head.dims)))]
        super().__init__(head, subjects, wanted)
        self._positive = positive
        # By question: the weight of the negative rows, and of the true negatives.
        self._negatives, self._rejected = np.zeros((2, len(subjects)))

    def add(self, values: Array, truth: Array, weights: Array) -> None:
        width = len(self._subjects)
        given, truth = self._head.likeliest(values).reshape(-1, width), truth.reshape(-1, width)
        weights = np.repeat(weights, len(truth) // len(weights))  # for each position of a row
        is_positive, is_right = truth == self._positive, (given == truth) & (given >= 0)
        self._weight += float(weights.sum())
        self._right += float(weights @ is_right.mean(axis=1))
        self._actual += weights @ is_positive
        self._predicted += weights @ (given == self._positive)
        self._hits += weights @ (is_positive & is_right)
        self._negatives += weights @ ~is_positive
        self._rejected += weights @ (~is_positive & is_right)
        if self._keeps_scores(truth.size):
            scores = self._head.chance_of(self._positive, values).reshape(-1, width)
            self._chunks.append((scores, is_positive, weights))

    def _balanced_accuracy(self) -> float:
        found, present = [self._hits, self._rejected], np.array([self._actual, self._negatives])
        return float((_ratios(np.array(found), present).sum(0) / (present > 0).sum(0)).mean())


class MulticlassMetrics(ClassMetrics):
    """For three or more classes. Means leave out a class that is neither true nor predicted."""

    def __init__(self, head: Head, classes: list[Label], wanted: Collection[str]):
        super().__init__(head, [f"the class {label!r}" for label in classes], wanted)

    def add(self, values: Array, truth: Array, weights: Array) -> None:
        count = len(self._subjects)
        given, truth = self._head.likeliest(values).ravel(), truth.ravel()
        weights = np.repeat(weights, len(truth) // len(weights))  # for each position of a row

        def by_class(numbers: Array) -> Array:
            """The total weight of each class number. -1 stands for no class, and is left out."""
            return np.bincount(numbers + 1, weights, count + 1)[1 : count + 1]

        hits = by_class(np.where(given == truth, truth, -1))
        self._weight += float(weights.sum())
        self._right += float(hits.sum())
        self._actual += by_class(truth)
        self._predicted += by_class(given)
        self._hits += hits
        if self._keeps_scores(values.size):
            scores = self._head.probabilities(values).reshape(-1, count)
            self._chunks.append((scores, truth[:, None] == np.arange(count), weights))

    def _averaged(self) -> Array:
        return np.asarray(self._actual + self._predicted > 0)

    def _balanced_accuracy(self) -> float:
        return float(_ratios(self._hits, self._actual).sum() / max((self._actual > 0).sum(), 1))


def _areas(scores: Array, is_positive: Array, weights: Array | None) -> tuple[float, float]:
    """Returns the area under the ROC curve, or NaN if no row is negative, and average precision."""
    positives, positive_sums = _sorted(scores, weights, is_positive)
    negatives, negative_sums = _sorted(scores, weights, ~is_positive)
    below, not_above = (
        negative_sums[np.searchsorted(negatives, positives, side)] for side in ("left", "right")
    )
    shares = np.diff(positive_sums) / positive_sums[-1]
    # At the threshold of each positive row: the weight of the positives and negatives that pass.
    hits = positive_sums[-1] - positive_sums[np.searchsorted(positives, positives)]
    false_alarms = negative_sums[-1] - below
    auc = shares @ (below + not_above) / 2 / (negative_sums[-1] or np.nan)
    return auc, shares @ _ratios(hits, hits + false_alarms)


def _sorted(scores: Array, weights: Array | None, chosen: Array) -> tuple[Array, Array]:
    """The chosen scores in rising order, and their cumulative weights, starting from 0."""
    scores = scores[chosen]
    if weights is None:  # Sorting values is several times as fast as sorting indices.
        return np.sort(scores), np.arange(len(scores) + 1.0)
    order = np.argsort(scores)
    return scores[order], np.concatenate([[0], np.cumsum(weights[chosen][order])])


def _macro(counts: Array, totals: Array, reason: str) -> float | str:
    """The mean of the ratios. As in scikit-learn, an undefined one among others counts as 0."""
    return float(_ratios(counts, totals).mean()) if totals.any() else reason


def _ratios(counts: Array, totals: Array) -> Array:
    return np.asarray(counts / np.where(totals > 0, totals, 1))


def _by_row(array: Array) -> Array:
    return array.reshape(len(array), -1)
