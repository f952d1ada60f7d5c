"""What each weight is multiplied by, summed over a data set in compiled code."""

from collections.abc import Collection
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from graphnet.data import Dataset
from graphnet.errors import DataError, SpecError, suggest
from graphnet.ir.ragged import Ragged
from graphnet.runtime import Executable, on_host
from graphnet.state.inference import require_rows, run_chunks
from graphnet.state.model_state import ModelState
from graphnet.transforms.input_moments import WeightUse, lower_input_moments, weight_uses

_SAMPLE = 256  # vectors


@dataclass(frozen=True)
class InputMoments:
    """Statistics of the vectors that one product multiplies by an array.

    The vectors are tokens, windows or rows. The product is `vectors[:, g] @ matrices(array)[g]` for
    each group g, and most products have one group.
    """

    use: WeightUse
    count: int  # of vectors
    mean: NDArray[Any]  # [groups, terms]
    gram: NDArray[Any]  # [groups, terms, terms]: the mean of the outer products, not centred
    peak: NDArray[Any]  # the largest magnitude: by channel if `use.input_axis` is set, or else one
    sample: NDArray[Any]  # [some hundreds, groups, terms]

    def matrices(self, array: NDArray[Any]) -> NDArray[Any]:
        """Rearranges values of the array's shape as [groups, terms, outputs]."""
        return self._view(np.ascontiguousarray(array)).reshape(self.use.shape)

    def set_matrices(self, array: NDArray[Any], matrices: NDArray[Any]) -> None:
        """The inverse of `matrices`: writes them into `array`, which must be contiguous."""
        if not array.flags.c_contiguous:
            raise ValueError("the array must be contiguous")
        self._view(array)[...] = matrices.reshape(self.use.layout.dims)

    def _view(self, array: NDArray[Any]) -> NDArray[Any]:
        dims, strides, offset = self.use.layout
        reach = sum((size - 1) * max(step, 0) for size, step in zip(dims, strides, strict=True))
        if offset + reach >= array.size:
            raise ValueError(f"the array is smaller than {self.use.array!r}")
        return as_strided(array.reshape(-1)[offset:], dims, [s * array.itemsize for s in strides])


def input_moments(
    model: ModelState, data: Dataset, arrays: Collection[str] | None
) -> list[InputMoments]:
    require_rows(data)
    data.check_finite()
    for name in set(arrays or ()) - model.graph.arrays.keys():
        raise SpecError(f"there is no array {name!r}. {suggest(name, model.graph.arrays)}")
    uses, _ = weight_uses(model.graph)
    wanted = {n: use for n, use in enumerate(uses) if arrays is None or use.array in arrays}
    if not wanted:
        return []
    # Not kept with the model's other programs, since its results take much memory.
    program = lower_input_moments(model.graph, tuple(wanted))
    totals = {number: _Totals(number) for number in wanted}
    for _, chunk, executable in run_chunks(model, model.programs.compile(program, False), data):
        for each in totals.values():
            each.add(executable, ceil(_SAMPLE * chunk.rows / data.rows))
    return [totals[number].moments(use) for number, use in wanted.items()]


class _Totals:
    """Adds up one product's statistics over the chunks, and keeps a sample of its vectors."""

    def __init__(self, number: int):
        self._number = number
        self._totals: dict[str, NDArray[Any]] = {}
        self._samples: list[NDArray[Any]] = []
        self._random = np.random.default_rng(0)

    def add(self, executable: Executable, wanted: int) -> None:
        for name in "count", "sum", "gram", "peak":
            value = on_host(executable.result(f"{self._number}/{name}"))
            if (total := self._totals.get(name)) is None:
                self._totals[name] = np.array(value, float if name == "count" else None)
            else:
                (np.maximum if name == "peak" else np.add)(total, value, out=total)
        result, shape = executable.result(f"{self._number}/vectors"), self._totals["sum"].shape
        parts = result if isinstance(result, Ragged | list) else [result]
        vectors = np.concatenate([on_host(part).reshape(-1, *shape) for part in parts])
        self._samples.append(vectors[self._random.permutation(len(vectors))[:wanted]])

    def moments(self, use: WeightUse) -> InputMoments:
        count, total, gram, peak = (self._totals[x] for x in ("count", "sum", "gram", "peak"))
        if not (np.isfinite(peak).all() and np.isfinite(gram).all()):
            raise DataError(f"on this data, the input of node {use.node!r} is not finite.")
        gram /= float(count)
        peak = peak.max(keepdims=True) if use.input_axis is None else peak
        sample = np.concatenate(self._samples)
        return InputMoments(use, int(count), total / float(count), gram, peak.reshape(-1), sample)
