"""Ops and losses on generated code, beside PyTorch, in float64."""

import numpy as np
import pytest

import graphnet as gn
from graphnet.plugin import registered
from tests.ops.cases import CASES
from tests.ops.nets import around, assert_close

torch = pytest.importorskip("torch")
F = torch.nn.functional
ROWS, CLASSES = 5, 4


def leaf(values):
    return torch.tensor(values, requires_grad=True)


@pytest.mark.parametrize("case", [case for case in CASES if case.reference], ids=str)
def test_op(case):
    rng = np.random.default_rng(0)
    model = around(case.op, case.shapes, case.options)
    own = {name: rng.normal(size=w.shape) for name, w in model.weights.items() if name[0] == "y"}
    model.set_weights(own)
    x = {f"x{i}": rng.normal(size=(ROWS, *shape)) for i, shape in enumerate(case.shapes)}
    inputs = [leaf(values) for values in x.values()]
    arrays = {name.removeprefix("y."): leaf(values) for name, values in own.items()}
    value = case.reference(torch, *inputs, **arrays)
    y = rng.normal(size=value.shape)
    expected = F.mse_loss(value, torch.tensor(y))
    expected.backward()

    loss, gradients = model.gradients(x, y)

    assert_close(loss, expected.item())
    for i, given in enumerate(inputs):
        assert_close(gradients[f"p{i}.value"], given.grad.sum(0))
    for name, array in arrays.items():
        if array.grad is not None:
            assert_close(gradients[f"y.{name}"], array.grad)


def test_embedding_sums_the_gradients_of_a_repeated_index():
    node = {"name": "e", "op": "embedding", "vocabulary": 6, "units": 3}
    spec = {"inputs": {"x": {"shape": [2]}}, "nodes": [node], "loss": {"op": "mse"}}
    model = gn.compile(spec, dtype="float64")
    x, y = np.array([[0, 5], [5, 5], [2, 0]]), np.random.default_rng(0).normal(size=(3, 2, 3))
    table = leaf(model.weights["e.weight"])
    F.mse_loss(F.embedding(torch.tensor(x), table), torch.tensor(y)).backward()
    assert_close(model.gradients(x, y)[1]["e.weight"], table.grad)


def test_batch_norm_keeps_the_same_running_statistics():
    model = around("batch_norm", [[3, 2, 4]], {"decay": 0.8, "eps": 1e-3})
    norm = torch.nn.BatchNorm2d(4, eps=1e-3, momentum=0.2, dtype=torch.float64)
    x = np.random.default_rng(0).normal(3, 2, (ROWS, 3, 2, 4))
    start = model.weights
    model.step(x, x)
    model.set_weights({name: start[name] for name in ["p0.value", "y.gamma", "y.beta"]})
    norm(torch.tensor(x).movedim(-1, 1))
    expected = norm.eval()(torch.tensor(x).movedim(-1, 1)).movedim(1, -1)
    assert_close(model.weights["y.running_var"], norm.running_var)
    assert_close(model.predict(x), expected.detach())


WEIGHTS = [0.5, 2.0, 0.0, 1.5]
TARGETS = {
    "labels": lambda rng: rng.integers(CLASSES, size=ROWS),
    "shares": lambda rng: rng.dirichlet(np.ones(CLASSES), ROWS),
    "chances": lambda rng: rng.random((ROWS, CLASSES)),
    "bits": lambda rng: rng.integers(2, size=(ROWS, CLASSES)).astype(float),
    "signs": lambda rng: rng.choice([-1.0, 1.0], (ROWS, CLASSES)),
    "numbers": lambda rng: rng.normal(size=(ROWS, CLASSES)),
}


def weighted_cross_entropy(z, y):
    weight = torch.tensor(WEIGHTS, dtype=z.dtype)
    return F.cross_entropy(z, y, weight, reduction="sum", label_smoothing=0.1) / len(z)


def weighted_binary_cross_entropy(z, y):
    return 0.5 * F.binary_cross_entropy_with_logits(z, y, pos_weight=torch.tensor(6.0))


SMOOTH_LOSSES = [
    ({"op": "cross_entropy"}, "labels", F.cross_entropy),
    ({"op": "cross_entropy"}, "shares", F.cross_entropy),
    (
        {"op": "cross_entropy", "label_smoothing": 0.1, "class_weight": WEIGHTS},
        "labels",
        weighted_cross_entropy,
    ),
    ({"op": "binary_cross_entropy"}, "chances", F.binary_cross_entropy_with_logits),
    (
        {"op": "binary_cross_entropy", "class_weight": [0.5, 3]},
        "bits",
        weighted_binary_cross_entropy,
    ),
    ({"op": "logistic"}, "signs", F.soft_margin_loss),
    ({"op": "mse"}, "numbers", F.mse_loss),
    ({"op": "huber", "delta": 1.5}, "numbers", lambda z, y: F.huber_loss(z, y, delta=1.5)),
]
STRAIGHT_LOSSES = [
    ({"op": "mae"}, "numbers", F.l1_loss),
    ({"op": "epsilon_insensitive"}, "numbers", lambda z, y: ((z - y).abs() - 0.1).relu().mean()),
    ({"op": "hinge"}, "signs", lambda z, y: (1 - y * z).relu().mean()),
    ({"op": "hinge"}, "bits", lambda z, y: (1 - (2 * y - 1) * z).relu().mean()),
]


@pytest.mark.parametrize(("entry", "target", "reference"), SMOOTH_LOSSES + STRAIGHT_LOSSES)
def test_loss(entry, target, reference):
    rng = np.random.default_rng(1)
    x, y = rng.normal(0, 2, (ROWS, CLASSES)), TARGETS[target](rng)
    model = around("identity", [[CLASSES]], loss=entry)

    def shifted(function):
        return lambda shift: function(torch.tensor(x) + shift, torch.tensor(y))

    zero = torch.zeros(CLASSES, dtype=torch.float64)
    curved = reference if (entry, target, reference) in SMOOTH_LOSSES else F.mse_loss
    loss, gradients = model.gradients(x, y)
    assert_close(loss, shifted(reference)(zero).item())
    assert_close(gradients["p0.value"], torch.func.grad(shifted(reference))(zero))
    hessian = torch.autograd.functional.hessian(shifted(curved), zero)
    assert_close(model.curvature(x, y)["p0.value"], hessian.diagonal())


def test_no_loss_is_left_out():
    """`penalty` has no target, and is tested with the options of training."""
    built_in = {n for n, c in registered(gn.Loss).items() if c.__module__.startswith("graphnet.")}
    assert {entry["op"] for entry, *_ in SMOOTH_LOSSES + STRAIGHT_LOSSES} == built_in - {"penalty"}
