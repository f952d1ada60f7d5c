import json

import numpy as np
import onnx
import pytest

import graphnet as gn
from graphnet import math
from graphnet.plugin import registry
from tests.examples.helpers import SPECS
from tests.onnx.support import assert_same, noise, operators, served, session, stirred
from tests.ops.cases import CASES

# The rest take their sizes from a table: see test_tables.
EXAMPLES = [path for path in sorted(SPECS.glob("*.json")) if '"auto"' not in path.read_text()]
NEED_THE_LENGTH = ("reshape", "ensemble_dense", "ensemble_mean", "random_crop")
SEQUENCES = [c for c in CASES if c.shapes[:1] == [[9, 4]] and c.op not in NEED_THE_LENGTH]
LOOK_UPS = ("embedding", "category_embedding")


def conv(name, **keys):
    return {"name": name, "op": "conv2d", "filters": 4, "kernel": 3, "padding": "same", **keys}


def net(shape, *nodes, **keys):
    return {"inputs": {"x": {"shape": shape}}, "nodes": list(nodes), **keys}


@pytest.fixture
def register(monkeypatch):
    """Registers an op as `mine`, for one test."""
    monkeypatch.setitem(registry._plugins, gn.Op.kind, registry.registered(gn.Op))
    return gn.register("mine")


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_every_example_predicts_the_same(path, file):
    spec = gn.load_spec(path)
    model = stirred(spec)
    model.to_onnx(file)

    onnx.checker.check_model(file, full_check=True)
    limits, rng = model.layers.index_limits, np.random.default_rng(0)
    shapes = {
        name: [16 if isinstance(size, str) else size for size in given.shape]
        for name, given in spec.inputs.items()
    }
    inputs = [
        rng.integers(limits[name], size=(3, *shapes[name]))
        if name in limits
        else noise(3, *shapes[name]) * np.float32(given.divide or 1)
        for name, given in spec.inputs.items()
    ]
    assert_same(model, file, *inputs)


@pytest.mark.parametrize("case", [case for case in CASES if case.op not in LOOK_UPS], ids=str)
def test_every_op_exports_and_comes_back(case, file):
    shapes = case.shapes or [[2, 3]]
    inputs = {f"x{place}": {"shape": shape} for place, shape in enumerate(shapes)}
    nodes = [
        {"name": "y", "op": case.op, "inputs": list(inputs)[: len(case.shapes)], **case.options}
    ]
    nodes += [] if case.shapes else [{"name": "z", "op": "mul", "inputs": ["x0", "y"]}]
    model = stirred({"inputs": inputs, "nodes": nodes})
    x = [noise(2, *shape, seed=seed) for seed, shape in enumerate(shapes)]

    model.to_onnx(file)

    assert_same(model, file, *x)
    if operators(file) != ["Identity"]:
        assert_same(gn.from_onnx(file, jit=False), file, *x)


def test_layers_are_onnx_operators_with_one_transpose_in_all(file):
    model = stirred(
        net(
            [8, 8, 3],
            conv("stem", activation="relu"),
            conv("a", bias=False),
            {"name": "norm", "op": "batch_norm", "activation": "silu"},
            {"name": "sum", "op": "add", "inputs": ["norm", "stem"], "activation": "prelu"},
            {"name": "both", "op": "concat", "inputs": ["sum", "stem"]},
            {"name": "pool", "op": "max_pool"},
            {"name": "flat", "op": "flatten"},
            {"name": "late", "op": "batch_norm"},
            {"name": "drop", "op": "dropout"},
            {"name": "y", "op": "dense", "units": 5, "activation": "softmax"},
        )
    )
    model.to_onnx(file)

    assert " ".join(operators(file)) == (
        "Transpose Conv Relu Conv BatchNormalization Sigmoid Mul Add PRelu Concat MaxPool Reshape "
        "BatchNormalization Gemm Softmax"
    )
    for rows in (1, 7):
        assert_same(model, file, noise(rows, 8, 8, 3))


def test_odd_channels_between_convolutions_are_rounded_up_with_zeros(file):
    model = stirred(
        net(
            [5, 5, 3],
            conv("a", filters=9, activation="sigmoid"),
            conv("b", filters=9),
            {"name": "norm", "op": "batch_norm"},
            {"name": "sum", "op": "add", "inputs": ["norm", "a"], "activation": "silu"},
            conv("c", filters=10, activation="softmax"),
            conv("y", filters=11),
        )
    )
    model.to_onnx(file)

    shapes = sorted(tuple(x.dims[:2]) for x in onnx.load(file).graph.initializer if x.dims[2:])
    assert shapes == [(10, 12), (11, 10), (12, 3), (12, 12)]
    assert_same(model, file, noise(2, 5, 5, 3))


def windowed(ctx, x):
    patches = math.windows(math.pad(x, [(1, 0)], 2), [2, 2], [2, 1], [1, 2])
    return math.contract("yxijc, ijcf -> fyx", patches, ctx.param("weight", [2, 2, 4, 3]))


FORWARDS = {
    "pointwise": lambda ctx, x: math.sin(x) * math.cos(x) - math.floor(x) + 2**x + (x <= 0.5),
    "near zero": lambda ctx, x: (math.expm1(x * 1e-9) + math.log1p(x * 1e-9)) * 1e9,
    "far from zero": lambda ctx, x: math.expm1(x) + math.log1p(abs(x)) + math.softplus(x * 200),
    "where": lambda ctx, x: math.where(math.arange(4) > 1, x, x[..., :1]) + math.sign(x),
    "broadcast": lambda ctx, x: math.tanh(math.broadcast_to(x[:, 0, :, :1], (gn.ROWS, 2, 5, 3))),
    "reductions": lambda ctx, x: x.min((1, 3), keepdims=True) + math.norm(x, axis=2),
    "slices": lambda ctx, x: x[:, ::-2, 1:, None, 2].T,
    "windows": windowed,
    "weight on the left": lambda ctx, x: ctx.param("weight", [6, 2, 5]) @ x,
    "two values": lambda ctx, x: math.contract("abc, adc -> db", x, math.tanh(x)),
    "fixed look-up": lambda ctx, x: math.take(x, math.tensor([[3, 0], [1, 1]])),
    "look-up": lambda ctx, x: math.take(x, math.floor(x[:, 0, 0] * 9) % 4),
    "table": lambda ctx, x: math.take(ctx.param("weight", [3, 2]), math.floor(x * 9) % 3),
    "integers": lambda ctx, x: (x * 9).astype("int32") // -4 % 3 + ((x > 0) & ~(x > 1)),
    "narrow types": lambda ctx, x: (x * 200).astype("int8") + x.astype("bfloat16") * 1000,
    "scan": lambda ctx, x: math.scan(lambda h, e: (h * e + 1, h - e), x[:, 0], x, True)[1],
    "last carry": lambda ctx, x: math.scan(lambda h, e: (math.tanh(h + e), None), x[:, 0], x)[0],
    "one hot": lambda ctx, x: math.one_hot(math.floor(x), 2),
    "constant": lambda ctx, x: ctx.param("weight", [3, 2]) * 2,
}


@pytest.mark.parametrize("name", FORWARDS)
def test_an_op_made_of_primitives_needs_no_extra_code(name, register, file):
    @register
    class Mine(gn.Op):
        def forward(self, ctx, x):
            return FORWARDS[name](ctx, x)

    model = stirred(net([6, 5, 2], conv("stem"), {"name": "y", "op": "mine"}))
    model.to_onnx(file)

    assert_same(model, file, noise(3, 6, 5, 2))


@pytest.mark.parametrize("case", SEQUENCES, ids=str)
def test_a_named_size_stays_open(case, file):
    names = [f"x{place}" for place in range(len(case.shapes))]
    shapes = [["time", 4], *case.shapes[1:]]
    inputs = {name: {"shape": shape} for name, shape in zip(names, shapes, strict=True)}
    node = {"name": "y", "op": case.op, "inputs": names, **case.options}
    model = stirred({"inputs": inputs, "nodes": [node]})

    model.to_onnx(file)

    for length in 5, 8:
        assert_same(model, file, noise(2, length, 4), *(noise(2, *s) for s in shapes[1:]))


def test_a_users_activation_adds_no_transpose_even_as_a_subclass(register, file):
    @register
    class Mine(gn.lookup(gn.Op, "relu")):
        def forward(self, ctx, x):
            return x * math.tanh(math.softplus(x * ctx.param("gain", x.shape[-1:], 1.0)))

    pool = {"name": "y", "op": "global_avg_pool"}
    model = stirred(net([6, 6, 1], conv("a", activation="mine"), conv("b"), pool))
    model.to_onnx(file)

    assert "Transpose" not in operators(file)
    assert_same(model, file, noise(2, 6, 6, 1))


@pytest.mark.parametrize(
    ("base", "methods", "cause"),
    [
        (gn.ArrayOp, {"compute": lambda self, xp, x: xp.sort(x)}, "it is an ArrayOp"),
        (gn.Op, {"forward": lambda self, ctx, x: x + ctx.uniform(x.shape)}, "random numbers"),
        (gn.Op, {"forward": lambda self, ctx, x: x - x.mean(0)}, "the other rows"),
    ],
)
def test_what_onnx_cannot_compute_is_refused_by_name(base, methods, cause, register, file):
    register(type("Mine", (base,), {**methods, "__module__": __name__}))
    model = gn.compile(net([3], {"name": "odd", "op": "mine"}), jit=False)

    with pytest.raises(gn.ModelFileError, match=f"op 'mine' of node 'odd' .*{cause}"):
        model.to_onnx(file)
    assert not file.exists()


def test_scaling_is_exported_and_float64_becomes_float32(file):
    given = {"shape": [4, 4, 2], "divide": 255, "mean": [0.1, 0.5], "std": [0.2, 0.3]}
    model = gn.compile({"inputs": {"x": given}, "nodes": [conv("y")]}, dtype="float64", jit=False)
    model.to_onnx(file)

    x = noise(2, 4, 4, 2) * 100
    np.testing.assert_allclose(served(file, x)["y"], model.predict(x), atol=1e-5)
    assert session(file).get_inputs()[0].shape == ["rows", 4, 4, 2]


def test_pruned_weights_bring_a_warning_and_labels_are_kept(file):
    layer = {"name": "y", "op": "dense", "units": 2, "mask": [[1, 0], [1, 1], [1, 1]]}
    model = gn.compile(net([3], layer, loss={"op": "cross_entropy"}), jit=False)
    model.fit(noise(4, 3), ["cat", "dog", "cat", "dog"], epochs=1)
    model.set_masks({"y.weight": [[1, 1], [0, 1], [1, 0]]})

    with pytest.warns(UserWarning, match="the 2 pruned weights .* Only unit pruning"):
        model.to_onnx(file)

    assert_same(model, file, noise(5, 3))
    facts = session(file).get_modelmeta().custom_metadata_map
    assert json.loads(facts["classes"]) == {"y": ["cat", "dog"]}
