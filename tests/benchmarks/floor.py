"""The least time that a network's products could take here, by the direct method."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import add

import numpy as np

from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.library import Recipe, compiled
from graphnet.codegen.llvm.target import host_target
from graphnet.graph import build_graph
from graphnet.system import usable_cores

from .measure import seconds


@dataclass(frozen=True)
class Work:
    """Multiply-adds for one row, or in `values` and `weights`, numbers held."""

    forward: int
    backward: int  # to the layers' inputs, but not to the data
    values: int
    weights: int

    @property
    def training(self) -> int:
        return 2 * self.forward + self.backward  # the weights' gradients cost a forward pass


def work(spec: dict) -> Work:
    graph = build_graph(spec)
    shapes, arrays, forward, backward = graph.shapes, graph.arrays, 0, 0
    for node in graph.nodes:
        if node.op in ("dense", "conv2d", "conv_transpose2d"):
            places = shapes[node.inputs[0] if node.op == "conv_transpose2d" else node.name][:-1]
            count = prod(places) * prod(arrays[f"{node.name}.weight"].dims)
        elif node.op == "attention":
            length, width = shapes[node.name]
            keys = (length + 1) // 2 if node.plugin.causal else length
            count = length * width * (4 * width + 2 * keys)
        elif node.op in ("lstm", "gru"):
            driven, recalled = (
                shapes[node.inputs[0]][0] * prod(arrays[f"{node.name}.{name}"].dims)
                for name in ("weight", "recurrent")
            )
            forward, backward, count = forward + recalled, backward + recalled, driven
        else:
            continue
        forward += count
        backward += 0 if node.inputs[0] == "x" else count
    values = sum(prod(shape) for shape in shapes.values())
    return Work(forward, backward, values, sum(prod(array.dims) for array in arrays.values()))


@dataclass(frozen=True)
class MultiplyAdds:
    """A kernel of independent multiply-adds in registers, which no product can outrun."""

    sums: int = 12
    iterations: int = 2**21

    def generate(self, setting: Setting) -> KernelBuilder:
        code = KernelBuilder(setting)
        vector, memory = code.real.wide(setting.lanes), code.argument(0)
        starts = [memory.at(code.real, n).load(vector) for n in range(self.sums)]
        with code.loop(0, self.iterations, carried=starts) as loop:
            loop.carried = [starts[0].intrinsic("fmuladd", starts[1], x) for x in loop.carried]
        memory.store(reduce(add, loop.carried))
        return code.done()


def peak_rate(laps: int = 200) -> float:
    """The float32 multiply-adds a second of all cores together, in the quickest of many laps."""
    work, setting, cores = MultiplyAdds(), Setting(host_target(), 4, 1), usable_cores()
    [code] = compiled([Recipe(work, setting)]).values()
    kernel = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)(code.address)
    memory = np.zeros((cores, 64), np.float32)
    addresses = [row.ctypes.data for row in memory]
    with ThreadPoolExecutor(cores) as pool:
        lap = min(seconds(lambda: list(pool.map(kernel, addresses))) for _ in range(laps))
    return cores * work.iterations * work.sums * setting.lanes / lap
