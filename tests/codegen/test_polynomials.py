"""The polynomials against more exact functions, and what is not finite through every function."""

import math

import numpy as np
import pytest

from graphnet.ir import apply
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.math import maximum, norm
from graphnet.runtime import Backend
from graphnet.schedule import build_schedule
from graphnet.transforms import Program

REFERENCES = {"erf": np.vectorize(math.erf)} | {
    op: getattr(np, op) for op in ["exp", "expm1", "log", "log1p", "tanh"]
}


def computed(function, values, dtype="float32", jit=True):
    values = np.asarray(values)
    x = apply("input", name="x", dims=values.shape, batched=True)
    schedule = build_schedule(Program({"y": function(x)}), dtype)
    executable = Backend(jit=jit, dtype=dtype).build(schedule, {}, 1)
    executable.run({"x": values[None]}, RuntimeParams(1, 1))
    return executable.result("y").ravel()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("op", REFERENCES)
def test_a_polynomial_is_within_four_roundings(op, dtype):
    limits = np.finfo(dtype)
    all_sizes = np.geomspace(limits.tiny * 1e8, limits.max * 0.9, 20_000)
    sizes = np.concatenate([all_sizes, np.linspace(0, 1.13 * np.log(limits.max), 200_001)])
    x = np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan]]).astype(dtype)
    with np.errstate(all="ignore"):
        exact = REFERENCES[op](x.astype(np.float64))
        expected = np.where(np.isinf(exact.astype(dtype)), exact * np.inf, exact)
    found = computed(lambda x: apply(op, x), x, dtype)
    np.testing.assert_allclose(found, expected, rtol=4 * limits.eps, atol=2 * limits.tiny)


@pytest.mark.parametrize("op", ["sin", "cos"])
def test_a_sine_is_within_four_roundings_at_any_size(op):
    peaks = np.pi / 2 * np.arange(9)[:, None] + np.linspace(-1e-3, 1e-3, 5001)
    sizes = [np.geomspace(1e-30, 3e38, 20_000), np.linspace(0, 2e5, 100_001), peaks.ravel()]
    x = np.concatenate([*sizes, *(-size for size in sizes), [np.inf, np.nan]]).astype("f4")
    np.random.default_rng(0).shuffle(x)
    found = computed(lambda x: apply(op, x), x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(found, getattr(np, op)(x.astype("f8")), 4 * 2.0**-23, 1e-10)
    assert np.nanmax(abs(found)) == 1


@pytest.mark.parametrize("jit", [True, False])
@pytest.mark.parametrize("place", [0, 9, 20])
@pytest.mark.parametrize(
    "function", [lambda x: maximum(x, 0).sum(), lambda x: maximum(0, x).sum(), lambda x: x.max()]
)
def test_a_maximum_passes_nan_on(function, place, jit):
    assert np.isnan(computed(function, np.where(np.arange(21) == place, np.nan, 1), jit=jit))


@pytest.mark.parametrize("jit", [True, False])
@pytest.mark.parametrize(("dtype", "unit"), [("float32", 1e37), ("float64", 1e307), ("float32", 1)])
def test_a_norm_does_not_overflow(dtype, unit, jit):
    assert computed(norm, [3 * unit, 4 * unit], dtype, jit) == pytest.approx(5 * unit, rel=1e-6)


def test_subnormals_are_flushed_in_generated_code_and_nowhere_else():
    assert computed(lambda x: x * 1e-20, [1e-20]) == 0
    assert np.float32(1e-20) * np.float32(1e-20) > 0
