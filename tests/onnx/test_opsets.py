"""Operators with random attributes, in each opset that changed them, against ONNX Runtime.

Each is applied once to the data, and once to a constant, which the importer works out itself.
"""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphnet as gn
from tests.onnx.support import noise, served, write

EFFORT = int(os.environ.get("GRAPHNET_TEST_EFFORT", "1"))
SHAPE = (2, 4, 5, 6)
END = 2**63 - 1


class Dice:
    def __init__(self, *seed):
        self.rng = np.random.default_rng(seed)

    def one(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def ints(self, low, high, count=2):
        return self.rng.integers(low, high + 1, count).tolist()

    def some(self, **attributes):
        """Those that are left out take their defaults."""
        return {name: x for name, x in attributes.items() if self.rng.random() < 0.7}

    def axis(self, opset):
        return self.one(1, 2, 3) - 4 * self.one(0, opset >= 11)


def window(dice):
    padding = {"auto_pad": dice.one("SAME_UPPER", "SAME_LOWER", "VALID")}
    stated = {"pads": dice.ints(0, 1, 4)}
    return dice.some(strides=dice.ints(1, 2)) | dice.one(padding, stated, stated)


def conv(dice, opset):
    keys, groups = window(dice), dice.one(1, 2)
    keys |= dice.some(dilations=dice.ints(1, 2)) if "pads" in keys else {}
    return [noise(4, 4 // groups, *dice.ints(1, 3)), noise(4)], keys | {"group": groups}


def conv_transpose(dice, opset):
    keys = {"strides": dice.ints(2, 3), "group": dice.one(1, 2)}
    padding = dice.one({"pads": dice.ints(0, 2, 4)}, {"auto_pad": "SAME_LOWER"}, {})
    shape = [(n - 1) * s + dice.one(0, 1, 2) for n, s in zip((5, 6), keys["strides"], strict=True)]
    keys |= padding or {"output_shape": shape}
    keys |= dice.some(dilations=dice.ints(1, 2), output_padding=dice.ints(0, 1))
    return [noise(4, 2, 3, 4)], keys


def pool(dice, opset):
    keys = window(dice) | {"kernel_shape": dice.ints(2, 3)}
    if "pads" in keys and opset >= 10:
        keys |= dice.some(ceil_mode=1)
        keys |= dice.some(dilations=dice.ints(1, 2)) if opset >= 19 else {}
    return [], keys


def average_pool(dice, opset):
    return [], pool(dice, opset)[1] | dice.some(count_include_pad=1)


def resize(dice, opset):
    factors = (1, 1.5, 2, 3) if opset < 10 else (0.5, 0.6, 0.75, 1, 1.5, 2)
    scales = np.float32([1, 1, dice.one(*factors), dice.one(*factors)])
    keys = dice.some(mode=dice.one("nearest", "linear", *["cubic"] * (opset >= 11)))
    if opset < 11:
        return ([scales], keys) if opset >= 9 else ([], keys | {"scales": scales.tolist()})
    coordinates = ["pytorch_half_pixel", "align_corners", "asymmetric"]
    coordinates += ["half_pixel_symmetric"] * (opset >= 19)
    keys |= dice.some(
        coordinate_transformation_mode=dice.one(*coordinates),
        nearest_mode=dice.one("round_prefer_ceil", "floor", "ceil"),
    )
    if keys.get("mode") == "cubic":
        keys |= dice.some(cubic_coeff_a=-0.5, exclude_outside=1)
    empty = np.float32([]) if opset < 13 else None
    sizes = np.array([*SHAPE[:2], dice.one(1, 4, 10), dice.one(3, 8, 12)])
    return dice.one([empty, scales], [empty, empty, sizes]), keys


def along_axis(dice, opset):
    return [], dice.some(axis=dice.axis(opset))


def arg_max(dice, opset):
    last = dice.some(select_last_index=1) if opset >= 12 else {}
    return [], {"axis": dice.axis(opset)} | dice.some(keepdims=0) | last


def reduction(dice, opset):
    axes, keys = dice.one([dice.axis(opset)], [1, 3], [3, 2]), dice.some(keepdims=0)
    return ([np.array(axes)], keys) if opset >= 18 else ([], keys | {"axes": axes})


def slicing(dice, opset):
    start, stop = (dice.one(-END, -9, -2, -1, 0, 1, 3, 9, END) for _ in range(2))
    if opset < 10:
        return [], {"starts": [start], "ends": [stop], "axes": [dice.axis(opset)]}
    numbers = start, stop, dice.axis(opset), dice.one(1, 2, -1, -2)
    return [np.array([number]) for number in numbers], {}


def pad(dice, opset):
    keys = dice.some(mode=dice.one("reflect", "edge", *["wrap"] * (opset >= 19)))
    pads = [0, 0, *dice.ints(-1, 2), 0, 0, *dice.ints(-1, 2)]
    if opset < 11:
        return [], keys | {"pads": pads} | dice.some(value=1.5)
    return [np.array(pads), np.float32(1.5)], keys


def clip(dice, opset):
    bounds = dice.some(min=dice.one(-0.5, 0.0, 0.7), max=dice.one(0.8, 0.8 if opset < 11 else -0.2))
    if opset < 11:
        return [], bounds
    return [np.float32(bounds[key]) if key in bounds else None for key in ("min", "max")], {}


def batch_norm(dice, opset):
    arrays = [noise(4), noise(4, seed=1), noise(4, seed=2), noise(4) ** 2 + 0.5]
    return arrays, dice.some(epsilon=0.1, momentum=0.8)


def layer_norm(dice, opset):
    axis = dice.axis(opset)
    return [noise(*SHAPE[axis:]), noise(*SHAPE[axis:], seed=1)], {"axis": axis, "epsilon": 0.1}


def gather_elements(dice, opset):
    return [np.tile(dice.rng.integers(-4, 4, (1, 3, 2, 4)), (2, 1, 1, 1))], {"axis": dice.axis(11)}


OPERATORS = {
    "Conv": (conv, [7, 11, 22]),
    "ConvTranspose": (conv_transpose, [7, 11, 22]),
    "MaxPool": (pool, [7, 10, 12, 22]),
    "AveragePool": (average_pool, [7, 10, 19, 22]),
    "Upsample": (resize, [7, 9]),
    "Resize": (resize, [10, 10, 11, 13, 18, 19]),
    "Softmax": (along_axis, [7, 11, 13]),
    "LogSoftmax": (along_axis, [7, 11, 13]),
    "ArgMax": (arg_max, [7, 11, 13]),
    "ReduceMean": (reduction, [7, 11, 18]),
    "ReduceL1": (reduction, [7, 18]),
    "ReduceLogSumExp": (reduction, [7, 18]),
    "Slice": (slicing, [7, 10, 11, 13]),
    "Pad": (pad, [7, 11, 19]),
    "Clip": (clip, [7, 11, 13]),
    "BatchNormalization": (batch_norm, [7, 9, 14, 15]),
    "LayerNormalization": (layer_norm, [17]),
    "InstanceNormalization": (lambda dice, _: ([noise(4), noise(4, seed=1)], {}), [7, 22]),
    "LpNormalization": (lambda dice, at: ([], dice.some(p=1, axis=dice.axis(at))), [7, 22]),
    "LRN": (lambda dice, _: ([], {"size": 3} | dice.some(alpha=0.5, beta=0.6, bias=2.0)), [7, 13]),
    "MeanVarianceNormalization": (lambda dice, _: ([], {"axes": [2, 3]}), [9, 13]),
    "GatherElements": (gather_elements, [11, 13]),
    "CumSum": (lambda dice, _: ([np.array(-2)], dice.some(reverse=1, exclusive=1)), [11, 14]),
    "DepthToSpace": (lambda dice, _: ([], {"blocksize": 2}), [7, 13]),
}


def model_of(op, opset, arrays, attributes, on_constant):
    """y = op(x), or y = op(c) plus the first value of each row of x."""
    names = ["" if array is None else f"a{at}" for at, array in enumerate(arrays)]
    constants = {name: x for name, x in zip(names, arrays, strict=True) if name}
    nodes = [
        helper.make_node(op, ["c" if on_constant else "x", *names], ["r"], **attributes),
        helper.make_node("Cast", ["r"], ["f" if on_constant else "y"], to=1),
    ]
    if on_constant:  # The batch is 1 then, and the whole result is one row.
        constants |= {"c": noise(*SHAPE), "row": np.array([1, -1])}
        nodes.append(helper.make_node("Reshape", ["f", "row"], ["flat"]))
        nodes.append(helper.make_node("Add", ["flat", "x"], ["y"]))
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("x", 1, (1, 1) if on_constant else SHAPE)],
        [helper.make_tensor_value_info("y", 1, [None])],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


@pytest.mark.parametrize("on_constant", [False, True])
@pytest.mark.parametrize("op", OPERATORS)
def test_an_operator_gives_what_onnx_runtime_gives(op, on_constant, file):
    draw, opsets = OPERATORS[op]
    x, wrong, compared = noise(*(1, 1) if on_constant else SHAPE), [], 0
    for seed, opset in enumerate(opsets * EFFORT * (3 if op in ("Resize", "Slice") else 1)):
        arrays, attributes = draw(Dice(seed, on_constant), opset)
        onnx.save(model_of(op, opset, arrays, attributes, on_constant), file)
        [expected] = served(file, x).values()
        if not expected.size:
            continue
        found = gn.from_onnx(file, jit=False).predict(x)
        case = opset, attributes, [a.tolist() for a in arrays if a is not None and a.size < 9]
        compared += 1
        if found.shape != expected.shape or not np.allclose(found, expected, 1e-4, 1e-4):
            wrong.append(case)
    assert not wrong
    assert compared


ARRAYS = {"c": noise(2, 1, 3, 1), "i": [-7, -1, 2, 5], "three": 3, "hot": np.float32([0, 1])}


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (9, "r = Unsqueeze <axes = [3, 0]> (c)"),
        (11, "r = Unsqueeze <axes = [-1, -3, 2]> (c)"),
        (9, "r = Squeeze <axes = [3, 1]> (c)"),
        (11, "r = Squeeze <axes = [-1, -3]> (c)"),
        (11, "r = Flatten <axis = -1> (c)"),
        (11, "s, r = Split <axis = -2, split = [1, 2]> (c)"),
        (11, "r = OneHot (i, three, hot)"),
        (13, "r = Div (i, three)"),
        (13, "r = Mod (i, three)"),
        (13, "r = Mod <fmod = 1> (i, three)"),
    ],
)
def test_a_constant_gets_the_values_and_the_shape_that_onnx_runtime_gives(opset, node, file):
    graph = f"""(float[1, 1] x) => (float[1, N] y) {{ {node}
        sizes = Shape (r) a = Cast <to = 1> (sizes) flat = Reshape (r, all) b = Cast <to = 1> (flat)
        both = Concat <axis = 0> (a, b) y = Add (x, both) }}"""
    write(file, graph, opset, all=[-1], **ARRAYS)

    x = np.zeros((1, 1), np.float32)
    np.testing.assert_allclose(gn.from_onnx(file, jit=False).predict(x), served(file, x)["y"])
