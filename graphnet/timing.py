"""Times `predict` for reports and results. It is brief, since a user is waiting."""

import time
from collections.abc import Sequence

from graphnet.data import Dataset
from graphnet.model import Model

_MOST_ROWS = 256
_MOST_FLOPS = 2**31  # in one call, which is a few hundredths of a second
_FEWEST_CALLS, _MOST_CALLS = 2, 7  # The first call also compiles.
_ENOUGH_SECONDS = 0.1
_TURNS = 3


def timed_rows(model: Model, data: Dataset) -> Dataset:
    """The first rows of `data`: the larger the model, the fewer."""
    return data.take(slice(min(max(_MOST_FLOPS // max(model.costs.flops, 1), 1), _MOST_ROWS)))


def latencies_ms(pairs: Sequence[tuple[Model, Dataset]]) -> list[float]:
    """Models take turns, so that a busy moment misleads less. All ranks get the same figures."""
    turns = [[latency_ms(*pair) for pair in pairs] for _ in range(_TURNS)]
    ranks = pairs[0][0].backend.ranks
    return [ranks.largest("a latency", min(each)) for each in zip(*turns, strict=True)]


def latency_ms(model: Model, rows: Dataset) -> float:
    """The best of a few calls. A model that encodes a table gets columns, so that counts too."""
    encoding = model.encoding
    x = encoding.example_table(rows.rows) if encoding and encoding.changes_inputs else rows
    seconds: list[float] = []
    while len(seconds) < _FEWEST_CALLS or (
        len(seconds) < _MOST_CALLS and sum(seconds[1:]) < _ENOUGH_SECONDS
    ):
        start = time.perf_counter()
        model.predict(x)
        seconds.append(time.perf_counter() - start)
    return 1000 * min(seconds)
