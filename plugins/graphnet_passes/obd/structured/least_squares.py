"""Least squares: how the inputs that a layer keeps can stand in for those that it loses."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

import graphnet as gn
from graphnet_passes.statistics import Array, Values, activations_in_pieces

_MOST_INPUTS = 2048  # of one regression; a wider layer gets several, side by side
_MOST_PLACES = 4096  # of an image, at which patches are taken
_PATCHES = 16384  # drawn from all rows together
_PATCHES_AT_ONCE = 2048
_DIRECT_WORK = 10**9  # multiplications, up to which a refit is always solved exactly
_USUAL_ITERATIONS = 30
_LEAST_GAIN = 1e-5  # of an iteration, as a share of what all so far have gained


@dataclass(eq=False)
class Regression:
    """The moments of some inputs of one matrix product, and where its weights lie."""

    weight: str
    cells: Array  # [inputs, outputs], into the flattened weight
    units: Array  # of each input
    adjustable: bool  # whether the weights serve nothing else, and so may change
    offset: str | None  # the array that can take a constant
    offset_cells: Array  # [outputs]
    sign: int

    def __post_init__(self) -> None:
        self._weight = self._squared_weight = 0.0  # of the rows so far
        self._origin = np.zeros(len(self.units))
        self._sum = np.zeros(len(self.units))
        self._products = np.zeros((len(self.units), len(self.units)))

    def add(self, inputs: Array, row_weights: Array) -> None:
        """Measured from the first row, a large mean cancels no digits, and a constant is exact."""
        if not self._weight:
            self._origin = inputs[0].astype(np.float64)
        roots = np.sqrt(row_weights)
        shifted = inputs - self._origin
        shifted *= roots[:, None]
        self._weight += row_weights.sum()
        self._squared_weight += row_weights @ row_weights
        self._sum += roots @ shifted
        self._products += shifted.T @ shifted

    @property
    def mean(self) -> Array:
        return self._origin + self._sum / self._weight

    @property
    def mean_square(self) -> Array:
        variance = self._products.diagonal() / self._weight - (self._sum / self._weight) ** 2
        return np.asarray(variance + self.mean**2)

    @cached_property
    def normalised(self) -> tuple[Array, Array]:
        """Each input's spread, and the correlations, with a ridge that grows as data gets scarce.

        Both are about the mean if an offset can take that, and otherwise about zero.
        """
        shift = self._sum / self._weight
        moments = self._products / self._weight - np.outer(shift, shift)
        if not self.offset:
            moments += np.outer(self.mean, self.mean)
        spread = np.sqrt(moments.diagonal().clip(0))
        divisor = np.where(spread > 0, spread, np.inf)
        correlations = moments / np.outer(divisor, divisor) * self.adjustable
        effective_rows = self._weight**2 / self._squared_weight
        np.fill_diagonal(correlations, 1 + max((len(spread) / effective_rows) ** 2, 1e-7))
        return spread, correlations

    def refit(self, removed: Array, weights: Values, masks: Mapping[str, Array]) -> None:
        """Changes `weights` in place, so that the outputs miss the removed units least."""
        gone = np.isin(self.units, removed)
        if not gone.any():
            return
        spread, correlations = self.normalised
        old = weights[self.weight].take(self.cells).astype(np.float64)
        missed = correlations[:, gone] @ (old[gone] * spread[gone, None])
        present = masks[self.weight].take(self.cells) if self.weight in masks else True
        usable = np.broadcast_to(present, old.shape) & (~gone & (spread > 0))[:, None]
        change = _solve_masked(correlations, missed, usable)
        change /= np.where(spread > 0, spread, 1)[:, None]
        weights[self.weight].put(self.cells, old + change)
        if self.offset:
            constant = self.mean[gone] @ old[gone] - self.mean @ change
            offset = weights[self.offset]
            offset.put(self.offset_cells, offset.take(self.offset_cells) + self.sign * constant)


def measure(model: gn.Model, readers: Sequence[gn.Reader], data: gn.Dataset) -> list[Regression]:
    """The regressions of all readers, from one pass through the data."""
    rng = np.random.default_rng(model.spec.train.seed)
    fixed = {name for name, mask in model.masks.items() if not mask.all()}
    graph = model.layers
    fixed |= {name for name, array in graph.arrays.items() if graph[array.node].frozen}
    feeds = [feed for alike in _pooled(readers) for feed in _feeds(alike, fixed, rng)]
    sources = sorted({source for _, source, _ in feeds})
    weights = np.ones(data.rows) if data.row_weights is None else data.row_weights.astype(float)
    counted = np.flatnonzero(weights)
    if not (sources and counted.size):
        return []
    for rows, piece in activations_in_pieces(model, data, sources, counted):
        # The zero at the end of each row is what padding, at index -1, reads.
        padded = {
            name: np.pad(x.reshape(len(x), -1), [(0, 0), (0, 1)]) for name, x in piece.items()
        }
        for regression, source, patches in feeds:
            for drawn, inputs in _draw(padded[source], patches, counted.size, rng):
                regression.add(inputs, weights[rows[drawn]])
    return list(dict.fromkeys(regression for regression, _, _ in feeds))


def _pooled(readers: Sequence[gn.Reader]) -> list[list[gn.Reader]]:
    """Readers that use the same arrays in the same way, as a recurrent layer's steps do."""
    pools = defaultdict(list)
    for reader in readers:
        layout = reader.cells().tobytes() if reader.uses > 1 else None
        pools[reader.weight, reader.offset, layout].append(reader)
    return list(pools.values())


def _feeds(
    readers: list[gn.Reader], fixed: set[str], rng: np.random.Generator
) -> Iterator[tuple[Regression, str, Array]]:
    """Each regression of a pool, with each source and the patches of it that are its inputs."""
    first, patches = readers[0], [reader.patches() for reader in readers]
    places = [rng.permutation(each.shape[-1])[:_MOST_PLACES] for each in patches]
    offset = first.offset
    if offset and (offset.name in fixed or offset.uses > len(readers)):
        offset = None
    for group, cells in enumerate(first.cells()):
        inputs, outputs = cells.shape
        for part in np.array_split(np.arange(inputs), ceil(inputs / _MOST_INPUTS)):
            regression = Regression(
                weight=first.weight,
                cells=cells[part],
                units=first.units[part],
                adjustable=first.uses == len(readers),
                offset=offset.name if offset else None,
                offset_cells=group * outputs + np.arange(outputs),
                sign=offset.sign if offset else 0,
            )
            for reader, each, chosen in zip(readers, patches, places, strict=True):
                yield regression, reader.source, each[group].T[np.ix_(chosen, part)]


def _draw(
    rows: Array, patches: Array, all_rows: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """These rows' share of the patches, at least as many as there are rows, each with its row."""
    total = len(rows) * len(patches)
    count = min(total, len(rows) * ceil(_PATCHES / all_rows))
    drawn = np.sort(rng.choice(total, count, replace=False))
    for some in np.array_split(drawn, ceil(count / _PATCHES_AT_ONCE)):
        row, place = np.divmod(some, len(patches))
        yield row, rows.take(row[:, None] * rows.shape[1] + patches[place] % rows.shape[1])


def _solve_masked(matrix: Array, right: Array, usable: Array) -> Array:
    """Solves `matrix @ x = right` for each column of x, in the entries that are `usable` there.

    Columns with the same entries share one factorisation. After weight pruning no two are alike,
    and unless few entries are left it is then quicker to iterate on all columns at once.
    """
    alike = defaultdict(list)
    for output, column in enumerate(usable.T):
        alike[column.tobytes()].append(output)
    systems = [(np.flatnonzero(usable[:, each[0]]), np.array(each)) for each in alike.values()]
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
