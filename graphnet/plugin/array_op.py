"""Ops given as array functions, for what primitives cannot say."""

from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np

from graphnet.ir import Array, Dims, Tensor, apply
from graphnet.math import with_derivative
from graphnet.plugin.context import Context
from graphnet.plugin.kinds import Op


class ArrayOp(Op):
    """An op that the compiled step pauses for. `xp` is the array module, NumPy or CuPy.

    Every array has the rows first, and each row must be computed from that row alone.
    """

    @abstractmethod
    def compute(self, xp: Any, *args: Any, **kwargs: Any) -> Array:
        """The result, from one array for each input."""

    def gradient(self, xp: Any, *args: Any, **kwargs: Any) -> Array | tuple[Array, ...]:
        """From the result's gradient and then the inputs: a gradient for each input."""
        raise NotImplementedError("define `gradient` to train the layers before this op")

    def forward(self, ctx: Context, *inputs: Tensor) -> Tensor:
        """Override this to pass arrays from `ctx.param` too; they arrive repeated in each row."""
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
