import runpy
from itertools import product

import numpy as np
import pytest

import graphnet as gn
from tests.examples.helpers import SPECS, example, trained

PAIRS = [[0, 0], [0, 1], [1, 0], [1, 1]]


def test_threshold_neurons_are_logic_gates():
    answers = gn.compile(example("gates")).predict(PAIRS)
    assert {name: values.ravel().tolist() for name, values in answers.items()} == {
        "and": [0, 0, 0, 1],
        "or": [0, 1, 1, 1],
        "not": [1, 1, 0, 0],
        "xor": [0, 1, 1, 0],
    }


def test_xor_is_learned():
    yes = trained("xor").predict_proba(PAIRS)[:, 1]
    np.testing.assert_allclose(yes, [0, 1, 1, 0], atol=0.01)


@pytest.mark.parametrize(
    "answers", [[1, 0], [0] * 4, [1] * 4, *np.random.default_rng(0).integers(2, size=(3, 32))]
)
def test_any_truth_table_takes_two_layers(answers):
    network = runpy.run_path(str(SPECS / "truth_table.py"))["network_for"](answers)
    rows = list(product([0, 1], repeat=len(answers).bit_length() - 1))
    assert network.predict(rows).ravel().tolist() == list(answers)


def test_the_truth_table_script_prints_a_majority_vote(capsys):
    runpy.run_path(str(SPECS / "truth_table.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[2:4] == ["0 1 0 -> 0", "0 1 1 -> 1"]


def test_logistic_regression_recovers_the_coefficients():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2))
    y = rng.random(4000) < 1 / (1 + np.exp(-(x @ [2, -1] + 0.5)))
    weights = trained("logistic_regression", x, y).weights
    found = [*weights["neuron.weight"].ravel(), *weights["neuron.bias"]]
    np.testing.assert_allclose(found, [2, -1, 0.5], atol=0.15)


def test_the_svm_finds_the_widest_margin():
    # The nearest points of the two classes are (1, 1) and (3, 3); the others must not matter.
    x = np.tile([[1, 1], [0, 1], [-1, -2], [3, 3], [3, 5], [6, 4]], (20, 1))
    y = np.tile([-1, -1, -1, 1, 1, 1], 20)
    model = trained("svm", x, y)
    np.testing.assert_allclose(model.weights["neuron.weight"].ravel(), [0.5, 0.5], atol=0.02)
    np.testing.assert_allclose(model.weights["neuron.bias"], [-2], atol=0.05)
    assert model.predict_label(x).tolist() == y.tolist()
