"""Runs the onnx package's own node test cases. `python -m tests.onnx.node_cases` counts them."""

import re
import sys
import warnings
from collections import Counter
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx.backend.test.case import node as cases

import graphnet as gn
from graphnet.onnx.reading.translator import ON_CONSTANTS, OPERATORS

_MODULES = {"batchnorm", "instancenorm", "sequenceinsert", "lpnormalization", "scatternd"}


@cache
def node_cases():
    """By operator. Importing a module makes its cases, and some that we lack take long."""
    found = {name: [] for name in sorted(OPERATORS - ON_CONSTANTS)}
    wanted = {name.lower() for name in found} | _MODULES
    with warnings.catch_warnings(action="ignore"):
        for module in iter_modules(cases.__path__):
            if module.name.replace("_", "") in wanted:
                import_module(f"{cases.__name__}.{module.name}")
    for case in cases._NodeTestCases:
        if "_expanded" not in case.name:
            found.get(case.model.graph.node[0].op_type, []).append(case)
    return {name: each for name, each in found.items() if each}


def outcome(case, file):
    """None if it passes, or else why it is refused. A wrong value fails an assertion."""
    [(inputs, outputs)], graph = case.data_sets, case.model.graph
    arrays = dict(zip((each.name for each in graph.input), map(as_array, inputs), strict=True))
    # The cases give weights and settings as inputs. A real model has them as constants.
    choices = [list(arrays)[:1], list(arrays)[:2], list(arrays), list(arrays)[1:2]]
    reasons, wanted = [], list(map(as_array, outputs))
    dtype = np.float64 if np.asarray(wanted[0]).dtype == np.float64 else np.float32
    for fed in dict.fromkeys(map(tuple, filter(None, choices))):
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        fixed = (name for name in arrays if name not in fed and arrays[name] is not None)
        model.graph.initializer.extend(onnx.numpy_helper.from_array(arrays[n], n) for n in fixed)
        onnx.save(model, file)
        try:
            imported = gn.from_onnx(file, jit=False, dtype=dtype)
            found = imported.predict({name: arrays[name] for name in imported.spec.inputs})
        except (gn.ModelFileError, gn.DataError) as error:
            reasons.append(str(error))
            continue
        reasons.append(None)
        values = found.values() if isinstance(found, dict) else [found]
        for value, expected in zip(values, wanted, strict=True):
            assert value.shape == expected.shape, case.name
            expected = expected.astype(float)
            np.testing.assert_allclose(value, expected, case.rtol, case.atol, err_msg=case.name)
    return None if None in reasons else reasons[0]


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic | float | int) else None


def counts(operator, file):
    found = Counter()
    for case in node_cases()[operator]:
        if (reason := outcome(case, file)) is None:
            found["passed"] += 1
        else:
            found["refused"] += 1
            found["refused: " + re.sub(r"^.*': |'.*?'|\[.*?]|-?\d+|= \w+", "", reason)] += 1
    return found


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        each = [counts(name, Path(folder, "m.onnx")) for name in sys.argv[1:] or node_cases()]
    print(f"onnx {onnx.__version__}, {len(each)} operators")
    for label, count in sum(each, Counter()).most_common():
        print(f"{count:4} {label}")
