"""Small networks and data for the passes to work on."""

import numpy as np

import graphnet as gn


def node(name, op, *inputs, **keys):
    return {"name": name, "op": op, **({"inputs": inputs} if inputs else {}), **keys}


def dense(name, *inputs, units=4, **keys):
    return node(name, "dense", *inputs, units=units, **keys)


def build(nodes, *passes, shape=(4,), dtype="float64", **keys):
    spec = {"inputs": {"x": {"shape": shape}}, "nodes": nodes, "loss": {"op": "mse"}}
    passes = [{"pass": entry} if isinstance(entry, str) else entry for entry in passes]
    return gn.compile(spec | {"passes": passes} | keys, jit=False, dtype=dtype)


def names(model):
    return [node.name for node in model.spec.nodes]


def rows(*shape, seed=0):
    return np.random.default_rng(seed).normal(1, 2, shape)


def scrambled(model):
    """As if trained: no array keeps a starting value that could hide a mistake."""
    rng = np.random.default_rng(1)
    values = {name: rng.normal(size=array.shape) for name, array in model.weights.items()}
    for name, mask in model.masks.items():
        values[name] *= mask
    model.set_weights({n: abs(v) if n.endswith("_var") else v for n, v in values.items()})
    return model


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-11)


TWO_LAYERS = [dense("h1", activation="relu"), dense("h2"), node("a2", "tanh"), dense("y")]
RESIDUAL = [
    dense("stem", activation="relu"),
    dense("inner", activation="relu"),
    dense("outer"),
    node("sum", "add", "stem", "outer", activation="relu"),
    dense("y"),
]
IMAGE = (6, 5, 2)
CONVOLUTIONAL = [
    node("c", "conv2d", filters=4, kernel=[3, 2], stride=[2, 1], groups=2, activation="relu"),
    node("flat", "flatten"),
    dense("y"),
]
