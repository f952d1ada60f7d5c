"""The counter-based random numbers are uniform and independent."""

import numpy as np
import pytest

from graphnet.ir import PRIMITIVES
from graphnet.ir.runtime_params import RuntimeParams


def draw(stream=7, **params):
    return PRIMITIVES["uniform"].compute(
        np, RuntimeParams(300, 300, **params), (400,), stream, True
    )


def correlation(a, b):
    return abs(np.corrcoef(a.ravel(), b.ravel())[0, 1])


def test_numbers_are_uniform():
    counts, _ = np.histogram(draw(), bins=100, range=(0, 1))
    assert counts.sum() == 300 * 400
    assert ((counts - 1200) ** 2 / 1200).sum() < 150  # χ² with 99 degrees of freedom


def test_neighbours_are_unrelated():
    numbers = draw()
    assert correlation(numbers[1:], numbers[:-1]) < 0.01
    assert correlation(numbers[:, 1:], numbers[:, :-1]) < 0.01


@pytest.mark.parametrize("change", [{"stream": 8}, {"seed": 1}, {"step": 1}])
def test_each_counter_gives_new_numbers(change):
    assert correlation(draw(), draw(**change)) < 0.01


def test_a_row_draws_the_same_wherever_it_is_held():
    np.testing.assert_array_equal(draw(row_offset=100)[:200], draw()[100:])
