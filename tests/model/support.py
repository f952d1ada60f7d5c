"""Small specs and data for the tests of models."""

import numpy as np

import graphnet as gn


def classifier(hidden=(), passes=(), **train):
    return {
        "name": "small",
        "inputs": {"x": {"shape": [4]}},
        "nodes": [
            {"name": "h", "op": "dense", "units": 6, "activation": "tanh"},
            *hidden,
            {"name": "out", "op": "dense", "units": 3},
        ],
        "loss": {"op": "cross_entropy"},
        "passes": list(passes),
        "train": {"batch_size": 8, "optimizer": {"name": "adam", "lr": 0.02}, **train},
    }


NORM = {"name": "norm", "op": "batch_norm"}
DROP = {"name": "drop", "op": "dropout", "rate": 0.3}


def line(lr=0.1, weight=0.0, loss="mse", **train):
    """out = w · x, trained by plain SGD."""
    return {
        "inputs": {"x": {"shape": [1]}},
        "nodes": [{"name": "out", "op": "dense", "units": 1, "bias": False, "init": weight}],
        "loss": {"op": loss},
        "train": {"optimizer": {"name": "sgd", "lr": lr}, **train},
    }


def slope(model):
    return model.weights["out.weight"].item()


def blobs(rows=40, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % 3
    return 2 * np.eye(4)[y] + 0.5 * rng.standard_normal((rows, 4)), y


def build(spec, **options):
    return gn.compile(spec, **{"jit": False, "dtype": "float64", **options})


def reloaded(model, folder):
    model.save(folder / "model.safetensors")
    return gn.load(folder / "model.safetensors", jit=model.backend.jit)


def bits(model):
    return {name: values.tobytes() for name, values in model.weights.items()}
