"""Runs random int8 and bfloat16 products between guard pages, against exact arithmetic."""

import random
from unittest.mock import patch

import numpy as np

from graphnet.codegen.llvm import plan as cpu_plan
from graphnet.codegen.llvm.target import host_target
from graphnet.ir import apply
from graphnet.ir.dtypes import bfloat16_bits, bfloat16_values
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.math import windows
from graphnet.runtime import Backend
from graphnet.runtime.cpu import native
from graphnet.schedule import build_schedule
from graphnet.transforms import Program
from tests.stress.guards import guarded

# By the instruction that they leave: vector bytes, registers, and the features taken away.
PATHS = {
    "avx512vnni": (64, 32, []),
    "avx512bw": (64, 32, ["avx512vnni", "avx512bf16"]),
    "avxvnni": (32, 16, ["avx512"]),
    "avx2": (32, 16, ["avx512", "avxvnni"]),
    "sse2": (16, 16, ["avx"]),
    "dotprod": (16, 32, []),
    "": (16, 32, ["avx", "sse2", "dotprod"]),
}
_SIZES = [2, 3, 5, 15, 16, 17, 31, 33, 64, 67, 130]
_FORMS = ["dense", "transposed", "groups", "convolution", "dilated", "long"]
_DEPTHWISE_WINDOWS = [(3, 3), (3, 3), (5, 5), (2, 1), (1, 3), (7, 2), (4,), (9,)]


def targets():
    """One for each path that this processor can run."""
    host = host_target()
    for name, (size, registers, removed) in PATHS.items():
        if name == "" or host.has(name):
            features = host.features
            for start in removed:
                # Without "+", `Target.has` is false, and LLVM keeps what x86-64 cannot do without.
                features = features.replace(f"+{start}", start if start == "sse2" else f"-{start}")
            features = ",".join(each for each in features.split(",") if each[:1] in ("+", "-"))
            yield host._replace(vector_bytes=size, registers=registers, features=features)


class NarrowTrial:
    def __init__(self, seed):
        self.seed, self._choose = seed, random.Random(seed)
        paths = list(targets())
        self.target, self.is_int8 = paths[seed // 2 % len(paths)], seed % 2 == 0
        self.form = self._choose.choice(_FORMS + ["gradient", "kernel gradient"] * 2 * (seed % 2))
        self.reached = {f"{'int8' if self.is_int8 else 'bfloat16'} {self.form}"}

    def run(self):
        choose, rng = self._choose, np.random.default_rng(self.seed)
        rows = choose.choice([1, 2, 7, 13, 50, 500 if self.form == "gradient" else 3])
        x_dims, w_dims, rule, window = self._shapes()
        over_rows = self.form.endswith("gradient")
        x, w = self._values(rng, (rows, *x_dims), (rows,) * over_rows + w_dims)

        dtypes = ("uint8", "int8") if self.is_int8 else ("float", "float")
        left = apply("input", name="x", dims=x_dims, batched=True, dtype=dtypes[0])
        left = windows(left, *window) if window else left
        kind = "input" if over_rows else "array"
        right = apply(kind, name="w", dims=w_dims, batched=over_rows, dtype=dtypes[1])
        is_exact = self.is_int8 or self.form == "depthwise"
        rounding = {} if is_exact else {"precision": "bfloat16"}
        y = apply("contract", left, right, axes=rule, over_rows=over_rows, **rounding)
        program = Program({"y": y}, fixes_arrays=choose.random() < 0.6)
        schedule = build_schedule(program, "float32", native=True)
        assert any(x.op == "contract" for kernel in schedule.kernels for x in kernel.tensors)

        def result(backend):
            arrays = {} if over_rows else {"w": backend.allocate(w, w.dtype)}
            executable = backend.build(schedule, arrays, rows + choose.choice([0, 3]))
            executable.run({"x": x} | ({"w": w} if over_rows else {}), RuntimeParams(rows, rows))
            return np.array(executable.result("y"))

        with (
            guarded(at_start=choose.random() < 0.3, splits_arena=True),
            patch.object(native, "host_target", lambda: self.target),
            patch.object(cpu_plan, "WORK_PER_THREAD", 1),
            patch.object(cpu_plan, "WORK_TO_SHARE", 20),
        ):
            found = result(Backend(threads=choose.randint(1, 3)))
        expected = result(Backend(jit=False))
        self._compare(found, expected)
        if self.form == "dense":  # The interpreter is itself held to plain NumPy.
            x, w = (
                v if self.is_int8 else bfloat16_values(np, bfloat16_bits(np, v)) for v in (x, w)
            )
            exact = x.astype(float) @ w.astype(float)
            slack = 0 if self.is_int8 else 2e-5 * abs(exact).max()
            np.testing.assert_allclose(expected, exact, rtol=0, atol=slack)

    def _compare(self, found, expected):
        if self.is_int8:
            np.testing.assert_array_equal(found, expected)
        else:
            np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * abs(expected).max())

    def _shapes(self):
        """The dims of both factors, the product's letters, and any window."""
        k, n, channels = (self._choose.choice(x) for x in (_SIZES, _SIZES, [1, 2, 3, 8, 17]))
        match self.form:
            case "dense" | "long":
                k += 9000 * (self.form == "long")
                return (k,), (k, n), ("k", "kn", "n"), None
            case "transposed":
                return (3, k), (n, k), ("tk", "nk", "tn"), None
            case "groups" if k % 2:
                return (2, 3, k), (3, 2, n, k), ("ghk", "hgnk", "ghn"), None
            case "groups":
                return (3, k), (k, 3, n), ("gk", "kgn", "gn"), None
            case "gradient":  # A wide one has several blocks of N.
                return (k,), (n * self._choose.choice([1, 11]),), ("k", "n", "kn"), None
            case "kernel gradient":
                window = (3, 2), (2, 1), (1, 1)
                return (7, 6, channels), (3, 5, n), ("yxijc", "yxn", "ijcn"), window
        window = (3, 3), (2, 1), (1, 2) if self.form == "dilated" else (1, 1)
        return (6, 7, channels), (3, 3, channels, n), ("yxijc", "ijcn", "yxn"), window

    def _values(self, rng, x_shape, w_shape):
        if not self.is_int8:
            scale = self._choose.choice([1, 1e15, 1e-15])
            return ((scale * rng.normal(size=shape)).astype("f4") for shape in (x_shape, w_shape))
        # Beside 255, two weights fill 16 bits if they sum to 128, and overflow them beyond that.
        extremes = [-128, -128, 127], [-64, 64], [-64, 64], [64, 64, 64, 65], [-65, -64, 0]
        if self._choose.random() < 0.6:
            levels = np.array(self._choose.choice(extremes), "i1")
            return np.full(x_shape, 255, "u1"), rng.choice(levels, w_shape)
        top = self._choose.choice([64, 128])
        return rng.integers(0, 256, x_shape, "u1"), rng.integers(-top, top, w_shape, "i1")


class DepthwiseTrial(NarrowTrial):
    """In int8 and in float32."""

    def __init__(self, seed):
        super().__init__(seed)
        self.form = "depthwise"
        self.reached = {f"{'int8' if self.is_int8 else 'float32'} depthwise"}

    def _shapes(self):
        choose = self._choose
        size, channels = choose.choice(_DEPTHWISE_WINDOWS), choose.choice([8, 15, 16, 17, 40, 67])
        stride, dilation = (tuple(choose.choice([1, 1, 2]) for _ in size) for _ in range(2))
        extents = (
            (n - 1) * gap + choose.choice([1, 2, 7, 8, 11, 19])
            for n, gap in zip(size, dilation, strict=True)
        )
        places, taps = "yx"[: len(size)], "ij"[: len(size)]
        rule = f"{places}{taps}c", f"{taps}c", f"{places}c"
        return (*extents, channels), (*size, channels), rule, (size, stride, dilation)


class WinogradTrial(NarrowTrial):
    """In bfloat16. It rounds transformed patches, where the interpreter rounds pixels."""

    def __init__(self, seed):
        super().__init__(2 * seed + 1)
        self.form = self._choose.choice(["winograd", "winograd gradient"])
        self.reached = {f"bfloat16 {self.form}"}

    def _compare(self, found, expected):
        scale = abs(expected).max()
        error = np.linalg.norm((found - expected) / scale) / np.linalg.norm(expected / scale)
        assert error < 0.02
        np.testing.assert_allclose(found, expected, rtol=0, atol=0.04 * scale)

    def _shapes(self):
        height, width = (self._choose.choice([2, 4, 7, 8, 15]) for _ in range(2))
        channels, n = (self._choose.choice([17, 48, 50, 64, 66]) for _ in range(2))
        image, window = (height + 2, width + 2, channels), ((3, 3), (1, 1), (1, 1))
        if self.form == "winograd":
            return image, (3, 3, channels, n), ("yxijc", "ijcn", "yxn"), window
        return image, (height, width, n), ("yxijc", "yxn", "ijcn"), window
