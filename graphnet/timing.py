"""Times `predict` for reports and results. It is brief, since a user is waiting."""

import time
from collections.abc import Sequence

import numpy as np

from graphnet.data import Dataset
from graphnet.model import Model

_MOST_ROWS = 256
_MOST_FLOPS = 2**31  # in one call, which is a few hundredths of a second
_FEWEST_CALLS, _MOST_CALLS = 2, 7  # The first call also compiles.
_ENOUGH_SECONDS = 0.1
_MOST_TURNS, _REPEATS = 12, 3
_ALIKE = 1.03  # times the best


def timed_rows(model: Model, data: Dataset) -> Dataset:
    """The first rows of `data`: the larger the model, the fewer."""
    return data.take(slice(min(max(_MOST_FLOPS // max(model.costs.flops, 1), 1), _MOST_ROWS)))


def latencies_ms(pairs: Sequence[tuple[Model, Dataset]], turns: int = _MOST_TURNS) -> list[float]:
    """The milliseconds that each model takes for its rows. All ranks get the same figures.

    Other work on the machine can only slow a call, and seldom twice by the same amount. So the
    models take up to `turns` turns, until each one's best time has been seen three times.
    """
    ranks, times = pairs[0][0].backend.ranks, []
    for _ in range(turns):
        times.append([ranks.largest("a latency", latency_ms(*pair)) for pair in pairs])
        best = np.min(times, axis=0)
        if (np.sum(times <= best * _ALIKE, axis=0) >= _REPEATS).all():
            break
    return [float(each) for each in best]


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
