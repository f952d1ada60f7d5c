"""Runs a random graph as generated code between guard pages, and compares with the interpreter."""

import random
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np

import graphnet as gn
from graphnet.codegen.llvm import plan as cpu_plan
from graphnet.codegen.llvm.gemm import Dense
from graphnet.codegen.llvm.library import compiled
from graphnet.codegen.llvm.target import host_target
from graphnet.graph import build_graph
from graphnet.ir import is_named
from graphnet.ir.sizes import value_of
from graphnet.plugin import registered
from graphnet.runtime.cpu import job, native
from graphnet.runtime.memory import SLACK
from tests.stress.graphs import (
    ON_INDICES,
    OPS,
    VOCABULARY,
    builds,
    fitting_lengths,
    large_spec,
    small_spec,
)
from tests.stress.guards import guarded

_TOLERANCES = {"float32": 1e-4, "float64": 1e-9}
_VECTORS = [(16, 16), (32, 16), (64, 32), (64, 32)]  # bytes and registers
_YES_OR_NO = ("binary_cross_entropy", "logistic", "hinge")


class Trial:
    methods = ("predict", "sparse", "step", "predict", "fit", "sparse", "curvature")

    def __init__(self, seed):
        self.seed, self.method = seed, self.methods[seed % len(self.methods)]
        choose = random.Random(seed)
        pick = choose.choice
        self.threads, self.dtype = choose.randint(1, 4), pick(["float32", "float64"])
        self.vectors = pick(_VECTORS)
        self.at_start, self.splits_arena = choose.random() < 0.3, choose.random() < 0.7
        self.users_slack, self.is_eager = pick([0, SLACK]), choose.random() < 0.9
        if seed % 5 == 4:
            self.spec, self.rows = large_spec(choose)
        else:
            self.spec = small_spec(choose, OPS[seed // 5 % len(OPS)])
            self.rows = pick([1, 2, 3, 5, 7, 13, 17, 33])
        self.ops = {node["op"] for node in self.spec["nodes"]}
        self.reached = {f"op {op}" for op in self.ops} | {f"method {self.method}"}
        self.reached |= {f"threads {self.threads}", f"type {self.dtype}"}
        self.is_named = "time" in self.spec["inputs"]["x"]["shape"]
        self.is_ragged = self.is_named and choose.random() < 0.7
        self.reached.add(f"sizes {['fixed', 'named', 'ragged'][self.is_named + self.is_ragged]}")
        self.reached.add(f"vector {self.vectors[0] * 8}")
        if self.method in ("step", "fit", "curvature"):
            self._add_training(choose)

    def _add_training(self, choose):
        if self.method == "curvature":  # It makes a pass for each output.
            rank = len(build_graph(self.spec).shapes[self.spec["nodes"][-1]["name"]])
            pooled = {"op": "reduce", "how": "mean", "axes": list(range(rank))}
            self.spec["nodes"] += [
                *[{"name": "pooled", **pooled}] * (self.is_named and rank > 0),
                {"name": "flat", "op": "flatten"},
                {"name": "out", "op": "dense", "units": choose.randint(1, 3)},
            ]
        if "batch_norm" in self.ops:
            self.rows = max(self.rows, 7)
        # The others divide by a gradient's size, which turns float32's rounding into whole steps.
        steady = ["sgd", "momentum", "nesterov"]
        optimizers = steady if self.dtype == "float32" else built_in(gn.Optimizer)
        losses = [
            name
            for name in built_in(gn.Loss)
            if name != "penalty" and builds(self.spec | {"loss": {"op": name}})
        ]
        self.spec["loss"] = {"op": choose.choice(losses)}
        optimizer = {"name": choose.choice(optimizers), "lr": 0.05}
        if "eps" in gn.lookup(gn.Optimizer, optimizer["name"]).model_fields:
            optimizer["eps"] = 1e-3  # A gradient that cancels to 0 is nothing but rounding.
        self.spec["train"] = {"optimizer": optimizer}
        if choose.random() < 0.2:
            self.spec["passes"] = [{"pass": "clip", "max_norm": 0.5}]

    def run(self):
        with self.between_guards() as place:
            found = self._outcome(jit=True, place=place)
        for name, values in self._outcome(jit=False).items():
            self.compare(found[name], values, name)

    def compare(self, found, expected, name=""):
        slack = _TOLERANCES[self.dtype] * max(np.abs(expected).max(), 0.01)
        assert np.isfinite(expected).all(), name
        np.testing.assert_allclose(found, expected, rtol=0, atol=slack, err_msg=name)

    @contextmanager
    def between_guards(self):
        """Yields a function that puts a caller's array between guard pages too."""
        with guarded(self.at_start, self.splits_arena) as guards, ExitStack() as patches:
            for module, name, value in self._settings():
                patches.enter_context(patch.object(module, name, value))
            yield lambda x: guards.users(x, self.users_slack)

    def model(self, jit):
        model = gn.compile(self.spec, jit=jit, dtype=self.dtype, threads=self.threads)
        if self.method == "sparse":
            rng = np.random.default_rng(self.seed)
            shapes = {name: model.weights[name].shape for name in model.prunable}
            model.set_masks({name: rng.random(dims) < 0.03 for name, dims in shapes.items()})
        return model

    def batch(self, model, place=np.asarray):
        """The same inputs and targets at each call."""
        rng, lengths = np.random.default_rng(self.seed), fitting_lengths(model.layers)
        if not self.is_ragged or is_named(model.layers.shapes[model._state.outputs[0]][1:]):
            return tuple(map(place, self._data(model, rng, self.rows, rng.choice(lengths))))
        rows = [self._data(model, rng, 1, length) for length in rng.choice(lengths, self.rows)]
        return [place(x)[0] for x, _ in rows], [y[0] for _, y in rows]

    def _settings(self):
        target = host_target()._replace(vector_bytes=self.vectors[0], registers=self.vectors[1])
        yield native, "host_target", lambda: target
        yield native, "_WORTH_BORROWING", 1
        yield job, "compiled", self._compile_and_note
        if self.is_eager:
            yield cpu_plan, "WORK_PER_THREAD", 1
            yield cpu_plan, "WORK_TO_SHARE", 20

    def _compile_and_note(self, recipes):
        kernels = compiled(recipes)
        for plan, _ in kernels:
            self.reached.add(f"kernel {type(plan).__name__}")
            if isinstance(plan, Dense):
                forms = {"packed A": plan.packs_a, "kc": plan.kc}
                forms |= {"split depth": plan.split_k, "fixed": plan.packs_b == "ahead"}
                self.reached |= {f"dense {form}" for form, is_used in forms.items() if is_used}
        return kernels

    def _outcome(self, jit, place=np.asarray):
        model = self.model(jit)
        x, y = self.batch(model, place)
        match self.method:
            case "step":
                return {"loss": model.step(x, y), **model.weights}
            case "fit":  # The last batch is short.
                history = model.fit(x, y, epochs=1, batch_size=max(self.rows * 2 // 3, 4))
                return {"loss": history.loss, **model.weights}
            case "curvature":
                return model.curvature(x, y, sampled=self.seed % 3 == 0)
        return {"prediction": prediction(model, x)}

    def _data(self, model, rng, count, length):
        shapes, loss = model.layers.shapes, self.spec.get("loss", {}).get("op")
        rows, outputs = (
            (count, *(value_of(size, {"time": length}) for size in shapes[name]))
            for name in ("x", model._state.outputs[0])
        )
        x = rng.normal(size=rows).astype(self.dtype)
        if self.ops & set(ON_INDICES) or self.seed % 11 == 0:
            x = rng.integers(VOCABULARY, size=rows, dtype=[np.uint8, np.int64][self.seed % 2])
        if loss == "cross_entropy":
            return x, rng.integers(outputs[-1], size=outputs[:-1])
        y = rng.random(outputs)
        y = y / y.sum(-1, keepdims=True) if loss == "distillation" else y
        return x, (y.round() if loss in _YES_OR_NO else y).astype(self.dtype)


def prediction(model, x):
    """As one array, even for rows of different lengths."""
    found = model.predict(x)
    return np.concatenate(found) if isinstance(found, list) else found


def built_in(kind):
    plugins = registered(kind).items()
    return [name for name, plugin in plugins if plugin.__module__.startswith("graphnet.")]
