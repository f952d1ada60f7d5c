"""Kernels that start with a product C[M, N] = A[M, K] · B[K, N], and the rules that choose one.

The words are those of BLIS and GotoBLAS. A *strip* is mr rows of A, and a *panel* is nr columns of
B. The *microkernel* multiplies them into a *tile* of C, which stays in registers. To *pack* is to
copy a strip or a panel into the order in which it is read. B is packed in *blocks* of kc terms by
nc columns, which stay in cache.
"""

from graphnet.codegen.llvm.gemm.blocking import plan_dense
from graphnet.codegen.llvm.gemm.dense import Dense
from graphnet.codegen.llvm.gemm.depthwise import Depthwise, plan_depthwise
from graphnet.codegen.llvm.gemm.division import m_axes, splits_k
from graphnet.codegen.llvm.gemm.fixed import FixedSide
from graphnet.codegen.llvm.gemm.narrow import plan_narrow
from graphnet.codegen.llvm.gemm.sparse import Sparse, plan_sparse
from graphnet.codegen.llvm.gemm.winograd import Winograd, plan_winograd
from graphnet.codegen.llvm.gemm.winograd_gradient import WinogradGradient, plan_gradient
from graphnet.codegen.llvm.kernel import Setting
from graphnet.schedule.nest import Nest

ProductPlan = Dense | Depthwise | Sparse | Winograd | WinogradGradient

__all__ = [
    "Dense",
    "FixedSide",
    "ProductPlan",
    "Sparse",
    "Winograd",
    "m_axes",
    "plan_product",
    "splits_k",
]


def plan_product(
    nest: Nest, setting: Setting, capacity: int, fixed: FixedSide | None, split_k: bool
) -> ProductPlan:
    """With `split_k`, each thread sums a part of K, into its own copy of the result."""
    may_be_sparse = fixed and not fixed.matrix.stack and nest.sides[1].dtype != "int8"
    return (
        plan_depthwise(nest, setting, capacity)
        or (plan_sparse(nest, setting, capacity, fixed) if fixed and may_be_sparse else None)
        or (
            plan_gradient(nest, setting, capacity)
            if split_k
            else plan_winograd(nest, setting, capacity, fixed)
        )
        or plan_narrow(nest, setting, capacity, fixed, split_k)
        or plan_dense(nest, setting, capacity, fixed, split_k)
    )
