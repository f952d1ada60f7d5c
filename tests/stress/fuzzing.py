"""Gives each reader a mutation of one of the project's files, and then uses what it has read.

A GraphnetError is as good as a result. These cases cap their process, so run them isolated.
"""

import gzip
import json
import random
import sys
import tempfile
import warnings
from contextlib import chdir
from functools import cache
from math import prod
from pathlib import Path

import numpy as np
import pytest

import graphnet as gn
from graphnet.model.saving import files
from graphnet.state.dummy_batch import random_batch
from tests.data.helpers import preprocessor_for, write_idx
from tests.stress.graphs import OPS, small_spec
from tests.stress.isolation import ROOT, cap_memory
from tests.stress.mutations import BAIT, extreme, mutate_message, mutated_bytes, mutated_json
from tests.stress.test_format1 import FOLDER, IMAGES, LABELS
from tests.stress.trials import built_in

_QUICK = 100_000  # A mutant with more numbers than this is compiled, but not run.
_OPS_WITH_OPTIONS = [op for op in OPS if gn.lookup(gn.Op, op).model_fields]
_bites = []


@cache
def _prepare_process():
    def watch(event, arguments):
        if event.startswith(("open", "import", "os.", "subprocess.")) and BAIT in str(
            arguments[:1]
        ):
            _bites.append((event, arguments[0]))

    cap_memory()
    warnings.simplefilter("ignore")
    sys.addaudithook(watch)


class Mutant:
    def __init__(self, seed):
        self.choose, self.reached = random.Random(seed), set()
        self.options = {"jit": self.choose.random() < 0.2, "threads": 1}
        self.is_raw = seed % 4 == 0  # changed as bytes, and not by its structure

    def run(self):
        _prepare_process()
        _bites.clear()
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            self.write()
            try:
                found = self.read()
                self.reached.add("outcome read")
                self.use(found)
            except gn.GraphnetError as error:
                if isinstance(error, gn.PluginError):  # It must not hide a fault of a built-in.
                    assert isinstance(error.__cause__, MemoryError | None), error
                self.reached.add(f"outcome {type(error).__name__}")
                str(error)
        assert not _bites, _bites

    def use(self, model):
        graph = model.layers
        sizes = [*graph.shapes.values(), *(array.dims for array in graph.arrays.values())]
        if sum(map(prod, sizes)) < _QUICK and len(graph.nodes) < 200:
            batch = random_batch(model._state, 3)
            model.predict(batch)
            if graph.losses:
                model.step(batch)
            model.save("again.safetensors")
            gn.load("again.safetensors", **self.options)


class SpecFile(Mutant):
    def write(self):
        paths = [*sorted((ROOT / "specs").glob("*.json")), *[FOLDER / "spec.json"] * 4]
        path = self.choose.choice([path for path in paths if "schema" not in path.name])
        spec = json.loads(path.read_text())
        spec.pop("data", None)
        if self.choose.random() < 0.4:
            spec = small_spec(self.choose, self.choose.choice(OPS)) | {"loss": {"op": "mse"}}
        content = mutated_bytes(self.choose, path.read_bytes()) if self.is_raw else None
        text = json.dumps(mutated_json(self.choose, spec, ["share", *OPS]))
        Path("spec.json").write_bytes(text.encode() if content is None else content)

    def read(self):
        return gn.compile("spec.json", **self.options)


class Option(Mutant):
    """One option of one plugin has an extreme value, which generated code must then survive."""

    def write(self):
        pick, op = self.choose.choice, self.choose.choice(_OPS_WITH_OPTIONS)
        optimizer, loss = {"name": pick(built_in(gn.Optimizer))}, {"op": pick(built_in(gn.Loss))}
        self.spec = small_spec(self.choose, op) | {"loss": loss, "train": {"optimizer": optimizer}}
        node = next(node for node in self.spec["nodes"] if node["op"] == op)
        of_op = node, gn.lookup(gn.Op, op)
        others = [
            (optimizer, gn.lookup(gn.Optimizer, optimizer["name"])),
            (self.spec["train"], gn.Train),
        ]
        entry, model = pick([of_op] * 6 + others)
        for _ in range(pick([1, 1, 2])):
            entry[pick(sorted(model.model_fields))] = extreme(self.choose)
        self.options["jit"] = self.choose.random() < 0.7

    def read(self):
        return gn.compile(self.spec, **self.options)


class IdxFolder(Mutant):
    def write(self):
        paths = [Path("train-images-idx3-ubyte"), Path("train-labels-idx1-ubyte")]
        for path, values in zip(paths, [IMAGES[..., 0] + 3, LABELS], strict=True):
            write_idx(path, values)
        path = self.choose.choice(paths)
        if self.is_raw:
            path.write_bytes(mutated_bytes(self.choose, gzip.compress(path.read_bytes(), mtime=0)))
        else:
            pack = self.choose.choice([bytes, gzip.compress])
            path.write_bytes(pack(mutated_bytes(self.choose, path.read_bytes())))

    def read(self):
        return preprocessor_for((4, 4, 1), units=3).examples(".")

    def use(self, data):
        assert data.inputs["x"].shape == (len(data.targets["out"]), 4, 4, 1)


class ModelFile(Mutant):
    """Unless it is changed as bytes, its checksum is right."""

    def write(self):
        self.name = self.choose.choice(["trained", "sparse", "table"])
        path = FOLDER / f"{self.name}.safetensors"
        if self.is_raw:
            Path("model").write_bytes(mutated_bytes(self.choose, path.read_bytes()))
            return
        arrays, metadata = files.read(path)
        key = self.choose.choice([*sorted(metadata), "state", "state", "arrays", "arrays"])
        if key == "arrays":
            self._mutate_array(arrays)
        elif key == "graphnet_format":
            spec = json.loads(metadata["spec"]) | {"data": {"path": f"{BAIT}.csv"}}
            metadata["spec"] = json.dumps(spec)
        else:
            metadata[key] = json.dumps(mutated_json(self.choose, json.loads(metadata[key]), OPS))
        files.write("model", files.Contents(arrays, metadata))

    def _mutate_array(self, arrays):
        pick, names = self.choose.choice, sorted(arrays)
        array = arrays.pop(name := pick(names))
        dtype = pick([np.bool_, np.uint8, np.int64, np.float16, np.float64, np.complex64])
        shapes = [array.ravel()[1:], array.ravel()[:0], array[None], np.array(array.flat[0])]
        changed = pick([*shapes, array.astype(dtype), np.full(array.shape, np.nan), array])
        prefix = pick(["", "", "", "", "mask/", "kept/", "shelf/", "optimizer/", "(marked)/"])
        arrays[prefix + pick([name, name, name, pick(names)])] = changed

    def read(self):
        return gn.load("model", **self.options)

    def use(self, model):
        assert model.spec.data_path is None
        x, y = (IMAGES, LABELS)
        if self.name == "table":
            x, y = FOLDER / "rows.csv", "grade"
        for shown in (model, model.report, model.features, model.classes):
            str(shown)
        model.predict(x)
        model.predict_label(x)
        model.evaluate(x, y)
        model.fit(x, y, steps=2, validation=0.25)
        model.save("again.safetensors")
        if self.name == "trained":
            model.fit(x, y, steps=1, checkpoints=gn.Checkpoints("model", resume=True))
        with pytest.raises(gn.GraphnetError):  # Any path in its spec has been dropped.
            model.fit(steps=1)


class OnnxFile(Mutant):
    def write(self):
        import onnx

        from graphnet.onnx.reading.translator import OPERATORS

        content = _onnx_file(self.choose.randrange(len(OPS) + 20))
        if self.is_raw:
            content = mutated_bytes(self.choose, content)
        else:
            model = onnx.load_from_string(content)
            for _ in range(self.choose.choice([1, 1, 2])):
                mutate_message(self.choose, model, sorted(OPERATORS))
            content = model.SerializeToString()
        Path("model.onnx").write_bytes(content)

    def read(self):
        return gn.from_onnx("model.onnx", **self.options)


# What exporters of other frameworks write: shapes that are worked out from constants.
_COMPUTED_SHAPES = """<ir_version: 9, opset_import: ["": 18]>
net (float[N, 2, 6] x) => (float[N, 6] y)
<int64[1] zero = {0}, int64[1] rest = {-1}, int64[2] size = {12, 6}, int64[2] wide = {1, 6}> {
    shape = Shape(x)
    rows = Gather(shape, zero)
    target = Concat<axis = 0>(rows, rest)
    flat = Reshape(x, target)
    weight = ConstantOfShape<value = float[1] {0.5}>(size)
    half = Constant<value = float {0.5}>()
    bias = Expand(half, wide)
    y = Gemm(flat, weight, bias)
}"""


@cache
def _onnx_file(number):
    import onnx

    if number >= len(OPS) + 12:
        return onnx.parser.parse_model(_COMPUTED_SHAPES).SerializeToString()
    if number < len(OPS):
        spec = small_spec(random.Random(number), OPS[number])
    else:
        spec = [FOLDER / "spec.json", ROOT / "specs/attention.json"][number % 2]
    gn.compile(spec, jit=False).to_onnx("exported.onnx")
    return Path("exported.onnx").read_bytes()
