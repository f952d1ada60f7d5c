"""Recognises activations and norms that a file spells out in arithmetic.

Exporters write one formula in many ways. So a subgraph of the graph that computes a smooth function
of one value is run on sample numbers, and compared with the ops that it might be.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from graphnet.ir import is_named
from graphnet.onnx.reading.builder import Entries, Entry, SpecBuilder
from graphnet.onnx.views import Array

_MOST_NODES = 20
_TOLERANCE = 2e-6  # Files give constants such as √2 in float32.


def _erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf)(x))


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


# None of these has a kink, so functions made of them that agree on many points agree everywhere.
_SMOOTH: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "exp": np.exp,
    "tanh": np.tanh,
    "erf": _erf,
    "sigmoid": _sigmoid,
    "scale": lambda x, factor, shift=0.0: x * factor + shift,
    "power": lambda x, exponent: x**exponent,
    "relu": lambda x: np.maximum(x, 0),  # only of a variance, as Keras takes it
    "reduce": lambda x, how, keep: getattr(x, how)(-1, keepdims=True),
}
_ON_INDICES: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "mul": np.multiply,
    "less": np.less,
    "logical_not": np.logical_not,
    "where": np.where,
    "cast": lambda x, to: np.asarray(x).astype(bool if to == "bool" else np.int64),
}
_SAMPLES = np.concatenate([np.linspace(-8, 8, 65) + 0.01, [-40, 40]])
_CUBIC = math.sqrt(2 / math.pi) * (_SAMPLES + 0.044715 * _SAMPLES**3)
_ACTIVATIONS: list[tuple[str, dict[str, Any], Array]] = [
    ("gelu", {}, _SAMPLES * (1 + _erf(_SAMPLES / math.sqrt(2))) / 2),
    ("gelu", {"approximate": True}, _SAMPLES * (1 + np.tanh(_CUBIC)) / 2),
    ("silu", {}, _SAMPLES * _sigmoid(_SAMPLES)),
]


class _Subgraph(NamedTuple):
    """Nodes whose last is a function of `source` alone."""

    source: str
    nodes: dict[str, Entry]  # in order
    constants: dict[str, Entry]

    def value(self, x: Array) -> Array:
        known: dict[str, Any] = {self.source: x}
        known |= {name: _constant(entry) for name, entry in self.constants.items()}
        with np.errstate(all="ignore"):
            for name, entry in self.nodes.items():
                known[name] = _SMOOTH[entry.op](*map(known.get, entry.inputs), **entry.options)
        return np.asarray(known[name])


def recognise_formulas(builder: SpecBuilder, needed: Callable[[], Entries]) -> None:
    """Replaces the last node of each formula by its op, which leaves the others unread."""
    order = {name: place for place, name in enumerate(builder.entries)}
    replaced: set[str] = set()
    for name, entry in reversed(needed().items()):
        for subgraph in _subgraphs(builder, name, order) if name not in replaced else ():
            if builder.entries[subgraph.source].dims == entry.dims and (
                found := _op_of(builder, subgraph)
            ):
                op, arrays, options = found
                named = (
                    x.origin for x in subgraph.constants.values() if x.origin.parameter and x.arrays
                )
                builder.origin = next(named, entry.origin)
                builder.entries[name] = builder.entry(op, [subgraph.source], arrays, options)
                replaced |= subgraph.nodes.keys()
                break


def _subgraphs(builder: SpecBuilder, last: str, order: Mapping[str, int]) -> Iterator[_Subgraph]:
    """Yields ever larger subgraphs that end in `last` and have one input."""
    front, nodes, constants = {last}, Entries(), Entries()
    while front and len(nodes) < _MOST_NODES:
        entry = builder.entries[name := max(front, key=order.__getitem__)]
        is_smooth = entry.op in _SMOOTH and entry.dtype == "float"
        if entry.op == "reduce":
            is_smooth &= entry.options.keys() == {"how", "keep"}  # over the last axis only
            is_smooth &= entry.options["how"] in ("mean", "sum")
        if not is_smooth or (entry.op == "relu" and entry.dims[-1:] != (1,)):
            return
        nodes = {name: entry} | nodes
        front = front - {name} | set(entry.inputs)
        constants |= {x: builder.entries[x] for x in front if _is_constant(builder, x)}
        front -= constants.keys()
        if len(front) == 1 and len(nodes) > 1:
            yield _Subgraph(min(front), nodes, dict(constants))


def _is_constant(builder: SpecBuilder, name: str) -> bool:
    entry = builder.entries[name]
    is_number = entry.op == "constant" and builder.number(name) is not None
    return is_number or (entry.op == "parameter" and len(entry.dims) == 1)


def _constant(entry: Entry) -> Any:
    return (
        entry.arrays["value"].astype(np.float64) if entry.arrays else float(entry.options["value"])
    )


def _op_of(
    builder: SpecBuilder, subgraph: _Subgraph
) -> tuple[str, dict[str, Array], dict[str, Any]] | None:
    """The activation or norm that a subgraph computes, with its arrays and options, or None."""
    vectors = [x.arrays["value"] for x in subgraph.constants.values() if x.arrays]
    ops, dims = (
        {entry.op for entry in subgraph.nodes.values()},
        builder.entries[subgraph.source].dims,
    )
    if "reduce" in ops:
        return (
            None
            if len(vectors) > 2 or is_named(dims[-1:])
            else _norm_of(subgraph, vectors, dims[-1])
        )
    if not vectors and "relu" not in ops and ops & {"erf", "tanh", "sigmoid", "exp"}:
        found = subgraph.value(_SAMPLES)
        return next(
            ((op, {}, keys) for op, keys, values in _ACTIVATIONS if _agree(found, values)), None
        )
    return None


def _norm_of(
    subgraph: _Subgraph, vectors: list[Array], width: int
) -> tuple[str, dict[str, Array], dict[str, Any]] | None:
    shifts = [x.options.get("shift", 0) for x in subgraph.nodes.values()]
    if not (eps := min((shift for shift in shifts if shift > 0), default=0)):
        return None
    spreads = np.array([[math.sqrt(eps)], [1], [-30]])  # Eps matters in the first row.
    x = np.random.default_rng(0).normal(0.5, 1, (3, width)) * spreads
    found = subgraph.value(x)
    for op, centred in ("layer_norm", x - x.mean(-1, keepdims=True)), ("rms_norm", x):
        normal = centred / np.sqrt((centred**2).mean(-1, keepdims=True) + eps)
        for gamma, *beta in permutations(vectors or [np.ones(width, np.float32)]):
            if (op == "layer_norm" or not beta) and _agree(found, normal * gamma + sum(beta)):
                options = {"eps": eps, "frozen": not vectors} | (
                    {"bias": bool(beta)} if op == "layer_norm" else {}
                )
                return op, dict(zip(["gamma", "beta"], [gamma, *beta], strict=False)), options
    return None


def unwrapped(builder: SpecBuilder, name: str, size: int) -> str:
    """The input behind indices, if they are only cast, or counted from the end as Keras does it.

    Every index that a table of `size` allows is tried. Larger ones must stay out of range.
    """
    given, sources = np.append(np.arange(-size, size + 1), 2**31 - 1), set()

    def value(name: str, depth: int) -> Any:
        entry = builder.entries[name]
        if entry.op == "input":
            sources.add(name)
            return given
        if entry.op not in _ON_INDICES or not depth:
            number = builder.number(name)
            return number if isinstance(number, int) or number == 0 else None
        operands = [value(x, depth - 1) for x in entry.inputs]
        if any(x is None for x in operands):
            return None
        return _ON_INDICES[entry.op](*operands, **entry.options)

    found = value(name, 8)
    if found is None or len(sources) != 1:
        return name
    [source] = sources
    after, before = (np.where(x < 0, x + size, x) for x in (found, given))
    is_same = np.array_equal(after, before)
    return (
        source if is_same and builder.entries[source].dims == builder.entries[name].dims else name
    )


def _agree(found: Array, expected: Array) -> bool:
    return found.shape == expected.shape and np.allclose(found, expected, _TOLERANCE, _TOLERANCE)
