import numpy as np
import onnx
import pytest
from PIL import Image

import graphnet as gn
from tests.onnx.support import assert_same, noise, operators, served, session, write

IMAGE = "(float[N, 3, 6, 6] x) => (float[N, 2] y)"
VECTOR = "(float[N, 4] x) => (float[N, 4] y)"


def ops(model):
    return " ".join(node.op for node in model.spec.nodes)


@pytest.fixture
def zoo(file):
    """As the zoo's MNIST model: opset 8, a batch of 1, and weights that are reshaped."""
    graph = """(float[1, 3, 6, 6] image) => (float[1, 2] scores) {
        a = Conv <auto_pad = "SAME_UPPER"> (image, w)
        shift = Unsqueeze <axes = [1, 2]> (offsets)
        b = Add (a, shift)
        c = Relu (b)
        d = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (c)
        e = Reshape (d, row)
        matrix = Reshape (v, shape)
        f = MatMul (e, matrix)
        scores = Add (f, bias)
    }"""
    arrays = {"w": noise(8, 3, 2, 2), "offsets": noise(8), "bias": noise(1, 2)}
    return write(file, graph, 8, v=noise(8, 3, 3, 2) / 9, row=[1, 72], shape=[72, 2], **arrays)


def test_the_spec_is_readable(zoo):
    model = gn.from_onnx(zoo, jit=False)

    assert model.spec.to_dict() == {
        "version": 1,
        "name": "m",
        "inputs": {"image": {"shape": [3, 6, 6]}},
        "nodes": [
            {"name": "transpose1", "op": "transpose", "inputs": ["image"], "axes": [1, 2, 0]},
            {"name": "conv1", "op": "conv2d", "inputs": ["transpose1"], "filters": 8, "kernel": 2}
            | {"padding": "same", "activation": "relu"},
            {"name": "max_pool1", "op": "max_pool", "inputs": ["conv1"]},
            {"name": "flatten1", "op": "flatten", "inputs": ["max_pool1"]},
            {"name": "scores", "op": "dense", "inputs": ["flatten1"], "units": 2},
        ],
        "outputs": ["scores"],
        "data": {"crop": 0.875},
        "loss": {"op": "cross_entropy", "input": "scores", "target": "scores"},
    }
    assert_same(model, zoo, noise(1, 3, 6, 6))


def test_it_loses_units_and_goes_out_as_it_came_in(zoo, tmp_path):
    model, x = gn.from_onnx(zoo, jit=False), noise(40, 3, 6, 6)
    small = model.apply("obd", x, model.predict_label(x), level="unit", retrain_epochs=0)
    small.to_onnx(out := tmp_path / "small.onnx")

    assert small.weights["conv1.weight"].shape == (2, 2, 3, 4)
    assert operators(out) == ["Conv", "Relu", "MaxPool", "Reshape", "Gemm"]
    [given] = session(out).get_inputs()
    assert (given.name, given.shape) == ("image", ["rows", 3, 6, 6])
    assert_same(small, out, x)


@pytest.mark.parametrize("mean", [0.5, (0.1, 0.5, 0.7)])
def test_scaling_is_by_channel_and_serves_image_files(mean, zoo, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(6, 6, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    scaled = ((pixels / 255 - mean) / 2).transpose(2, 0, 1)[None].astype(np.float32)

    model = gn.from_onnx(zoo, divide=255, mean=mean, std=2, jit=False)

    expected = served(zoo, scaled)["scores"]
    np.testing.assert_allclose(model.predict(pixels.transpose(2, 0, 1)[None]), expected, atol=1e-5)
    np.testing.assert_allclose(model.predict(tmp_path / "a.png"), expected, atol=1e-5)


@pytest.mark.parametrize("scaling", [{"std": (1, 0, 1)}, {"mean": (1, 2)}, {"divide": "much"}])
def test_wrong_scaling_is_refused(scaling, zoo):
    with pytest.raises(gn.SpecError, match=next(iter(scaling))):
        gn.from_onnx(zoo, **scaling)


def test_keras_transposes_cancel(file):
    graph = """(float[N, 6, 6, 3] x) => (float[N, 2] y) {
        a = Transpose <perm = [0, 3, 1, 2]> (x)
        b = Conv (a, w)
        c = Transpose <perm = [0, 2, 3, 1]> (b)
        d = Clip (c, low, high)
        shape = Shape (d)
        narrow = Cast <to = 6> (shape)
        rows = Gather (narrow, first)
        joined = Concat <axis = 0> (rows, size)
        wide = Cast <to = 7> (joined)
        e = Reshape (d, wide)
        f = MatMul (e, v)
        y = Softmax (f)
    }"""
    arrays = {"low": np.float32(0), "high": np.float32(6), "size": np.int32([64]), "first": [0]}
    write(file, graph, w=noise(4, 3, 3, 3), v=noise(64, 2) / 20, **arrays)

    model = gn.from_onnx(file, jit=False)

    assert ops(model) == "conv2d flatten dense"
    assert_same(model, file, noise(5, 6, 6, 3))


def test_softmax_before_opset_13_spans_the_later_axes(file):
    write(file, "(float[N, 2, 3] x) => (float[N, 2, 3] y) { y = Softmax (x) }", 11)

    assert_same(gn.from_onnx(file, jit=False), file, noise(2, 2, 3))


def test_bounds_by_max_and_min(file):
    write(file, VECTOR + "{ a = Max (x, low) y = Min (high, a) }", low=noise(), high=noise(1) + 1)

    assert_same(gn.from_onnx(file, jit=False), file, noise(9, 4))


def test_an_embedding_takes_integers_both_ways(file, tmp_path):
    write(file, "(int64[N, 3] x) => (float[N, 3, 2] y) { y = Gather (w, x) }", w=noise(5, 2))
    model = gn.from_onnx(file, jit=False)
    model.to_onnx(out := tmp_path / "again.onnx")

    assert operators(out) == ["Gather"]
    for each in file, out:
        assert_same(model, each, np.array([[4, 0, 2]]))


@pytest.mark.parametrize(
    ("last", "units", "named", "loss"),
    [
        ("Identity", 3, None, "cross_entropy"),
        ("LogSoftmax", 3, None, "cross_entropy"),
        ("Sigmoid", 3, None, "binary_cross_entropy"),
        ("Identity", 1, None, "mse"),
        ("Tanh", 3, None, "mse"),
        ("Identity", 3, "mae", "mae"),
        ("Identity", 3, {"op": "huber", "delta": 2}, "huber"),
    ],
)
def test_the_loss_suits_the_output_or_is_named(last, units, named, loss, file):
    graph = f"(float[N, 4] x) => (float[N, {units}] y) {{ a = MatMul (x, w) y = {last} (a) }}"
    write(file, graph, w=noise(4, units))

    assert gn.from_onnx(file, loss=named, jit=False).spec.loss.op == loss


def test_a_squeezed_sigmoid_is_still_a_probability(file):
    graph = """(float[N, 4] x) => (float[N] y) {
        a = MatMul (x, w) b = Sigmoid (a) y = Squeeze (b, c)
    }"""
    write(file, graph, w=noise(4, 1), c=[1])

    assert gn.from_onnx(file, jit=False).spec.loss.op == "binary_cross_entropy"


def test_several_outputs_keep_their_names_even_if_a_layer_would_take_one(file):
    graph = """(float[N, 4] x, float[N, 4] idle) => (float[N, 2] y, float[N, 2] dense1) {
        a = Gemm (x, w) dense1 = Gemm (a, v) y = Sigmoid (dense1)
    }"""
    model = gn.from_onnx(write(file, graph, w=noise(4, 3), v=noise(3, 2)), jit=False)

    found, expected = model.predict(noise(2, 4)), served(file, noise(2, 4), noise(2, 4))
    for name in "y", "dense1":
        np.testing.assert_allclose(found[name], expected[name], atol=1e-6)


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (VECTOR + "{ a = Det (x) y = Hardmax (a) }", "the operator 'Det', 'Hardmax'"),
        (VECTOR + "{ y = com.acme.Relu (x) }", "com.acme"),
        (VECTOR + "{ y = Relu <alpha = 1.0> (x) }", "attribute: alpha"),
        (VECTOR + "{ y = Gemm <transA = 1> (x, w) }", "Gemm node 'y': an axis of the batch"),
        (VECTOR + "{ y = Softmax <axis = 0> (x) }", "works along the batch"),
        (VECTOR + "{ y = Add (x, w) }", "an axis of the batch meets one of 4"),
        (VECTOR + "{ t = Transpose (x) a = MatMul (x, t) y = MatMul (a, x) }", "along the batch"),
        (VECTOR + "{ y = Gather (x, pair) }", "along the batch"),
        (VECTOR + "{ y = Reshape (x, pair) }", "first axis must be the batch"),
        (VECTOR + "{ y = Reshape (x, one) }", "first axis must be the batch"),
        (VECTOR + "{ s = Shape (x) n = Cast <to = 1> (s) y = Div (x, n) }", "the batch size"),
        (VECTOR + "{ a = ConstantOfShape (huge) y = Add (x, a) }", "a constant of over"),
        (VECTOR + "{ y = MatMul (x, nan) }", "hold NaN"),
        (VECTOR + "{ y = Relu (nothing) }", "not valid ONNX"),
        ("(float[N, T, U] x) => (float[N, 4] y) { y = Flatten (x) }", "--size T=N"),
        ("(int8[N, 2] x) => (int8[N, 2] y) { y = Add (x, x) }", "arithmetic in int8"),
        (IMAGE + "{ a, y = MaxPool <kernel_shape = [2, 2]> (x) }", "further output of MaxPool"),
        (IMAGE + "{ y = MaxPool <kernel_shape = [2, 2], strides = [0, 0]> (x) }", "stride"),
        (IMAGE + "{ y = Conv (x, filters) }", r"its weight is \[2, 2, 2, 1\], not \[2, 2, 3, 1\]"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(graph, cause, file):
    arrays = {"w": noise(4, 4), "nan": noise(4, 4) * np.nan, "filters": noise(1, 2, 2, 2)}
    write(file, graph, pair=[-1, 2], one=[1, -1], huge=[2**20, 2**20], **arrays)

    with pytest.raises(gn.ModelFileError, match=f"cannot import .*{cause}"):
        gn.from_onnx(file)


def test_future_opsets_and_other_files_are_refused(file):
    with pytest.raises(gn.ModelFileError, match="no such file"):
        gn.from_onnx(file)
    with pytest.raises(gn.ModelFileError, match="it has opset 99"):
        gn.from_onnx(write(file, VECTOR + "{ y = Relu (x) }", 99))
    for content in b"", b"a,b\n1,2\n", file.read_bytes()[:30]:
        file.write_bytes(content)
        with pytest.raises(gn.ModelFileError, match="no ONNX model"):
            gn.from_onnx(file)


@pytest.fixture
def with_weight_at(tmp_path):
    """Makes inner/m.onnx. Both inner/w.bin and the w.bin outside hold a weight."""
    (inner := tmp_path / "inner").mkdir()
    for folder in inner, tmp_path:
        noise(4, 4).tofile(folder / "w.bin")
    (inner / "link.bin").symlink_to(tmp_path / "w.bin")
    (inner / "up").symlink_to(tmp_path)

    def make(location):
        file = write(inner / "m.onnx", VECTOR + "{ y = MatMul (x, w) }", w=noise(4, 4))
        model = onnx.load(file)
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
        model.graph.initializer[0].ClearField("raw_data")
        file.write_bytes(model.SerializeToString())
        return file

    return make


def test_external_data_is_read_from_the_models_folder(with_weight_at):
    model = gn.from_onnx(with_weight_at("w.bin"), jit=False)

    np.testing.assert_array_equal(model.weights["y.weight"], noise(4, 4))


def test_a_functions_default_value_is_not_read_from_the_working_folder(file, monkeypatch, tmp_path):
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18, "mine": 1]>
    net {VECTOR} {{ y = mine.Shift (x) }}
    <domain: "mine", opset_import: ["": 18]>
    Shift (x) => (y) {{ c = Constant <value: tensor = @by> () y = Add (x, c) }}""")
    tensor = onnx.numpy_helper.from_array(noise(4))
    onnx.external_data_helper.set_external_data(tensor, "w.bin")
    tensor.ClearField("raw_data")
    model.functions[0].attribute_proto.append(onnx.helper.make_attribute("by", tensor))
    file.write_bytes(model.SerializeToString())
    (elsewhere := tmp_path / "elsewhere").mkdir()
    noise(4).tofile(elsewhere / "w.bin")
    monkeypatch.chdir(elsewhere)

    with pytest.raises(gn.ModelFileError, match="external data"):
        gn.from_onnx(file)


@pytest.mark.parametrize("location", ["../w.bin", "{}/w.bin", "link.bin", "up/w.bin", "absent.bin"])
def test_external_data_is_read_from_nowhere_else(location, with_weight_at, tmp_path):
    with pytest.raises(gn.ModelFileError, match="in the model's own folder"):
        gn.from_onnx(with_weight_at(location.format(tmp_path)))
