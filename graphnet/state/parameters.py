"""A model's weights, running statistics and masks."""

from collections.abc import Mapping
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphnet.errors import DataError, suggest
from graphnet.graph import Graph
from graphnet.ir import Array
from graphnet.runtime import Backend, Prepared, as_cupy, assign, is_on_gpu, on_host
from graphnet.state.lock import ReadWriteLock

Values: TypeAlias = dict[str, NDArray[Any]]

MASK = "mask/"


class ReadOnlyWeights(Values):
    """Refuses assignments, which would look as if they had changed the model."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("model.weights is read-only; use model.set_weights({name: values})")

    __setitem__ = __delitem__ = update = _refuse

    def __reduce__(self) -> tuple[type[Values], tuple[Values]]:
        return dict, (dict(self),)


class Parameters:
    """The arrays that executables are bound to. They change only in place, in `lock.write`."""

    def __init__(self, graph: Graph, backend: Backend, weights: Values):
        self._backend = backend
        self._fixed_masks = graph.fixed_masks
        self.weights = {
            name: backend.allocate(weights[name], np.int8 if array.is_int8 else None)
            for name, array in graph.arrays.items()
        }
        self.masks: dict[str, Array] = {}  # 0 or 1, in the model's float type
        self.masked: frozenset[str] = frozenset()  # the keys of `masks`
        self.prepared = Prepared()  # what is derived from the arrays, such as packed weights
        self.lock = ReadWriteLock(on_write=self.prepared.expire)
        self.set_masks(graph.fixed_masks)

    def bindings(self) -> dict[str, Array]:
        """The arrays themselves, under the names that programs have for them."""
        return self.weights | {MASK + name: mask for name, mask in self.masks.items()}

    def read(self, arrays: Mapping[str, Array]) -> Values:
        """Copies this backend's arrays to NumPy arrays."""
        return {name: self._backend.to_numpy(array) for name, array in arrays.items()}

    def read_weights(self) -> Values:
        return self.read(self.weights)

    def read_masks(self) -> dict[str, NDArray[np.bool_]]:
        return {name: mask.astype(np.bool_) for name, mask in self.read(self.masks).items()}

    def set_weights(self, given: Mapping[str, ArrayLike]) -> None:
        """Overwrites the given arrays, or none if a value is not valid.

        Masked entries stay zero.
        """
        self.lock.write(self._assign_weights, self.checked(given))

    def set_masks(self, given: Mapping[str, ArrayLike]) -> None:
        """Zeroes the weights where a mask is 0. The graph's fixed masks stay in force."""
        masks = self.checked(given)
        for name, mask in masks.items():
            if not ((mask == 0) | (mask == 1)).all():
                raise DataError(f"the mask of {name!r} may hold only 0 and 1, or False and True")
        self.lock.write(self._assign_masks, masks)

    def checked(self, given: Mapping[str, ArrayLike]) -> Values:
        """Converts values to the model's float type. Raises a DataError if one does not fit."""
        if not isinstance(given, Mapping):
            raise DataError(f"a dict of arrays by name is needed, not a {type(given).__name__}")
        return {name: self._as_values_of(name, values) for name, values in given.items()}

    def _assign_weights(self, weights: Values) -> None:
        for name, values in weights.items():
            assign(self.weights[name], values)
            self._zero_pruned(name)

    def _assign_masks(self, masks: Values) -> None:
        for name, mask in masks.items():
            kept = mask * self._fixed_masks.get(name, 1)
            if name in self.masks:
                assign(self.masks[name], np.asarray(kept))
            else:
                self.masks[name] = self._backend.allocate(kept)
            self._zero_pruned(name)
        self.masked = frozenset(self.masks)

    def _zero_pruned(self, name: str) -> None:
        if name in self.masks:
            self.weights[name][self.masks[name] == 0] = 0

    def _as_values_of(self, name: str, given: ArrayLike) -> NDArray[Any]:
        if name not in self.weights:
            raise DataError(f"the model has no array {name!r}. {suggest(str(name), self.weights)}")
        if is_on_gpu(given):
            given = on_host(as_cupy(given))
        try:
            with np.errstate(over="raise"):
                values = np.asarray(given).astype(self._backend.dtype, casting="same_kind")
        except (TypeError, ValueError, FloatingPointError) as error:
            raise DataError(f"{name!r} needs numbers of {self._backend.dtype}: {error}") from None
        if values.shape != (shape := self.weights[name].shape):
            raise DataError(f"{name!r} has shape {list(shape)}, not {list(values.shape)}")
        if np.isnan(values).any():
            raise DataError(f"the values for {name!r} hold NaN")
        is_int8 = self.weights[name].dtype == np.int8
        if is_int8 and (values != np.rint(values).clip(-128, 127)).any():
            raise DataError(
                f"{name!r} is stored in int8, so it takes whole numbers from -128 to 127"
            )
        return values
