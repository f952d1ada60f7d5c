"""Assembles tasks into the text of a CUDA module."""

import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np

from graphnet.codegen.cuda.elementwise import THREADS, prelude
from graphnet.codegen.cuda.packing import Chains
from graphnet.codegen.cuda.task import Argument, Task

# A task with more callers is not inlined, or a deep network would take minutes to compile.
_MOST_INLINED = 4


class GlobalFunction(NamedTuple):
    """One launch. The kernel gets `arguments` as a table in device memory, and the state."""

    name: str
    blocks: int
    arguments: list[Argument]


class Source:
    """Collects tasks and kernels. They hold no name or address, so equal ones are written once."""

    def __init__(self, dtype: np.dtype[Any]):
        self._dtype = dtype
        self._tasks: dict[str, str] = {}  # the name for each body
        self._kernels: dict[str, str] = {}

    def add(self, chains: Chains) -> GlobalFunction:
        """Adds the kernel that runs these chains side by side, and says how to launch it."""
        alike: defaultdict[tuple[object, ...], Chains] = defaultdict(list)
        for chain in chains:
            alike[tuple((x.code, x.blocks, len(x.arguments)) for x in chain)].append(chain)
        branches, blocks = [], 0
        arguments: list[Argument] = []
        for group in alike.values():
            branches.append(self._branch(group[0], len(group), blocks, len(arguments)))
            blocks += group[0][0].blocks * len(group)
            arguments += (x for chain in group for task in chain for x in task.arguments)
        body = f"  {' else '.join(branches)}\n"
        name = self._kernels.setdefault(body, f"kernel{len(self._kernels)}")
        return GlobalFunction(name, blocks, arguments)

    def text(self) -> str:
        calls = Counter(re.findall(r"task\d+", "".join(self._kernels)))
        tasks = (
            f"__device__ {'__noinline__ ' * (calls[name] > _MOST_INLINED)}void\n"
            f"{name}(const long long* arguments, State* state, int block) {{\n{body}}}"
            for body, name in self._tasks.items()
        )
        kernels = (
            f'extern "C" __global__ void __launch_bounds__({THREADS})\n'
            f"{name}(const long long* __restrict__ table, State* state) {{\n{body}}}"
            for body, name in self._kernels.items()
        )
        return "\n\n".join([*prelude(self._dtype), *tasks, *kernels]) + "\n"

    def _branch(self, chain: list[Task], copies: int, first_block: int, first_argument: int) -> str:
        """The code for the blocks that run `copies` of a chain, each on its own arguments."""
        blocks, calls, used = chain[0].blocks, [], 0
        for task in chain:
            name = self._tasks.setdefault(task.code, f"task{len(self._tasks)}")
            calls.append(f"    {name}(arguments + {used}, state, block % {blocks});\n")
            used += len(task.arguments)
        start = f"{first_argument} + block / {blocks} * {used}"
        return (
            f"if (blockIdx.x < {first_block + copies * blocks}) {{\n"
            f"    const unsigned block = blockIdx.x - {first_block};\n"
            f"    const long long* arguments = table + {start};\n"
            + "    __syncthreads();\n".join(calls)
            + "  }"
        )
