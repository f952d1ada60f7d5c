"""The rules by which a column becomes numbers. Each is plain data, saved with the model."""

from abc import abstractmethod
from collections.abc import Callable, Container, Iterable
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from graphnet.data.arrays import Array, first_false
from graphnet.data.tables import Table
from graphnet.data.tables.cells import TRUTHS, key_of, tidy
from graphnet.data.tables.dates import Order
from graphnet.errors import DataError
from graphnet.plugin import Options

CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}  # in days


class Reading(NamedTuple):
    """One column of one table, under its rule."""

    write: Callable[[slice, Array], None]  # encodes these rows into zeros [rows, width]
    remark: str | None  # on the cells that were missing or unknown


class Scale(Options):
    mean: float = 0.0
    std: float = Field(default=1.0, gt=0)

    @classmethod
    def of(cls, values: Array) -> "Scale":
        # In units of the largest, so that squares neither overflow nor vanish.
        unit = float(np.exp2(np.frexp(np.abs(values).max())[1] - 1))
        mean, std = float((values / unit).mean()) * unit, float((values / unit).std()) * unit
        return cls(mean=mean, std=std if values.min() < values.max() else 1.0)


class Measured(Scale):
    """One value v a row, which becomes (v − mean) / std. A missing v is taken to be `fill`."""

    name: str
    fill: float | None = None  # None refuses a missing value
    flag: bool = False  # whether a last position holds 1 where the value is missing

    @property
    def width(self) -> int:
        return 1 + self.flag

    @abstractmethod
    def values(self, table: Table) -> Array:
        """NaN where the value is missing."""

    def read(self, table: Table) -> Reading:
        values = self.values(table)
        missing = int(np.isnan(values).sum())
        if missing and self.fill is None:
            raise DataError(
                f"{table.place_in([self.name])(first_false(~np.isnan(values)))}: the value is "
                "missing, and the model has learnt no value to put there. Fill it in."
            )

        def write(rows: slice, out: Array) -> None:
            given = values[rows]
            absent = np.isnan(given)
            self._write(np.where(absent, self.fill or 0.0, given) if missing else given, out)
            if self.flag:
                out[:, -1] = absent

        remark = f"{missing:,} missing, read as {self._shown(self.fill or 0.0)}"
        return Reading(write, remark if missing else None)

    def describe(self) -> str:
        scaled = f"mean {self._shown(self.mean)}, std {self.std:.4g}"
        return scaled if (self.mean, self.std) != (0, 1) else "as it is"

    def _write(self, values: Array, out: Array) -> None:
        out[:, 0] = (values - self.mean) / self.std

    def _shown(self, value: float) -> str:
        return f"{value:.4g}"


class Number(Measured):
    kind: Literal["number"] = "number"
    unit: str = ""  # that a cell may end in. Any other is refused, since none is converted.

    def values(self, table: Table) -> Array:
        return table.numbers(self.name, self.unit)

    def describe(self) -> str:
        return super().describe() + f", in {self.unit}" * bool(self.unit)


class Boolean(Measured):
    """Yes is 1 and no is 0; see `TRUTHS`."""

    kind: Literal["boolean"] = "boolean"

    def values(self, table: Table) -> Array:
        codes, spellings = table.words(self.name)
        known = dict.fromkeys(table.no_number, np.nan) | TRUTHS
        for cell in spellings:
            if key_of(cell) not in known:
                table.refuse(self.name, cell, "is neither yes nor no", "Correct the cell.")
        return np.asarray(np.array([known[key_of(cell)] for cell in spellings])[codes])

    def describe(self) -> str:
        return "1 for yes, 0 for no"


class Date(Measured):
    """v is in days since 1970, in UTC. After it come sin and cos of 2πv / length for each cycle."""

    kind: Literal["date"] = "date"
    order: Order | None = None  # of 01/02/2024, where the table itself does not prove one
    cycles: tuple[Literal["year", "week", "day"], ...] = ()

    @property
    def width(self) -> int:
        return super().width + 2 * len(self.cycles)

    def values(self, table: Table) -> Array:
        return table.days(self.name, self.order)

    def describe(self) -> str:
        cycles = f", and the time of {', '.join(self.cycles)}" if self.cycles else ""
        order = {"dmy": "day first; ", "mdy": "month first; ", None: ""}[self.order]
        return f"{order}days from {self._shown(self.mean)}{cycles}"

    def _write(self, values: Array, out: Array) -> None:
        super()._write(values, out)
        for place, cycle in enumerate(self.cycles):
            angle = values % CYCLES[cycle] * (2 * np.pi / CYCLES[cycle])
            out[:, 1 + 2 * place], out[:, 2 + 2 * place] = np.sin(angle), np.cos(angle)

    def _shown(self, value: float) -> str:
        return str(np.datetime64(int(value), "D"))


class Category(Options):
    """A 1 at the position of the cell's value, then its `effects`. Any other value gives zeros.

    A cell matches a value as it is spelt, or else by `key_of`. The value "" stands for missing.
    """

    kind: Literal["category"] = "category"
    name: str
    values: tuple[str, ...]
    # Where there are too many values for a position each: how each shifts the target's mean.
    effects: dict[str, tuple[float, ...]] = Field(default_factory=dict)

    @property
    def width(self) -> int:
        return len(self.values) + len(next(iter(self.effects.values()), ()))

    def look_up(self, spellings: Iterable[str], missing: Container[str]) -> tuple[Array, Array]:
        """Each spelling's number of a row, and those rows. The last is for any other value."""
        known = list(dict.fromkeys([*self.values, *self.effects]))
        number_of = {key_of(value): at for at, value in enumerate(known)}
        number_of |= {value: at for at, value in enumerate(known)}

        def number(cell: str) -> int:
            key = "" if key_of(cell) in missing else key_of(cell)
            return number_of.get(tidy(cell), number_of.get(key, len(known)))

        numbers = np.array(list(map(number, spellings)), int)
        encoded = np.eye(len(known) + 1, self.width, dtype=np.float32)
        nothing = (0.0,) * (self.width - len(self.values))
        encoded[:, len(self.values) :] = [*(self.effects.get(v, nothing) for v in known), nothing]
        return numbers, encoded

    def read(self, table: Table) -> Reading:
        codes, spellings = table.words(self.name)
        numbers, encoded = self.look_up(spellings, table.missing)

        def write(rows: slice, out: Array) -> None:
            out[:] = encoded[numbers[codes[rows]]]

        unknown = np.flatnonzero(numbers == len(encoded) - 1)
        if not len(unknown):
            return Reading(write, None)
        cells, example = np.bincount(codes)[unknown].sum(), tidy(spellings[unknown[0]])
        return Reading(write, f"{cells:,} unseen or rare ({example!r:.30}), read as no category")

    def describe(self) -> str:
        if self.effects:
            return f"the {len(self.values)} commonest; the target's mean for {len(self.effects):,}"
        shown = ", ".join(f"{value or '(missing)':.16}" for value in self.values[:4])
        return shown + (f", ... ({len(self.values)} values)" if len(self.values) > 4 else "")


Column = Annotated[Number | Boolean | Date | Category, Field(discriminator="kind")]
