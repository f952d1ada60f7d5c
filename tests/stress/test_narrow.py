from tests.stress.isolation import failures
from tests.stress.narrow import NarrowTrial


def test_narrow_products_are_exact_and_keep_within_their_buffers():
    assert not failures(NarrowTrial, range(48))
