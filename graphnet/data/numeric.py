"""The rules that encode numbers, booleans, dates and times. They are saved with the model.

A rule is a pure function of one cell. `read` applies it to a column, `cell_writer` to one cell, and
the exports follow the same definition.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from graphnet.data.arrays import Array, first_false
from graphnet.data.scaling import Scale
from graphnet.data.tables import Table, cells, dates
from graphnet.data.tables.cells import Readings, key_of, keys_of, native, text_of, tidy
from graphnet.data.tables.column import Form
from graphnet.errors import DataError

CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}  # in days
AMBIGUOUS_NUMBER = (
    'may hold a decimal mark or a separator of thousands. Train with data.decimal set to "." or '
    '",", or write numbers with points and no grouping.'
)
_AMBIGUOUS_DATE = (
    'may have the day or the month first. Train with data.date_order set to "dmy" or "mdy", or '
    "write dates as 2024-01-31."
)
_MIXED = (
    "can be read in two ways, and its column is not written throughout as the model reads it. "
    "Write it as in training, or train with data.decimal or data.date_order set to suit it."
)
_ADVICE = "Correct the cell, list it in data.missing, or set the column's type in data.columns."

# Encodes one cell into a row of zeros. Gives "missing", "clipped" or "unseen" for such a cell, and
# "refused" where `read` raises.
CellWriter = Callable[[Any, Any], str | None]


class EncodedColumn(NamedTuple):
    """One column of a table, parsed and ready to be encoded a chunk of rows at a time."""

    write: Callable[[slice, Array], None]  # encodes these rows into zeros [rows, width]
    remarks: dict[str, str]  # by "missing", "clipped" or "unseen"


class NumericRule(Scale):
    """Parses a cell as one value v, and encodes that.

    The encoding is v standardised, then the sine and cosine of 2πv / period for each period, and
    then a flag for a missing value if training had any.
    """

    name: str
    missing: tuple[str, ...] = ()  # marks of a missing value, besides `cells.NO_NUMBER`
    fill: float | None = None  # stands for a missing v; None refuses one
    flag: bool = False  # whether a last position holds 1 where v is missing

    @abstractmethod
    def _readings(self, cell: Any) -> Readings: ...

    @property
    def form(self) -> Form:
        """The form of the cells that can be parsed in bulk."""
        return "."

    @property
    def convention(self) -> int | None:
        """Which reading of an ambiguous cell is meant, or None if training did not show that."""
        return 0

    @property
    def periods(self) -> tuple[float, ...]:
        return ()

    @property
    def marks(self) -> list[float]:
        """Values of v that mark a missing one."""
        return []

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.periods) + self.flag

    def readings(self, cell: Any) -> Readings:
        """The cell's value under each of the two conventions. Both are NaN if it is missing."""
        found = self._readings(cell)
        if self.missing or found == (None, None):
            key = key_of(text_of(cell))
            if key in cells.NO_NUMBER or key in keys_of(self.missing):
                return math.nan, math.nan
        return found

    def other_readings(self, table: Table) -> list[Readings]:
        """The readings of the column's distinct cells that could not be converted in bulk."""
        bulk = table[self.name].parse_in_bulk(self.form)
        if not bulk.cells.values:
            return []
        key = tuple(getattr(self, each, None) for each in ("kind", "missing", "unit", "first_year"))
        if key not in bulk.readings:
            bulk.readings[key] = list(map(self.readings, bulk.cells.values))
        return bulk.readings[key]

    def values(self, table: Table) -> Array:
        """The value v of each row of this rule's column, with NaN where it is missing."""
        column, readings = table[self.name], self.other_readings(table)
        bulk, values = column.parse_in_bulk(self.form), list(map(self._chosen, readings))
        if None in values:
            at = values.index(None)
            table.refuse(self.name, bulk.cells.values[at], self._problem(readings[at]))
        if self._is_foreign(readings):
            for cell in column.cells.values:
                if cells.is_ambiguous(self.readings(cell)):
                    table.refuse(self.name, cell, _MIXED)
        if values:
            bulk.values[bulk.rows] = np.array(values)[bulk.cells.codes]
        if marks := self.marks:
            return np.where(np.isin(bulk.values, marks), np.nan, bulk.values)
        return bulk.values

    def read(self, table: Table, is_training: bool = False) -> EncodedColumn:
        """Parses this rule's column, and counts its missing and clipped values."""
        values, (low, high), remarks = self.values(table), self.bounds, {}
        if missing := np.count_nonzero(np.isnan(values)):
            if self.fill is None:
                raise DataError(
                    f"{table.place_in([self.name])(first_false(~np.isnan(values)))}: the value is "
                    "missing, and the model has learnt no value to put there. Fill it in."
                )
            remarks["missing"] = f"{missing:,} missing, read as {self._shown(self.fill)}"
        if clipped := np.count_nonzero((values < low) | (values > high)):
            ends = f"{self._shown(low)} to {self._shown(high)}"
            remarks["clipped"] = f"{clipped:,} far from the usual values, clipped to {ends}"

        def write(rows: slice, out: Array) -> None:
            v = values[rows]
            if missing:
                v = np.where(np.isnan(v), self.fill or 0, v)
            out[:, 0] = ((v.clip(low, high) if clipped else v) - self.mean) / self.std
            for at, period in enumerate(self.periods):
                angle = v % period * (math.tau / period)
                out[:, 1 + 2 * at], out[:, 2 + 2 * at] = np.sin(angle), np.cos(angle)
            if self.flag:
                out[:, -1] = np.isnan(values[rows])

        return EncodedColumn(write, remarks)

    def cell_writer(self, at: int) -> CellWriter:
        """A function that encodes one cell into a row, from position `at` on."""
        mean, std, fill, marks = self.mean, self.std, self.fill, self.marks
        low, high = self.bounds
        periods = [(at + 1 + 2 * k, period) for k, period in enumerate(self.periods)]
        flag_at = at + self.width - 1 if self.flag else None
        plain = (float, int, np.float64) if isinstance(self, Number) else ()

        @lru_cache(1024, typed=True)
        def parse(cell: Any) -> Any:
            readings = self.readings(native(cell))
            # A cell in another convention casts doubt on its column, which `read` must then judge.
            return None if self._is_foreign([readings]) else self._chosen(readings)

        def write(cell: Any, out: Any) -> str | None:
            v, remark = cell if type(cell) in plain else parse(cell), None
            if v != v or v in marks:
                v, remark = fill, "missing"
                if flag_at:
                    out[flag_at] = 1
            if v is None:
                return "refused"
            if low <= v <= high:
                scaled = (v - mean) / std
            elif abs(v) < math.inf:
                scaled, remark = (min(max(v, low), high) - mean) / std, "clipped"
            else:
                return "refused"
            out[at] = scaled
            for place, period in periods:
                angle = v % period * (math.tau / period)
                out[place], out[place + 1] = math.sin(angle), math.cos(angle)
            return remark if -1e38 < scaled < 1e38 else "refused"

        return write

    def describe(self) -> str:
        scaled = f"mean {self._shown(self.mean)}, std {self.std:.4g}"
        return scaled if (self.mean, self.std) != (0, 1) else "as it is"

    def _is_foreign(self, readings: list[Readings]) -> bool:
        """Whether some cell can only be in another convention than this rule's."""
        return bool(cells.proven(readings) - {self.convention or 0})

    def _chosen(self, readings: Readings) -> float | None:
        if not cells.is_ambiguous(readings):
            return readings[readings[0] is None]
        return None if self.convention is None else readings[self.convention]

    @abstractmethod
    def _problem(self, readings: Readings) -> str:
        """Why a cell with these readings is refused, as the end of a sentence."""

    def _shown(self, value: float) -> str:
        return f"{value:.4g}"


class Number(NumericRule):
    """v is the number in the cell, which may have separators, a currency sign or a unit."""

    kind: Literal["number"] = "number"
    decimal: Literal[".", ","] | None = None  # If None, 1.234 has a point, and 1,234 is refused.
    unit: str = ""  # A cell may end in this unit. Others are refused, and never converted.

    @property
    def form(self) -> Form:
        return self.decimal or "."

    @property
    def convention(self) -> int | None:
        return None if self.decimal is None else ".,".index(self.decimal)

    @property
    def marks(self) -> list[float]:
        numbers = (self._chosen(cells.number_readings(mark)) for mark in self.missing)
        with np.errstate(over="ignore"):  # A source may hold the mark as a float32.
            return [
                float(kind(n)) for n in numbers if n is not None for kind in (float, np.float32)
            ]

    def describe(self) -> str:
        return super().describe() + f", in {self.unit}" * bool(self.unit)

    def _readings(self, cell: Any) -> Readings:
        if isinstance(cell, str):
            return cells.number_readings(tidy(cell).removesuffix(self.unit))
        with suppress(OverflowError, ValueError):
            if hasattr(cell, "as_integer_ratio") and math.isfinite(value := float(cell)):
                return value, value
        return None, None

    def _chosen(self, readings: Readings) -> float | None:
        point, comma = readings
        has_point = self.decimal is None and point and comma and abs(point) < abs(comma)
        return point if has_point else super()._chosen(readings)

    def _problem(self, readings: Readings) -> str:
        if cells.is_ambiguous(readings):
            return AMBIGUOUS_NUMBER
        return f"is not a number{f' of {self.unit}' * bool(self.unit)}. {_ADVICE}"


class Boolean(NumericRule):
    """v is 1 for yes and 0 for no. `cells.TRUTHS` has the spellings.

    A column of the numbers 0 and 1 may be a count that was never higher in training. It has those
    two as its bounds, so a later 2 is clipped and not refused.
    """

    kind: Literal["boolean"] = "boolean"

    @property
    def is_scaled(self) -> bool:
        return (self.mean, self.std) != (0, 1)

    def values(self, table: Table) -> Array:
        values = super().values(table)
        if self.high is not None:
            return values
        if (others := np.flatnonzero((values != 0) & (values != 1) & (values == values))).size:
            table.refuse(self.name, table.text(self.name)[others[0]], self._problem((None, None)))
        return values

    def describe(self) -> str:
        return "1 for yes, 0 for no"

    def _readings(self, cell: Any) -> Readings:
        value = cells.TRUTHS.get(key_of(text_of(cell)))
        if value is None and self.high is not None:
            return cells.number_readings(tidy(text_of(cell)))
        return value, value

    def _problem(self, readings: Readings) -> str:
        return "is neither yes nor no. Correct the cell."


class Date(NumericRule):
    """v is in days since 1970, in UTC."""

    kind: Literal["date"] = "date"
    order: Literal["dmy", "mdy"] | None = None  # With None, a date such as 01/02/2024 is refused.
    first_year: int = dates.FIRST_YEAR  # A two-digit year lies in the 100 years from this one.
    cycles: tuple[Literal["year", "week", "day"], ...] = ()

    @property
    def form(self) -> Form:
        return "date"

    @property
    def convention(self) -> int | None:
        return None if self.order is None else int(self.order == "mdy")

    @property
    def periods(self) -> tuple[float, ...]:
        return tuple(CYCLES[cycle] for cycle in self.cycles)

    def describe(self) -> str:
        cycles = f", and the time of {', '.join(self.cycles)}" if self.cycles else ""
        order = {"dmy": "day first; ", "mdy": "month first; ", None: ""}[self.order]
        return f"{order}days from {self._shown(self.mean)}{cycles}"

    def _readings(self, cell: Any) -> Readings:
        return dates.date_readings(cell, self.first_year)

    def _problem(self, readings: Readings) -> str:
        return _AMBIGUOUS_DATE if cells.is_ambiguous(readings) else f"is not a date. {_ADVICE}"

    def _shown(self, value: float) -> str:
        return str(np.datetime64(int(np.clip(value, -1e9, 1e9)), "D"))


class Time(NumericRule):
    """A time of day or a duration. v is in seconds."""

    kind: Literal["time"] = "time"
    minutes_first: bool = False  # whether 45:30 is minutes and seconds
    cycles: tuple[Literal["day"], ...] = ()

    @property
    def form(self) -> Form:
        return "time"

    @property
    def convention(self) -> int:
        return int(self.minutes_first)

    @property
    def periods(self) -> tuple[float, ...]:
        return (dates.DAY,) * len(self.cycles)

    def describe(self) -> str:
        return f"{super().describe()}, in seconds" + ", and the time of day" * len(self.cycles)

    def _readings(self, cell: Any) -> Readings:
        return dates.time_readings(cell)

    def _problem(self, readings: Readings) -> str:
        return f"is not a time, such as 18:30:00. {_ADVICE}"
