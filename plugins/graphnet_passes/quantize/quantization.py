"""The `quantize` pass, and `graphnet quantize`."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from math import ceil
from typing import Any, Literal

import numpy as np
from pydantic import Field

import graphnet as gn
from graphnet_passes.progress import with_progress
from graphnet_passes.quantize.layers import Int8Array, quantize_readers, stored_only, summed_axes
from graphnet_passes.statistics import Array, Values

_FEWEST_WEIGHTS = 256  # Beside larger arrays, a smaller one saves too little for its error.
_LEAST_TABLE_SHARE = 0.002  # of all weights. A smaller table saves too little for its error.
_SPARSE_SHARE = 0.1  # With fewer weights left, the sparse float kernel is faster than int8.
_MOST_TERMS = 16384  # The covariance of more would take gigabytes.
_FLOPS_TO_CALIBRATE = 2**39
_ROWS_AT_ONCE = 16
_FEWEST_ROWS, _MOST_ROWS, _ROWS_TO_CHECK = 64, 4096, 1024


@gn.register("quantize")
class Quantize(gn.Pass):
    """Stores weights in int8, and has `predict` multiply in int8. It needs no labels."""

    needs_targets = False
    outcome = "quantized"

    rows: gn.Count | None = Field(
        None,
        description="The most rows to calibrate on; default: 64 to 4,096, by the model's size.",
    )
    max_layer_error: float = Field(
        0.1, gt=0, description="A layer whose result would change by a larger share stays float."
    )
    max_error: float = Field(
        0.2, gt=0, description="Layers go back to float until the outputs change by less than this."
    )
    ranges: Literal["static", "dynamic"] = Field(
        "static", description="Whether each convolution measures its input's range for every row."
    )

    def edit_model(self, model: gn.Model, data: gn.Examples) -> gn.Model:
        train = data.require()
        affordable = _FLOPS_TO_CALIBRATE // max(model.costs.flops, 1)
        count = self.rows or min(max(affordable, _FEWEST_ROWS), _MOST_ROWS)
        order = np.random.default_rng(0).permutation(train.rows)
        calibration = train.take(order[:count])
        # Rows from the other end, which calibration has not seen if there are enough.
        check = train.take(order[-min(ceil(count / 2), _ROWS_TO_CHECK) :])

        arrays = {array.name: array for array in self._rounded(model, calibration, data)}
        if not arrays:
            raise gn.SpecError(
                "there is nothing to quantize: no product or look-up reads a weight."
            )
        _add_output_ranges(model, arrays.values(), check)
        chosen = sorted(arrays.values(), key=lambda array: array.error)
        chosen = [array for array in chosen if array.error <= self.max_layer_error]
        expected, dropped = _outputs(model, check), 1
        while True:
            result = _with_int8(model, chosen)
            found = _outputs(result, check)
            if (error := _change(expected, found)) <= self.max_error or not chosen:
                break
            chosen, dropped = chosen[:-dropped], 2 * dropped

        kept = {array.name for array in chosen}
        summary: dict[str, Any] = {
            "int8 arrays": len(kept),
            "float arrays": len(arrays) - len(kept),
        }
        summary |= {"calibration rows": calibration.rows, "output error": error}
        summary |= _agreement(model, expected, found) | _metrics(model, result, data, check)
        summary |= {"bytes before": model.costs.bytes, "bytes after": result.costs.bytes}
        rows = [_row(array, array.name in kept) for array in arrays.values()]
        result.report = gn.Report(title="Quantized to int8", summary=summary, rows=rows)
        return result

    def _rounded(self, model: gn.Model, rows: gn.Dataset, data: gn.Examples) -> Iterator[Int8Array]:
        graph, weights = model.layers, model.weights
        nodes = {node.name for node in graph.select(self.nodes)}
        wanted = {
            name: np.asarray(weights[name], np.float32)
            for name, array in graph.arrays.items()
            if array.node in nodes and len(array.dims) > 1
        }
        read = {*model.tables, *(use.array for use in model.weight_uses)}
        largest = max((wanted[name].size for name in read & wanted.keys()), default=0)
        fewest = min(_FEWEST_WEIGHTS, largest // 4)
        wanted = {name: weight for name, weight in wanted.items() if weight.size >= fewest}
        for name, weight in wanted.items():
            if not np.isfinite(weight).all():
                raise gn.DataError(f"{name!r} holds values that are not finite.")
        uses: defaultdict[str, list[gn.InputMoments]] = defaultdict(list)
        sizes = [use for use in model.weight_uses if use.array in wanted]
        too_long = {x.array: x.summed_axes for x in sizes if x.shape[1] > _MOST_TERMS}
        for moments in model.input_moments(rows, wanted.keys() - too_long.keys()):
            uses[moments.use.array].append(moments)

        least = _LEAST_TABLE_SHARE * sum(weight.size for weight in wanted.values())
        for name in model.tables:
            if name in wanted and name not in {*uses, *too_long} and wanted[name].size >= least:
                yield stored_only(name, wanted[name], tuple(range(1, wanted[name].ndim)))
        for name, axes in too_long.items():
            yield stored_only(name, wanted[name], axes)
        by_input: defaultdict[frozenset[int], dict[str, Any]] = defaultdict(dict)
        for name, own in uses.items():
            if np.count_nonzero(wanted[name]) < _SPARSE_SHARE * wanted[name].size:
                yield stored_only(name, wanted[name], summed_axes(own))
            else:
                by_input[frozenset(each.use.input for each in own)][name] = own
        for readers in with_progress(list(by_input.values()), "quantize", data):
            yield from quantize_readers(readers, wanted, self.ranges == "static")


@gn.register("quantize")
class QuantizeCommand(gn.Command):
    """Turn a model into one that predicts in int8, and save it. DATA needs no labels."""

    applies = "quantize"


def _with_int8(model: gn.Model, arrays: Collection[Int8Array]) -> gn.Model:
    graph = model.layers
    values: Values = {}
    forms: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    owners: dict[int, str] = {}  # of each range
    for array in arrays:
        node, _, name = array.name.rpartition(".")
        forms[node][name] = form = dict(array.form)
        values |= {array.name: array.levels, f"{array.name}:scale": array.scale}
        if array.input_range is not None:
            if (owner := owners.setdefault(id(array.input_range), array.name)) == array.name:
                values[f"{array.name}:input_range"] = array.input_range
            else:
                form["range_of"] = owner
    for node, form in forms.items():
        graph.update(node, int8=form)
    return model.rebuild(graph, values)


def _add_output_ranges(model: gn.Model, arrays: Collection[Int8Array], rows: gn.Dataset) -> None:
    """ONNX runtimes have int8 convolutions only with int8 results, so the export needs these."""
    graph = model.layers
    convolutions = {use.array: use.node for use in model.weight_uses if use.is_convolution}
    if not (nodes := list(dict.fromkeys(convolutions.values()))):
        return
    ranges = dict.fromkeys(nodes, (0.0, 0.0))
    for start in range(0, rows.rows, _ROWS_AT_ONCE):
        piece = model.activations(rows.take(slice(start, start + _ROWS_AT_ONCE)), nodes, True)
        for node, (low, high) in ranges.items():
            values = _flat(piece[node])
            ranges[node] = min(low, float(values.min())), max(high, float(values.max()))
    for array in arrays:
        if array.name in convolutions and array.input_range is not None:
            node = convolutions[array.name]
            low, high = _passed_by(graph[node].activation)
            array.form["output_range"] = max(low, ranges[node][0]), min(high, ranges[node][1])


def _passed_by(activation: str | dict[str, Any] | None) -> tuple[float, float]:
    """For an activation that only clamps: the values that it leaves, and 0."""
    if isinstance(activation, dict) and activation["op"] == "clamp":
        low, high = activation.get("min"), activation.get("max")
        return -np.inf if low is None else min(low, 0), np.inf if high is None else max(high, 0)
    return 0.0 if activation == "relu" else -np.inf, np.inf


def _outputs(model: gn.Model, rows: gn.Dataset) -> Values:
    """Those of the outputs and of the heads, whose rows or positions lie end to end."""
    nodes = dict.fromkeys([*model.layers.outputs, *(head.node for head in model.heads)])
    return {node: _flat(values) for node, values in model.activations(rows, nodes).items()}


def _flat(values: Array | list[Array]) -> Array:
    return np.concatenate(values) if isinstance(values, list) else values


def _change(expected: Values, found: Values) -> float:
    """The norm of the change over that of the values, for the output where it is largest."""
    norms = ((np.linalg.norm(found[node] - x), np.linalg.norm(x)) for node, x in expected.items())
    return float(np.max([float(change) / max(float(size), 1e-30) for change, size in norms]))


def _agreement(model: gn.Model, expected: Values, found: Values) -> dict[str, float]:
    same = [
        np.mean(expected[head.node].argmax(-1) == found[head.node].argmax(-1))
        for head in model.heads
        if head.task == "classes"
    ]
    return {"same class": float(np.mean(same))} if same else {}


def _metrics(
    model: gn.Model, result: gn.Model, data: gn.Examples, check: gn.Dataset
) -> dict[str, Mapping[str, float]]:
    rows = data.validation or check
    if not (rows.targets and model.layers.losses):
        return {}
    names = ["accuracy", "rmse"]
    return {
        "before": model.evaluate(rows, metrics=names),
        "after": result.evaluate(rows, metrics=names),
    }


def _row(array: Int8Array, is_kept: bool) -> dict[str, object]:
    products = "int8" if is_kept and array.input_range is not None else "float"
    stored = "int8" if is_kept else "float"
    shape = list(array.levels.shape)
    return {
        "array": array.name,
        "shape": shape,
        "stored": stored,
        "products": products,
        "error": array.error,
    }
