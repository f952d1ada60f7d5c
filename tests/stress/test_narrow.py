from tests.stress.conversions import QuantizedTrial
from tests.stress.isolation import failures
from tests.stress.narrow import DepthwiseTrial, NarrowTrial, WinogradTrial


def test_narrow_products_are_exact_and_keep_within_their_buffers():
    assert not failures(NarrowTrial, range(48))


def test_depthwise_products_are_exact_and_keep_within_their_buffers():
    assert not failures(DepthwiseTrial, range(24))


def test_winograd_in_bfloat16_is_close_and_keeps_within_its_buffers():
    assert not failures(WinogradTrial, range(12))


def test_random_graphs_in_int8():
    assert not failures(QuantizedTrial, range(0, 500, 47))
