"""The ops that need other inputs than normal numbers, or that give conditions or integers."""

import numpy as np
import pytest

import graphnet as gn

A = np.array([[3, 0, -7, 2], [1, 5, 0, -2]])
B = np.array([[2, 0, 2, -3], [1, -4, 3, -2]])
POSITIVE = np.abs(A) + 0.5

# The op, its inputs, its options and its value.
EXACT = [
    ("equal", [A, B], {}, A == B),
    ("less", [A, B], {}, A < B),
    ("less_equal", [A, B], {}, A <= B),
    ("logical_and", [A, B], {}, np.logical_and(A, B)),
    ("logical_or", [A, B], {}, np.logical_or(A, B)),
    ("logical_not", [A], {}, A == 0),
    ("where", [A, B, POSITIVE], {}, np.where(A, B, POSITIVE)),
    ("floor_div", [A, B | 1], {}, A // (B | 1)),
    ("cast", [A / 2], {"to": "int64"}, np.trunc(A / 2)),
    ("cast", [A / 2], {"to": "bool"}, A != 0),
    ("take", [POSITIVE, B], {}, np.take_along_axis(POSITIVE, B, 1)),
    ("log", [POSITIVE], {}, np.log(POSITIVE)),
    ("log1p", [POSITIVE], {}, np.log1p(POSITIVE)),
    ("pow", [POSITIVE, B / 2], {}, POSITIVE ** (B / 2)),
    ("constant", [], {"value": "2 * time - 1"}, A * 7),
    ("constant", [], {"value": -0.5}, A * -0.5),
    ("range", [], {"start": "time", "stop": 0, "step": -1}, A * [4, 3, 2, 1]),
]


def model_of(op, inputs, options):
    """An op with no inputs is multiplied by A."""
    given = {f"x{place}": x for place, x in enumerate(inputs or [A])}
    nodes = [{"name": "y", "op": op, "inputs": list(given)[: len(inputs)], **options}]
    nodes += [] if inputs else [{"name": "z", "op": "mul", "inputs": ["x0", "y"]}]
    types = {name: "int64" if x.dtype.kind == "i" else "float" for name, x in given.items()}
    shapes = {name: {"shape": ["time"], "dtype": dtype} for name, dtype in types.items()}
    return gn.compile({"inputs": shapes, "nodes": nodes}), given


@pytest.mark.parametrize(("op", "inputs", "options", "expected"), EXACT)
def test_value(op, inputs, options, expected):
    model, x = model_of(op, inputs, options)

    np.testing.assert_allclose(model.predict(x), expected, rtol=1e-6)


@pytest.mark.parametrize("text", ["__import__('os')", "time / 2", "1 // 0", "time +"])
def test_a_size_is_only_arithmetic_on_names(text):
    with pytest.raises(gn.SpecError, match="stop"):
        model_of("range", [], {"stop": text})


def test_a_size_must_be_one_of_the_inputs():
    with pytest.raises(gn.SpecError, match="no input has the size 'tme'"):
        model_of("constant", [], {"value": "tme"})
