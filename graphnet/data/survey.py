"""Fits a rule to each column of a table, on the training rows."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from graphnet.data.arrays import Array
from graphnet.data.columns import CYCLES, Boolean, Category, Column, Date, Measured, Number, Scale
from graphnet.data.kinds import are_numbers, kind_of, shared_unit
from graphnet.data.labels import merge_spellings
from graphnet.data.tables import Table
from graphnet.data.tables.cells import key_of
from graphnet.errors import DataError

_FEW_VALUES = 20  # Of so few, even one that a single row holds gets a position.
_MOST_VALUES = 100
_COMMONEST = 32  # of more than that
_LEAST_COUNT = 3
_MOST_EFFECTS = 8
_PRIOR_ROWS = 10  # An effect shrinks as if this many more rows had shown none.


@dataclass(frozen=True)
class Survey:
    table: Table
    rows: Array  # those to be trained on
    outcomes: Array | None = None  # for each of them: its class number, or its target as a float

    def rules(
        self, names: Sequence[str], stated: dict[str, str]
    ) -> tuple[list[Column], dict[str, str]]:
        """The rules, and by column the reason for each that is left out."""
        kinds = {
            name: stated.get(name) or kind_of(self.table, name, self._sample[name], self.rows)
            for name in names
        }
        fit = {"number": self.number, "boolean": self.boolean, "date": self.date}
        fit_of: dict[str, Any] = fit | {"category": self.category}
        rules = [fit_of[kind](name) for name, kind in kinds.items() if kind in fit_of]
        return rules, {name: kind for name, kind in kinds.items() if kind not in fit_of}

    def refitted(self, rule: Column) -> Column:
        """With the figures of these rows, and the same positions."""
        if isinstance(rule, Category):
            effects = self._effects(*self._values(rule.name), True) if rule.effects else {}
            width = rule.width - len(rule.values)
            effects = {value: (*each, *[0.0] * width)[:width] for value, each in effects.items()}
            return rule.model_copy(update={"effects": effects})
        new = self._measured(rule, is_scaled=(rule.mean, rule.std) != (0, 1))
        return rule.model_copy(update=new | {"flag": rule.flag})

    def holds_numbers(self, name: str) -> bool:
        return are_numbers(self.table, Counter(self.table.sampled(name)))

    def plain(self, name: str, is_scaled: bool) -> Number:
        """A number that takes one position, whatever it is."""
        is_binary = bool(np.isin(self.table.numbers(name)[self.rows], (0, 1)).all())
        facts = self._measured(Number(name=name), is_scaled and not is_binary)
        return Number(name=name, **facts).model_copy(update={"flag": False})

    def number(self, name: str) -> Number:
        rule = Number(name=name, unit=shared_unit(self.table, self._sample[name]))
        return rule.model_copy(update=self._measured(rule, True))

    def boolean(self, name: str) -> Boolean:
        return Boolean(name=name, **self._measured(Boolean(name=name), False))

    def date(self, name: str) -> Date:
        rule = Date(name=name, order=self.table.date_order(name))
        facts = self._measured(rule, True)
        days = rule.values(self.table)[self.rows]
        days = days[~np.isnan(days)]
        cycles = tuple(  # those that come round in the data, and on which its dates differ
            cycle
            for cycle, length in CYCLES.items()
            if np.ptp(days) >= length and np.ptp(days % length) > 1e-6
        )
        return rule.model_copy(update=facts | {"cycles": cycles})

    def category(self, name: str) -> Category:
        numbers, values = self._values(name)
        counts = np.bincount(numbers, minlength=len(values))
        self._warn_of_slips(name, values)
        least = 1 if len(values) <= _FEW_VALUES else min(_LEAST_COUNT, counts.max())
        kept, effects = np.flatnonzero(counts >= least), {}
        if len(kept) > _MOST_VALUES:
            kept = np.sort(np.argsort(-counts, kind="stable")[:_COMMONEST])
            effects = self._effects(numbers, values, False)
        return Category(name=name, values=tuple(values[at] for at in kept), effects=effects)

    @cached_property
    def _sample(self) -> dict[str, list[str]]:
        return self.table.sample(self.rows)

    def _warn_of_slips(self, name: str, values: list[str]) -> None:
        keys = set(map(key_of, values))
        if slip := next((v for v in values if v.endswith(".") and key_of(v[:-1]) in keys), None):
            message = f"column {name!r} holds both {slip[:-1]!r} and {slip!r}, as two categories."
            warnings.warn(f"{self.table.title}: {message}", stacklevel=1)

    def _measured(self, rule: Measured, is_scaled: bool) -> dict[str, Any]:
        values = rule.values(self.table)[self.rows]
        present = values[~np.isnan(values)]
        if not len(present):
            raise DataError(
                f"{self.table.title}: column {rule.name!r} has no value in the training rows. "
                "Leave it out with --ignore or data.ignore."
            )
        scale = Scale.of(present)
        facts = {"fill": scale.mean, "flag": len(present) < len(values)}
        return facts | (scale.model_dump() if is_scaled else {})

    def _values(self, name: str) -> tuple[Array, list[str]]:
        """The distinct values, and for each row the number of its own."""
        codes, spellings = self.table.words(name)
        return merge_spellings(codes[self.rows], spellings, self.table.missing)

    def _effects(
        self, numbers: Array, values: list[str], always: bool
    ) -> dict[str, tuple[float, ...]]:
        """None if they differ hardly more than by chance: the network would learn the noise."""
        if self.outcomes is None:
            return {}
        columns = [self.outcomes]
        if self.outcomes.dtype.kind != "f":
            commonest = np.argsort(-np.bincount(self.outcomes), kind="stable")
            columns = [self.outcomes == each for each in commonest[:-1][:_MOST_EFFECTS]]
        counts, shifts = np.bincount(numbers), defaultdict(list)
        variance_ratio = 0.0
        for column in columns:
            scale = Scale.of(column.astype(np.float64))
            sums = np.bincount(numbers, (column - scale.mean) / scale.std)
            variance_ratio = max(variance_ratio, float(np.mean(sums**2 / counts)))
            for at in np.flatnonzero(counts >= min(_LEAST_COUNT, counts.max())):
                shifts[values[at]].append(round(sums[at] / (counts[at] + _PRIOR_ROWS), 5))
        is_real = variance_ratio > 1.25 + 4 * (2 / len(values)) ** 0.5
        return {value: tuple(each) for value, each in shifts.items()} if is_real or always else {}
