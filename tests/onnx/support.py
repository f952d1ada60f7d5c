import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import graphnet as gn


def session(file):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options)


def served(file, *inputs):
    """ONNX Runtime's outputs, by name."""
    runtime = session(file)
    feeds = {each.name: x for each, x in zip(runtime.get_inputs(), inputs, strict=True)}
    names = [each.name for each in runtime.get_outputs()]
    return dict(zip(names, runtime.run(None, feeds), strict=True))


def operators(file):
    return [node.op_type for node in onnx.load(file).graph.node]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def stirred(spec):
    """A model in which no bias or statistic is left at its neutral value."""
    model = gn.compile(spec, jit=False)
    rng = np.random.default_rng(0)
    vectors = {name: array for name, array in model.weights.items() if array.ndim == 1}
    model.set_weights({name: x + rng.uniform(-0.2, 0.2, x.shape) for name, x in vectors.items()})
    return model


def assert_same(model, file, *inputs):
    found = served(file, *inputs)
    expected = model.predict(dict(zip(model.spec.inputs, inputs, strict=True)))
    expected = expected if isinstance(expected, dict) else {model.spec.outputs[0]: expected}
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-5, atol=1e-5, strict=True)


def write(file, graph, opset=18, **arrays):
    """`graph` is in ONNX's own text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> net {graph}')
    tensors = (numpy_helper.from_array(np.asarray(x), name) for name, x in arrays.items())
    model.graph.initializer.extend(tensors)
    onnx.save(model, file)
    return file
