import numpy as np
import pytest

import graphnet as gn
from tests.ops.nets import around, assert_close, in_training

IMAGE = np.arange(1.0, 25).reshape(3, 4, 2)
IMAGES = np.tile(IMAGE, (600, 1, 1, 1))


def shares_of(candidates, rows):
    """How often each candidate occurs. Every row must be one of them."""
    matches = np.array([(rows == candidate).all((1, 2, 3)) for candidate in candidates])
    assert (matches.sum(0) == 1).all()
    return matches.mean(1)


def test_dropout_scales_what_it_keeps_and_rests_at_inference():
    model, x = around("dropout", [[100]], {"rate": 0.2}), np.ones((200, 100))
    dropped = in_training(model, x)
    assert set(np.unique(dropped)) == {0, 1.25}
    assert (dropped == 0).mean() == pytest.approx(0.2, abs=0.01)
    assert_close(model.predict(x), x)


def test_two_dropouts_in_two_steps_draw_four_masks_and_the_same_again():
    nodes = [
        {"name": "a", "op": "dropout", "inputs": ["x"]},
        {"name": "b", "op": "dropout", "inputs": ["x"]},
        {"name": "both", "op": "add", "inputs": ["a", "b"]},
        {"name": "y", "op": "dense", "units": 1},
    ]
    spec = {"inputs": {"x": {"shape": [64]}}, "nodes": nodes, "loss": {"op": "mse"}}

    def masks(jit):
        model, x, y = gn.compile(spec, jit=jit), np.ones((1, 64)), np.ones(1)
        for _ in range(2):
            yield from (model.trace(x, y)[node].value.tobytes() for node in "ab")
            model.step(x, y)

    assert len(set(masks(jit=True))) == 4
    assert list(masks(jit=True)) == list(masks(jit=False))


@pytest.mark.parametrize(
    ("options", "mirrored", "rate"),
    [({}, IMAGE[:, ::-1], 0.5), ({"axis": 0, "rate": 0.2}, IMAGE[::-1], 0.2)],
)
def test_random_flip(options, mirrored, rate):
    model = around("random_flip", [[3, 4, 2]], options)
    shares = shares_of([mirrored, IMAGE], in_training(model, IMAGES))
    assert shares[0] == pytest.approx(rate, abs=0.05)
    assert_close(model.predict(IMAGES), IMAGES)


@pytest.mark.parametrize(
    ("options", "source", "middle"),
    [
        ({"padding": 1}, np.pad(IMAGE, [(1, 1), (1, 1), (0, 0)]), IMAGE),
        ({"size": [1, 2]}, IMAGE, IMAGE[1:2, 1:3]),
    ],
)
def test_random_crop_takes_each_place_equally_often(options, source, middle):
    model = around("random_crop", [[3, 4, 2]], options)
    height, width, _ = middle.shape
    pieces = [source[i : i + height, j : j + width] for i in range(3) for j in range(3)]
    np.testing.assert_allclose(shares_of(pieces, in_training(model, IMAGES)), 1 / 9, atol=0.04)
    assert_close(model.predict(IMAGES[:1]), [middle])
