"""Models to export, each with inputs for some calls."""

import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

import graphnet as gn
from graphnet.ir.primitive import PRIMITIVES

SPECS = Path(__file__).parents[2] / "specs"
OUT = {"op": "dense", "units": 5}
POOL = {"op": "global_avg_pool"}


class Call(NamedTuple):
    arrays: list[np.ndarray]  # as the library takes them
    sizes: tuple[int, ...] = ()
    x: Any = None  # as `predict` takes them, if that differs


class Case(NamedTuple):
    model: gn.Model
    calls: list[Call]
    options: dict = {}  # noqa: RUF012

    def expected(self, call):
        with warnings.catch_warnings(action="ignore"):  # of unusual cells
            answer = self.model.predict(call.arrays[0] if call.x is None else call.x)
        return [answer[name] for name in sorted(answer)] if isinstance(answer, dict) else [answer]


def chain(shape, *nodes, dtype="float", **options):
    named = [{"name": f"n{number}", **node} for number, node in enumerate(nodes)]
    inputs = {"x": {"shape": shape, "dtype": dtype}}
    return gn.compile({"inputs": inputs, "nodes": named}, **options)


def conv(filters, **keys):
    return {"op": "conv2d", "filters": filters, "kernel": 3, "padding": "same", **keys}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def tokens(*shape):
    return np.random.default_rng(shape).integers(0, 50, shape)


def far_from_ties(model, x, count):
    """The rows of `x` whose activations lie farthest from halfway between two int8 levels.

    At a tie, the last digit of a float decides the level, and targets differ in that digit.
    """
    quantize, distances = PRIMITIVES["quantize"], []

    def recording(xp, values, scale, **attrs):
        distances[-1] = min(distances[-1], abs(values * scale % 1 - 0.5).min())
        return quantize.compute(xp, values, scale, **attrs)

    with (
        TemporaryDirectory() as folder,
        patch.dict(PRIMITIVES, quantize=replace(quantize, compute=recording)),
    ):
        model.save(f"{folder}/model.safetensors")
        interpreted = gn.load(f"{folder}/model.safetensors", jit=False)
        for row in x:
            distances.append(np.inf)
            interpreted.predict(row[None])
    assert np.isfinite(distances).all()
    return x[np.argsort(distances)[-count:]]


@cache
def pruned_lenet(**options):
    model, rng = gn.compile(SPECS / "lenet300.json", **options), np.random.default_rng(0)
    weights = {name: x for name, x in model.weights.items() if x.ndim == 2}
    model.set_masks({name: rng.random(x.shape) < 0.04 for name, x in weights.items()})
    return Case(model, [Call([100 * abs(normal(rows, 784))]) for rows in (1, 7, 40)])


@cache
def int8_transformer(**options):
    model = chain(
        ["time"],
        {"op": "embedding", "vocabulary": 50, "units": 24},
        {"op": "position_embedding", "max_length": 40},
        {"op": "attention", "heads": 3},
        {"op": "layer_norm"},
        {"op": "dense", "units": 21, "activation": "gelu"},
        POOL,
        OUT,
        dtype="int32",
        **options,
    ).apply("quantize", tokens(32, 12))
    shapes = [(1, 5), (3, 32), (2, 37)]
    inputs = [far_from_ties(model, tokens(100, length), rows) for rows, length in shapes]
    return Case(model, [Call([x], x.shape[1:]) for x in inputs])


@cache
def table():
    rng, rows = np.random.default_rng(0), 300
    days = rng.integers(18_000, 20_000, rows)
    columns = {
        "size (m²)": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(80, 20, rows)),
        "town": rng.choice(["Zürich", "New York", "Oslo", ""], rows).astype(object),
        "sold": days.astype("datetime64[D]"),
        "int": rng.random(rows) < 0.5,
    }
    data = {**columns, "price": 1000 + 50 * rng.normal(size=rows)}
    model = gn.compile(gn.template("mlp"), data=data, target="price")

    def call(rows):
        x = {name: column[:rows].copy() for name, column in columns.items()}
        x["town"][:5] = [" new  YORK ", "Lima", None, "Zürich", "N/A"][:rows]
        x["size (m²)"][0] = 1e6
        arrays = [each if each.dtype == object else each.astype(float) for each in x.values()]
        return Call(arrays, x=x)

    return Case(model, [call(1), call(30)])


def convolutions():
    pool = {"op": "max_pool", "size": 2}
    model = chain([9, 7, 3], conv(17), {"op": "batch_norm"}, conv(18, activation="relu"), pool, OUT)
    return Case(model, [Call([normal(rows, 9, 7, 3)]) for rows in (1, 3)])


def images_of_any_size():
    model = chain(["height", "width", 2], conv(4, activation="relu"), conv(3, stride=2))
    shapes = [(1, 5, 9), (2, 32, 7), (3, 4, 35)]
    calls = [Call([normal(*shape, 2)], shape[1:]) for shape in shapes]
    return Case(model, calls, {"max_sizes": {"height": 32, "width": 40}})


def fixed_size():
    model = chain(["height", "width", 2], conv(4), POOL)
    return Case(model, [Call([normal(2, 6, 5, 2)], (6, 5))], {"sizes": {"height": 6, "width": 5}})


def recurrent():
    lstm = {"op": "lstm", "units": 6, "bidirectional": True}
    model = chain(["time", 3], {"op": "conv1d", "filters": 4, "kernel": 3}, lstm, OUT)
    calls = [Call([normal(*shape, 3)], shape[1:]) for shape in [(1, 3), (5, 11)]]
    return Case(model, calls, {"max_sizes": {"time": 20}})


def several_inputs_and_outputs():
    inputs = {"id": {"shape": [2]}, "x": {"shape": [3], "dtype": "bool"}}
    nodes = [
        {"name": "e", "op": "embedding", "inputs": ["id"], "vocabulary": 50, "units": 4},
        {"name": "d", "op": "dense", "inputs": ["x"], "units": 2},
    ]
    model = gn.compile({"inputs": inputs, "nodes": nodes, "outputs": ["d", "e"]}, dtype="float64")

    def call(rows):
        arrays = [tokens(rows, 2), tokens(rows, 3) % 2]
        return Call(arrays, x=dict(zip(inputs, arrays, strict=True)))

    return Case(model, [call(1), call(2100)])


def forecast():
    series = {"load": 50 + 10 * np.sin(np.arange(200) / 5), "heat": normal(200) * 3}
    spec = {**gn.template("forecast").to_dict(), "data": {"window": 12, "horizon": 2}}
    model = gn.compile(spec, data=series, target="load")
    return Case(model, [Call([50 + 20 * normal(3, 12, 2)])])


MAIN = [pruned_lenet, int8_transformer, table]
OTHERS = [
    convolutions,
    images_of_any_size,
    fixed_size,
    recurrent,
    several_inputs_and_outputs,
    forecast,
]
