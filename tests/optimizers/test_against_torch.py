"""Training on generated code, beside PyTorch, in float64."""

import numpy as np
import pytest

import graphnet as gn
from graphnet.plugin import registered

torch = pytest.importorskip("torch")
F, optim = torch.nn.functional, torch.optim

# Ours, PyTorch's, and its options. Those left out check that the defaults agree.
PAIRS = [
    ({"name": "sgd"}, optim.SGD, {}),
    ({"name": "momentum"}, optim.SGD, {"momentum": 0.9}),
    ({"name": "nesterov"}, optim.SGD, {"momentum": 0.9, "nesterov": True}),
    ({"name": "adagrad"}, optim.Adagrad, {}),
    ({"name": "rmsprop"}, optim.RMSprop, {}),
    ({"name": "adadelta"}, optim.Adadelta, {}),
    ({"name": "adam"}, optim.Adam, {}),
    ({"name": "nadam"}, optim.NAdam, {}),
    (
        {"name": "adam", "betas": [0, 0.5], "eps": 0.1},
        optim.Adam,
        {"betas": (0.0, 0.5), "eps": 0.1},
    ),
    ({"name": "adam", "weight_decay": 0.3}, optim.AdamW, {"weight_decay": 0.3}),
    ({"name": "momentum", "l2": 0.15}, optim.SGD, {"momentum": 0.9, "weight_decay": 0.3}),
]


@pytest.fixture(autouse=True)
def double_precision():
    """NAdam keeps its product of momenta in the default type."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("ours", "theirs", "options"), PAIRS)
def test_optimizer(ours, theirs, options):
    spec = {
        "inputs": {"x": {"shape": [5]}},
        "nodes": [{"name": "y", "op": "dense", "units": 3, "bias": False}],
        "loss": {"op": "mse"},
        "train": {"optimizer": ours},
    }
    model = gn.compile(spec, dtype="float64")
    weight = torch.tensor(model.weights["y.weight"], requires_grad=True)
    optimizer = theirs([weight], **options)
    rng = np.random.default_rng(0)
    for _ in range(20):
        x, y = rng.normal(size=(4, 5)), rng.normal(size=(4, 3))
        model.step(x, y)
        optimizer.zero_grad()
        F.mse_loss(torch.tensor(x) @ weight, torch.tensor(y)).backward()
        optimizer.step()
    np.testing.assert_allclose(model.weights["y.weight"], weight.detach(), rtol=0, atol=1e-13)


def test_all_other_optimizers_have_a_counterpart():
    """PyTorch's Muon works in bfloat16, so test_muon.py compares ours with an SVD."""
    plugins = registered(gn.Optimizer)
    built_in = {name for name, kind in plugins.items() if kind.__module__.startswith("graphnet.")}
    assert built_in - {ours["name"] for ours, *_ in PAIRS} == {"levenberg_marquardt", "muon"}


def torch_logits(w, x):
    for layer in "h1", "h2":
        norm = (w[f"{layer}_norm.{n}"] for n in ["running_mean", "running_var", "gamma", "beta"])
        x = F.batch_norm(x @ w[f"{layer}.weight"], *norm, training=True).relu()
    return x @ w["logits.weight"] + w["logits.bias"]


@pytest.mark.parametrize("jit", [True, False])
def test_twenty_steps_with_batch_norm_adam_and_clipping(jit):
    limit = 1.2
    spec = {
        "inputs": {"x": {"shape": [13]}},
        "nodes": [
            {"name": "h1", "op": "dense", "units": 21, "activation": "relu"},
            {"name": "h2", "op": "dense", "units": 11, "activation": "relu"},
            {"name": "logits", "op": "dense", "units": 5},
        ],
        "loss": {"op": "cross_entropy"},
        "passes": [{"pass": "batch_norm"}, {"pass": "clip", "max_norm": limit}],
        "train": {"optimizer": {"name": "adam", "lr": 0.01}},
    }
    model = gn.compile(spec, dtype="float64", jit=jit)
    w = {n: torch.tensor(v, requires_grad="running" not in n) for n, v in model.weights.items()}
    trained = [array for array in w.values() if array.requires_grad]
    optimizer = optim.Adam(trained, lr=0.01)
    rng, clipped = np.random.default_rng(0), []
    for _ in range(20):
        x, y = rng.normal(size=(17, 13)), rng.integers(5, size=17)
        optimizer.zero_grad()
        loss = F.cross_entropy(torch_logits(w, torch.tensor(x)), torch.tensor(y))
        loss.backward()
        norm = torch.cat([array.grad.flatten() for array in trained]).norm().item()
        for array in trained:
            array.grad *= limit / max(norm, limit)
        optimizer.step()
        clipped.append(norm > limit)
        assert model.step(x, y) == pytest.approx(loss.item(), abs=1e-9)
    assert set(clipped) == {True, False}
    for name, values in model.weights.items():
        np.testing.assert_allclose(values, w[name].detach(), rtol=0, atol=1e-9, err_msg=name)
