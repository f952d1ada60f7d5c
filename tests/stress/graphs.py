"""Seeded specs: a few built-in ops at awkward sizes, or a layer that reaches a special kernel."""

from inspect import signature

import numpy as np

import graphnet as gn
from graphnet.graph import build_graph

SIZES = [1, 1, 2, 3, 5, 7, 9, 13, 17, 31, 33, 65]  # 1, primes, and one past each vector's width
VOCABULARY = 7

_PLAIN = [
    *["relu", "leaky_relu", "prelu", "elu", "softplus", "gelu", "silu", "sigmoid", "tanh"],
    *["threshold", "softmax", "log_softmax", "identity", "linear", "batch_norm", "layer_norm"],
    *["global_avg_pool", "flatten", "dropout", "random_flip"],
    *["abs", "erf", "exp", "hard_sigmoid", "hard_swish", "rms_norm", "expm1", "sin", "cos"],
]
_PAIRED = ["add", "sub", "mul", "div", "matmul", "concat", "sample_normal"]
_OTHERS = [
    *["dense", "conv1d", "conv2d", "max_pool", "avg_pool", "embedding", "parameter", "scale"],
    *["slice", "reshape", "transpose", "random_crop", "clamp", "pad", "power", "reduce"],
]
_SEQUENCES = ["attention", "lstm", "gru", "rnn", "position_embedding"]
_RESIZING_AND_TABLES = [
    *["group_norm", "conv_transpose1d", "conv_transpose2d", "resize", "category_embedding"],
    *["ensemble", "ensemble_dense", "ensemble_mean", "periodic_embedding", "piecewise_embedding"],
    "mixed_embedding",
]
# These jump, so they read an input, which every backend has to the same last digit.
_JUMPING = ["floor", "round", "sign", "cast", "logical_not", "equal", "less", "less_equal"]
_JUMPING += ["logical_and", "logical_or", "where", "floor_div"]
_OF_IMPORTS = [
    *["log", "log1p", "pow", "maximum", "minimum", "cumsum", "broadcast", "constant", "range"],
    *["take", "conv3d", "conv_transpose3d", "dot_product_attention"],
]
OPS = _PLAIN + _PAIRED + _OTHERS + _SEQUENCES + _RESIZING_AND_TABLES + _JUMPING + _OF_IMPORTS
ON_INDICES = ("embedding", "category_embedding")
LONGEST = 70  # of a named size


@gn.register("through_type")
class ThroughType(gn.Op):
    """Stores its input in another type, and computes with it there."""

    dtype: str

    def forward(self, ctx, x):
        typed = (x * 8).astype(self.dtype)
        whole = gn.math.pad(typed, [(1, 0)])[:, 1:]  # The pad puts it in memory.
        result = gn.math.where(whole, gn.math.maximum(whole, -3) // 2, typed.max(-1, keepdims=True))
        return result.astype(float) / 8


def small_spec(choose, op):
    """A network around `op`: a layer before it, and perhaps any other op after it."""
    while True:
        rank = choose.randint(1, 3)
        shape = [choose.choice(SIZES[: 14 - 2 * rank]) for _ in range(rank)]
        if choose.random() < 0.5:
            shape[0] = "time"
        first = [*["through_type"] * (choose.random() < 0.3), choose.choice(["dense", "prelu"])]
        ops = [op] if op in ON_INDICES else [*first, op]
        later = [name for name in OPS + _OTHERS[:5] + _SEQUENCES * 3 if name not in ON_INDICES]
        dtype = choose.choice(["float", "int32", "int64"]) if op in ON_INDICES else "float"
        spec = {"inputs": {"x": {"shape": shape, "dtype": dtype}}, "nodes": []}
        if all(_grow(spec, name, choose) for name in ops):
            if choose.random() < 0.5:
                _grow(spec, choose.choice(later), choose)
            return spec


def large_spec(choose):
    """A spec, and how many rows it needs."""
    pick = choose.choice
    if choose.random() < 0.4:
        shape = [pick([7, 8, 11, 13]), pick([7, 8, 11]), pick([16, 17, 19, 33])]
        layer = {"op": "conv2d", "filters": pick([16, 17, 23, 33]), "kernel": pick([3, 3, 3, 2])}
        layer["padding"], rows = pick(["same", "valid"]), pick([5, 9, 13])
    else:
        deep = pick([1, 3, 9, 17]), pick([389, 773, 2053]), pick(SIZES)
        tall = pick([389, 521]), pick(SIZES), pick(SIZES)
        aliased = pick([17, 65]), 128, pick([97, 131, 257])
        wide = pick([1, 13, 257]), pick([67, 211]), pick([151, 263, 521])
        rows, inputs, units = pick([deep, tall, aliased, wide])
        shape, layer = [inputs], {"op": "dense", "units": units}
    nodes = [{"name": "before", "op": "prelu"}] * (choose.random() < 0.4)
    nodes.append({"name": "layer", **layer, "activation": pick(["tanh", None])})
    return {"inputs": {"x": {"shape": shape}}, "nodes": nodes}, rows


def builds(spec):
    try:
        return len(fitting_lengths(build_graph(spec))) > 0
    except gn.SpecError:
        return False


def fitting_lengths(graph):
    lengths = np.arange(1, LONGEST + 1)
    for requirement in graph.requirements:
        lengths = lengths[requirement.is_met({"time": lengths})]
    return lengths


def _grow(spec, op, choose):
    """Appends the nodes for `op`, unless they do not suit what they would read."""
    names = ["x", *(node["name"] for node in spec["nodes"])]
    if spec["nodes"] and spec["nodes"][0]["op"] in ON_INDICES:
        del names[0]
    dims = build_graph(spec).shapes[names[-1]] if spec["nodes"] else spec["inputs"]["x"]["shape"]
    dims = [size if isinstance(size, int) else 3 for size in dims]  # for the op's options
    if not dims:
        return False
    nodes = spec["nodes"] + _nodes(op, f"n{len(spec['nodes'])}", names, list(dims), choose)
    if builds(spec | {"nodes": nodes}):
        spec["nodes"] = nodes
    return spec["nodes"] is nodes


def _nodes(op, name, names, dims, choose):
    pick, last, other = choose.choice, names[-1], f"{name}_other"
    node = {"name": name, "op": op, "inputs": [last], **_options(op, dims, choose)}
    if op in _JUMPING or op in _OF_IMPORTS:
        return _imported_nodes(node, other, dims, choose)
    if op == "parameter":
        shape = [pick([1, size, size]) for size in dims]
        parameter = {"name": other, "op": op, "inputs": [], "shape": shape, "init": "normal"}
        return [parameter, node | {"op": pick(["add", "mul"]), "inputs": [last, other]}]
    if op == "sample_normal":
        return [{"name": other, "op": "tanh", "inputs": [last]}, node | {"inputs": [last, other]}]
    if op in ("power", "exp"):  # Other inputs could give NaN, or overflow.
        return [{"name": other, "op": "sigmoid", "inputs": [last]}, node | {"inputs": [other]}]
    if op in ("div", "matmul"):
        swapped = [*range(len(dims) - 2), *range(len(dims))[-2:][::-1]]
        from_1_to_e = {"op": "sigmoid", "activation": "exp"}
        keys = from_1_to_e if op == "div" else {"op": "transpose", "axes": swapped}
        return [{"name": other, "inputs": [last], **keys}, node | {"inputs": [last, other]}]
    return [node | {"inputs": [last, pick(names)]} if op in _PAIRED else node]


def _imported_nodes(node, other, dims, choose):
    pick, op, [last] = choose.choice, node["op"], node["inputs"]

    def multiplied(*nodes):
        """The last node before these, times the value of the last of them."""
        product = {"name": node["name"], "op": "mul", "inputs": [last, f"{other}2"]}
        return [*nodes[:-1], nodes[-1] | {"name": f"{other}2"}, product]

    if op in _JUMPING:
        reads = len(signature(gn.lookup(gn.Op, op).forward).parameters) - 2
        bound = {"name": other, "op": "constant", "inputs": [], "value": 0.5}
        keys = {"inputs": ["x", other, "x"][:reads]} | ({"to": "int32"} if op == "cast" else {})
        return multiplied(*[bound] * (reads > 1), node | keys)
    match op:
        case "pow":  # A larger exponent could overflow.
            base = {"name": other, "op": "sigmoid", "inputs": [last]}
            exponent = {"name": f"{other}_exponent", "op": "tanh", "inputs": [last]}
            return [base, exponent, node | {"inputs": [other, exponent["name"]]}]
        case "log" | "log1p" | "maximum" | "minimum":
            inputs = [other] if "log" in op else [other, last]
            return [{"name": other, "op": "sigmoid", "inputs": [last]}, node | {"inputs": inputs}]
        case "cumsum":
            return [node | {"axis": choose.randrange(len(dims)), "reverse": pick([True, False])}]
        case "broadcast":
            return [node | {"shape": [2, *dims]}]
        case "constant":
            return multiplied(node | {"inputs": [], "value": pick([-0.7, 2])})
        case "range":
            return multiplied(node | {"inputs": [], "start": -1, "stop": dims[-1] - 1})
        case "take":
            indices = {"name": other, "op": "range", "inputs": [], "start": -1, "stop": 1}
            return [indices, node | {"inputs": [last, other]}]
        case "dot_product_attention":
            return [node | {"inputs": [last] * 3, "causal": pick([True, False])}]
    volume = {"name": other, "op": "reshape", "inputs": [last], "shape": [-1, 1, 1, dims[-1]]}
    window = {"filters": pick(SIZES[:8]), "kernel": pick([1, 2]), "padding": "same"}
    return [volume, node | window | {"inputs": [other]}]


def _options(op, dims, choose):
    pick, axis = choose.choice, choose.randrange(len(dims))
    window = {"stride": pick([1, 1, 2, 3]), "padding": pick(["valid", "same", 1])}
    match op:
        case "dense":
            return {"units": pick(SIZES), "bias": pick([True, False])}
        case "conv1d" | "conv2d":
            groups = pick([1, 1, dims[-1]])
            sizes = {"filters": groups * pick(SIZES[: 9 if groups == 1 else 4]), "groups": groups}
            return sizes | window | {"kernel": pick([1, 2, 3]), "dilation": pick([1, 1, 2])}
        case "max_pool" | "avg_pool":
            return window | {"size": pick([1, 2, 3])}
        case "embedding":
            return {"vocabulary": VOCABULARY, "units": pick(SIZES)}
        case "scale":
            return {"factor": -0.7, "shift": 0.1}
        case "slice":
            return {"axis": axis, "start": choose.randrange(dims[axis]), "step": pick([1, 2, -1])}
        case "concat" | "random_flip":
            return {"axis": axis}
        case "reshape":
            return {"shape": pick([[-1, dims[0]], [dims[-1], -1], [1, -1, 1]])}
        case "transpose":
            return {"axes": choose.sample(range(len(dims)), len(dims))}
        case "random_crop":
            return {"padding": pick([1, 2])}
        case "clamp":
            return {"min": -0.5, "max": pick([0.7, None])}
        case "pad":
            widths = [[pick([0, 1, 3]), pick([0, 1, 2])] for _ in range(axis + 1)]
            return {"widths": widths, "value": pick([0, 0.5])}
        case "power":
            return {"exponent": pick([2, 3, 0.5, 1.7])}
        case "reduce":
            axes = choose.sample(range(len(dims)), max(axis, 1))
            return {"how": pick(["sum", "mean", "max"]), "axes": axes}
    return _sequence_options(op, choose) | _layer_options(op, dims, choose)


def _sequence_options(op, choose):
    pick, either = choose.choice, lambda: choose.random() < 0.5
    match op:
        case "attention":
            heads, size = pick([1, 2, 3, 4]), pick([1, 2, 5, 16, 17, 34])
            options = {"heads": heads, "head_size": size, "kv_heads": pick([1, heads])}
            rotary = size % 2 == 0 and either()
            return options | {"causal": either(), "rotary": rotary, "dropout": pick([0, 0, 0.2])}
        case "lstm" | "gru" | "rnn":
            direction = pick([{}, {"reverse": True}, {"bidirectional": True}])
            return direction | {"units": pick(SIZES), "output": pick(["last", "all"])}
        case "position_embedding":
            return {"max_length": pick([17, 65, 200])}
    return {}


def _layer_options(op, dims, choose):
    pick = choose.choice
    match op:
        case "through_type":
            return {"dtype": pick(["bool", "int8", "uint8", "int32", "int64", "bfloat16"])}
        case "group_norm":
            return {"groups": pick([1, dims[-1]]), "eps": 0.01}
        case "conv_transpose1d" | "conv_transpose2d":
            return {"filters": pick(SIZES[:9]), "kernel": pick([1, 2, 3]), "stride": pick([1, 2])}
        case "resize":
            return {"scale": pick([2, 3]), "mode": pick(["nearest", "linear"])}
        case "category_embedding":
            return {"categories": [VOCABULARY] * dims[-1], "units": pick(SIZES[:6])}
        case "ensemble":
            return {"members": pick([2, 3, 5])}
        case "ensemble_dense":
            return {"units": pick(SIZES)}
    return {}
