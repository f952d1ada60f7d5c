"""Updates of only the entries in a batch are held against the interpreter's, which sweep all."""

import numpy as np
import pytest

import graphnet as gn

VOCABULARY = 20_000


def model_of(optimizer, jit=True, shape=(3,), sparse=False, passes=(), **train):
    table = {"op": "embedding", "vocabulary": VOCABULARY, "units": 4, "sparse": sparse}
    nodes = [
        {"name": "table", **table},
        {"name": "mean", "op": "global_avg_pool"},
        {"name": "y", "op": "dense", "units": 1},
    ]
    spec = {"inputs": {"x": {"shape": shape}}, "nodes": nodes, "loss": {"op": "mse"}}
    spec |= {"passes": passes, "train": {"optimizer": optimizer, **train}}
    return gn.compile(spec, jit=jit, dtype="float64", threads=2)


def trained(model, ragged=False):
    rng = np.random.default_rng(0)
    for _ in range(4):
        ids = rng.choice([0, 1, 7, VOCABULARY - 1, *rng.integers(VOCABULARY, size=9)], (12, 3))
        model.step([x[: 1 + n % 3] for n, x in enumerate(ids)] if ragged else ids, ids[:, 0] % 5)
    return model.weights["table.weight"]


def sweeps_table(model):
    return any(VOCABULARY in kernel.shape for kernel in model.schedule.kernels)


CLIP = [{"pass": "clip", "max_norm": 0.5}]
SPARSE = {
    "sgd": {"optimizer": {"name": "sgd", "lr": 0.1}},
    "adagrad, clipped": {"optimizer": {"name": "adagrad", "lr": 0.1}, "passes": CLIP},
    "ragged": {"optimizer": {"name": "adagrad", "lr": 0.1}, "shape": ["time"]},
    "adam, by choice": {"optimizer": {"name": "adam", "weight_decay": 0.1}, "sparse": True},
}
DENSE = {
    "adam": {"optimizer": {"name": "adam"}},
    "decay": {"optimizer": {"name": "sgd", "weight_decay": 0.1}},
    "penalty": {"optimizer": {"name": "sgd", "l2": 0.1}},
    "accumulated": {"optimizer": {"name": "adam"}, "sparse": True, "accumulate": 2},
}


@pytest.mark.parametrize("case", SPARSE | DENSE)
def test_the_table_is_swept_only_if_the_update_changes_unused_entries(eager_threads, case):
    options = (SPARSE | DENSE)[case]
    native, plain = (model_of(jit=jit, **options) for jit in (True, False))
    assert sweeps_table(native) == (case in DENSE) and sweeps_table(plain)
    np.testing.assert_allclose(*(trained(x, case == "ragged") for x in (native, plain)), 1e-10)


@pytest.mark.parametrize("jit", [False, True])
def test_a_sparse_table_keeps_the_entries_that_a_batch_does_not_use(jit):
    model = model_of({"name": "adam", "lr": 0.1, "weight_decay": 0.1}, jit, sparse=True)
    start = model.weights["table.weight"]
    model.step([[1, 2, 2]], [5.0])
    first = model.weights["table.weight"]
    model.step([[2, 3, 3]], [5.0])
    assert np.flatnonzero((first != start).any(1)).tolist() == [1, 2]
    assert np.flatnonzero((model.weights["table.weight"] != first).any(1)).tolist() == [2, 3]


def test_backends_agree_kernel_by_kernel():
    model = model_of(**SPARSE["adagrad, clipped"])
    assert gn.compare(model, np.array([[1, 2, 2], [2, 9, 1]]), np.ones(2)).agrees
