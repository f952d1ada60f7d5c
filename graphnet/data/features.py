"""Fits the rules of a table's features, with statistics from the training rows alone."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from graphnet.data.arrays import Array
from graphnet.data.categories import Category, merge_spellings
from graphnet.data.column_types import ColumnTypes, Rule
from graphnet.data.numeric import CYCLES, Boolean, Date, Number, Time
from graphnet.data.scaling import Scale, usual_range
from graphnet.data.tables import Table
from graphnet.data.tables.cells import text_of
from graphnet.data.tables.column import Cells
from graphnet.data.tables.dates import DAY
from graphnet.graph import Graph
from graphnet.spec import DataSpec, Spec

_FEW_VALUES = 20  # With so few values, each gets a position, however rare it is.
_MOST_VALUES = 100  # the most values that are one-hot encoded
_COMMONEST = 32  # With more, this many keep their one-hot position.
_LEAST_COUNT = 3  # A value needs this many rows to get a position or an effect.
_MOST_EFFECTS = 8  # Of a target with many classes, the commonest get an effect each.
_PRIOR_ROWS = 10  # An effect shrinks as if this many more rows had shown none.
_FOLDS = 5


@dataclass(frozen=True)
class TrainingRows:
    """The rows of a table that are trained on, from which rules take their statistics."""

    table: Table
    rows: Array
    outcomes: Array | None = None  # each row's class number, or its target as a float

    def fitted(self, rule: Rule, is_stated: bool = False) -> Rule | str:
        """The rule with its statistics, or the reason to leave its column out."""
        if isinstance(rule, Category):
            category = self._category(rule)
            if category.width < 2 and not is_stated and len(self._values(rule)[1]) == 1:
                return "empty" if category.values == ("",) else "constant"
            return category
        values = rule.values(self.table)[self.rows]
        present = values[values == values]
        if not len(present):
            return "empty"
        changes = self._statistics(present, not isinstance(rule, Boolean))
        changes["flag"] = len(present) < len(values)
        is_constant = changes.get("low", present.min()) == changes.get("high", present.max())
        if is_constant and not (changes["flag"] or is_stated):
            return "constant"
        # A date gets each cycle that the data spans in full and varies within.
        if isinstance(rule, Date):
            span = np.ptp(usual_range(present))
            changes["cycles"] = tuple(
                name
                for name, days in CYCLES.items()
                if span >= days and np.ptp(present % days) > 1e-6
            )
        if isinstance(rule, Time) and 0 <= present.min() < present.max() - DAY / 2 <= DAY / 2:
            changes["cycles"] = ("day",)
        return rule.model_copy(update=changes)

    def refitted(self, rule: Rule, is_scaled: bool | None = None) -> Rule:
        """The rule with the statistics of these rows, and with its width unchanged."""
        if isinstance(rule, Category):
            width = rule.width - len(rule.values)
            return self._with_effects(rule, *self._values(rule), width) if width else rule
        values = rule.values(self.table)[self.rows]
        if not len(present := values[values == values]):
            return rule
        is_scaled = rule.is_scaled if is_scaled is None else is_scaled
        return rule.model_copy(update=self._statistics(present, is_scaled))

    def _statistics(self, values: Array, is_scaled: bool) -> dict[str, object]:
        scale = Scale.of(values)
        usual = values[(values >= scale.bounds[0]) & (values <= scale.bounds[1])]
        fill = scale.mean if len(usual) in (0, len(values)) else Scale.of(usual).mean
        return {"fill": fill} | (dict(scale) if is_scaled else {})

    def _values(self, rule: Category) -> tuple[Array, list[str]]:
        codes, spellings = self.table[rule.name].cells
        return merge_spellings(Cells(codes[self.rows], spellings), rule.missing_keys)

    def _category(self, rule: Category) -> Category:
        numbers, values = self._values(rule)
        counts = np.bincount(numbers, minlength=len(values))
        if misspelt := next(iter({f"{value}." for value in values}.intersection(values)), None):
            pair = f"{misspelt[:-1]!r} and {misspelt!r}"
            message = f"column {rule.name!r} holds both {pair}, as two values."
            warnings.warn(f"{self.table.title}: {message}", stacklevel=1)
        least = 1 if len(values) <= _FEW_VALUES else min(_LEAST_COUNT, counts.max())
        kept = np.flatnonzero(counts >= least)
        if len(kept) > _MOST_VALUES:
            kept = np.sort(np.argsort(-counts, kind="stable")[:_COMMONEST])
            rule = self._with_effects(rule, numbers, values)
        rule = rule.model_copy(update={"values": tuple(values[at] for at in kept)})
        spellings = set(map(text_of, self.table[rule.name].cells.values)) - {"", *values}
        index = rule.vocabulary().index
        return rule.model_copy(
            update={"spellings": tuple(sorted(s for s in spellings if index(s) >= 0))}
        )

    def _with_effects(
        self, rule: Category, numbers: Array, values: list[str], width: int | None = None
    ) -> Category:
        """Adds target encoding. Unless `width` is given, it must do better than chance."""
        if self.outcomes is None:
            return rule
        columns = self.outcomes[:, None]
        if self.outcomes.dtype.kind != "f":
            commonest = np.argsort(-np.bincount(self.outcomes), kind="stable")
            columns = columns == commonest[:-1][:_MOST_EFFECTS]
        columns = (columns - columns.mean(axis=0)) / np.maximum(columns.std(axis=0), 1e-300)
        places = numbers * _FOLDS + self.rows % _FOLDS
        shape = (len(values), _FOLDS, -1)
        counts = np.bincount(places, minlength=shape[0] * _FOLDS).reshape(shape)
        sums = np.zeros((len(values), _FOLDS, width or columns.shape[1]))
        for at, column in enumerate(columns.T[: sums.shape[2]]):
            sums[..., at] = np.bincount(places, column, counts.size).reshape(shape[:2])
        count, total = counts.sum(axis=1), sums.sum(axis=1)
        variance_ratio = (total**2 / count).mean(axis=0).max(initial=0)
        if not width and variance_ratio <= 1.25 + 4 * (2 / len(values)) ** 0.5:
            return rule
        kept = np.flatnonzero(count >= min(_LEAST_COUNT, count.max()))

        def effects(total: Array, count: Array) -> dict[str, tuple[float, ...]]:
            shifts = (total / (count + _PRIOR_ROWS)).round(5)[kept].tolist()
            return {values[at]: tuple(each) for at, each in zip(kept, shifts, strict=True)}

        folds = tuple(effects(total - sums[:, k], count - counts[:, k]) for k in range(_FOLDS))
        return rule.model_copy(update={"effects": effects(total, count), "cross_fitted": folds})


def fit_features(
    spec: Spec, types: ColumnTypes, rows: TrainingRows, names: list[str], verbatim: bool
) -> Mapping[str, Rule | str]:
    """The fitted rule of each of the columns `names`, or the reason to leave it out.

    `verbatim` columns are numbers that go in unchanged. If the spec's shape has exactly one
    position for each column of numbers, each gets just that one.
    """
    if verbatim:
        return {name: rows.refitted(types.number(name), is_scaled=False) for name in names}
    stated = set(rows.table.require((spec.data or DataSpec()).columns))
    rules = {name: types.feature(name) for name in names}
    [shape] = (each.shape for each in spec.inputs.values())
    # A lone counter is the feature, as when y is fitted against 1 to n.
    if shape == "auto" and list(rules.values()) == ["id"]:
        rules = {name: types.numeric(name) or "id" for name in names}
    for name, rule in rules.items():
        rules[name] = rule if isinstance(rule, str) else rows.fitted(rule, name in stated)
    width = sum(rule.width for rule in rules.values() if not isinstance(rule, str))
    if shape != (len(names),) or shape == (width,):
        return rules
    numbers = [each for each in map(types.numeric, names) if isinstance(each, Number)]
    if len(numbers) < len(names):
        return rules
    return {
        rule.name: rows.refitted(rule, not np.isin(rule.values(rows.table), (0, 1)).all())
        for rule in numbers
    }


def is_verbatim(spec: Spec, graph: Graph | None) -> bool:
    """Whether columns go in unchanged, since the spec scales, arranges or looks them up itself."""
    first, *others = spec.inputs.values()
    is_flat = first.shape == "auto" or len(first.shape) == 1
    nodes = graph.nodes if graph else spec.nodes
    is_scaled = (first.divide, first.mean, first.std) != (None, None, None)
    looks_up = any(node.op in ("embedding", "category_embedding") for node in nodes)
    return is_scaled or bool(others) or not is_flat or looks_up
