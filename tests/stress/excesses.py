"""Inputs past each limit, with the words that must refuse them. These cases cap their process."""

import gzip
import json
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import graphnet as gn
from graphnet.model.saving import files
from tests.data.helpers import preprocessor_for
from tests.stress.isolation import cap_memory
from tests.stress.test_format1 import FOLDER


def net(*nodes, shape=(4,), **keys):
    named = [{"name": f"n{number}", **node} for number, node in enumerate(nodes)]
    return {"inputs": {"x": {"shape": list(shape)}}, "nodes": named, **keys}


def blocks(**bodies):
    return {name: {"nodes": [{"name": "n", **body}]} for name, body in bodies.items()}


def dense(units, **keys):
    return {"op": "dense", "units": units, **keys}


def embedding(vocabulary, units=16):
    return {"op": "embedding", "vocabulary": vocabulary, "units": units}


def positions(max_length):
    return {"op": "position_embedding", "max_length": max_length}


def sequence(*nodes, dtype="int64"):
    inputs = {"x": {"shape": ["time"], "dtype": dtype}}
    return net(*nodes, inputs=inputs, loss={"op": "mse"})


def repeated(body, times):
    return net({"block": "b", "repeat": times}, blocks=blocks(b=body))


def growing_argument(copies):
    bodies = {f"b{level}": {"block": f"b{level + 1}", "p": ["$p"] * copies} for level in range(30)}
    chain = blocks(**bodies, b30=dense(4))
    return net({"block": "b0", "p": 0}, blocks={k: v | {"params": ["p"]} for k, v in chain.items()})


def nested(wrap, times):
    value = []
    for _ in range(times):
        value = wrap(value)
    return net(dense(4, init=value))


def holding_itself():
    spec = net(dense(4))
    spec["nodes"][0]["init"] = spec
    return spec


def from_dict(make):
    return partial(gn.compile, make())


def from_text(make):
    Path("spec.json").write_text(make())
    return partial(gn.compile, "spec.json")


def from_file(make):
    return from_text(lambda: json.dumps(make()))


def from_model(make):
    _, metadata = files.read(FOLDER / "sparse.safetensors")
    files.write("model", files.Contents({}, metadata | {"spec": json.dumps(make())}))
    return partial(gn.load, "model")


def from_onnx(make):
    import onnx

    shape, given, body = make()
    graph = f"net (float[N, {shape}] x) => (float[N, {shape}] y) <{given}> {{ {body} }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {graph}'), "m.onnx")
    return partial(gn.from_onnx, "m.onnx")


def from_idx(shape):
    """3 GB of zeros, in 3 MB."""
    header = bytes([0, 0, 8, 3]) + np.array(shape, ">u4").tobytes()
    content = gzip.compress(header) + gzip.compress(bytes(10**7)) * 300
    Path("train-images-idx3-ubyte.gz").write_bytes(content)
    return partial(preprocessor_for().examples, ".")


def predicting(make):
    model = gn.compile(make(), threads=1)
    return partial(model.predict, np.zeros((1, *model.layers.shapes["x"]), np.float32))


def on_long_row(make):
    """The row is a view of one number, so only what reads or copies it needs memory."""
    layers, length, use = make()
    model = gn.compile(sequence(*layers), threads=1)
    return partial(use, model, np.broadcast_to(np.int32(0), (1, length)))


def from_ids(make):
    spec = sequence(embedding("auto"), _POOL, dense(1))
    return partial(gn.compile, spec, data=(np.array([[1, make()]]), np.zeros((1, 1))))


def from_texts(make):
    """A tokenizer is learned first, which may have as many tokens as the embedding."""
    spec = sequence(embedding(make()), _POOL, dense(1))
    return partial(gn.compile, spec, data=(["some words"], np.zeros((1, 1))))


def chain(operator, first, count):
    steps = [f"v{at + 1} = {operator}(v{at})" for at in range(count)]
    return f"v0 = {first} {' '.join(steps)} y = Add(x, v{count})"


def constants(size, count):
    return 1, f"int64[1] size = {{{size}}}", chain("Neg", "ConstantOfShape(size)", count)


def _predict(model, x):
    model.predict(x)


def _predict_list(model, x):
    model.predict([x[0, :3], x[0]])


def _step(model, x):
    model.step(x, np.zeros((1, *model.layers.shapes[model.spec.nodes[-1].name])))


_POOL = {"op": "global_avg_pool"}
_ATTENTION = embedding(9, 256), {"op": "attention", "heads": 4}, _POOL
_LSTM = embedding(9), {"op": "lstm", "units": 64}
_SPECS = [
    ("contains itself", lambda: net({"block": "b"}, blocks=blocks(b={"block": "b"}))),
    ("over 50,000 nodes", lambda: repeated(dense(4), 10**9)),
    ("over 50,000 nodes", lambda: net(*[{"op": "relu"}] * 60_000)),
    ("over the limit of 2,147,483,647", lambda: net(dense(10**12))),
    ("no room for the weights", lambda: net(dense(40_000), shape=[40_000])),
    ("no room for the weights", lambda: net(*[dense(10_000)] * 1000)),
    ("over the limit of 16", lambda: net(dense(4), shape=[1] * 70)),
    ("over the limit of 32 MiB", lambda: repeated(dense(4, mask=[[1] * 100] * 100), 40_000)),
    ("over the limit of 1 MiB", lambda: growing_argument(2)),
    ("over the limit of 1 MiB", lambda: growing_argument(1000)),
    ("over 64 bits", lambda: net({"op": "avg_pool", "size": 10**400})),
    ("would work on", lambda: net({"op": "random_crop", "padding": 2**62}, shape=[4, 1])),
    ("over 64 deep", lambda: nested(lambda value: [value], 100)),
    ("may hold 4,194,304", lambda: net(embedding(2, 1), shape=[2**30])),
    ("over the limit of 2,147,483,647", lambda: sequence(embedding(10**12))),
    ("no room for the weights", lambda: sequence(embedding(10**8))),
    ("only 16,777,216 indices", lambda: sequence(embedding(10**8, 1), dtype="float")),
    ("over the limit of 2,147,483,647", lambda: sequence(embedding(9), positions(10**12))),
    ("no room for the weights", lambda: sequence(embedding(9), positions(10**8))),
]
_WIDE = {"op": "pad", "widths": [[0, 2**30]]}
CASES = [
    *((words, way, make) for words, make in _SPECS for way in (from_file, from_model)),
    ("over 64 deep", from_dict, holding_itself),
    ("over the limit of 64 MiB", from_dict, lambda: nested(lambda value: [value] * 10, 9)),
    ("must be text, not 1", from_dict, lambda: net({1: 2})),
    ("over the limit of 64 MiB", from_text, lambda: " " * 2**26 + "{}"),
    ("over the limit of 64 MiB", from_text, lambda: "[" + "{}," * 10**7 + "{}]"),
    ("nested too deeply", from_text, lambda: "[" * 10**5),
    ("no room for a buffer", predicting, lambda: net(_WIDE)),
    ("over the limit of 2,147,483,647", from_ids, lambda: 10**12),
    ("no room for the weights", from_texts, lambda: 10**8),
    ("no room for the weights", from_ids, lambda: 10**8),
    ("over the limit of 4,194,304", on_long_row, lambda: (_LSTM, 2**22 + 1, _predict)),
    ("over the limit of 4,194,304", on_long_row, lambda: (_ATTENTION, 10**10, _step)),
    ("over the limit of 4,194,304", on_long_row, lambda: (_ATTENTION, 10**10, _predict_list)),
    ("at most 512", on_long_row, lambda: ([embedding(9), positions(512)], 2**22, _predict)),
    ("no room for a buffer", on_long_row, lambda: (_ATTENTION, 2**22, _predict_list)),
    ("no room for a buffer", on_long_row, lambda: (_LSTM, 2**22, _step)),
    ("no room for .*damaged", from_idx, [30_000, 1000, 100]),
    ("takes 8 bytes, and it has more", from_idx, [2, 2, 2]),
    ("over 50,000 nodes", from_onnx, lambda: (4, "", chain("Relu", "Relu(x)", 60_000))),
    ("over the limit of 2,147,483,647", from_onnx, lambda: (10**12, "", "y = Relu(x)")),
    ("no room for a row", from_onnx, lambda: (2**30, "", "y = Relu(x)")),
    ("a constant of over", from_onnx, lambda: constants(10**12, 1)),
    ("a constant of over", from_onnx, lambda: constants(2**24, 1000)),
]


class Excess:
    def __init__(self, seed):
        self._words, way, make = CASES[seed % len(CASES)]
        self.reached = {f"way {way.__name__}"}
        self._folder = tempfile.TemporaryDirectory()
        cap_memory()
        with chdir(self._folder.name):
            self._attempt = way(make)

    def run(self):
        with (
            self._folder as folder,
            chdir(folder),
            pytest.raises(gn.GraphnetError, match=self._words),
        ):
            self._attempt()
