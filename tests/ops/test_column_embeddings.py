import numpy as np
import pytest

import graphnet as gn
from tests.onnx.support import served


@pytest.fixture
def model():
    net = gn.Builder()
    net.category_embedding(net.input("x", [2]), categories=[2, 3], units=2, name="y")
    model = gn.compile(net.spec(), jit=False)
    model.set_weights({"y.weight": np.arange(10).reshape(5, 2)})
    return model


def test_each_column_has_its_own_vectors(model, tmp_path):
    x, expected = np.array([[0, 0], [1, 2]]), [[0, 1, 4, 5], [2, 3, 8, 9]]
    assert model.predict(x).tolist() == expected
    model.to_onnx(tmp_path / "model.onnx")
    assert served(tmp_path / "model.onnx", x)["y"].tolist() == expected


def test_a_number_beyond_its_own_column_is_refused(model):
    with pytest.raises(gn.DataError):
        model.predict([[2, 0]])


def test_the_largest_numbers_are_taken_to_the_limit():
    net = gn.Builder()
    net.piecewise_embedding(net.input("x", [2]), limit=3, units=1, init={"slope": 1})
    assert gn.compile(net.spec(), jit=False).predict([[-3e38, 3e38]]).tolist() == [[-3, 3]]


def test_the_first_member_starts_smooth_and_the_last_fine():
    net = gn.Builder()
    net.periodic_embedding(net.input("x", [3, 200]), frequency=0.6, name="y")
    frequencies = gn.compile(net.spec(), jit=False).weights["y.frequency"]
    np.testing.assert_allclose(frequencies.std(axis=(0, 2, 3)), [0.2, 0.6, 1.8], rtol=0.06)
