import pytest

from graphnet import SpecError
from graphnet.graph import build_graph


def node(name, op, *inputs, **keys):
    return {"name": name, "op": op, **({"inputs": list(inputs)} if inputs else {}), **keys}


def dense(name, units=2, *inputs, **keys):
    return node(name, "dense", *inputs, units=units, **keys)


def net(*nodes, shape=(3,), **keys):
    return {"inputs": {"x": {"shape": list(shape)}}, "nodes": list(nodes or [dense("h")]), **keys}


def refusal(spec):
    with pytest.raises(SpecError) as caught:
        build_graph(spec)
    return str(caught.value)


EVERY_KEY = {
    "$schema": "./graphnet.schema.json",
    "version": 1,
    "name": "größe",
    "inputs": {"x": {"shape": [2], "divide": 255, "mean": [0.5, 0.25], "std": 2}},
    "blocks": {
        "layer": {
            "params": ["units"],
            "defaults": {"kind": "relu", "fixed": False},
            "nodes": [
                dense("wide", "2 * $units", activation="$kind", frozen="$fixed"),
                node("same", "reshape", shape=["4 * $units / 2"]),
                node("bend", "$kind"),
            ],
        }
    },
    "nodes": [
        dense("a", init={"weight": [[1, 2], [3, 4]], "bias": 0.5}, mask=[[1, 0], [1, 1]]),
        dense("b", share={"weight": "a.weight", "transpose": True}),
        {"name": "stack", "block": "layer", "repeat": 2, "units": 1, "share": True},
        dense("c", init={"name": "normal", "std": 0.1}, activation={"op": "elu", "alpha": 0.5}),
    ],
    "outputs": ["c"],
    "loss": [{"op": "huber", "delta": 2}, {"op": "mse", "target": "x", "weight": 0.5}],
    "passes": [{"pass": "clip", "max_norm": 1}],
    "train": {
        "optimizer": [{"name": "adam", "lr": 0.01}, {"name": "sgd"}],
        "schedule": {"name": "step", "every": 2, "warmup": 0.5},
        "early_stopping": {},
    },
    "data": {"path": "table.csv", "target": "price", "ignore": ["id"]},
}
