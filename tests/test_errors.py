import pytest

from graphnet.errors import nearest_name, suggest

NAMES = ["flatten", "relu", "gelu", "dense", "conv2d", "batch_norm", "max_pool2d", "softmax", "mse"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("rleu", "relu"),
        ("ReLU", "relu"),
        ("dens", "dense"),
        ("conv", "conv2d"),
        ("BatchNorm", "batch_norm"),
        ("maxpool2d", "max_pool2d"),
        ("mes", "mse"),
    ],
)
def test_a_misspelling_is_recognised(typed, meant):
    assert suggest(typed, NAMES) == f"Did you mean {meant!r}?"


@pytest.mark.parametrize("typed", ["attention", "group_norm", "softsign", "concat", "gru", "dice"])
def test_another_word_is_not_taken_for_one(typed):
    assert nearest_name(typed, NAMES) is None
    assert suggest(typed, NAMES).startswith("Choose from 'batch_norm', ")
