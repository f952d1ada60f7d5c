"""A bad option or shape gets a SpecError with the node's name and the cause."""

import numpy as np
import pytest

import graphnet as gn
from tests.ops.nets import around

IMAGE = [[5, 5, 4]]
CONV = {"filters": 6, "kernel": 3}


@pytest.mark.parametrize(
    ("op", "shapes", "options", "cause"),
    [
        ("dense", [[3]], {"units": 0}, "units"),
        ("dense", [[]], {"units": 2}, "no axis of features"),
        ("conv2d", [[5, 5]], CONV, "[height, width, channels]"),
        ("conv1d", IMAGE, CONV, "[length, channels]"),
        ("conv2d", IMAGE, CONV | {"kernel": [3, 3, 3]}, "`kernel` has 3 entries"),
        ("conv2d", IMAGE, CONV | {"dilation": 3}, "does not fit"),
        ("conv2d", IMAGE, CONV | {"groups": 4}, "must divide both"),
        ("conv2d", IMAGE, CONV | {"stride": 0}, "stride"),
        ("conv2d", IMAGE, CONV | {"padding": -1}, "padding"),
        ("conv2d", IMAGE, CONV | {"padding": "smae"}, "same"),
        ("conv2d", IMAGE, CONV | {"padding": [1]}, "`padding` has 1 entries"),
        ("max_pool", [[8]], {}, "[length, channels]"),
        ("max_pool", IMAGE, {"size": 6}, "does not fit"),
        ("avg_pool", IMAGE, {"size": 2, "padding": 2}, "less than `size`"),
        ("dropout", [[3]], {"rate": 1}, "rate"),
        ("random_crop", IMAGE, {}, "nothing to crop"),
        ("random_crop", IMAGE, {"size": 6}, "does not fit"),
        ("random_flip", [[3]], {}, "has no axis -2"),
        ("add", [[3], [4]], {}, "cannot add"),
        ("add", [[3]], {}, "input"),
        ("matmul", [[2, 3], [2, 3]], {}, "cannot multiply"),
        ("concat", [[2, 3], [3, 3]], {}, "must agree"),
        ("slice", [[3]], {"start": 3}, "selects nothing"),
        ("slice", [[3]], {"step": 0}, "cannot be 0"),
        ("slice", [[3]], {"axis": 1}, "the batch is not counted"),
        ("reshape", [[6]], {"shape": [4, -1]}, "cannot reshape"),
        ("transpose", IMAGE, {"axes": [0, 1, 1]}, "each axis"),
        ("softmax", [[]], {}, "no axis"),
        ("attention", [[5, 6]], {"heads": 4}, "does not divide the width of 6"),
        ("attention", [[6]], {"heads": 2}, "[length, channels]"),
        ("attention", [[5, 8]], {"heads": 4, "kv_heads": 3}, "must divide the 4 heads"),
        ("attention", [[5, 6]], {"heads": 2, "rotary": True}, "even size"),
        ("attention", [[5, 6]], {"heads": 2, "masked": "keep"}, "its last input"),
        ("attention", [[5, 6], [4]], {"heads": 2, "masked": "keep"}, "does not broadcast"),
        ("attention", [[5, 6], [4, 6], [4]], {"heads": 2}, "set `masked`"),
        ("position_embedding", [[5, 6]], {"max_length": 4}, "`max_length` is 4"),
        ("lstm", IMAGE, {"units": 3}, "[length, channels]"),
        ("gru", [[5, 6], [3]], {"units": 3, "bidirectional": True}, "needs the shape [6]"),
        ("gru", [[5, 6]], {"units": 3, "output": "cell"}, "last"),
        ("rnn", [[5, 6]], {"units": 3, "bidirectional": True, "reverse": True}, "both ways"),
        ("group_norm", IMAGE, {"groups": 3}, "does not divide the 4 channels"),
        ("conv_transpose2d", IMAGE, CONV | {"padding": 4}, "would leave nothing"),
        ("resize", IMAGE, {}, "either `scale` or `size`"),
        ("resize", IMAGE, {"scale": 0.1}, "would leave nothing"),
    ],
)
def test_op(op, shapes, options, cause):
    with pytest.raises(gn.SpecError) as caught:
        around(op, shapes, options)
    assert "'y'" in str(caught.value)
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("classes", "options", "cause"),
    [(1, {}, "binary_cross_entropy"), (3, {"class_weight": [1, 2]}, "2 entries for 3 classes")],
)
def test_cross_entropy(classes, options, cause):
    with pytest.raises(gn.SpecError, match=cause):
        around("identity", [[classes]], loss={"op": "cross_entropy", **options})


def test_batch_norm_needs_two_values_a_channel_only_in_training():
    model = around("batch_norm", [[3]], jit=False)
    with pytest.raises(gn.GraphnetError, match="'y'"):
        model.fit(np.eye(3), np.eye(3), batch_size=1)
    np.testing.assert_allclose(model.predict([[1, 2, 3]]), [[1, 2, 3]], rtol=1e-5)
    one_series = np.array([[[1.0], [3.0]]])
    loss = around("batch_norm", [[2, 1]], jit=False).step(one_series, one_series)
    assert loss == pytest.approx(4)
