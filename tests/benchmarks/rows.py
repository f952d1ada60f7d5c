"""Times one row of a table through `predict`, beside the model's ONNX export in ONNX Runtime.

python -m tests.benchmarks.rows titanic.csv:Survived adult.csv:income
"""

import sys
import tempfile
import timeit
import warnings
from functools import partial

import numpy as np
import onnxruntime
import pandas as pd

import graphnet as gn
from graphnet.data import Table

HIDDEN = [{"name": f"h{n}", "op": "dense", "units": n, "activation": "relu"} for n in (128, 64)]
SPEC = {
    "inputs": {"x": {"shape": "auto"}},
    "nodes": [*HIDDEN, {"name": "out", "op": "dense", "units": "auto"}],
    "loss": "auto",
}


def microseconds(call):
    return min(timeit.repeat(call, number=200, repeat=6)) / 200 * 1e6


def measure(path, target):
    frame = pd.read_csv(path)
    model = gn.compile(SPEC, data=frame, target=target)
    with tempfile.TemporaryDirectory() as folder:
        model.to_onnx(f"{folder}/model.onnx")
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    one = frame[model.encoding.feature_names][:1]
    [record], feeds = one.to_dict("records"), {}
    for rule in model.encoding.features:
        table = Table(one)
        feeds[rule.name] = table.text(rule.name) if rule.kind == "category" else rule.values(table)
    peer = partial(session.run, None, feeds)
    np.testing.assert_allclose(peer()[0], model.predict(record), rtol=1e-4, atol=1e-5)
    rows = record, {name: [cell] for name, cell in record.items()}, one
    times = map(microseconds, [*(partial(model.predict, row) for row in rows), peer])
    print(f"| {path} | {len(record)} |", " | ".join(f"{time:.0f}" for time in times), "|")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| table | columns | a record | a dict of lists | a frame | ONNX Runtime |")
    for argument in sys.argv[1:]:
        measure(*argument.rsplit(":", 1))
