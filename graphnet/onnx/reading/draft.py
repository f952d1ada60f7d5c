"""A spec's nodes and arrays in the making."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from math import prod
from typing import Any

import numpy as np

from graphnet.errors import ShapeError
from graphnet.graph.sharing import check_size
from graphnet.graph.tracing import forward
from graphnet.ir import Dims, Tensor, apply
from graphnet.onnx.views import Arranger, Array, Operand, View
from graphnet.plugin import Context, Declaration
from graphnet.runtime.memory_limit import require_room
from graphnet.spec import Node

_STEMS = {"conv1d": "conv", "conv2d": "conv", "parameter": "constant"}


def require_modest_row(dims: Dims) -> None:
    """To put a constant or a weight in the order of a row, views number its entries thrice."""
    check_size("a row", dims)
    require_room(3 * np.intp().itemsize * prod(dims), f"a row of shape {list(dims)}")


@dataclass
class Entry:
    op: str
    inputs: list[str]
    options: dict[str, Any]
    arrays: dict[str, Array]
    dims: Dims


class Draft(Arranger):
    def __init__(self, inputs: Mapping[str, Dims], outputs: Collection[str]):
        super().__init__()
        self.entries: dict[str, Entry] = {}
        self._inputs, self._reserved = inputs, {*inputs, *outputs}
        self._numbers = count()

    def add(
        self, op: str, *inputs: str | Array, arrays: Mapping[str, Array] = {}, **options: Any
    ) -> str:
        """Options that are at their defaults are left out. Until `nodes`, names are numbers."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        plugin = Node(name=op, op=op, **options).plugin
        changed = plugin.model_dump(mode="json", exclude_defaults=True)
        entry = Entry(op, names, changed, dict(arrays), ())

        def declare(array: Declaration) -> Tensor:
            if (found := arrays[array.name].shape) != array.dims:
                raise ShapeError(f"its {array.name} is {list(found)}, not {list(array.dims)}")
            return apply("array", dims=array.dims)

        traced = (apply("input", dims=self.dims(name), batched=True) for name in names)
        entry.dims = forward(plugin, Context(op, False, declare), *traced).dims
        require_modest_row(entry.dims if op != "parameter" else ())
        name = next(name for n in self._numbers if (name := f"#{n}") not in self._reserved)
        self.entries[name] = entry
        return name

    def layer(self, op: str, x: View, **keys: Any) -> View:
        """Adds an op that keeps the number and the order of the stored axes."""
        name = self.add(op, x.name, **keys)
        return View.of(name, self.dims(name), x.order)

    def elementwise(self, op: str, *operands: Operand, **keys: Any) -> View:
        stored, inputs = self.aligned(operands)
        return stored.in_place_of(self.add(op, *inputs, **keys))

    def with_last(self, x: View, axis: int) -> View:
        """The same value, stored with `axis` last, where graphnet's ops look for channels."""
        x = self.settled(x)
        return self.arranged(x, [*(each for each in x.order if each != axis), axis])

    def add_move(self, op: str, name: str, argument: Dims) -> str:
        if op == "transpose":
            return self.add(op, name, axes=argument)
        if len(argument) == 1:
            return self.add("flatten", name)
        # With -1 for them, the channels can be pruned.
        has_channels = argument and argument[-1:] == self.dims(name)[-1:]
        return self.add(op, name, shape=(*argument[:-1], -1) if has_channels else argument)

    def dims(self, name: str) -> Dims:
        return self.entries[name].dims if name in self.entries else self._inputs[name]

    def nodes(self, outputs: Mapping[str, str]) -> tuple[list[dict[str, Any]], dict[str, Array]]:
        """The nodes as a person would write them, and their arrays. `outputs` names some."""
        names = {name: name for name in self._inputs} | {y: name for name, y in outputs.items()}
        numbers, nodes = Counter[str](), []
        arrays: dict[str, Array] = {}
        before: Sequence[str] = list(self._inputs) if len(self._inputs) == 1 else ()
        for key, entry in self.entries.items():
            stem = _STEMS.get(entry.op, entry.op)
            while key not in names:
                numbers[stem] += 1
                if (name := f"{stem}{numbers[stem]}") not in self._reserved:
                    names[key] = name
            inputs = [names[source] for source in entry.inputs]
            wiring = {"inputs": inputs} if inputs and inputs != before else {}
            nodes.append({"name": names[key], "op": entry.op, **wiring, **entry.options})
            arrays |= {f"{names[key]}.{name}": array for name, array in entry.arrays.items()}
            before = [names[key]]
        return nodes, arrays

    def _constant(self, array: Array) -> str:
        name = self.add("parameter", arrays={"value": np.asarray(array)}, shape=array.shape)
        self.entries[name].options["frozen"] = True
        return name
