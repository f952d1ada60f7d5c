"""Starting values. A weight's last axis counts its outputs, and the others each one's inputs."""

from math import prod, sqrt
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from graphnet.ir import Dims
from graphnet.plugin import Initializer, register


def _fan_in(shape: Dims) -> int:
    return prod(shape[:-1])


def _fan_out(shape: Dims) -> int:
    """How many outputs one input reaches: in a convolution, each filter at each tap."""
    return prod(shape[:-2]) * prod(shape[-1:])


class Scaled(Initializer):
    gain: float = Field(1.0, gt=0, description="Multiplies every value.")


@register("he")
class He(Scaled):
    """Normal, with variance 2 / fan-in: for the ReLU family."""

    def sample(self, rng: "np.random.Generator", shape: Dims) -> NDArray[np.float64]:
        return rng.normal(0, self.gain * sqrt(2 / _fan_in(shape)), shape)


@register("glorot")
class Glorot(Scaled):
    """Uniform, with variance 2 / (fan-in + fan-out)."""

    def sample(self, rng: "np.random.Generator", shape: Dims) -> NDArray[np.float64]:
        limit = self.gain * sqrt(6 / (_fan_in(shape) + _fan_out(shape)))
        return rng.uniform(-limit, limit, shape)


@register("orthogonal")
class Orthogonal(Scaled):
    """Orthonormal columns, or rows if there are fewer of those."""

    def sample(self, rng: "np.random.Generator", shape: Dims) -> NDArray[np.float64]:
        inputs, outputs = _fan_in(shape), prod(shape[-1:])
        q, r = np.linalg.qr(rng.normal(size=(max(inputs, outputs), min(inputs, outputs))))
        q *= self.gain * np.sign(np.diag(r))  # QR's own choice of signs is not evenly spread
        return np.array(q if inputs >= outputs else q.T, np.float64).reshape(shape)


@register("normal")
class Normal(Initializer):
    """A normal distribution."""

    mean: float = Field(0.0, description="The mean.")
    std: float | None = Field(None, ge=0, description="The deviation; default: 1 / √fan-in.")

    def sample(self, rng: "np.random.Generator", shape: Dims) -> NDArray[np.float64]:
        std = 1 / sqrt(_fan_in(shape)) if self.std is None else self.std
        return rng.normal(self.mean, std, shape)


@register("uniform")
class Uniform(Initializer):
    """A uniform distribution; by default within ±1 / √fan-in."""

    low: float | None = Field(None, description="The lower end.")
    high: float | None = Field(None, description="The upper end.")

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if (self.low is None) != (self.high is None):
            raise ValueError("give both `low` and `high`, or neither")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ValueError("`low` must not be above `high`")
        return self

    def sample(self, rng: "np.random.Generator", shape: Dims) -> NDArray[np.float64]:
        if self.low is None or self.high is None:
            return rng.uniform(-1, 1, shape) / sqrt(_fan_in(shape))
        return rng.uniform(self.low, self.high, shape)


@register("zeros")
class Zeros(Initializer):
    """All 0."""

    def sample(self, rng: "np.random.Generator", shape: Dims) -> NDArray[np.float64]:
        return np.zeros(shape)


@register("ones")
class Ones(Initializer):
    """All 1."""

    def sample(self, rng: "np.random.Generator", shape: Dims) -> NDArray[np.float64]:
        return np.ones(shape)
