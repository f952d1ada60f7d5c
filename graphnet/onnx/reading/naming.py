"""Names the nodes after the modules that they come from, and ties the arrays that they share."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from graphnet.onnx.reading.builder import Entries, Entry
from graphnet.onnx.views import Array

_STEMS = {"conv1d": "conv", "conv2d": "conv", "conv3d": "conv", "parameter": "constant"}
_MOST_IN_A_SPEC = 256  # numbers of a constant

_PATH = re.compile(r"\w+(\.\w+)+")
_LEARNED = re.compile("weight|bias|token|embed|gamma|beta|lambda|scale|table|kernel|alpha")
_SCOPES = "pkg.torch.onnx.name_scopes"


def module_of(node: onnx.NodeProto) -> str:
    """The module of a node, from a name such as /layer1/conv1/Conv or from its metadata."""
    for each in node.metadata_props:
        if each.key == _SCOPES:
            return str(["", *re.findall(r"'([\w.]*)'", each.value)][-2:][0])
    return _dotted(node.name.split("/")[:-1])


def _dotted(parts: list[str]) -> str:
    path: list[str] = []
    for part in parts:
        # An entry of a list repeats the list's name.
        steps = part.split(".")
        overlap = next((n for n in range(len(steps) - 1, 0, -1) if path[-n:] == steps[:n]), 0)
        path += steps[overlap:]
    return ".".join(
        step for step in path if step.replace("-", "_").isidentifier() or step.isdecimal()
    )


def parameter_name(name: str) -> str:
    """An initializer's name, or "" if an exporter has made it up."""
    if "/ReadVariableOp" in name:  # TensorFlow's mark of a weight
        return f"{_dotted(name.partition('/ReadVariableOp')[0].split('/')[:-1])}.weight"
    return name if _PATH.fullmatch(name) or (name.isidentifier() and is_learned(name)) else ""


def is_learned(name: str) -> bool:
    """Guesses from its name whether a constant is a weight, since a file does not say."""
    return bool(_LEARNED.search(name.rpartition(".")[2].lower())) and "running" not in name


def spec_nodes(
    entries: Entries, outputs: Mapping[str, str]
) -> tuple[list[dict[str, Any]], dict[str, Array]]:
    """The nodes as a spec writes them, and their arrays. `outputs` gives some their names."""
    names = _names(entries, outputs)
    ties, nodes, arrays = _Ties(), [], dict[str, Array]()
    before = [name for name, entry in entries.items() if entry.op == "input"]
    before = before if len(before) == 1 else []
    for key, entry in entries.items():
        if entry.op == "input":
            continue
        name, inputs = names[key], [names[source] for source in entry.inputs]
        wiring = {"inputs": inputs} if inputs and inputs != before else {}
        node = {"name": name, "op": entry.op, **wiring, **entry.options}
        if _is_small_constant(entry):  # The spec alone then gives it its values.
            node["init"] = entry.arrays["value"].astype(np.float64).tolist()
        elif share := ties.find(name, entry):
            node["share"] = share
        own = entry.arrays.keys() - node.get("share", {})
        arrays |= {f"{name}.{each}": entry.arrays[each] for each in own}
        nodes.append(node)
        before = [name]
    return nodes, arrays


def _is_small_constant(entry: Entry) -> bool:
    if entry.op != "parameter" or "frozen" not in entry.options:
        return False
    array = entry.arrays["value"]
    return array.size <= _MOST_IN_A_SPEC and bool(np.isfinite(array.astype(np.float64)).all())


def _names(entries: Entries, outputs: Mapping[str, str]) -> dict[str, str]:
    """Names each node. A module's name goes to its layer, and its other nodes are numbered."""
    names = {key: key for key, entry in entries.items() if entry.op == "input"}
    names |= {key: name for name, key in outputs.items()}
    taken, numbers = set(names.values()), Counter[str]()
    for key, entry in entries.items():
        origin = entry.origin
        wanted = [origin.parameter] if entry.op == "parameter" else [origin.name, origin.module]
        if entry.op == "parameter" and "frozen" in entry.options and is_learned(origin.parameter):
            continue  # This constant is only used with that weight, and must not take its name.
        name = next((each for each in wanted if each and each not in taken), "")
        if key not in names and entry.arrays and name:
            names[key] = name
            taken.add(name)
    for key, entry in entries.items():
        stem = f"{entry.origin.module}.{_STEMS.get(entry.op, entry.op)}".lstrip(".")
        while key not in names:
            numbers[stem] += 1
            if (name := f"{stem}{numbers[stem]}") not in taken:
                names[key] = name
                taken.add(name)
    return names


class _Ties:
    """Finds the weights that an earlier node has too, even if an exporter has transposed them."""

    def __init__(self) -> None:
        self._seen: defaultdict[Any, list[tuple[str, Entry, Array]]] = defaultdict(list)

    def find(self, node: str, entry: Entry) -> dict[str, Any]:
        """The node's `share` key, which is empty if it shares nothing."""
        share: dict[str, Any] = {}
        partner = None  # a node with which it shares an array already
        for name, array in entry.arrays.items():
            ends = array.flat[0].item(), array.flat[-1].item()
            earlier = self._seen[*sorted(array.shape), *ends, "frozen" in entry.options]
            for owner, other, values in earlier if not name.startswith("running_") else ():
                if np.array_equal(array, values) and (
                    other is partner or _is_tied(entry, other, array)
                ):
                    share[name], partner = owner, other
                    break
                # `share` transposes all of a node's shared arrays, or none.
                may_turn = name == "weight" and array.ndim == 2 and other.op != entry.op
                if may_turn and np.array_equal(array.T, values) and _is_tied(entry, other, array):
                    return {name: owner, "transpose": True}
            else:
                earlier.append((f"{node}.{name}", entry, array))
        return share


def _is_tied(entry: Entry, other: Entry, array: Array) -> bool:
    """Whether two nodes with an equal array share it. Untrained layers may be equal by chance."""
    if entry.origin.name and entry.origin.name == other.origin.name:
        return True
    is_copy = entry.op == other.op and entry.origin.parameter and other.origin.parameter
    return not is_copy and bool((array != array.flat[0]).any())
