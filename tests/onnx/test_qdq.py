"""int8 models to and from ONNX's QDQ form, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import graphnet as gn
from tests.passes.test_quantize import OUT, POOL, change, conv, rows_of, spec_of

WIDE = {"op": "dense", "units": 60, "activation": "relu"}
NETWORKS = {
    "dense": ([37], [WIDE, OUT]),
    "tokens": ([6, 24], [{"op": "attention", "heads": 3}, WIDE, POOL, OUT]),
    "images": (
        [9, 7, 3],
        [conv(32, activation="relu"), conv(32, groups=32), conv(60, 1), POOL, OUT],
    ),
}


def run(path, x, optimized=None):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(optimized or "")
    options.add_session_config_entry("session.x64quantprecision", "1")  # no saturation on AVX2
    return onnxruntime.InferenceSession(path, options).run(None, {"x": x})[0]


@pytest.mark.parametrize("name", NETWORKS)
def test_an_export_runs_on_integer_kernels_and_comes_back(name, tmp_path):
    shape, nodes = NETWORKS[name]
    model, x, path = gn.compile(spec_of(shape, nodes)), rows_of(shape), tmp_path / "small.onnx"
    small = model.apply("quantize", x)
    small.to_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    assert change(run(path, x, tmp_path / "fused.onnx"), model.predict(x)) < 0.04

    operators = [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]
    integer = {"QLinearConv", "QGemm", "MatMulIntegerToFloat", "QLinearMatMul"}
    assert sum(op in integer for op in operators) == len(small.report.rows)

    back = gn.from_onnx(path)
    assert sum(x.dtype == np.int8 for x in back.weights.values()) == len(small.report.rows)
    assert change(back.predict(x), model.predict(x)) < 0.04


def test_an_exported_table_stays_small(tmp_path):
    model = gn.compile(spec_of([3], [{"op": "embedding", "vocabulary": 500, "units": 64}]))
    x = np.arange(30).reshape(10, 3)
    small = model.apply("quantize", x)
    small.to_onnx(path := tmp_path / "small.onnx")
    assert path.stat().st_size < 500 * 64 * 4 / 3.5
    np.testing.assert_allclose(run(path, x), small.predict(x), rtol=1e-6)
    np.testing.assert_allclose(gn.from_onnx(path).predict(x), small.predict(x), rtol=1e-6)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("name", ["dense", "images"])
def test_a_file_from_the_quantizer_of_onnx_runtime(name, per_channel, tmp_path):
    shape, nodes = NETWORKS[name]
    x, exact, path = rows_of(shape), tmp_path / "float.onnx", tmp_path / "qdq.onnx"
    gn.compile(spec_of(shape, nodes)).to_onnx(exact)

    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"x": x}])

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(exact, path, Reader(), per_channel=per_channel)
    model = gn.from_onnx(path)
    assert sum(x.dtype == np.int8 for x in model.weights.values()) == len(nodes) - (
        name == "images"
    )
    assert change(model.predict(x), run(path, x)) < 0.04
