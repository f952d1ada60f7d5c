"""Ops that are written as array functions, for what the primitives cannot express."""

from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np

from graphnet.ir import Array, Dims, Tensor, apply
from graphnet.math import with_derivative
from graphnet.plugin.context import Context
from graphnet.plugin.kinds import Op


class ArrayOp(Op):
    """An op that is written with arrays. The compiled step pauses to call it.

    Its methods get the array module `xp`, which is NumPy or CuPy. Every array has the rows first,
    and each row must be computed from that row alone.
    """

    @abstractmethod
    def compute(self, xp: Any, *args: Any, **kwargs: Any) -> Array:
        """Returns the result, given `xp` and one array for each input."""

    def gradient(self, xp: Any, *args: Any, **kwargs: Any) -> Array | tuple[Array, ...]:
        """Returns each input's gradient, given `xp`, the result's gradient and the inputs."""
        raise NotImplementedError("define `gradient` to train the layers before this op")

    def forward(self, ctx: Context, *inputs: Tensor) -> Tensor:
        """Returns the tensor that calls `compute`.

        Override this to pass arrays from `ctx.param` too. They arrive repeated in each row.
        """
        inputs = tuple(x.astype(float).with_rows() for x in inputs)
        call = partial(apply, "host_call", name=f"op {self.registered_as!r} of node {ctx.name!r}")

        def gradient_of(position: int, xp: Any, *arrays: Array) -> Array:
            found = self.gradient(xp, *arrays)
            return found[position] if isinstance(found, tuple | list) else found

        def rule(g: Tensor) -> list[Tensor]:
            return [
                call(g, *inputs, function=partial(gradient_of, position), dims=x.dims)
                for position, x in enumerate(inputs)
            ]

        value = call(*inputs, function=self.compute, dims=self._result_dims(inputs))
        return with_derivative(value, inputs, rule)

    def _result_dims(self, inputs: tuple[Tensor, ...]) -> Dims:
        rng = np.random.default_rng(0)
        with np.errstate(all="ignore"):
            return np.shape(self.compute(np, *(rng.random((2, *x.dims)) for x in inputs)))[1:]
