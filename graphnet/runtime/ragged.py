"""Packs or pads a batch whose rows differ in length, and takes the padding off its results."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.ir import Array, Dims, Tensor, is_named
from graphnet.ir.ragged import LENGTHS, POSITIONS, ROW_NUMBERS, STARTS, Ragged
from graphnet.ir.sizes import value_of
from graphnet.runtime.gpu import on_host
from graphnet.schedule import Schedule
from graphnet.schedule.plan import FIRST_TOKEN


class RaggedBatch:
    """The layout of such a batch. `given` has the `LENGTHS` of its rows for each named size."""

    def __init__(self, schedule: Schedule, given: Mapping[str, Any]):
        self._schedule, capacities = schedule, schedule.binding.capacities
        self._lengths = {name: given[LENGTHS + name].copy() for name, _ in capacities}
        for name, capacity in capacities:
            lengths = self._lengths[name]
            if lengths.min(initial=1) < 1 or lengths.max(initial=1) > capacity:
                raise ValueError(f"each row's {name} must be from 1 to {capacity}")
        self._sizes = dict(schedule.binding.exact) | self._lengths

    @property
    def counts(self) -> dict[str, int]:
        """The number of tokens for each named size, and of iterations for each loop."""
        tokens = {name: int(lengths.sum()) for name, lengths in self._lengths.items()}
        loops = self._schedule.counts.items()
        return tokens | {name: int(x.evaluate(self._sizes).max(initial=0)) for name, x in loops}

    def has_same_lengths(self, given: Mapping[str, Any]) -> bool:
        """Whether another batch has this one's lengths, and so can reuse its indices."""
        return all(
            given[LENGTHS + name].tolist() == x.tolist() for name, x in self._lengths.items()
        )

    def inputs(self, given: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Array]:
        """The values for these input tensors, including those that index the packed tokens."""
        indices = self._indices
        return {
            name: indices[name] if name in indices else _laid_out(given[name], tensor)
            for name, tensor in tensors.items()
        }

    @cached_property
    def _indices(self) -> dict[str, Array]:
        indices = {}
        for name, lengths in self._lengths.items() if self._schedule.binding.packs else ():
            rows = Ragged(lengths, lengths)
            indices[STARTS + name] = rows.edges[:-1]
            indices |= {ROW_NUMBERS + name: rows.row_numbers, POSITIONS + name: rows.positions}
        return indices

    def in_steps(
        self, given: Mapping[str, Any], tensors: Mapping[str, Tensor], rows: NDArray[np.int64]
    ) -> tuple[dict[str, Array], dict[str, NDArray[np.int64]]]:
        """The packed inputs for consecutive steps of `rows` rows each, and each step's counts."""
        inputs, firsts, counts = self.inputs(given, tensors), np.cumsum(rows) - rows, {}
        for name, size in self._schedule.counts.items():
            counts[name] = np.maximum.reduceat(size.evaluate(self._sizes), firsts)
        for name, lengths in self._lengths.items():
            tokens = counts[name] = np.add.reduceat(lengths, firsts)
            first_tokens = counts[FIRST_TOKEN + name] = np.cumsum(tokens) - tokens
            # Each step numbers its rows and its tokens from 0.
            for key, first, times in (STARTS, first_tokens, rows), (ROW_NUMBERS, firsts, tokens):
                if key + name in inputs:
                    inputs[key + name] = inputs[key + name] - np.repeat(first, times)
        return inputs, counts

    def result(self, name: str, values: Array) -> Ragged | list[NDArray[Any]]:
        """A result without its padding. It is a list if a row's later axes differ in size too."""
        dims, tensor = self._schedule.named_results[name], self._schedule.results[name]
        values = on_host(values)
        sizes = [value_of(size, self._sizes) for size in dims]
        if tensor.lead != "rows":
            return Ragged(values, sizes[0])
        if not is_named(dims[1:]):
            return Ragged.cut_from(values, sizes[0])
        shapes = zip(*np.broadcast_arrays(*sizes), strict=True)
        return [row[_corner(shape)] for row, shape in zip(values, shapes, strict=True)]


def _laid_out(given: Array | Ragged, tensor: Tensor) -> Array:
    """Packs or pads the given rows, as the input `tensor` takes them."""
    if tensor.lead != "rows":
        return given.values if isinstance(given, Ragged) else given.reshape(-1, *tensor.dims)
    if not isinstance(given, Ragged) and given.shape[1:] == tensor.dims:
        return given
    padded = np.zeros((len(given), *tensor.dims), given.dtype)
    if isinstance(given, Ragged):
        padded[given.row_numbers, given.positions] = given.values
    else:
        padded[_corner(given.shape)] = on_host(given)
    return padded


def _corner(shape: Dims) -> tuple[slice, ...]:
    return tuple(slice(size) for size in shape)
