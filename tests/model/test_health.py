import numpy as np
import pytest

from tests.model.support import NORM, bits, blobs, build, classifier


def stack(activation, depth=1, units=8):
    spec = classifier(epochs=2)
    layer = {"op": "dense", "units": units, "activation": activation}
    spec["nodes"][:1] = [{"name": f"h{number}", **layer} for number in range(depth)]
    return spec


@pytest.mark.parametrize("spec", [stack("relu", 3, 32), stack("sigmoid", 2), classifier([NORM])])
def test_a_healthy_run_is_silent_and_unchanged(spec, recwarn):
    model, plain = build(spec), build(spec)
    assert model.fit(*blobs(), diagnose=True).findings == []
    plain.fit(*blobs())
    assert not recwarn.list and bits(model) == bits(plain)


def test_dead_relus_are_counted_in_their_layer():
    model = build(stack("relu", 2))
    model.set_weights({"h1.weight": np.ones((8, 8)), "h1.bias": [-1e3] * 6 + [1] * 2})
    with pytest.warns(match="'h1': 6 of 8 ReLU units are dead"):
        assert len(model.fit(*blobs(), diagnose=True).findings) == 1
    assert model.copy(optimizer={"name": "adam", "l2": 0.01}).diagnose(*blobs()) == []


@pytest.mark.parametrize("activation", ["sigmoid", "tanh"])
def test_large_inputs_saturate_the_first_layer(activation):
    x, y = blobs()
    finding, *_ = build(stack(activation)).diagnose(1000 * x, y)
    assert finding.startswith(f"'h0': the {activation} is saturated in ")


def test_a_confident_output_is_not_saturation():
    spec = classifier() | {"loss": {"op": "binary_cross_entropy"}}
    spec["nodes"][-1] |= {"units": 1, "activation": "sigmoid"}
    model = build(spec)
    model.set_weights({"out.bias": [20]})
    assert model.diagnose(blobs()[0], np.ones(40)) == []


def test_the_gradient_vanishes_in_the_early_layers_of_a_deep_stack():
    findings = build(stack("sigmoid", 10)).diagnose(*blobs())
    assert all("the gradient vanishes" in finding for finding in findings)
    assert [finding[:4] for finding in findings[:3]] == ["'h0'", "'h1'", "'h2'"]
    assert len(findings) < 8
