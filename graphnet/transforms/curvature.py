"""The diagonal of the Gauss-Newton matrix Jᵀ·H·J, as a program.

With H = R·Rᵀ for a row's loss, the diagonal is the sum of (Jᵀ·r)² over rows and over the columns
r of R. Each Jᵀ·r is an ordinary reverse pass that keeps the rows' gradients apart.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import cast

from graphnet import math
from graphnet.errors import PluginError
from graphnet.graph import Graph, Trace, trace
from graphnet.ir import Dims, Kind, Tensor, apply, attributed_to, constant, is_named
from graphnet.ir.sizes import typical
from graphnet.plugin import Loss, blamed_on, lookup
from graphnet.transforms.autodiff import backpropagate, dependents
from graphnet.transforms.index_checks import with_index_checks
from graphnet.transforms.objective import LOSS, BatchFormat, LossTerm, loss_terms
from graphnet.transforms.program import Program

_COLUMNS_PER_SWEEP = 16  # Each column takes a reverse pass, so this bounds the size of the program.


def lower_curvature(graph: Graph, batch_format: BatchFormat) -> Program:
    """The exact diagonal. Each of the program's `sweeps` covers some of the columns of R."""

    def unit_vectors(term: LossTerm, _: int) -> Iterable[Tensor]:
        first = apply("runtime", name="step", dtype="int64") * _COLUMNS_PER_SWEEP
        position = _row_major_positions(term.prediction.dims)
        for column in range(min(typical(term.prediction.row_size), _COLUMNS_PER_SWEEP)):
            yield math.equal(position, first + column).astype(float)

    terms, program = _program(graph, batch_format, unit_vectors)
    return replace(program, sweeps=(_most_columns(terms) - 1) // _COLUMNS_PER_SWEEP + 1)


def _row_major_positions(dims: Dims) -> Tensor:
    """Numbers a row's elements. Unlike one `iota`, it skips the padding of an inner named axis."""
    positions = constant(0, (), "int32")
    for size in dims:
        positions = positions.with_dims((*positions.dims, 1)) * size + math.arange(size, "int32")
    return positions


def _most_columns(terms: list[LossTerm]) -> int:
    """The number of columns of the widest R. With named sizes it is an upper bound.

    Columns beyond the last are 0, so they add nothing.
    """
    sizes = [term.prediction.row_size for term in terms]
    return sum(set(sizes)) if is_named(sizes) else max(sizes, default=1)


def lower_sampled_curvature(graph: Graph, batch_format: BatchFormat) -> Program:
    """An estimate of the diagonal, as in `sampled_curvature`."""
    return _program(graph, batch_format, random_signs)[1]


def _program(
    graph: Graph, batch_format: BatchFormat, vectors: Callable[[LossTerm, int], Iterable[Tensor]]
) -> tuple[list[LossTerm], Program]:
    traced = trace(graph, training=False)
    terms, diagonal = _diagonal(graph, traced, batch_format, vectors, in_chunks=True)
    results = {f"curvature/{name}": value for name, value in diagonal.items()}
    program = Program({}, results, fixes_arrays=True)
    return terms, with_index_checks(program, traced, [term.values for term in terms])


def sampled_curvature(graph: Graph, batch_format: BatchFormat) -> dict[str, Tensor]:
    """An unbiased estimate from one reverse pass, which sums the columns with random signs."""
    return _diagonal(
        graph, trace(graph, training=False), batch_format, random_signs, in_chunks=False
    )[1]


def random_signs(term: LossTerm, number: int) -> list[Tensor]:
    draw = apply("uniform", dims=term.prediction.dims, stream=number, batched=True)
    return [math.where(draw < 0.5, -1, 1)]


def root_columns(
    terms: list[LossTerm], vectors: Callable[[LossTerm, int], Iterable[Tensor]], in_chunks: bool
) -> list[tuple[Tensor, Tensor]]:
    """The seeds of the reverse passes, one for each loss and each of its `vectors`.

    Each is a pair of the loss's prediction and R · vector, scaled for the mean loss.
    """
    columns = []
    for number, term in enumerate(terms):
        with attributed_to(LOSS):
            count = term.count_in_data_set if in_chunks else term.values.count()
            scale = math.sqrt(term.weight / count)
            root = _hessian_root(term)
            for vector in vectors(term, number):
                seed = root(math.broadcast_to(vector, term.prediction.shape)) * scale
                columns.append((term.prediction, seed))
    return columns


def _diagonal(
    graph: Graph,
    traced: Trace,
    batch_format: BatchFormat,
    vectors: Callable[[LossTerm, int], Iterable[Tensor]],
    in_chunks: bool,
) -> tuple[list[LossTerm], dict[str, Tensor]]:
    """With `in_chunks`, the batch is part of a data set, and gives its share of that set's mean."""
    weights = {value: name for name, value in traced.arrays.items() if graph.arrays[name].trainable}
    # A penalty is linear in its node, so it adds nothing to the Gauss-Newton matrix.
    terms = [
        term for term in loss_terms(graph, traced, batch_format) if term.loss.task != "penalty"
    ]
    columns = defaultdict(list)
    for prediction, seed in root_columns(terms, vectors, in_chunks):
        with attributed_to(LOSS):
            found = backpropagate({prediction: seed}, weights, per_row=True)
        for weight in weights.keys() & found.keys():
            columns[weights[weight]].append(found[weight])

    diagonal = {}
    for name, array in graph.arrays.items():
        if array.trainable:
            with attributed_to(array.node):
                found_any = name in columns
                diagonal[name] = _squares(columns[name]) if found_any else constant(0, array.dims)
    return terms, diagonal


def _hessian_root(term: LossTerm) -> Callable[[Tensor], Tensor]:
    """Returns the function that multiplies a vector by the loss's R."""

    def times(vector: Tensor) -> Tensor:
        with blamed_on(f"loss {term.loss.registered_as!r}"):
            stated = term.loss.hessian_root(term.prediction, term.target, vector)
        if stated is not None:
            return stated
        if _is_elementwise(term):
            return _elementwise_root(term) * vector
        if term.loss.task == "classes":
            # Such a loss, as the focal loss, need not be convex. Fisher's information stands in.
            cross_entropy = lookup(Loss, "cross_entropy")()
            return cast(Tensor, cross_entropy.hessian_root(term.prediction, term.target, vector))
        name = term.loss.registered_as
        raise PluginError(f"loss {name!r} is not elementwise, so it must define hessian_root")

    return times


def _is_elementwise(term: LossTerm) -> bool:
    between = dependents([term.values], [term.prediction])
    return all(each.kind is Kind.ELEMENTWISE for each in between if each is not term.prediction)


def _elementwise_root(term: LossTerm) -> Tensor:
    """The square root of the loss's second derivative.

    A piecewise linear loss has none, so it uses that of the squared error.
    """
    prediction, derivative = term.prediction, term.values
    for _ in range(2):
        found = backpropagate({derivative: math.broadcast_to(1, derivative.shape)}, [prediction])
        if prediction not in found:
            return math.sqrt(2)
        derivative = found[prediction]
    return math.sqrt(math.maximum(derivative, 0))


def _squares(gradients: list[Tensor]) -> Tensor:
    """The sum of the squares of per-row gradients, over the list and over the rows."""
    first = gradients[0]
    if all(g.op == first.op and g.attrs == first.attrs for g in gradients):
        sides = list(zip(*(g.operands for g in gradients), strict=True))
        if first.op in ("reshape", "transpose") and len({x.dims for x in sides[0]}) == 1:
            return apply(first.op, _squares(list(sides[0])), **first.attrs)
        # In a dense layer each gradient is an outer product x ⊗ δ, so the sum is (x²)ᵀ · Σδ².
        if _is_outer_product(first) and any(len(set(side)) == 1 for side in sides):
            left, right = (_sum_of_squares(side) for side in _once_if_shared(sides))
            return apply("contract", left, right, **first.attrs).sum(0)
    return sum(((g * g).sum(0) for g in gradients), constant(0))


def _is_outer_product(tensor: Tensor) -> bool:
    if tensor.kind is not Kind.PRODUCT:
        return False
    left, right, result = tensor.attrs["axes"]
    return set(left + right) == set(result)


def _once_if_shared(sides: list[tuple[Tensor, ...]]) -> list[tuple[Tensor, ...]]:
    """Keeps only one copy of the factor that all the outer products share."""
    left, right = sides
    return [left[:1], right] if len(set(left)) == 1 else [left, right[:1]]


def _sum_of_squares(tensors: Iterable[Tensor]) -> Tensor:
    return sum((x * x for x in tensors), constant(0))
