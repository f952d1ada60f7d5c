"""Kernels that lead with a product, and the fixed rules that choose among them."""

from graphnet.backends.llvm.kernel import Setting
from graphnet.backends.llvm.products.dense import Dense, plan_dense
from graphnet.backends.llvm.products.division import line_axes, splits_depth
from graphnet.backends.llvm.products.fixed import FixedSide
from graphnet.backends.llvm.products.sparse import Sparse, plan_sparse
from graphnet.backends.llvm.products.winograd import Winograd, plan_winograd
from graphnet.backends.llvm.products.winograd_gradient import WinogradGradient, plan_gradient
from graphnet.backends.nest import Nest

ProductPlan = Dense | Sparse | Winograd | WinogradGradient

__all__ = [
    "Dense",
    "FixedSide",
    "ProductPlan",
    "Sparse",
    "line_axes",
    "plan_product",
    "splits_depth",
]


def plan_product(
    nest: Nest, setting: Setting, capacity: int, fixed: FixedSide | None, by_depth: bool
) -> ProductPlan:
    """With `by_depth`, each thread sums a part of the depth, into its own copy of the result."""
    return (
        (fixed and plan_sparse(nest, setting, capacity, fixed))
        or (plan_gradient(nest, setting) if by_depth else plan_winograd(nest, setting, capacity))
        or plan_dense(nest, setting, capacity, fixed, by_depth)
    )
