"""Cuts a time series into windows: a row is some steps of a table, and its target the next ones."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from graphnet.data import storage
from graphnet.data.arrays import Array, Place
from graphnet.data.categories import merge_spellings
from graphnet.data.column_types import ColumnTypes
from graphnet.data.numeric import Boolean, Date, Number, Time
from graphnet.data.splitting import SplitKeys
from graphnet.data.tables import Table
from graphnet.data.tables.dates import DAY
from graphnet.errors import DataError
from graphnet.plugin import Count, Options
from graphnet.spec import DataSpec

Variable = Annotated[Number | Boolean, Field(discriminator="kind")]
TimeRule = Annotated[Number | Date | Time, Field(discriminator="kind")]

_MOST_FILLED = 0.25  # the share of a training window's target that may be filled in
# The share of times that may repeat, as when clocks go back. With more, the table holds several
# series.
_MOST_REPEATED = 0.1
_MONTH = 30.44  # days


class Series(Options):
    """How a table becomes windows. Fitted on the steps before those that are held out."""

    window: Count
    horizon: Count
    variables: tuple[Variable, ...] = Field(min_length=1)  # The targets come first.
    targets: Count  # how many
    time: TimeRule | None = None  # With none, the steps are in the table's order.
    group: str | None = None  # a column that tells several series apart

    @property
    def names(self) -> list[str]:
        return [rule.name for rule in self.variables]

    @property
    def statistics(self) -> Array:
        """For each variable: the least and the greatest value, the mean, and the deviation."""
        return np.array([(*rule.bounds, rule.mean, rule.std) for rule in self.variables]).T

    def standardised(self, values: Array) -> Array:
        """The last axis holds the variables."""
        low, high, mean, std = self.statistics
        return np.asarray((values.clip(low, high) - mean) / std)

    def steps(self, table: Table) -> "Steps":
        """Sorts a table's rows by series and then by time, and parses them."""
        table.require(self.names, "The model needs each column that it has learnt from.")
        groups, times = np.zeros(table.rows, np.int64), None
        if self.group and table.find(self.group):
            missing = ColumnTypes(table, DataSpec()).category(self.group).missing_keys
            groups = merge_spellings(table[self.group].cells, missing)[0]
        if self.time and table.find(self.time.name):
            times = self.time.values(table)
            for row in np.flatnonzero(np.isnan(times))[:1]:
                place = table.place_in([self.time.name])((int(row),))
                raise DataError(f"{place}: the time is missing, so the row has no place in order.")
        order = np.lexsort((groups,) if times is None else (times, groups))
        values = np.stack([rule.values(table)[order] for rule in self.variables], axis=1)
        steps = Steps(
            self, table, order, groups[order], values, None if times is None else times[order]
        )
        steps.check_spacing()
        return steps


@dataclass(frozen=True, eq=False)
class Steps:
    """One table's steps in order. A window is identified by the number of its first step."""

    series: Series
    table: Table
    rows: Array  # each step's row in the table
    groups: Array
    values: Array  # [steps, variables], in their own units; NaN where one is missing
    times: Array | None

    @cached_property
    def order_keys(self) -> Array:
        """The times, or without any, numbers by which all the series end together."""
        if self.times is not None:
            return self.times
        return np.asarray(np.arange(len(self.rows)) - self._ends, np.float64)

    @cached_property
    def filled(self) -> Array:
        """The values with each gap filled by the value before it: later ones are not known yet."""
        numbers = np.arange(len(self.values))[:, None]
        latest = np.maximum.accumulate(np.where(np.isnan(self.values), -1, numbers))
        is_known = latest >= np.searchsorted(self.groups, self.groups)[:, None]
        means = [rule.mean for rule in self.series.variables]
        return np.where(is_known, np.take_along_axis(self.values, latest, 0), means)

    def check_spacing(self) -> None:
        """Refuses many repeated times, and warns of uneven steps."""
        if self.series.time is None or not len(gaps := self._gaps(slice(None))):
            return
        column = f"{self.table.title}, column {self.series.time.name!r}"
        if (repeated := np.count_nonzero(gaps == 0)) > _MOST_REPEATED * len(gaps):
            raise DataError(
                f"{column}: {repeated:,} rows repeat another's time. If the table holds several "
                "series, name the column that tells them apart, with --group or data.group."
            )
        if uneven := np.count_nonzero(_are_uneven(gaps)):
            message = f"{column}: {uneven:,} steps are not of the usual length. Each counts as one."
            warnings.warn(message, stacklevel=1)

    def remarks(self) -> dict[str, str]:
        """A remark for each column that has missing or clipped values."""
        low, high, *_ = self.series.statistics
        is_clipped = (self.values < low) | (self.values > high)
        counts = {
            "missing, read as the value before": np.isnan(self.values).sum(0),
            "far from the usual values, clipped": is_clipped.sum(0),
        }
        found = {
            name: "; ".join(f"{each[at]:,} {what}" for what, each in counts.items() if each[at])
            for at, name in enumerate(self.series.names)
        }
        return {name: text for name, text in found.items() if text}

    def starts(self, with_targets: bool) -> Array:
        """The starts of the windows that lie within one series, with their targets if asked."""
        series = self.series
        length = series.window + series.horizon * with_targets
        starts = np.flatnonzero(np.arange(len(self.rows)) + length <= self._ends)
        if not len(starts):
            more = f", and then {series.horizon:,} to predict" * with_targets
            raise DataError(
                f"{self.table.title} has no series of {length:,} rows: the model reads a window of "
                f"{series.window:,}{more}. Training takes others by --window and --horizon."
            )
        return starts

    def last_starts(self) -> Array:
        """The start of the window that ends each series."""
        starts, ends = self.starts(with_targets=False), np.unique(self._ends)
        for end in ends[~np.isin(ends - self.series.window, starts)][:1]:
            raise DataError(
                f"in {self.table.title}, the series {str(self.group_names(end - 1))!r} is shorter "
                f"than the model's window of {self.series.window:,} rows."
            )
        return np.asarray(ends - self.series.window)

    def example_starts(self, is_training: bool) -> tuple[Array, str]:
        """The starts of the windows that have a target, and a warning about the others.

        Evaluation uses only targets that were all there. Training also takes those with a few gaps.
        """
        series, starts = self.series, self.starts(with_targets=True)
        missing = np.isnan(self.values[:, : series.targets]).sum(1)
        before = np.concatenate([[0], missing.cumsum()])
        counts = before[starts + series.window + series.horizon] - before[starts + series.window]
        kept = starts[counts <= is_training * _MOST_FILLED * series.horizon * series.targets]
        if not len(kept):
            raise DataError(
                f"in {self.table.title}, the target of every window has missing values."
            )
        lacking = len(starts) - len(kept)
        remark = f"{lacking:,} of {len(starts):,} windows lack their target, and are left out."
        return kept, remark if lacking else ""

    def inputs(self, starts: Array) -> Array:
        """[windows, window, variables], standardised."""
        values = self.series.standardised(self.filled).astype(np.float32)
        return _windows(values, self.series.window, starts)

    def targets(self, starts: Array) -> Array:
        """[windows, horizon, targets], in their own units."""
        series = self.series
        return _windows(self.filled[:, : series.targets], series.horizon, starts + series.window)

    def place_of_targets(self, starts: Array) -> Place:
        """Names the row of the table where a window's target starts."""
        place = self.table.place_in(self.series.names)
        return lambda at: place((int(self.rows[starts[at[0]] + self.series.window]),))

    def split_keys(self, starts: Array) -> SplitKeys:
        first = starts + self.series.window
        last = first + self.series.horizon - 1
        return SplitKeys(self.order_keys[first], last_times=self.order_keys[last])

    def group_names(self, steps: Array | int) -> Array:
        assert self.series.group
        return np.asarray(self.table.text(self.series.group)[self.rows[steps]])

    def future(self, starts: Array) -> dict[str, Array]:
        """The series, time and step number of each step after these windows, as columns."""
        series, last = self.series, starts + self.series.window - 1
        ahead, columns = np.arange(1, series.horizon + 1), {}
        if series.group and self.table.find(series.group):
            columns[series.group] = self.group_names(last).repeat(series.horizon)
        if series.time and self.times is not None:
            gaps = [self._gaps(slice(start, start + series.window)) for start in starts]
            if all(len(each) and not _are_uneven(each).any() for each in gaps):
                found = zip(self.times[last], map(np.median, gaps), strict=True)
                times = [_times_after(series.time, time, gap, ahead) for time, gap in found]
                columns[series.time.name] = np.concatenate(times)
        name = "step"
        while name in (*columns, *series.names):
            name += "_ahead"
        return columns | {name: np.tile(ahead, len(starts))}

    @cached_property
    def _ends(self) -> Array:
        """For each step, the number of the one after its series."""
        return np.searchsorted(self.groups, self.groups, "right")

    def _gaps(self, steps: slice) -> Array:
        """The time between neighbours of one series."""
        if self.times is None:
            return np.zeros(0)
        return np.asarray(np.diff(self.times[steps])[np.diff(self.groups[steps]) == 0])


def _are_uneven(gaps: Array) -> Array:
    """Which gaps differ from the usual one by more than months or years do among themselves."""
    usual = np.median(gaps)
    return np.asarray(abs(gaps - usual) > usual / 4)


def _windows(values: Array, length: int, starts: Array) -> Array:
    return storage.taken(sliding_window_view(values, length, axis=0).swapaxes(1, 2), starts)


def _times_after(rule: TimeRule, last: float, gap: Array, ahead: Array) -> Array:
    """The times of later steps. Dates that are months apart follow the calendar."""
    if not isinstance(rule, Date):
        return np.asarray(last + gap * ahead)
    moment = np.datetime64(round(last * DAY), "s")
    if not (months := round(float(gap) / _MONTH)) or abs(gap / _MONTH - months) > 0.06:
        return np.asarray(moment + np.round(gap * ahead * DAY).astype("timedelta64[s]"))
    month, day = moment.astype("datetime64[M]"), np.timedelta64(1, "D")
    firsts = month + months * ahead.astype("timedelta64[M]")
    at_ends = (firsts + 1) - day + (moment - moment.astype("datetime64[D]"))
    is_end = (moment + day).astype("datetime64[M]") > month
    return np.asarray(at_ends if is_end else np.minimum(firsts + (moment - month), at_ends))
