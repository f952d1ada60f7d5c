"""The Kronecker factors of the Gauss-Newton matrix, summed over a data set in compiled code."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphnet.data import Dataset
from graphnet.errors import DataError, SpecError, suggest
from graphnet.moments import Moments
from graphnet.runtime import on_host
from graphnet.state.inference import require_rows, run_chunks
from graphnet.state.model_state import ModelState
from graphnet.state.programs import batch_format_of
from graphnet.transforms.input_moments import WeightUse
from graphnet.transforms.kronecker import blocks, lower_kronecker_factors
from graphnet.transforms.program import Program

_BY_CHUNK = ("weight", "mean")  # The other statistics add up.


class KroneckerFactors(NamedTuple):
    """Of one matrix W that multiplies vectors x: a product, or a group or block of one.

    Changing W by D adds about tr(Dᵀ H D S) / 2 to the mean loss, where S is `outputs`, and H is
    `covariance` plus the outer product of `mean`.
    """

    array: str
    node: str
    group: int
    cells: NDArray[np.intp]  # [terms, outputs]: where W lies in the flattened array
    summed_axes: tuple[int, ...]  # of the array: those along which the terms run
    weight: float  # of all x together
    effective_count: float  # how many x of equal weight would be as good a sample
    mean: NDArray[Any]  # [terms]
    covariance: NDArray[Any]  # [terms, terms]
    outputs: NDArray[Any] | None  # [outputs, outputs]; of over 4,096, the diagonal


def kronecker_factors(
    model: ModelState, data: Dataset, arrays: Collection[str], by_gradient: bool
) -> list[KroneckerFactors]:
    require_rows(data)
    for name in set(arrays) - model.graph.arrays.keys():
        raise SpecError(f"there is no array {name!r}. {suggest(name, model.graph.arrays)}")
    uses, program = lower_kronecker_factors(model.graph, batch_format_of(data), arrays, by_gradient)
    if not uses:
        return []
    found = _summed(model, program, data)
    return [each for number, use in enumerate(uses) for each in _merged(use, number, found)]


def _summed(model: ModelState, program: Program, data: Dataset) -> dict[str, list[NDArray[Any]]]:
    """Each result, summed over the chunks or listed for each."""
    # Not kept with the model's other programs, since its results take much memory.
    compiled = model.programs.compile(program, model.backend.ranks.shares_rows)
    found: defaultdict[str, list[NDArray[Any]]] = defaultdict(list)
    for _, _, executable in run_chunks(model, compiled, data, global_rows=data.rows):
        for name in program.results:
            value = on_host(executable.result(name))
            if name in found and not name.endswith(_BY_CHUNK):
                found[name][0] += value
            else:
                found[name].append(value.copy())
    return found


def _merged(
    use: WeightUse, number: int, found: Mapping[str, list[NDArray[Any]]]
) -> Iterator[KroneckerFactors]:
    weights, means, squared = (
        np.array(found[f"{number}/{name}"]) for name in ("weight", "mean", "squared")
    )
    if not np.isfinite(means).all():
        raise DataError(f"on this data, node {use.node!r} meets values that are not finite.")
    dims, strides, offset = use.layout
    axes = (np.arange(size) * stride for size, stride in zip(dims, strides, strict=True))
    cells = np.broadcast_to(sum(np.ix_(*axes), offset), dims).reshape(prod(use.shape[:2]), -1)
    [outputs] = found.get(f"{number}/outputs", [None])
    for group, own in enumerate(np.split(cells, use.shape[0])):
        total = float(weights[:, group].sum())
        count = total**2 / float(squared[0, group, 0]) if squared[0, group, 0] else 1.0
        for block in blocks(use.shape[1]):
            between = Moments(full=True)  # of the chunks' means
            between.add(means[:, group, block], weights[:, group].ravel())
            mean = between.mean if total else np.zeros_like(means[0, group, block])
            covariance = found[f"{number}/scatter{block.start}"][0][group]
            covariance += between.scatter
            covariance /= total or 1
            place = use.array, use.node, group, own[block], use.summed_axes
            sensitivity = None if outputs is None else outputs[group]
            yield KroneckerFactors(*place, total, count, mean, covariance, sensitivity)
