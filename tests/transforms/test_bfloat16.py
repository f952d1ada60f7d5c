import pickle

import numpy as np
import pytest

import graphnet as gn
from graphnet.codegen.llvm.target import Target
from tests.passes.test_quantize import OUT, POOL, change, conv, rows_of, spec_of

WIDE = {"op": "dense", "units": 41, "activation": "tanh"}
NETWORKS = {
    "dense": ([37], [WIDE, WIDE, OUT]),
    "convolutions": ([6, 5, 8], [conv(26, activation="tanh"), conv(25, stride=2), POOL, OUT]),
    "attention": (["time", 24], [WIDE, {"op": "attention", "heads": 1}, POOL, OUT]),
    "lstm": ([4, 30], [{"op": "lstm", "units": 25}, OUT]),
}


@pytest.fixture
def gains(monkeypatch):
    """Any processor can run the kernels, if slowly."""
    monkeypatch.setattr(Target, "gains_by_bfloat16", True)


@pytest.mark.parametrize("name", NETWORKS)
def test_gradients_are_close_to_the_exact_ones(gains, name):
    shape, nodes = NETWORKS[name]
    spec, x = spec_of(shape, nodes, loss={"op": "cross_entropy"}), rows_of(shape, 31)
    (_, exact), (_, rounded) = (
        gn.compile(spec, precision=precision).gradients(x, np.arange(31) % 5)
        for precision in ("float32", "bfloat16")
    )
    assert 1e-4 < change(rounded["n0.weight"], exact["n0.weight"]) < 0.02


def test_the_backend_and_the_profile_say_which_is_in_use(gains):
    spec = spec_of(*NETWORKS["dense"])
    assert gn.compile(spec).backend.precision == "float32"
    model = pickle.loads(pickle.dumps(gn.compile(spec, precision="bfloat16")))
    assert str(model.backend) == "numpy (generated code, bfloat16)"
    assert model.weights["n0.weight"].dtype == np.float32
    report = gn.profile(model, seconds=0)
    assert [row["type"] for row in report.rows] == ["bfloat16", "bfloat16", "float32"]
    assert report.summary["peak GFLOP/s"].keys() == {"bfloat16", "float32"}


def test_the_profile_shows_attention_in_bfloat16(gains):
    model = gn.compile(spec_of([5, 24], [{"op": "attention", "heads": 1}]), precision="bfloat16")
    assert {row["type"] for row in gn.profile(model, seconds=0).rows} == {"bfloat16"}


def test_a_gelu_keeps_its_gradient_with_the_short_erf(gains):
    nodes = [WIDE | {"activation": "gelu"}, OUT]
    spec, x = spec_of([37], nodes, loss={"op": "cross_entropy"}), 3 * rows_of([37], 31)
    models = [gn.compile(spec, precision=precision) for precision in ("float32", "bfloat16")]
    exact, rounded = (model.gradients(x, np.arange(31) % 5)[1]["n0.weight"] for model in models)
    assert change(rounded, exact) < 0.02
    assert all(x.op != "erf" for kernel in models[1].schedule.kernels for x in kernel.tensors)


def test_a_processor_that_gains_nothing_stays_exact(monkeypatch):
    monkeypatch.setattr(Target, "gains_by_bfloat16", False)
    spec, x = spec_of(*NETWORKS["dense"]), rows_of([37])
    model = gn.compile(spec, precision="bfloat16")
    assert model.backend.precision == "float32"
    np.testing.assert_array_equal(model.predict(x), gn.compile(spec).predict(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, "quantize"),
        ({"precision": "half"}, "must be 'float32' or 'bfloat16'"),
        ({"precision": "bfloat16", "dtype": "float64"}, "needs dtype='float32'"),
    ],
)
def test_other_precisions_are_refused(options, message):
    with pytest.raises(gn.BackendError, match=message):
        gn.compile(spec_of(*NETWORKS["dense"]), **options)
