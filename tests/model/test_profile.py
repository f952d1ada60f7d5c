import numpy as np
import pytest

import graphnet as gn

SPEC = {
    "inputs": {"x": {"shape": [30]}},
    "nodes": [
        {"name": "hidden", "op": "dense", "units": 20, "activation": "relu"},
        {"name": "logits", "op": "dense", "units": 3},
    ],
    "loss": {"op": "cross_entropy"},
}


@pytest.mark.parametrize("jit", [True, False])
def test_each_step_is_listed_with_its_nodes_and_bytes_and_the_model_is_unchanged(jit):
    model = gn.compile(SPEC, jit=jit)
    before = dict(model.weights)
    rows = gn.profile(model, rows=8, seconds=0).rows
    assert [row["nodes"] for row in rows] == [step.nodes for step in model.schedule.kernels]
    assert rows[0]["bytes"] == 4 * (8 * 30 + 30 * 20 + 20 + 8 * 20)
    np.testing.assert_equal(dict(model.weights), before)


def test_prediction_has_only_forward_steps():
    rows = gn.profile(SPEC, predict=True, seconds=0).rows
    assert [(row["phase"], row["nodes"]) for row in rows] == [
        ("forward", ["hidden"]),
        ("forward", ["logits"]),
    ]
