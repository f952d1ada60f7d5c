"""Tiny models that expose one op or one loss."""

import numpy as np

import graphnet as gn


def around(op, shapes, options=None, **settings):
    """The op as node `y`. A zero parameter `p<i>` joins each input, to show its gradient."""
    nodes = []
    for i, shape in enumerate(shapes):
        nodes.append({"name": f"p{i}", "op": "parameter", "shape": shape, "init": 0})
        nodes.append({"name": f"in{i}", "op": "add", "inputs": [f"x{i}", f"p{i}"]})
    inputs = [f"in{i}" for i in range(len(shapes))]
    spec = {
        "inputs": {f"x{i}": {"shape": shape} for i, shape in enumerate(shapes)},
        "nodes": [*nodes, {"name": "y", "op": op, "inputs": inputs, **(options or {})}],
        "loss": settings.pop("loss", {"op": "mse"}),
    }
    return gn.compile(spec, **{"dtype": "float64", **settings})


def in_training(model, x):
    """The value of node `y` in the next step."""
    return model.trace(x, np.zeros_like(model.predict(x)))["y"].value


def assert_close(actual, expected, tolerance=1e-11):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance / 100)
