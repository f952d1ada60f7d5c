"""Seeded specs: branching networks of built-in ops at odd sizes, with data to suit."""

import random
from contextlib import suppress

import numpy as np

import graphnet as gn

SIZES = [1, 2, 3, 5, 7, 9, 13, 17]
ACTIVATIONS = ["relu", "leaky_relu", "elu", "softplus", "sigmoid", "tanh", "gelu", "silu"]
OPTIMIZERS = ["sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adadelta", "adam", "nadam"]


def _random_keys(choose, names):
    """A node that may or may not fit what it reads."""
    size, activation = choose.choice(SIZES), choose.choice([*ACTIVATIONS, None])
    window = {"stride": choose.randint(1, 2), "padding": choose.choice(["valid", "same"])}
    convolution = {"kernel": choose.randint(1, 3), "activation": activation, **window}
    convolution |= {"dilation": choose.randint(1, 2), "groups": choose.choice([1, 1, 2, 3])}
    convolution |= {"filters": convolution["groups"] * choose.choice(SIZES[:4])}
    pair = {"inputs": [names[-1], choose.choice(names)]}
    return choose.choice(
        [
            {"op": "dense", "units": size, "activation": activation},
            {"op": "dense", "units": size, "bias": False, "share": choose.choice(names)},
            {"op": "dense", "units": size, "frozen": choose.random() < 0.3},
            *[{"op": op, **convolution} for op in ("conv1d", "conv2d", "conv2d")],
            *[
                {"op": op, "size": choose.randint(2, 3), **window}
                for op in ("max_pool", "avg_pool")
            ],
            *[{"op": op, **pair} for op in ("add", "sub", "mul", "concat")],
            *[{"op": op} for op in ("batch_norm", "layer_norm", "prelu", "softmax", "random_flip")],
            {"op": choose.choice(["global_avg_pool", "flatten", *ACTIVATIONS])},
            {"op": "dropout", "rate": 0.3},
        ]
    )


def random_spec(seed, nodes=6):
    choose = random.Random(seed)
    shape = [choose.choice(SIZES[1:5]) for _ in range(choose.choice([1, 2, 3, 3]))]
    spec = {"version": 1, "inputs": {"x": {"shape": shape}}, "nodes": []}
    while len(spec["nodes"]) < nodes:
        names = ["x", *(node["name"] for node in spec["nodes"])]
        longer = [*spec["nodes"], {"name": f"n{len(names)}", **_random_keys(choose, names)}]
        with suppress(gn.SpecError):
            gn.compile(spec | {"nodes": longer}, jit=False)
            spec["nodes"] = longer
    spec["nodes"] += [{"name": "flat", "op": "flatten"}, {"name": "out", "op": "dense", "units": 3}]
    return spec | {
        "loss": {"op": choose.choice(["cross_entropy", "mse"])},
        "passes": [{"pass": "clip", "max_norm": 0.5}],
        "train": {"optimizer": {"name": choose.choice(OPTIMIZERS), "weight_decay": 0.01}},
    }


def random_data(spec, rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, *spec["inputs"]["x"]["shape"]))
    has_classes = spec["loss"]["op"] == "cross_entropy"
    return x, rng.integers(3, size=rows) if has_classes else rng.normal(size=(rows, 3))
