import numpy as np
import pytest

import graphnet as gn


@pytest.mark.parametrize("full", [False, True])
def test_chunks_give_the_moments_of_all_rows_however_far_from_zero(full):
    rng = np.random.default_rng(0)
    noise, weights = rng.normal(size=(50, 3)), rng.integers(4, size=50).astype(float)
    weights[7:9] = 0
    moments = gn.Moments(full)
    for rows in np.split(np.arange(50), [1, 7, 9, 30]):
        moments.add(1e8 + noise[rows], weights[rows])

    expected = np.cov(noise.T, fweights=weights)
    assert moments.weight == weights.sum()
    np.testing.assert_allclose(moments.mean - 1e8, np.average(noise, 0, weights), atol=1e-7)
    np.testing.assert_allclose(moments.variance, expected if full else expected.diagonal(), 1e-6)


def test_a_constant_column_has_no_scatter_and_one_row_no_variance():
    moments = gn.Moments()
    moments.add(np.full((1, 1), 0.1))
    with pytest.raises(gn.DataError, match="two rows"):
        _ = moments.variance
    moments.add(np.full((7, 1), 0.1))
    assert (moments.mean, moments.variance) == (0.1, 0)
