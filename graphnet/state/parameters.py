"""A model's arrays: weights, masks and the optimizer's state."""

from collections.abc import Mapping
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphnet.errors import DataError, ModelFileError, suggest
from graphnet.graph import Graph, initial_array
from graphnet.ir import Array
from graphnet.runtime import Backend, as_cupy, assign, is_on_gpu, on_host
from graphnet.transforms import Program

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
    """Executables are bound to these arrays, so their values change only in place."""

    def __init__(self, graph: Graph, backend: Backend, weights: Values):
        self._backend = backend
        self._fixed_masks = graph.fixed_masks
        self.weights = {name: backend.allocate(weights[name]) for name in graph.arrays}
        self.masks: dict[str, Array] = {}  # 0 or 1, in the model's float type
        self.slots: dict[str, Array] = {}  # the optimizer's state, made on first use
        self.shelf: Values = {}  # early stopping's second set of weights
        self.version = 0  # grows with each change, so that what was derived from them is renewed
        self.set_masks(graph.fixed_masks)

    def read(self, arrays: Mapping[str, Array]) -> Values:
        return {name: self._backend.to_numpy(array) for name, array in arrays.items()}

    def read_masks(self) -> dict[str, NDArray[np.bool_]]:
        return {name: mask.astype(np.bool_) for name, mask in self.read(self.masks).items()}

    def set_weights(self, given: Mapping[str, ArrayLike]) -> None:
        """Changes nothing unless every value is acceptable. Masked entries stay zero."""
        for name, values in self.checked(given).items():
            assign(self.weights[name], values)
            self._changed(name)

    def set_masks(self, given: Mapping[str, ArrayLike]) -> None:
        masks = self.checked(given)
        for name, mask in masks.items():
            if not ((mask == 0) | (mask == 1)).all():
                raise DataError(f"the mask of {name!r} may hold only 0 and 1, or False and True")
        for name, mask in masks.items():
            kept = mask * self._fixed_masks.get(name, 1)
            if name in self.masks:
                assign(self.masks[name], np.asarray(kept))
            else:
                self.masks[name] = self._backend.allocate(kept)
            self._changed(name)

    def set_slots(self, values: Values) -> None:
        """Only before anything is bound, or along with a change of optimizer."""
        self.slots = {name: self._backend.allocate(value) for name, value in values.items()}

    def swap_with_shelf(self) -> None:
        shelved, self.shelf = self.shelf, self.read(self.weights)
        self.set_weights(shelved)

    def bound_to(self, program: Program, seed: int) -> dict[str, Array]:
        """The arrays that `program` reads and writes, under its names for them."""
        for name, declaration in program.slots.items():
            if name not in self.slots:
                self.slots[name] = self._backend.allocate(initial_array(declaration, seed))
            if self.slots[name].shape != declaration.dims:
                raise ModelFileError(
                    f"the saved {name!r} does not fit the optimizer as it is now; "
                    "save the model with optimizer=False and load that"
                )
        masks = {MASK + name: mask for name, mask in self.masks.items()}
        everything = self.weights | masks | self.slots
        return {name: everything[name] for name in program.arrays}

    def _changed(self, name: str) -> None:
        self.version += 1
        if name in self.masks:
            self.weights[name][self.masks[name] == 0] = 0

    def checked(self, given: Mapping[str, ArrayLike]) -> Values:
        if not isinstance(given, Mapping):
            raise DataError(f"a dict of arrays by name is needed, not a {type(given).__name__}")
        return {name: self._as_values_of(name, values) for name, values in given.items()}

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
        return values
