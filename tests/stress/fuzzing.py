"""Gives each reader a mutation of one of the project's files, and then uses what it has read.

A GraphnetError is as good as a result. These cases cap their process, so run them isolated.
"""

import gc
import gzip
import json
import os
import random
import sys
import tempfile
import warnings
from contextlib import chdir, contextmanager
from functools import cache
from math import prod
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import graphnet as gn
from graphnet.model.saving import files
from graphnet.state.dummy_batch import random_batch
from tests.data.helpers import preprocessor_for, write_idx
from tests.stress import samples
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
            with self.may_refuse():
                found = self.read()
                self.reached.add("outcome read")
                self.use(found)
        assert not _bites, _bites

    @contextmanager
    def may_refuse(self):
        try:
            yield
        except gn.GraphnetError as error:
            if isinstance(error, gn.PluginError):  # It must not hide a fault of a built-in.
                assert isinstance(error.__cause__, MemoryError | None), error
            self.reached.add(f"outcome {type(error).__name__}")
            str(error)

    def use(self, model):
        graph = model.layers
        sizes = [*graph.example_shapes.values(), *(array.dims for array in graph.arrays.values())]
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
        self.sample = self.choose.choice(samples.MODELS)
        self.reached.add(f"model {self.sample.__name__}")
        content, self.x, self.y = self.sample()
        Path("model").write_bytes(mutated_bytes(self.choose, content) if self.is_raw else content)
        if self.is_raw:
            return
        arrays, metadata = files.read("model")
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
        dtype = pick([np.bool_, np.int8, np.uint8, np.int64, np.float16, np.float64, np.complex64])
        shapes = [array.ravel()[1:], array.ravel()[:0], array[None], np.array(array.flat[0])]
        changed = pick([*shapes, array.astype(dtype), np.full(array.shape, np.nan), array * 0])
        prefix = pick(["", "", "", "", "mask/", "kept/", "shelf/", "optimizer/", "(marked)/"])
        arrays[prefix + pick([name, name, name, pick(names)])] = changed

    def read(self):
        return gn.load("model", **self.options)

    def use(self, model):
        assert model.spec.data_path is None
        for shown in (model, model.report, model.features, model.classes):
            str(shown)
        x, y, resuming = self.x, self.y, gn.Checkpoints("model", resume=True)
        uses = [
            lambda: model.predict(x),
            lambda: model.predict_label(x),
            lambda: model.evaluate(x, y),
            lambda: model.to_onnx("again.onnx"),
            *[lambda: model.to_library("again.o")] * (self.choose.random() < 0.1),
            lambda: model.fit(x, y, steps=2, validation=0.25),
            lambda: model.save("again.safetensors"),
            lambda: model.fit(x, y, steps=1, checkpoints=resuming),
        ]
        for use in uses:
            with self.may_refuse():
                use()
        with pytest.raises(gn.GraphnetError):  # Any path in its spec has been dropped.
            model.fit(steps=1)


class TokenizerFile(Mutant):
    def write(self):
        content = self.choose.choice(samples.TOKENIZERS)()
        if self.is_raw:
            Path("tokenizer.json").write_bytes(mutated_bytes(self.choose, content.encode()))
        else:
            document = json.loads(content)
            vocabulary = document["model"]["vocab"]  # It would draw nearly all the mutations.
            document["model"]["vocab"] = {}
            document = mutated_json(self.choose, document)
            if isinstance(model := document.get("model"), dict):
                changes = self.choose.random() < 0.2
                model["vocab"] = mutated_json(self.choose, vocabulary) if changes else vocabulary
            Path("tokenizer.json").write_text(json.dumps(document))

    def read(self):
        data = {"data": (samples.TEXTS, LABELS[: len(samples.TEXTS)])}
        return gn.compile(samples.TEXT_SPEC, tokenizer="tokenizer.json", **data, **self.options)

    def use(self, model):
        for texts in samples.TEXTS, [("two", "texts " * 20)], [""]:
            with self.may_refuse():
                model.predict(texts)
        model.save("again.safetensors")


class CacheFolder(Mutant):
    """No state of the cache may change an answer, or even raise an error."""

    def write(self):
        self.spec = small_spec(self.choose, "dense")
        self.expected = self._answer()
        for _ in range(self.choose.choice([1, 2, 5])):
            paths = sorted(Path("cache").rglob("*"))
            self._damage(self.choose.choice(paths), self.choose.choice(paths))

    def _damage(self, path, other):
        content = path.read_bytes() if path.is_file() else b""
        kind = self.choose.choice(["bytes"] * 4 + ["folder", "link", "swap"])
        self.reached.add(f"damage {kind}")
        path.rename(f"moved {self.choose.random()}")
        match kind:
            case "folder":
                path.mkdir()
            case "link":
                path.symlink_to(self.choose.choice([path, other, Path("nowhere")]).absolute())
            case "swap" if other.is_file():
                path.write_bytes(other.read_bytes())
            case _:
                path.write_bytes(mutated_bytes(self.choose, content))

    def _answer(self):
        gc.collect()  # Kernels that are still loaded would not be read again.
        with patch.dict(os.environ, GRAPHNET_CACHE=str(Path("cache").absolute())):
            model = gn.compile(self.spec, threads=1)
            return model.predict(random_batch(model._state, 3))

    def run(self):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            self.write()
            for _ in range(2):  # The second reads what the first has written anew.
                np.testing.assert_array_equal(self._answer(), self.expected)


class OnnxFile(Mutant):
    def write(self):
        import onnx

        from graphnet.onnx.reading.translator import OPERATORS

        content = samples.onnx_file(self.choose)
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
