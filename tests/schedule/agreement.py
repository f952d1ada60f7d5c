import numpy as np


def assert_agree(actual, expected, tolerance):
    """Each array is within `tolerance` of the largest magnitude in it."""
    for name, values in expected.items():
        slack = tolerance * max(np.abs(values).max(initial=0), 0.01)
        np.testing.assert_allclose(actual[name], values, rtol=0, atol=slack, err_msg=name)
