import gzip

import numpy as np

import graphnet as gn
from graphnet.data import Preprocessor
from graphnet.graph import Graph
from graphnet.spec import load_spec


def preprocessor_of(spec, encoding=None):
    return Preprocessor(Graph(load_spec(spec)), encoding)


def preprocessor_for(shape=(2,), units=2, loss="cross_entropy", encoding=None, **keys):
    """For one dense layer, `out`, on one input, `x`."""
    nodes = [{"name": "flat", "op": "flatten"}, {"name": "out", "op": "dense", "units": units}]
    spec = {"inputs": {"x": {"shape": list(shape)}}, "nodes": nodes, "loss": {"op": loss}}
    return preprocessor_of(spec | keys, encoding)


def write_idx(path, array):
    array = np.asarray(array, np.uint8)
    content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    content += array.tobytes()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


AUTO = {
    "inputs": {"x": {"shape": "auto"}},
    "nodes": [{"name": "out", "op": "dense", "units": "auto"}],
    "loss": "auto",
    "train": {"optimizer": {"name": "adam", "lr": 0.1}, "schedule": {"name": "cosine"}},
}


def auto_model(data, target="y", validation=None, **options):
    """A linear model, with everything taken from the data. `options` go in the spec's `data`."""
    spec = AUTO | {"data": options}
    return gn.compile(spec, data=data, target=target, validation=validation, jit=False)


def encoded(model, table):
    return model._state.preprocessor.inputs(table).inputs["x"]
