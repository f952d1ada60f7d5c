"""Least squares: how the inputs that a layer keeps can stand in for those that it loses."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

import graphnet as gn
from graphnet_passes.statistics import Array, Values

_DIRECT_WORK = 10**9  # multiplications, up to which a refit is always solved exactly
_USUAL_ITERATIONS = 30
_LEAST_GAIN = 1e-5  # of an iteration, as a share of what all so far have gained
_ROUNDINGS = 100  # A spread or a ridge of fewer units in the last place would be noise.
_SCARCE_RIDGE, _LARGE_RIDGE = 0.05, 0.01
_SMALL_MATRIX = 128


@dataclass(eq=False)
class Regression:
    """The moments of some inputs of one matrix product, and where its weights lie."""

    factors: gn.KroneckerFactors
    units: Array  # of each input
    adjustable: bool  # whether the weights serve nothing else, and so may change
    offset: str | None  # the array that can take a constant
    sign: int

    def __post_init__(self) -> None:
        self.weight, self.cells = self.factors.array, self.factors.cells
        self.mean = self.factors.mean.astype(np.float64)
        self.mean_square = self.factors.covariance.diagonal() + self.mean**2

    def matrix(self, arrays: Mapping[str, Array]) -> Array:
        """[inputs, outputs], of the array that has the weight's name."""
        return arrays[self.weight].take(self.cells).astype(np.float64)

    def present(self, masks: Mapping[str, Array]) -> Array:
        """[inputs, outputs]: which weights are not masked."""
        has_mask = self.weight in masks
        return masks[self.weight].take(self.cells) if has_mask else np.ones(self.cells.shape, bool)

    @property
    def output_curvature(self) -> Array:
        """The diagonal of S."""
        outputs = self.factors.outputs
        assert outputs is not None
        return outputs.diagonal() if outputs.ndim == 2 else outputs

    @property
    def normalised(self) -> tuple[Array, Array]:
        """Each input's spread, and the correlations, with a ridge that grows as data gets scarce.

        Both are about the mean if an offset can take that, and otherwise about zero. They are not
        kept, since all layers' together would take several times the model's memory.
        """
        noise = _ROUNDINGS * float(np.finfo(self.factors.covariance.dtype).eps)
        moments = self.factors.covariance.astype(np.float64)
        if not self.offset:
            moments += np.outer(self.mean, self.mean)
        spread = np.sqrt(moments.diagonal().clip(0))
        spread[spread < noise * abs(self.mean)] = 0
        scale = self.adjustable / np.where(spread > 0, spread, np.inf)
        moments *= scale
        moments *= scale[:, None]
        scarcity = len(spread) / self.factors.effective_count
        ridge = scarcity**2
        if self.factors.outputs is not None:  # Gradients weigh so unevenly that few inputs count.
            ridge = min(ridge, _SCARCE_RIDGE * scarcity**0.5)
        np.fill_diagonal(moments, 1 + max(ridge, noise * len(spread) ** 0.5, 1e-7))
        return spread, moments

    def refit(self, gone: Array, weights: Values, masks: Mapping[str, Array]) -> None:
        """Zeroes the weights that are `gone`, and changes the rest so that outputs miss them least.

        `gone` is [inputs, outputs], or [inputs, 1]. It works in place.
        """
        if not gone.any():
            return
        spread, correlations = self.normalised
        old = self.matrix(weights)
        lost, rows = old * gone, gone.any(1)
        usable = self.present(masks) & ~gone & (spread > 0)[:, None]
        missed, needed = np.zeros_like(old), usable.any(1)
        missed[needed] = correlations[np.ix_(needed, rows)] @ (lost[rows] * spread[rows, None])
        change = _solve_masked(correlations, missed, usable)
        change /= np.where(spread > 0, spread, 1)[:, None]
        weights[self.weight].put(self.cells, old - lost * self.adjustable + change)
        if self.offset:
            places = self.factors.group * old.shape[1] + np.arange(old.shape[1])
            constant, offset = self.mean @ (lost - change), weights[self.offset]
            offset.put(places, offset.take(places) + self.sign * constant)

    def refit_without(self, removed: Array, weights: Values, masks: Mapping[str, Array]) -> None:
        """As `refit`, for the loss of whole units."""
        self.refit(np.isin(self.units, removed)[:, None], weights, masks)


def measure(
    model: gn.Model,
    units: gn.UnitMap,
    readers: Sequence[gn.Reader],
    data: gn.Dataset,
    by_gradient: bool = False,
) -> list[Regression]:
    """The regressions of `readers`, from one pass through the data."""
    graph = model.layers
    fixed = {name for name, mask in model.masks.items() if not mask.all()}
    fixed |= {name for name, array in graph.arrays.items() if graph[array.node].frozen}
    by_place = {(reader.weight, reader.node): reader for reader in readers}
    # Products that use the same arrays in the same way, as layers that share do, are fitted as one.
    pools = defaultdict(list)
    for each in model.kronecker_factors(data, {reader.weight for reader in readers}, by_gradient):
        if reader := by_place.get((each.array, each.node)):
            corner = each.cells.shape, each.cells[:2, :2].tobytes()
            pools[reader._replace(node=""), corner].append(each)
    return [_regression(units, reader, pool, fixed) for (reader, _), pool in pools.items()]


def _regression(
    units: gn.UnitMap, reader: gn.Reader, pool: list[gn.KroneckerFactors], fixed: Collection[str]
) -> Regression:
    first, along, offset = pool[0], units.along(reader.weight), reader.offset
    places = np.unravel_index(first.cells[:, 0], [len(axis) for axis in along])
    owners = [along[axis][places[axis]] for axis in first.summed_axes]
    if offset and (offset.name in fixed or offset.uses > len(pool)):
        offset = None
    return Regression(
        factors=_pooled(pool),
        units=np.max([np.full(len(first.cells), -1), *owners], axis=0),
        adjustable=reader.uses == len(pool),
        offset=offset.name if offset else None,
        sign=offset.sign if offset else 0,
    )


def _pooled(pool: list[gn.KroneckerFactors]) -> gn.KroneckerFactors:
    if len(pool) == 1:
        return pool[0]
    total = sum(each.weight for each in pool) or 1.0
    mean = np.sum([each.weight / total * each.mean for each in pool], axis=0)
    parts = [
        x.weight / total * (x.covariance + np.outer(x.mean - mean, x.mean - mean)) for x in pool
    ]
    outputs = [each.outputs for each in pool if each.outputs is not None]
    return pool[0]._replace(
        weight=total,
        effective_count=sum(each.effective_count for each in pool),
        mean=mean,
        covariance=np.sum(parts, axis=0),
        outputs=np.sum(outputs, axis=0) if outputs else None,
    )


def inverse_of(correlations: Array) -> Array:
    """By Cholesky's factor. With a large ridge float32 is exact enough, and twice as fast."""
    is_damped = len(correlations) > _SMALL_MATRIX and correlations[0, 0] >= 1 + _LARGE_RIDGE
    factor = _inverse_cholesky(correlations.astype(np.float32) if is_damped else correlations)
    return np.asarray(factor.T @ factor)


def _inverse_cholesky(matrix: Array) -> Array:
    """NumPy cannot invert a triangle as such, so this goes by halves, in matrix products."""
    if len(matrix) <= _SMALL_MATRIX:
        return np.linalg.inv(np.linalg.cholesky(matrix))
    half, inverse = len(matrix) // 2, np.zeros_like(matrix)
    inverse[:half, :half] = first = _inverse_cholesky(matrix[:half, :half])
    corner = matrix[half:, :half] @ first.T
    inverse[half:, half:] = second = _inverse_cholesky(matrix[half:, half:] - corner @ corner.T)
    inverse[half:, :half] = -second @ (corner @ first)
    return inverse


def columns_alike(mask: Array) -> list[tuple[Array, Array]]:
    """For each distinct column: the rows in which it is true, and the columns that equal it."""
    alike = defaultdict(list)
    for output, column in enumerate(np.ascontiguousarray(mask.T)):
        alike[column.tobytes()].append(output)
    return [(np.flatnonzero(mask[:, each[0]]), np.array(each)) for each in alike.values()]


def _solve_masked(matrix: Array, right: Array, usable: Array) -> Array:
    """Solves `matrix @ x = right` for each column of x, in the entries that are `usable` there.

    Columns with the same entries share one factorisation. After weight pruning no two are alike,
    and unless few entries are left it is then quicker to iterate on all columns at once.
    """
    systems = columns_alike(usable)
    direct_work = sum(len(inputs) ** 3 for inputs, _ in systems)
    if direct_work > max(_DIRECT_WORK, _USUAL_ITERATIONS * matrix.size * right.shape[1]):
        return _conjugate_gradients(matrix, right, usable)
    solution = np.zeros_like(right)
    for inputs, outputs in systems:
        block = np.ix_(inputs, outputs)
        solution[block] = np.linalg.solve(matrix[np.ix_(inputs, inputs)], right[block])
    return solution


def _conjugate_gradients(matrix: Array, right: Array, usable: Array) -> Array:
    """Each iteration lowers every column's squared error. They end when that hardly falls."""
    solution, residual = np.zeros_like(right), right * usable
    direction, squares = residual.copy(), np.einsum("io,io->o", residual, residual)
    gained = 0.0
    for _ in matrix:
        product = matrix @ direction * usable
        curvature = np.einsum("io,io->o", direction, product)
        length = squares / np.where(curvature > 0, curvature, np.inf)
        solution += length * direction
        gained += (gain := length @ squares)
        if gain <= _LEAST_GAIN * gained:
            break
        residual -= length * product
        before, squares = squares, np.einsum("io,io->o", residual, residual)
        direction = residual + squares / np.where(before > 0, before, np.inf) * direction
    return solution
