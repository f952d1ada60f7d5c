import numpy as np
import pytest

import graphnet as gn


def network(inputs, units, optimizer, jit=False):
    net = gn.Builder()
    copies = net.ensemble(net.input("x", [inputs]), members=2)
    net.ensemble_mean(net.ensemble_dense(copies, units=units, name="h"))
    spec = net.spec(loss="mse", train={"optimizer": {"name": optimizer, "lr": 0.1}})
    return gn.compile(spec, dtype="float64", jit=jit)


def batch(inputs, units, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(40, inputs)), rng.normal(size=(40, units))


@pytest.mark.parametrize(("inputs", "units", "jit"), [(24, 16, False), (17, 33, True)])
def test_each_members_singular_values_go_through_the_polynomial(inputs, units, jit):
    model, mean = network(inputs, units, "muon", jit), 0
    for seed in range(3):
        data, before = batch(inputs, units, seed), model.weights["h.weight"]
        gradient = model.gradients(*data)[1]["h.weight"]
        mean = 0.9 * mean + 0.1 * gradient
        left, values, right = np.linalg.svd(0.9 * mean + 0.1 * gradient, full_matrices=False)
        values /= np.linalg.norm(values, axis=1, keepdims=True)
        for _ in range(5):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        step = 0.1 * 0.2 * max(inputs, units) ** 0.5 * (left * values[:, None]) @ right
        model.step(*data)
        np.testing.assert_allclose(model.weights["h.weight"], before - step, atol=1e-9)


def test_a_narrow_matrix_and_a_bias_get_adams_step():
    muon, adam = network(24, 15, "muon"), network(24, 15, "adam")
    for model in muon, adam:
        model.step(*batch(24, 15))
    np.testing.assert_equal(dict(muon.weights), dict(adam.weights))


def test_a_gradient_of_zero_moves_nothing():
    model = network(16, 16, "muon")
    before = model.weights["h.weight"]
    model.step(np.zeros((4, 16)), np.ones((4, 16)))
    np.testing.assert_equal(model.weights["h.weight"], before)
