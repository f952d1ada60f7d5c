"""Standardisation that is robust to outliers, sentinel values and rounding noise."""

import numpy as np
from pydantic import Field

from graphnet.data.arrays import Array
from graphnet.plugin import Options

_NOISE = 1e-13  # Values that differ by less than this share of their size are one value.
_SENTINELS = [10.0**digits - 1 for digits in range(2, 16)]


class Scale(Options):
    """v becomes (clip(v, low, high) − mean) / std. A bound of None does not clip."""

    mean: float = 0.0
    std: float = Field(default=1.0, gt=0)
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, values: Array, is_target: bool = False) -> "Scale":
        """Fits a scale to `values`. Its bounds lie half the usual range beyond that range.

        Clipping a target changes what is learnt, so a target gets a bound only on a side with
        outliers.
        """
        least, most = usual_range(values, 0.02 if is_target else 0.5)
        margin = most / 2 - least / 2
        low, high = np.nan_to_num([least - margin, most + margin]).tolist()
        clipped = np.clip(values, low, high)
        # The sums are made in units of the largest value, so that squares neither overflow nor
        # vanish.
        unit = float(np.exp2(np.frexp(max(-low, high))[1] - 1))
        clipped /= unit
        mean, std = float(clipped.mean()) * unit, float(clipped.std()) * unit
        keeps_low = not is_target or (margin and values.min() < low)
        keeps_high = not is_target or (margin and values.max() > high)
        bounds = {"low": low if keeps_low else None, "high": high if keeps_high else None}
        return cls(mean=mean, std=std if margin and std else 1.0, **bounds)

    @property
    def is_scaled(self) -> bool:
        return (self.mean, self.std, self.low, self.high) != (0, 1, None, None)

    @property
    def bounds(self) -> tuple[float, float]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high


def usual_range(values: Array, most_outliers: float = 0.5) -> tuple[float, float]:
    """The least and the greatest value that is no outlier.

    Only distinct values count, so a sentinel is one outlier however many rows hold it. Outliers
    begin where a value lies 25 times the width of the middle 80% from the median, or three times
    as far as both that width and the value before it. Where more than the share
    `most_outliers` of the rows lie there, as the zeros of a rare amount do, they are usual after
    all, unless they are nines such as -999.
    """
    distinct = np.unique(values) / 4  # so that no difference overflows
    sizes = np.abs(distinct)
    noise = _NOISE * np.maximum(sizes[1:], min(1.0, sizes.max()))
    distinct = distinct[np.append(True, np.diff(distinct) > noise)]
    count = len(distinct)
    if count > 2:
        trimmed = min((count + 1) // 4, max(3, count // 10))
        width = max(distinct[-1 - trimmed] - distinct[trimmed], np.diff(distinct).min())
        middle = (count - 1) // 2
        below = _usual_count(distinct[middle] - distinct[middle::-1], width)
        above = _usual_count(distinct[middle:] - distinct[middle], width)
        distinct = distinct[middle - below + 1 : middle + above]
    least, most = float(distinct[0]) * 4, float(distinct[-1]) * 4
    others = values[(values < least) | (values > most + _NOISE * max(abs(most), 1))]
    others = others[~np.isin(np.abs(others), _SENTINELS)]
    if len(others) > most_outliers * len(values):
        return min(least, float(others.min())), max(most, float(others.max()))
    return least, most


def _usual_count(distances: Array, width: float) -> int:
    """How many of the sorted distances from the median come before the first outlier."""
    before = np.maximum(np.append(0, distances[:-1]), width)
    is_outlier = (distances / 25 > width) | (distances / 3 > before)
    return int(is_outlier.argmax()) if is_outlier.any() else len(distances)
