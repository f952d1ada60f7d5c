"""The program that measures the two factors of each product's Gauss-Newton matrix.

For a product y = x · W, that matrix is Σ (x xᵀ) ⊗ (g gᵀ) over rows and positions, with g a root of
the loss's Hessian, pulled back to y. It is taken as H ⊗ S, where S is Σ g gᵀ, and H is the mean of
x xᵀ with each x weighted by its √|g|. By |g|², as the sum itself suggests, a classifier's few
doubtful rows would be the whole sample.
"""

from collections.abc import Collection, Iterator
from math import ceil, prod
from string import ascii_lowercase

from graphnet import math
from graphnet.graph import Graph, trace
from graphnet.ir import Tensor, ancestors, apply, attributed_to, constant
from graphnet.transforms.autodiff import backpropagate
from graphnet.transforms.curvature import random_signs, root_columns
from graphnet.transforms.index_checks import with_index_checks
from graphnet.transforms.input_moments import WeightUse, input_vectors, on_grid, use_of
from graphnet.transforms.objective import BatchFormat, loss_terms
from graphnet.transforms.program import Program
from graphnet.transforms.weight_products import WeightProduct, rearranged

MOST_TERMS = 4096  # of a covariance. H is then taken in blocks, and S as its diagonal.


def blocks(terms: int) -> list[slice]:
    """The runs of a product's terms, within each of which H is measured."""
    size = ceil(terms / ceil(terms / MOST_TERMS))
    return [slice(start, min(start + size, terms)) for start in range(0, terms, size)]


def lower_kronecker_factors(
    graph: Graph, batch_format: BatchFormat, arrays: Collection[str], by_gradient: bool
) -> tuple[list[WeightUse], Program]:
    """The products outside loops that read `arrays`, and results named `NUMBER/STATISTIC`.

    Without `by_gradient` there is no reverse pass and no S, and x has the weight of its row.
    """
    traced = trace(graph, training=False)
    terms = [
        term for term in loss_terms(graph, traced, batch_format) if term.loss.task != "penalty"
    ]
    ends = [value for name, value in traced.values.items() if graph.is_output(name)]
    products = {
        y: product
        for y in ancestors(ends)
        if not y.loop and (product := WeightProduct.of(y, "array"))
        if product.leaf.attrs["name"] in arrays
    }
    seeds: dict[Tensor, Tensor] = {}
    for prediction, seed in root_columns(terms if by_gradient else [], random_signs, True):
        seeds[prediction] = seeds[prediction] + seed if prediction in seeds else seed
    gradients = backpropagate(seeds, products)
    row_weights = (
        apply("input", name="row_weights", dims=(), batched=True)
        if batch_format.row_weights
        else None
    )

    results = {}
    for number, (y, product) in enumerate(products.items()):
        with attributed_to(y.origin):
            x = input_vectors(product)
            if by_gradient:
                g = _by_position(gradients.get(y, y * 0), product)
                squares = g * g
                is_wide = g.dims[-1] > MOST_TERMS
                results[f"{number}/outputs"] = _total(squares) if is_wide else _gram(g, g)
                weights = math.sqrt(math.sqrt(on_grid(squares.sum(-1, keepdims=True), product)))
            else:
                ones = constant(1, (*x.dims[:-1], 1)).with_rows()
                weights = ones if row_weights is None else ones * row_weights
            results |= {f"{number}/{name}": value for name, value in _moments(x, weights)}
    uses = [
        use_of(product, y.origin, number) for number, (y, product) in enumerate(products.items())
    ]
    return uses, with_index_checks(Program({}, results, fixes_arrays=True), traced, ends)


def _moments(x: Tensor, weights: Tensor) -> Iterator[tuple[str, Tensor]]:
    """The scatter is about the chunk's own mean, so that a large mean cancels no digits."""
    total = _total(weights)
    mean = _total(x * weights) / math.where(total, total, 1)
    yield from {"weight": total, "squared": _total(weights * weights), "mean": mean}.items()
    centred = (x - mean) * math.sqrt(weights)
    for block in blocks(x.dims[-1]):
        part = centred[..., block]
        yield f"scatter{block.start}", _gram(part, part)


def _by_position(y: Tensor, product: WeightProduct) -> Tensor:
    """[positions..., groups, outputs], from a tensor of the product's shape."""
    parts = product.groups, product.outputs
    y = rearranged(y, product.result_letters, product.positions + "".join(parts))
    return y.with_dims(
        (*product.sizes(product.positions), *(prod(product.sizes(x)) for x in parts))
    )


def _total(x: Tensor) -> Tensor:
    return x.sum(tuple(range(x.ndim - 2)))


def _gram(left: Tensor, right: Tensor) -> Tensor:
    places = ascii_lowercase[3 : len(left.dims) + 1]
    axes = f"{places}ab", f"{places}ac", "abc"
    return apply("contract", left, right, axes=axes, over_rows=False).sum(0)
