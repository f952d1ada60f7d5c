"""The program that gathers statistics of the activations that each weight is multiplied by."""

from math import ceil, prod
from string import ascii_lowercase
from typing import NamedTuple

from graphnet.graph import Graph
from graphnet.ir import Layout, Tensor, apply, attributed_to, constant, is_named
from graphnet.transforms.lowering import lower_prediction
from graphnet.transforms.program import FAULT, Program
from graphnet.transforms.weight_products import (
    WeightProduct,
    behind_views,
    rearranged,
    with_weights_apart,
)

# Windows are sampled at no more than this many places along each axis of an image.
_MOST_PLACES = 8


class WeightUse(NamedTuple):
    """One product that reads an array, seen as a stack of matrices [groups, terms, outputs]."""

    array: str
    node: str
    shape: tuple[int, int, int]
    layout: Layout  # where the axes of the groups, terms and outputs lie in the array
    summed_axes: tuple[int, ...]  # the array's axes that the product sums over
    input_axis: int | None  # the array's axis that runs along the input's channels
    input: int  # a number that products share if they read the same values
    is_convolution: bool


def weight_uses(graph: Graph) -> tuple[list[WeightUse], list[str]]:
    """The products in `predict` that read an array, and the names of its look-up tables."""
    tensors = with_weights_apart(lower_prediction(graph)).tensors
    tables = (behind_views(x.operands[0])[0] for x in tensors if x.op == "take")
    names = dict.fromkeys(x.attrs["name"] for x in tables if x.op == "array")
    inputs: dict[Tensor, int] = {}
    uses = [
        use_of(product, node, inputs.setdefault(product.source[0], len(inputs)))
        for node, product in _products(tensors)
    ]
    return uses, list(names)


def lower_input_moments(graph: Graph, numbers: tuple[int, ...]) -> Program:
    """Measures the `weight_uses` with these `numbers`. Results are named `NUMBER/STATISTIC`."""
    prediction = with_weights_apart(lower_prediction(graph))
    loops = {x.attrs["of"]: x for x in prediction.tensors if x.op == "loop"}
    products = _products(prediction.tensors)
    results: dict[str, Tensor] = {}

    def all_iterations(x: Tensor) -> Tensor:
        return apply("stack", x, loops[x.loop], of=x.loop) if x.loop else x

    for number in numbers:
        node, product = products[number]
        with attributed_to(node):
            vectors = all_iterations(input_vectors(product))
            source = all_iterations(product.source[0])
            places = ascii_lowercase[3 : len(vectors.dims) + 1]
            axes = f"{places}ab", f"{places}ac", "abc"
            statistics = {
                "vectors": vectors,
                "gram": apply("contract", vectors, vectors, axes=axes, over_rows=False).sum(0),
                "sum": vectors.sum(tuple(range(vectors.ndim - 2))),
                "count": constant(1, vectors.dims[:-2]).with_rows().sum(),
                "peak": abs(source).max(tuple(range(source.ndim - bool(product.channel)))),
            }
        results |= {f"{number}/{name}": value for name, value in statistics.items()}
    checks = {name: x for name, x in prediction.forward.items() if name.startswith(FAULT)}
    return Program(results | checks, guard=prediction.guard, fixes_arrays=True)


def _products(tensors: list[Tensor]) -> list[tuple[str, WeightProduct]]:
    return [(x.origin, found) for x in tensors if (found := WeightProduct.of(x, "array"))]


def input_vectors(product: WeightProduct) -> Tensor:
    """A product's activations as [positions..., groups, terms], sampled by `on_grid`."""
    positions, groups, terms = product.positions, product.groups, product.terms
    x = on_grid(rearranged(product.x, product.x_letters, positions + groups + terms), product)
    return x.with_dims((*x.dims[: len(positions)], prod(product.sizes(groups)), product.term_count))


def on_grid(x: Tensor, product: WeightProduct) -> Tensor:
    """Samples `x` on a coarse grid of an image's positions, since neighbouring windows overlap.

    The first axes of `x` are the product's positions. Unless those are an image's, it keeps them
    all.
    """
    if not product.source[1] or len(product.positions) < 2 or is_named(x.dims):
        return x
    steps = [ceil(size / _MOST_PLACES) for size in product.sizes(product.positions)]
    return x[:, *(slice(step // 2, None, step) for step in steps)]


def use_of(product: WeightProduct, node: str, source: int) -> WeightUse:
    """Describes how a product reads its array. `source` numbers the product's input."""
    dims, parts = product.leaf.dims, (product.groups, product.terms, product.outputs)
    layout, strides = product.layout_of(dims), product.strides_of(dims)
    assert layout is not None and strides is not None
    letters = "".join(parts)
    array_axes = list(enumerate(zip(dims, Layout.dense(dims).strides, strict=True)))
    spans = {c: (abs(stride), *product.sizes(c)) for c, stride in strides.items()}
    # An axis of the array is summed if its range of strides overlaps that of a summed letter.
    summed = tuple(
        axis
        for axis, (size, step) in array_axes
        if any(c in product.terms and s < size * step < s * n * size for c, (s, n) in spans.items())
    )
    along = strides.get(product.channel or ""), *product.sizes(product.channel or "")
    groups, terms, outputs = (prod(product.sizes(part)) for part in parts)
    return WeightUse(
        product.leaf.attrs["name"],
        node,
        (groups, terms, outputs),
        Layout(product.sizes(letters), tuple(strides.get(c, 0) for c in letters), layout.offset),
        summed,
        next((axis for axis, (size, step) in array_axes if (step, size) == along), None),
        source,
        bool(product.source[1]),
    )
