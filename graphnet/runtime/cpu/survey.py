"""Looks at a product's fixed weights, for values that allow a faster kernel."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from graphnet.codegen.llvm.gemm.arithmetic import LARGEST_PAIR, gains_by_small_pairs
from graphnet.codegen.llvm.gemm.fixed import Matrix, Survey
from graphnet.codegen.llvm.target import Target

_SAMPLE = 4096  # weights that are looked at, to tell a dense matrix without reading it all
_DENSE_SHARE = 0.75  # of nonzero weights, far above any at which the sparse kernel pays


def survey(values: NDArray[Any], matrix: Matrix, target: Target) -> Survey | None:
    """`matrix` says where the weights lie in `values`. None if they need the general kernel."""
    axes = *matrix.stack, *zip(matrix.extents, matrix.strides, strict=True)
    weights = as_strided(values, [n for n, _ in axes], [step * values.itemsize for _, step in axes])
    if weights.dtype == np.int8:
        gains = gains_by_small_pairs(target) and _has_small_pairs(weights)
        return Survey(matrix.size, small_pairs=True) if gains else None
    sample = weights.flat[:: weights.size // _SAMPLE | 1]
    if matrix.stack or np.count_nonzero(sample != 0) > _DENSE_SHARE * sample.size:
        return None  # The sparse kernel takes one matrix.
    return Survey(int(np.count_nonzero(weights != 0)))


def _has_small_pairs(weights: NDArray[np.int8]) -> bool:
    """The pairs lie along K's last axis. Two weights of unlike signs can never be too large."""
    sums = np.add(weights[..., :-1:2, :], weights[..., 1::2, :], dtype=np.int16)
    return bool(max(sums.max(initial=0), -sums.min(initial=0)) <= LARGEST_PAIR)
