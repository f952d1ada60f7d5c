"""Which inputs a model's answers depend on: by gradients, and by shuffling columns."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.data import Dataset, Tokenizer
from graphnet.data.sequences import flat_values
from graphnet.data.texts import MASK, TokenInputs
from graphnet.errors import DataError, SpecError, suggest
from graphnet.ir import Dims, is_named
from graphnet.ir.ragged import Ragged, as_given, joined, mapped
from graphnet.runtime import on_host
from graphnet.state.answers import in_units
from graphnet.state.heads import Head
from graphnet.state.inference import node_result, node_values, require_rows, run_chunks
from graphnet.state.model_state import ModelState
from graphnet.state.parameters import Values
from graphnet.train.evaluation import evaluate
from graphnet.transforms import lower_input_gradients

_MOST_TOKENS = 200


def input_gradients(model: ModelState, data: Dataset, output: object) -> Values:
    """By input: for each row, the gradient of the value that `output` picks."""
    node, entry = _node_and_entry(model, output)
    require_rows(data)
    head = next((head for head in model.heads if head.node == node), None)
    direction = _direction(model, data, node, head, entry)
    compiled = model.programs.get(lower_input_gradients, node)
    fed = replace(data, targets={"direction": direction}, row_weights=None)
    chunks = [
        [node_result(model, chunk, executable, name, "gradient") for name in data.inputs]
        for _, chunk, executable in run_chunks(model, compiled, fed)
    ]
    found = (as_given(joined(parts)) for parts in zip(*chunks, strict=True))
    return dict(zip(data.inputs, found, strict=True))


def importance(
    model: ModelState, data: Dataset, repeats: int, most_rows: int
) -> dict[str | int, float]:
    """By column: the mean rise in loss when its values are shuffled among the rows."""
    for name, count in (("repeats", repeats), ("max_rows", most_rows)):
        if not isinstance(count, Integral) or count < 1:
            raise SpecError(f"{name} must be a whole number, 1 or more, not {count!r}.")
    rng = np.random.default_rng(model.train.seed)
    if data.rows > most_rows:
        data = data.take(np.sort(rng.choice(data.rows, most_rows, replace=False)))
    if (encoding := model.preprocessor.encoding) and encoding.tokenizer:
        return _token_importance(model, data, encoding.tokenizer, repeats, most_rows)
    if data.has_lists:
        raise DataError("columns can be shuffled only among rows of one length, in an array.")
    if data.rows < 2:
        raise DataError("at least two rows are needed to shuffle a column.")
    inputs = {name: np.array(on_host(x)) for name, x in data.inputs.items()}
    data, loss = replace(data, inputs=inputs), evaluate(model, data, ())["loss"]
    # Every column gets the same orders, so that luck favours none of them.
    orders = [rng.permutation(data.rows) for _ in range(repeats)]
    rises = {}
    for column, name, place in _columns(model):
        original, losses = inputs[name][place].copy(), []
        for order in orders:
            inputs[name][place] = original[order]
            losses.append(evaluate(model, data, ())["loss"] - loss)
        inputs[name][place] = original
        rises[column] = float(np.mean(losses))
    return rises


def _token_importance(
    model: ModelState, data: Dataset, tokenizer: Tokenizer, repeats: int, most_rows: int
) -> dict[str | int, float]:
    """For the commonest tokens: the rise in loss when other tokens of the data take their place.

    Each is measured on some of the rows that hold it, and scaled by their share of all rows. The
    tokens divide `most_rows` among them, so together they cost as much as one column of a table.
    """
    rng, name = np.random.default_rng(model.train.seed), TokenInputs(model.graph).ids
    weights = np.ones(data.rows) if data.row_weights is None else data.row_weights
    ids, rows = _flat_tokens(data.inputs[name])
    is_text = ~np.isin(ids, tokenizer.special_ids) & (weights[rows] > 0)
    if MASK in data.inputs:
        is_text &= _flat_tokens(data.inputs[MASK])[0] != 0
    ids, (tokens, holders) = ids[is_text], np.unique([ids[is_text], rows[is_text]], axis=1)
    distinct, counts = np.unique(tokens, return_counts=True)
    commonest = distinct[np.argsort(-counts, kind="stable")[:_MOST_TOKENS]].astype(int).tolist()
    rises: dict[str | int, float] = {}
    for token, word in zip(commonest, tokenizer.spellings(commonest), strict=True):
        own = holders[tokens == token].astype(int)
        chosen = rng.permutation(own)[: max(most_rows // len(commonest), 1)]
        changed = data.take(np.tile(chosen, repeats))  # a copy, so it can be changed in place
        values = flat_values(changed.inputs[name], name)[0]
        values[values == token] = rng.choice(ids, int((values == token).sum()))
        before, after = (evaluate(model, x, ())["loss"] for x in (data.take(chosen), changed))
        rises[word] = float((after - before) * weights[own].sum() / weights.sum())
    return rises


def _flat_tokens(rows: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """The values at all positions, and the number of the row that each is in."""
    if isinstance(rows, Ragged):
        return rows.values, rows.row_numbers
    return on_host(rows).ravel(), np.arange(len(rows)).repeat(rows.shape[1])


def _columns(model: ModelState) -> Iterator[tuple[str | int, str, Any]]:
    """Each column's name, the input that it fills, and its index in that input."""
    shapes = {name: model.graph.shapes[name] for name in model.graph.inputs}
    encoding = model.preprocessor.encoding
    if encoding and (positions := encoding.positions(shapes)):
        for column, (name, span) in positions.items():
            numbers = np.unravel_index(span, shapes[name] or (1,))[: len(shapes[name])]
            yield column, name, (slice(None), *numbers)
        return
    if encoding and encoding.series and not encoding.picks:
        [name], width = shapes, len(encoding.series.names)
        for at, column in enumerate(encoding.series.names):
            yield column, name, (..., slice(at, None, width))
        return
    for name, dims in shapes.items():
        if not dims:
            yield name, name, slice(None)
        for at in range(dims[-1] if dims else 0):
            yield at if len(shapes) == 1 else f"{name}[{at}]", name, (..., at)


def _node_and_entry(model: ModelState, output: object) -> tuple[str, object]:
    """Reads `output` as a node, and a class or index in it or None."""
    names = [node.name for node in model.graph.nodes]
    if isinstance(output, tuple) and len(output) == 2 and isinstance(output[0], str):
        if output[0] not in names:
            raise SpecError(f"there is no node {output[0]!r}. {suggest(output[0], names)}")
        return output[0], output[1]
    labels = [label for head in model.heads if head.classifies for label in model.classes(head)]
    if isinstance(output, str) and output in names and output not in labels:
        return output, None
    if len(model.outputs) > 1:
        raise SpecError(
            f"the model has the outputs {list(model.outputs)}. Pass one's name as `output`, or "
            "a pair of its name and a class or an index."
        )
    return model.outputs[0], output


def _direction(
    model: ModelState, data: Dataset, node: str, head: Head | None, entry: object
) -> Any:
    """For each row, the weight of each of the node's values in the sum that is differentiated."""
    if entry is None and head and head.task == "classes":
        classes = np.arange(head.dims[-1])
        scores = node_values(model, data, (node,))[node]
        return mapped(
            lambda x: 1.0 * (head.class_numbers(on_host(x))[..., None] == classes), scores
        )
    shape = model.graph.shapes[node]
    dims = shape[-1:] if is_named(shape) else shape  # Every position gets the same weights.
    dims = () if is_named(dims) else dims
    direction = np.ones(dims) if entry is None else _one_hot(model, dims, head, entry)
    if head:  # `predict` gives a standardised target in its own units.
        ends = in_units(model, head, np.stack([np.zeros(dims), direction]))
        direction = ends[1] - ends[0]
    if is_named(shape):
        values = node_values(model, data, (node,))[node]
        return mapped(lambda x: np.broadcast_to(direction, x.shape), values)
    return np.broadcast_to(direction, (data.rows, *dims))


def _one_hot(model: ModelState, dims: Dims, head: Head | None, entry: object) -> NDArray[Any]:
    """An array with 1 at the entry of the last axis that a label or an index names, and else 0."""
    width = dims[-1] if dims else 1
    classes = model.classes(head) if head and head.classifies and not head.is_multi_label else []
    if entry in classes and width == 1 and not isinstance(entry, Integral):
        # One score stands for both classes.
        return np.full(dims, 1.0 if classes.index(entry) else -1.0)
    if entry in classes and width > 1:
        entry = classes.index(entry)
    if not (isinstance(entry, Integral) and -width <= int(entry) < width):
        choices = f"one of the classes {classes!r:.200}, or " * (len(classes) > 0)
        raise SpecError(
            f"output must be a node's name, {choices}an index below {width}, not {entry!r}."
        )
    direction = np.zeros((*dims[:-1], width))
    direction[..., int(entry)] = 1
    return direction.reshape(dims)
