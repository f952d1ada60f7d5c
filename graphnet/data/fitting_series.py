"""Learns from the early steps of a table which columns to forecast from, and their scales."""

import warnings
from math import prod

import numpy as np

from graphnet.data.arrays import Array
from graphnet.data.column_types import ColumnTypes
from graphnet.data.encoding import Encoding
from graphnet.data.numeric import Boolean, Date, Number
from graphnet.data.scaling import Scale
from graphnet.data.series import Series, Steps, Variable
from graphnet.data.sources import Source
from graphnet.data.splitting import Split, held_out, trained_on
from graphnet.data.tables import Table
from graphnet.errors import DataError, SpecError
from graphnet.graph import Graph, build_graph
from graphnet.spec import DataSpec, Spec
from graphnet.spec.auto import auto_nodes, filled_in


def fit_series(
    spec: Spec, source: Source, split: Split | None, graph: Graph | None
) -> tuple[Graph, Encoding]:
    """As `fit_encoding`, for a spec with `data.window`."""
    options, table = spec.data or DataSpec(), source.x
    if not isinstance(table, Table) or source.y is not None:
        raise DataError(
            "with data.window, the windows and their targets are cut from one table, or from an "
            "array with a row for each step. So y can only name its columns."
        )
    series, left_out = _columns(table, options, source.target_names)
    if left_out and source.remarks is None:
        listed = ", ".join(f"{name!r} ({why})" for name, why in left_out.items())
        warnings.warn(f"of {table.title}, these are left out: {listed:.1000}.", stacklevel=1)
    series, rows = _scaled(series.steps(table), split)
    if graph is None:
        units = series.targets * (1 if auto_nodes(spec, "horizon") else series.horizon)
        shapes = dict.fromkeys(spec.inputs, (series.window, len(series.variables)))
        graph = build_graph(filled_in(spec, shapes, units, "numbers", rows))
    left_out = options.left_out | left_out
    encoding = Encoding(columns=table.names, left_out=left_out)
    return graph, _with_series(encoding, series, graph)


def refit_series(graph: Graph, source: Source, split: Split | None, old: Encoding) -> Encoding:
    """The encoding with the scales of other training steps, for the same graph."""
    if not (old.series and isinstance(source.x, Table)):
        return old
    return _with_series(old, _scaled(old.series.steps(source.x), split)[0], graph)


def _columns(
    table: Table, options: DataSpec, targets: tuple[str, ...]
) -> tuple[Series, dict[str, str]]:
    """Chooses the variables and the time column. Also returns the columns that are left out.

    With no `targets`, every variable is a target.
    """
    assert options.window and options.horizon
    types = ColumnTypes(table, options)
    targets = targets or tuple(table.require(options.target_names))
    unused = {*table.require([*options.left_out, *options.split_columns]), *targets}
    others = [name for name in table.names if name not in unused]
    time = types.numeric(table.require([options.time])[0]) if options.time else None
    if options.time and not time:
        raise DataError(f"data.time is {options.time!r}, which holds neither dates nor numbers.")
    time = time or next((r for r in map(types.numeric, others) if isinstance(r, Date)), None)
    found = {name: _variable(types, name) for name in others if not (time and name == time.name)}
    variables = [_variable(types, name, is_target=True) for name in targets]
    variables += [rule for rule in found.values() if not isinstance(rule, str)]
    if not variables:
        raise DataError(
            f"{table.title} has no column of numbers to forecast. Name one by --target."
        )
    series = Series.model_validate(
        {"window": options.window, "horizon": options.horizon, "variables": variables}
        | {"targets": len(targets or variables), "time": time, "group": options.group}
    )
    return series, {name: why for name, why in found.items() if isinstance(why, str)}


def _variable(types: ColumnTypes, name: str, is_target: bool = False) -> Variable | str:
    """The column's rule, or the reason to leave it out."""
    rule = types.feature(name)
    if isinstance(rule, Number | Boolean):
        return rule
    if is_target:
        return types.number(name)
    if isinstance(rule, str):
        return rule
    measure = types.numeric(name)  # A few whole numbers are amounts here, and no category.
    return measure if isinstance(measure, Number) else "not a number"


def _scaled(steps: Steps, split: Split | None) -> tuple[Series, int]:
    """The series with the scales of its training steps, and the number of training windows."""
    starts = steps.example_starts(is_training=True)[0]
    values, keys = steps.values, steps.split_keys(starts)
    if split:
        assert keys.times is not None
        held = held_out(np.zeros(len(starts)), split, keys)
        values = values[steps.order_keys < keys.times[held].min()]
        starts = starts[trained_on(held, keys)]
    variables = tuple(map(_with_scale, steps.series.variables, values.T))
    return steps.series.model_copy(update={"variables": variables}), len(starts)


def _with_scale(rule: Variable, values: Array) -> Variable:
    """Scales a variable like a target. Only outliers are clipped, since a trend may go on."""
    present = values[values == values]
    return rule.model_copy(
        update=dict(Scale.of(present, is_target=True) if len(present) else Scale())
    )


def _with_series(encoding: Encoding, series: Series, graph: Graph) -> Encoding:
    if len(graph.inputs) != 1 or [each.task for each in graph.targets.values()] != ["numbers"]:
        raise SpecError("with data.window, a spec needs one input, and one loss for numbers.")
    [(name, target)], [given] = graph.targets.items(), graph.inputs
    wanted = {
        f"input {given!r}": (graph.shapes[given], (series.window, len(series.variables))),
        f"output {target.node!r}": (target.dims, (series.horizon, series.targets)),
    }
    for what, (dims, (steps, width)) in wanted.items():
        if dims not in ((steps, width), (steps * width,)):
            raise DataError(
                f"the {what} has the shape {list(dims)}, but the table gives {steps} steps of "
                f"{width} columns. Start from `graphnet new forecast`."
            )
    own = series.variables[: series.targets]
    scales = tuple(Scale(mean=r.mean, std=r.std, low=r.low, high=r.high) for r in own)
    scales *= prod(target.dims[-1:]) // series.targets  # A flat output repeats them for each step.
    return encoding.model_copy(update={"series": series, "targets": own, "scales": {name: scales}})
