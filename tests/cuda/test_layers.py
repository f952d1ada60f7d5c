"""The sequence layers and upsampling on a GPU, beside the interpreter."""

import numpy as np
import pytest

from tests.schedule.machines import GPU_INTERPRETERS, GPUS, INTERPRETER, on

NETWORKS = {
    "transformer": [
        {"op": "position_embedding", "max_length": 8},
        {"op": "rms_norm"},
        {"op": "attention", "heads": 2, "kv_heads": 1, "causal": True, "rotary": True},
        {"op": "attention", "heads": 1, "dropout": 0.3},
    ],
    "recurrent": [
        {"op": "gru", "units": 2, "output": "all", "bidirectional": True},
        {"op": "lstm", "units": 3},
    ],
    "upsampling": [
        {"op": "conv_transpose1d", "filters": 4, "kernel": 3, "stride": 2},
        {"op": "group_norm", "groups": 2},
        {"op": "resize", "scale": 0.7},
        {"op": "resize", "size": 9, "mode": "linear"},
    ],
}


@on(*GPUS, *GPU_INTERPRETERS)
@pytest.mark.parametrize("network", NETWORKS)
def test_the_gradients_are_the_interpreters(network, machine):
    nodes = [{"name": f"n{number}"} | node for number, node in enumerate(NETWORKS[network])]
    spec = {"inputs": {"x": {"shape": [5, 4]}}, "nodes": nodes, "loss": {"op": "mse"}}
    reference, model = (each.compile(spec, dtype="float64") for each in (INTERPRETER, machine))
    x = np.random.default_rng(0).normal(size=(3, 5, 4))
    y = np.ones_like(reference.predict(x))
    (loss, expected), (actual_loss, actual) = reference.gradients(x, y), model.gradients(x, y)
    assert actual_loss == pytest.approx(loss, rel=1e-12)
    for name, gradient in expected.items():
        np.testing.assert_allclose(actual[name], gradient, 1e-9, 1e-12, err_msg=name)
