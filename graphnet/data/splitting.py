"""Chooses the rows to hold out: at random, the latest ones, or whole groups."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphnet.data.arrays import Array
from graphnet.errors import DataError


class Split(NamedTuple):
    """Which rows are held out: the same `share` and `seed` pick the same rows of the same data."""

    share: float
    seed: int


class SplitKeys(NamedTuple):
    """Each row's `data.time` and `data.group`, as numbers; NaN where one is missing."""

    times: Array | None = None
    groups: Array | None = None
    last_times: Array | None = None  # A forecast's target runs from `times` to these.

    def take(self, rows: NDArray[np.integer] | slice) -> "SplitKeys":
        return SplitKeys(*(None if keys is None else keys[rows] for keys in self))


def held_out(strata: Array, split: Split, keys: SplitKeys | None = None) -> NDArray[np.bool_]:
    """True for about `split.share` of the rows: chosen by `keys`, or evenly from each stratum."""
    rows = len(strata)
    if not 0 < split.share < 1:
        raise DataError(f"the share to hold out must lie between 0 and 1, not {split.share}.")
    if rows < 2:
        raise DataError("at least two rows are needed to hold one out for validation.")
    count = min(max(round(rows * split.share), 1), rows - 1)
    rng, held = np.random.default_rng(split.seed), np.zeros(rows, bool)
    if keys is None:
        order = rng.permutation(rows)
        order = order[np.argsort(strata[order], kind="stable")]
        held[order[(2 * np.arange(count) + 1) * rows // (2 * count)]] = True
        return held
    known = np.flatnonzero(~np.isnan([each for each in keys if each is not None]).any(axis=0))
    if len(known) < rows:
        message = f"{rows - len(known):,} rows have no time or group, so they are not held out."
        warnings.warn(message, stacklevel=1)
    held[known] = _first_rows(_priorities(keys.take(known), strata[known], count, rng), count)
    return held


def trained_on(held: NDArray[np.bool_], keys: SplitKeys | None) -> NDArray[np.bool_]:
    """The rows that are not held out, less the windows whose targets overlap held-out ones."""
    if keys is None or keys.times is None or keys.last_times is None:
        return ~held
    if not (kept := keys.last_times < keys.times[held].min()).any():
        raise DataError(
            "no window is left to train on, before the steps that are held out. Give a longer "
            "series, or hold out less."
        )
    return np.asarray(kept)


def folds_of(strata: Array, count: int, seed: int, keys: SplitKeys | None = None) -> Array:
    """Each row's fold out of `count`: by group, by span of time, or evenly from each stratum."""
    rows, rng = len(strata), np.random.default_rng(seed)
    times, groups, _ = keys or SplitKeys()
    if groups is not None and (numbers := np.unique(groups, return_inverse=True)[1]).any():
        places = _stratified_places(numbers, strata, rng).argsort().argsort()
        return np.asarray(places[numbers] * count // len(places), np.int32)
    order = rng.permutation(rows)
    order = order[np.argsort((strata if times is None else times)[order], kind="stable")]
    folds, places = np.empty(rows, np.int32), np.arange(rows)
    folds[order] = places % count if times is None else places * count // rows
    return folds


def _priorities(keys: SplitKeys, strata: Array, count: int, rng: "np.random.Generator") -> Array:
    """The order in which rows are held out, least first. Rows with equal values stay together."""
    if keys.groups is None:
        return -np.asarray(keys.times)
    _, groups, sizes = np.unique(keys.groups, return_inverse=True, return_counts=True)
    if keys.times is not None:  # The groups that begin last are held out first.
        by_group = -_least_by_group(groups, keys.times)
    else:  # A group that alone would be too much comes last.
        by_group = _stratified_places(groups, strata, rng) + (sizes > 2 * count)
    return np.asarray(np.lexsort((rng.random(len(sizes)), by_group)).argsort()[groups])


def _stratified_places(groups: Array, strata: Array, rng: "np.random.Generator") -> Array:
    """For each group a place from 0 to 1, such that each class is spread evenly over the places.

    A group stands for the rarest class that it holds.
    """
    _, classes, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    rarest = _least_by_group(groups, sizes.argsort().argsort()[classes])
    places = np.empty(len(rarest))
    for each in np.unique(rarest):
        alike = np.flatnonzero(rarest == each)
        places[alike] = (rng.permutation(len(alike)) + 0.5) / len(alike)
    return places


def _least_by_group(groups: Array, values: Array) -> Array:
    least = np.full(groups.max(initial=-1) + 1, np.inf)
    np.minimum.at(least, groups, values)
    return least


def _first_rows(priorities: Array, count: int) -> NDArray[np.bool_]:
    """True for about `count` rows of least priority, but never for none or for all."""
    distinct, sizes = np.unique(priorities, return_counts=True)
    if len(distinct) < 2:
        raise DataError(
            "to hold rows out by data.time or data.group, that column needs at least two values."
        )
    return np.asarray(priorities <= distinct[abs(sizes.cumsum()[:-1] - count).argmin()])
