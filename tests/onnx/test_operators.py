"""Corners of ONNX's specification that its node cases and PyTorch's exports do not reach."""

import math

import numpy as np
import onnx
import pytest

import graphnet as gn
from graphnet.onnx import writing
from tests.onnx.support import assert_same, noise, served, stirred, write

VECTOR = "(float[N, 4] x) => (float[N, 4] y)"
SERIES = "(float[N, T, 4] x) => (float[N, U, 4] y)"
IMAGE = "(float[N, 4, H, W] x) => (float[N, C, U, V] y)"
END = 2**63 - 1


def agree(file, *batches, tolerance=1e-5, **options):
    """The import and its export both give ONNX Runtime's answers."""
    model = gn.from_onnx(file, jit=False, **options)
    model.to_onnx(again := file.with_name("again.onnx"))
    for x in batches:
        [expected] = served(file, x).values()
        np.testing.assert_allclose(model.predict(x), expected, atol=tolerance)
        np.testing.assert_allclose(*served(again, x).values(), expected, atol=tolerance)
    return model


def ops(model):
    return " ".join(node.op for node in model.spec.nodes)


@pytest.mark.parametrize("indices", ["i = Identity (x)", "i = Concat <axis = 1> (x, x)"])
def test_a_negative_index_counts_from_the_end(indices, file):
    graph = f"(int64[N, 2] x) => (float[N, K, 3] y) {{ {indices} y = Gather (w, i) }}"
    model = agree(write(file, graph, w=noise(5, 3)), np.array([[-1, 2], [-5, 4]]))

    for wrong in -6, 5:
        with pytest.raises(gn.DataError, match="index"):
            model.predict(np.array([[0, wrong]]))


def test_the_printed_spec_keeps_its_scaling(file):
    write(file, "(float[N, 3, 2, 2] x) => (float[N, 3, 2, 2] y) { y = Tanh (x) }")
    model = gn.from_onnx(file, mean=(0.1, 0.5, 0.7), std=(2, 3, 4), jit=False)

    x = noise(2, 3, 2, 2)
    np.testing.assert_array_equal(gn.compile(model.spec, jit=False).predict(x), model.predict(x))


def test_batch_norm_takes_no_epsilon_and_learns_statistics_whatever_its_momentum(file):
    norm = "{ y = BatchNormalization <epsilon = 0.0, momentum = 1.0> (x, a, a, a, b) }"
    model = agree(write(file, VECTOR + norm, 11, a=noise(4), b=noise(4) ** 2 + 1), noise(3, 4))

    model.step(x := noise(8, 4) + 5, x)
    assert (model.weights["y.running_mean"] > noise(4) + 0.3).all()


def test_clip_takes_bounds_of_shape_one(file):
    write(file, VECTOR + "{ y = Clip (x, a, b) }", a=np.float32([-0.5]), b=np.float32([0.25]))

    x = noise(3, 4)
    np.testing.assert_array_equal(gn.from_onnx(file, jit=False).predict(x), x.clip(-0.5, 0.25))


@pytest.mark.parametrize(
    ("start", "end", "step"), [(-1, END, -1), (END, -END, -2), (1, -1, 1), (-3, END, 2), (2, 0, -1)]
)
@pytest.mark.parametrize("sizes", [{}, {"T": 6}])
def test_slices_of_a_named_or_fixed_axis(start, end, step, sizes, file):
    write(file, SERIES + "{ y = Slice (x, a, b, c, d) }", a=[start], b=[end], c=[1], d=[step])

    agree(file, noise(2, 6, 4), *[noise(1, 9, 4)] * (not sizes), sizes=sizes)


def test_a_length_is_taken_to_be_within_a_cap_only_if_the_model_requires_that(file):
    body = """{
        t = Shape <start = 1, end = 2> (x) n = Min (t, cap) part = Slice (w, zero, n)
        y = Add (x, part)
    }"""
    model = agree(write(file, SERIES + body, w=noise(8, 4), cap=[8], zero=[0]), noise(2, 5, 4))

    with pytest.raises(gn.DataError):
        model.predict(noise(1, 9, 4))
    with pytest.raises(gn.ModelFileError, match="--size T=N"):
        gn.from_onnx(write(file, SERIES + body, w=noise(20, 4), cap=[8], zero=[0]))


def test_reshaped_probabilities_still_get_a_loss(file):
    graph = "(float[N, 2, 3] x) => (float[N, 6] y) { p = Softmax (x) y = Flatten (p) }"

    assert agree(write(file, graph), noise(2, 2, 3)).spec.loss.op == "mse"


def test_a_table_may_be_cut_around_its_middle_by_a_named_size(file):
    body = """{
        t = Shape <start = 1, end = 2> (x) a = Sub (middle, t) part = Slice (w, a, middle)
        y = Add (x, part)
    }"""
    agree(write(file, SERIES + body, w=noise(20, 4), middle=[10]), noise(2, 3, 4), noise(1, 7, 4))


@pytest.mark.parametrize(
    "body",
    [
        'y = Conv <auto_pad = "SAME_UPPER", strides = [2, 1]> (x, w)',
        "y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (x)",
        "y = ConvTranspose <strides = [2, 2], group = 2, pads = [1, 0, 0, 1]> (x, w)",
        'y = Resize <mode = "linear"> (x, , twice)',
        'y = Pad <mode = "reflect"> (x, pads)',
        "y = InstanceNormalization (x, v, v)",
        "y = DepthToSpace <blocksize = 2> (x)",
    ],
)
def test_images_of_any_size(body, file):
    arrays = {"w": noise(4, 4, 3, 3), "v": noise(4), "pads": [0, 0, 1, 2, 0, 0, 2, 0]}
    write(file, f"{IMAGE} {{ {body} }}", twice=np.float32([1, 1, 2, 2]), **arrays)

    agree(file, noise(2, 4, 6, 7), noise(1, 4, 9, 4))


def test_a_convolution_over_frames_that_are_merged_with_the_batch(file):
    graph = """(float[N, T, 2, 5] x) => (float[N, T, 3, 3] y) {
        frames = Reshape (x, merged) features = Conv (frames, w)
        outer = Shape <end = 2> (x) shape = Concat <axis = 0> (outer, inner)
        y = Reshape (features, shape)
    }"""
    write(file, graph, w=noise(3, 2, 3), merged=[-1, 2, 5], inner=[3, 3])

    agree(file, noise(2, 3, 2, 5), noise(3, 1, 2, 5))


def test_two_names_for_one_size_are_united(file):
    graph = "(float[A, T] x, float[B, U] z) => (float[A, T] y) { y = Add (x, z) }"
    model = gn.from_onnx(write(file, graph), jit=False)

    assert model.spec.inputs["z"].shape == ("T",)
    assert_same(model, file, noise(2, 3), noise(2, 3, seed=1))


def test_a_rows_number_may_pick_that_row_and_no_other(file):
    graph = """(float[N, 4] x) => (float[N, 4] y) {
        shape = Shape (x) n = Gather (shape, zero) rows = Range (zero, n, one)
        picks = %s y = Gather (x, picks)
    }"""
    numbers = {"zero": 0, "one": 1}
    agree(write(file, graph % "Identity (rows)", **numbers), noise(3, 4))
    for other in "Add (rows, rows)", "Min (rows, one)", "Sub (rows, one)":
        with pytest.raises(gn.ModelFileError, match="keeps rows apart"):
            gn.from_onnx(write(file, graph % other, **numbers))


def test_a_file_for_one_row_may_do_anything_with_its_first_axis(file):
    graph = "(float[1, 2, 3] x) => (float[1, 6] y) { y = Flatten <axis = 0> (x) }"

    x = noise(4, 2, 3)
    assert gn.from_onnx(write(file, graph, 9)).predict(x).tolist() == x.reshape(4, 6).tolist()


@pytest.mark.parametrize(("opset", "attributes"), [(6, "<broadcast = 1>"), (7, "")])
def test_old_opsets(opset, attributes, file):
    write(file, VECTOR + f"{{ a = Add {attributes} (x, v) y = Relu (a) }}", opset, v=noise(4))

    x = noise(2, 4)
    np.testing.assert_allclose(gn.from_onnx(file, jit=False).predict(x), (x + noise(4)).clip(0))


def test_functions_are_read_with_their_attributes(file):
    text = f"""<ir_version: 9, opset_import: ["": 18, "mine": 1]>
    net {VECTOR} {{ a = mine.Twice <slope = 0.3> (x) y = mine.Twice <slope = 2.0> (a) }}
    <domain: "mine", opset_import: ["": 18]>
    Twice <slope> (x) => (y) {{ a = LeakyRelu <alpha: float = @slope> (x) y = Add (a, a) }}"""
    onnx.save(onnx.parser.parse_model(text), file)

    agree(file, noise(3, 4))


@pytest.mark.parametrize(
    "body",
    [
        """y = Loop (three, yes, x) <body = turn (int64 i, bool c, float[N, 4] h)
            => (bool d, float[N, 4] g) { d = Identity (c) a = MatMul (h, w) g = Tanh (a) }>""",
        """first = Gather <axis = 1> (x, three)
        last, y = Scan (first, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_output_axes = [1], scan_input_directions = [1],
            body = turn (float[N] h, float[N] e) => (float[N] g, float[N] o)
            { g = Mul (h, e) o = Neg (g) }>""",
        """y = If (yes) <then_branch = a () => (float[N, 4] b) { b = Tanh (x) },
            else_branch = c () => (float[N, 4] d) { d = Exp (x) }>""",
    ],
    ids=["Loop", "Scan", "If"],
)
def test_loops_and_branches_are_written_out(body, file):
    model = agree(
        write(file, f"{VECTOR} {{ {body} }}", three=3, yes=True, w=noise(4, 4)), noise(2, 4)
    )

    assert model.costs.parameters == 16 * ("MatMul" in body)


def test_the_attention_operator_becomes_attention(file):
    graph = """(float[N, T, 8] x) => (float[N, T, 8] y) {
        q = MatMul (x, a) k = MatMul (x, b) v = MatMul (x, c)
        m = Attention <q_num_heads = 4, kv_num_heads = 2, is_causal = 1> (q, k, v)
        y = MatMul (m, d)
    }"""
    weights = {
        name: noise(8, n, seed=ord(name)) / 3 for name, n in zip("abcd", [8, 4, 4, 8], strict=True)
    }

    model = agree(write(file, graph, 23, **weights), noise(2, 5, 8))

    assert ops(model) == "attention"
    assert model.spec.nodes[0].options == {"heads": 4, "kv_heads": 2, "causal": True, "bias": False}


@pytest.mark.parametrize(("root", "expected"), [(2**0.5, "gelu"), (1.4, "div erf")])
def test_only_the_right_formula_is_taken_for_an_activation(root, expected, file):
    body = "{ a = Div (x, root) b = Erf (a) c = Add (b, one) d = Mul (x, half) y = Mul (c, d) }"
    numbers = {"root": np.float32(root), "one": np.float32(1), "half": np.float32(0.5)}

    assert expected in ops(agree(write(file, VECTOR + body, **numbers), noise(3, 4)))


def test_tensorflows_causal_mask_and_gelu(file):
    """Its exporter numbers a flattened square by a running sum of ones, and writes `Erfc`."""
    graph = """(float[N, T, T] x) => (float[N, T, T] y) {
        t = Shape <start = 2> (x) square = Shape <start = 1> (x) area = Mul (t, t)
        ones = Expand (one, area) flat = CumSum <exclusive = 1> (ones, zero)
        numbers = Reshape (flat, square) row = Div (numbers, t) column = Mod (numbers, t)
        hidden = Greater (column, row) kept = Where (hidden, nothing, x)
        minus = Mul (kept, slope) tail = Erfc (minus) part = Mul (kept, half) y = Mul (part, tail)
    }"""
    floats = {"nothing": 0, "slope": -(0.5**0.5), "half": 0.5}
    write(file, graph, one=1, zero=0, **{name: np.float32(n) for name, n in floats.items()})
    model, x = gn.from_onnx(file, jit=False), noise(2, 5, 5)

    expected = np.tril(x * (1 + np.vectorize(math.erf)(x * 0.5**0.5)) / 2)
    np.testing.assert_allclose(model.predict(x), expected, atol=1e-6)
    assert ops(model).endswith("where gelu")


def test_a_recurrent_layers_states_share_its_weights_and_get_the_batch_first(file):
    graph = """(float[N, T, 4] x) => (float[N, T, 3] y, float[1, N, 3] c) {
        t = Transpose <perm = [1, 0, 2]> (x)
        all, , c = LSTM <hidden_size = 3, direction = "reverse"> (t, w, r)
        s = Squeeze (all, one) y = Transpose <perm = [1, 0, 2]> (s)
    }"""
    write(file, graph, w=noise(1, 12, 4), r=noise(1, 12, 3, seed=1), one=[1])
    with pytest.warns(UserWarning, match="'c' has the batch on axis 1"):
        model = gn.from_onnx(file, jit=False)

    found, expected = model.predict(x := noise(2, 5, 4)), served(file, x)
    np.testing.assert_allclose(found["y"], expected["y"], atol=1e-5)
    np.testing.assert_allclose(found["c"], expected["c"].swapaxes(0, 1), atol=1e-5)
    assert model.costs.parameters == 12 * 7


def test_arrays_that_no_file_can_hold_go_beside_it_and_come_back(file, monkeypatch):
    monkeypatch.setattr(writing, "MOST_BYTES", 1000)
    layers = [{"name": name, "op": "dense", "units": 30} for name in "ab"]
    model = stirred({"inputs": {"x": {"shape": [20]}}, "nodes": layers})

    model.to_onnx(file)

    assert file.stat().st_size < 1000 < file.with_name("m.onnx.data").stat().st_size
    assert_same(model, file, noise(2, 20))
    assert_same(gn.from_onnx(file, jit=False), file, noise(2, 20))


def test_a_condition_on_a_lengths_remainder_is_left_to_the_data(file):
    graph = """{ s = Shape <start = 1, end = 2> (x) r = Mod (s, four) c = Equal (r, two)
        n = Neg (x) y = Where (c, x, n) }"""
    write(file, SERIES + graph, four=[4], two=[2])

    agree(file, *(noise(2, length, 4) for length in (4, 5, 6)))


def test_a_difference_of_two_lengths_is_divided_toward_zero(file):
    graph = """(float[N, m, 1] a, float[N, n, 1] b) => (float[N, 1, 1] y) {
        p = Shape <start = 1, end = 2> (a) q = Shape <start = 1, end = 2> (b) d = Sub (q, p)
        h = Div (d, two) f = Cast <to = 1> (h) s = ReduceSum (a, one) t = ReduceSum (b, one)
        y = Sum (s, t, f) }"""
    model = gn.from_onnx(write(file, graph, one=[1], two=[2]), jit=False)

    for m, n in (2, 5), (5, 2):
        assert_same(model, file, noise(2, m, 1), noise(2, n, 1))


@pytest.mark.parametrize("shift", ["Identity (back)", "Cast <to = 7> (first)"])
def test_an_index_that_reaches_into_the_row_before_is_an_error(shift, file):
    graph = f"""{{ s = Shape (x) n = Gather (s, zero) rows = Range (zero, n, one)
        first = Gather <axis = 1> (x, zero) shift = {shift} i = Add (rows, shift)
        y = Gather (x, i) }}"""
    write(file, VECTOR + graph, zero=0, one=1, back=-1)

    with pytest.raises((gn.ModelFileError, gn.DataError), match=r"rows apart|index"):
        gn.from_onnx(file, jit=False).predict(np.float32([[-1, 2, 3, 4], [-1, 5, 6, 7]]))


def test_an_old_prelu_has_a_slope_for_each_channel(file):
    graph = "(float[N, 3, 2, 3] x) => (float[N, 3, 2, 3] y) { y = PRelu (x, slope) }"
    write(file, graph, 6, slope=(slope := noise(3)))

    x = noise(2, 3, 2, 3)
    expected = np.where(x > 0, x, x * slope[:, None, None])
    np.testing.assert_allclose(gn.from_onnx(file, jit=False).predict(x), expected)


def test_an_empty_slice_keeps_its_other_sizes(file):
    graph = """{ e = Slice (x, one, one, one) s = Shape <start = 2> (e) f = Cast <to = 1> (s)
        y = Mul (x, f) }"""
    agree(write(file, SERIES + graph, one=[1]), noise(2, 3, 4), sizes={"T": 3})


def test_ids_that_the_file_maps_into_its_table_stay_mapped(file):
    graph = """(int64[N, 2] x) => (float[N, 2, 3] y) {
        known = Less (x, size) i = Where (known, x, zero) y = Gather (w, i) }"""
    agree(write(file, graph, w=noise(5, 3), size=5, zero=0), np.array([[1, 5], [700, 4]]))


def test_a_formula_that_is_a_norm_only_for_a_positive_mean_is_not_taken_for_one(file):
    graph = """(float[N, 64] x) => (float[N, 64] y) {
        m = ReduceMean (x, last) p = Relu (m) c = Sub (x, p) q = Mul (c, c) v = ReduceMean (q, last)
        e = Add (v, eps) s = Sqrt (e) n = Div (c, s) g = Mul (n, w) y = Add (g, w) }"""
    agree(write(file, graph, last=[-1], eps=np.float32(1e-5), w=noise(64)), noise(3, 64) - 1)


def test_an_integers_square_broadcasts_with_its_exponent(file):
    graph = "(int64[N, 1] x) => (int64[N, 3] y) { two = Expand (p, s) y = Pow (x, two) }"
    agree(write(file, graph, p=2, s=[3]), np.array([[3], [-4]]))


@pytest.mark.parametrize(("start", "stop"), [(None, 0), (None, 1), (-2, None)])
def test_a_backward_slice_exports_for_odd_and_even_lengths(start, stop, file):
    cut = {"name": "y", "op": "slice", "axis": 0, "start": start, "stop": stop, "step": -2}
    model = stirred({"inputs": {"x": {"shape": ["time", 2]}}, "nodes": [cut]})
    model.to_onnx(file)

    for length in 4, 5:
        assert_same(model, file, noise(2, length, 2))


def test_channels_that_an_export_adds_stay_finite_in_a_norm_with_no_epsilon(file):
    nodes = [
        {"name": "wide", "op": "conv2d", "filters": 9, "kernel": 1},
        {"name": "norm", "op": "batch_norm", "eps": 0, "activation": "tanh"},
        {"name": "y", "op": "conv2d", "filters": 2, "kernel": 1},
    ]
    model = stirred({"inputs": {"x": {"shape": [2, 2, 3]}}, "nodes": nodes})
    model.to_onnx(file)

    assert_same(model, file, noise(2, 2, 2, 3))


@pytest.mark.parametrize(
    ("op", "function"), {"Div": np.divide, "Pow": np.power, "Less": np.less}.items()
)
def test_an_old_operator_broadcasts_along_its_axis(op, function, file):
    result = "bool" if op == "Less" else "float"
    graph = f"(float[N, 3, 3] x) => ({result}[N, 3, 3] y)"
    graph += f"{{ y = {op} <broadcast = 1, axis = 1> (x, c) }}"
    write(file, graph, 6, c=(c := noise(3)))

    x = abs(noise(2, 3, 3))
    np.testing.assert_allclose(
        gn.from_onnx(file, jit=False).predict(x), function(x, c[:, None]), 1e-6
    )


def test_the_oldest_opset_gives_shapes_and_types_as_attributes(file):
    graph = """(float[N, 4] x) => (float[N, 4, 2] y) { r = Reshape <shape = [0, 2, 2]> (x)
        c = Cast <to = "FLOAT"> (r) p = Relu <consumed_inputs = [0]> (c) y = Concat (c, p) }"""
    x = noise(3, 2, 2)
    found = gn.from_onnx(write(file, graph, 1), jit=False).predict(x.reshape(3, 4))
    np.testing.assert_array_equal(found, np.concatenate([x, x.clip(0)], 1))


@pytest.mark.parametrize(
    ("steps", "is_attention"),
    [
        ("a = Mul (p, by_head) s = Add (a, mask)", True),
        ("a = Add (p, mask) b = Add (a, mask) s = Max (b, lowest)", True),
        ("a = Add (p, mask) s = Mul (a, by_head)", False),
        ("s = Mul (p, by_key)", False),
        ("s = Max (p, zero)", False),
    ],
)
def test_attention_takes_a_scale_for_each_head_and_a_floor_under_its_masks(
    steps, is_attention, file
):
    graph = f"""(float[N, 2, 3, 4] x) => (float[N, 2, 3, 4] y) {{
        k = Transpose <perm = [0, 1, 3, 2]> (x) p = MatMul (x, k) {steps}
        w = Softmax (s) y = MatMul (w, x) }}"""
    lowest = np.finfo(np.float32).min
    mask = np.float32([[0, 0, 1], [1, 1, 1], [1, 0, 0]]) * lowest
    arrays = {"by_head": np.float32([[[0.5]], [[0.9]]]), "by_key": noise(3), "zero": np.float32(0)}
    model = agree(write(file, graph, mask=mask, lowest=lowest, **arrays), noise(2, 2, 3, 4))

    assert ("dot_product_attention" in ops(model)) == is_attention
