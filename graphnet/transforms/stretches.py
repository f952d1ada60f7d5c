"""How far the calibrated ranges of int8 convolutions widen, for a row that exceeds them.

To measure an input costs a pass over it in floats. So only the first convolution does, and those
after it take their own inputs to have grown alike. A norm or a saturating function ends that, and
the next convolution measures again.
"""

from functools import reduce
from math import isfinite

from graphnet.ir import Tensor
from graphnet.math import maximum, minimum
from graphnet.transforms.bounds import Bounds

_MOST_IF_CLAMPED = 2  # A clamped value, as after ReLU6, has little room to grow.
_SATURATING = ("exp", "tanh", "erf", "sin", "cos", "log", "log1p", "expm1")


class Stretches:
    """A stretch is a number for each row, which is 1 within the calibrated range."""

    def __init__(self) -> None:
        self._reaching: dict[Tensor, tuple[Tensor, ...]] = {}
        self._limited: dict[Tensor, Tensor] = {}
        self._norms: set[Tensor] = set()  # roots of a row's own values, and their reciprocals

    def follow(self, tensor: Tensor, bounds: Bounds) -> None:
        """Call it for each tensor, operands first."""
        operands = tensor.operands[:1] if tensor.op == "with_derivative" else tensor.operands
        reaching = [each for x in operands for each in self._reaching[x]]
        reads_norm = not self._norms.isdisjoint(operands)
        is_norm = reads_norm and all(x in self._norms or not x.batched for x in operands)
        if is_norm or (reaching and tensor.op in ("sqrt", "power")):
            self._norms.add(tensor)
        if (
            tensor in self._norms
            or reads_norm
            or tensor.op in _SATURATING
            or tensor.dtype == "bool"
        ):
            reaching = []
        elif all(map(isfinite, bounds)):
            reaching = list(map(self._limit, reaching))
        self._reaching[tensor] = tuple(dict.fromkeys(reaching))

    def reaches(self, product: Tensor) -> bool:
        """Whether an earlier convolution's stretch serves it, so that it measures nothing."""
        return bool(self._reaching[product])

    def of(self, product: Tensor, peak: Tensor) -> Tensor:
        """`peak` measures the product's input, as a share of its range."""
        self._reaching[product] = self._reaching[product] or (maximum(peak, 1),)
        return reduce(maximum, self._reaching[product])

    def _limit(self, stretch: Tensor) -> Tensor:
        if stretch not in self._limited:
            limited = minimum(stretch, _MOST_IF_CLAMPED)
            self._limited[stretch] = self._limited[limited] = limited
        return self._limited[stretch]
