"""Property tests draw one seed, the same ones on every run."""

import os

from hypothesis import HealthCheck, given, settings, strategies

# Multiplies every count, for a longer search by hand.
_EFFORT = int(os.environ.get("GRAPHNET_TEST_EFFORT", "1"))


def for_seeds(count):
    options = settings(
        max_examples=count * _EFFORT,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: options(given(seed=strategies.integers(0, 2**32 - 1))(test))
