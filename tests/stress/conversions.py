"""Random graphs that are quantized, imported or made libraries, and run between guard pages."""

import ctypes
import random
import tempfile
from pathlib import Path

import numpy as np

import graphnet as gn
from graphnet.native.platforms import PROCESSORS, host_platform
from graphnet.native.signature import Signature, Status
from tests.native.running import Library
from tests.stress.graphs import fitting_lengths
from tests.stress.guards import Guards
from tests.stress.trials import Trial, prediction


class Conversion(Trial):
    """`check` gets an interpreted model, its inputs, and a path to which it may add a suffix."""

    methods = ("predict", "predict", "sparse")

    def run(self):
        model = self.model(jit=False)
        with tempfile.TemporaryDirectory() as folder:
            self.check(model, self.batch(model)[0], Path(folder, "net"))


class QuantizedTrial(Conversion):
    """The int8 model goes through a model file on its way to generated code."""

    def check(self, model, x, path):
        if not (model.weight_uses or model.tables):
            return
        small = model.apply("quantize", x)
        small.save(path)
        self.reached |= {f"products {row['products']}" for row in small.report.rows}
        with self.between_guards() as place:
            found = prediction(gn.load(path, threads=self.threads), self.batch(model, place)[0])
        _compare_int8(found, prediction(small, x))
        errors = [row["error"] for row in small.report.rows]
        assert small.report.summary["int8 arrays"] or max(errors) > 0.02


class ImportedTrial(Conversion):
    """The model goes through an ONNX file."""

    def check(self, model, x, path):
        model.to_onnx(path)
        with self.between_guards() as place:
            try:
                imported = gn.from_onnx(path, dtype=self.dtype, threads=self.threads)
            except gn.ModelFileError as error:
                self.reached.add(f"refused {str(error).rpartition(': ')[2]:.70}")
                return
            found = prediction(imported, self.batch(model, place)[0])
        _compare_float32(found, prediction(model, x))


class LibraryTrial(Conversion):
    """The input, the output and the workspace have no slack, and the input is read-only."""

    methods = ("predict", "sparse", "int8")

    def __init__(self, seed):
        super().__init__(seed)
        self.is_ragged, self.choose = False, random.Random(-seed)
        host = host_platform()
        levels = [name for name, x in PROCESSORS.items() if set(x.features) <= set(host.features)]
        self.target = self.choose.choice([str(host), *levels])
        self.reached = {tag for tag in self.reached if tag.startswith(("op", "method", "type"))}
        self.reached.add(f"target {self.target}")

    def check(self, model, x, path):
        is_int8 = self.method == "int8" and bool(model.weight_uses or model.tables)
        model = model.apply("quantize", x) if is_int8 else model
        counts, options = x.shape[: 1 + self.is_named], {}
        if self.is_named:
            longest = int(fitting_lengths(model.layers).max())
            options = self.choose.choice(
                [{"max_sizes": {"time": longest}}] * 3 + [{"sizes": {"time": counts[1]}}]
            )
        library = Library(model, path, target=self.target, **options)
        [parameter] = Signature(model._state, "net", {}, {}).inputs
        expected, guards = model.predict(x := x.astype(parameter.dtype)), Guards(self.at_start)
        given, found = guards.users(x), guards.zeros(expected.shape, np.float32, slack=0)
        workspace = guards.zeros([library.workspace_bytes(*counts)], np.uint8, slack=0)
        workspace[:] = self.choose.choice([0, 0x7E, 0xFF])
        *arrays, last = (ctypes.c_void_p(each.ctypes.data) for each in (given, found, workspace))
        assert library.predict(*arrays, *map(ctypes.c_int64, counts), last) == Status.OK
        guards.check()
        (_compare_int8 if is_int8 else _compare_float32)(found, expected)


def _compare_float32(found, expected):
    """ONNX files and a library's outputs hold float32, whatever the model's type."""
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * max(abs(expected).max(), 0.01))


def _compare_int8(found, expected):
    """Now and then an activation rounds the other way."""
    assert np.linalg.norm(found - expected) <= 0.01 * np.linalg.norm(expected) + 1e-6
