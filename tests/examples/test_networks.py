import numpy as np
import pytest

import graphnet as gn
from tests.examples.helpers import SPECS, example, trained


def test_two_layers_approximate_a_curve():
    x, between = np.linspace(-3, 3, 256), np.linspace(-2.9, 2.9, 101)
    model = trained("curve", x, np.sin(2 * x))
    np.testing.assert_allclose(model.predict(between).ravel(), np.sin(2 * between), atol=0.05)


def test_the_autoencoder_has_one_weight_and_rebuilds_digits():
    model = trained("autoencoder")
    assert sorted(model.weights) == ["decoder.bias", "encoder.bias", "encoder.weight"]
    pixels = np.loadtxt(SPECS / "digits.csv", delimiter=",", skiprows=1)[:, :64]
    error = np.mean((model.predict(pixels) - pixels / 16) ** 2)
    assert error < 0.2 * np.var(pixels / 16, axis=0).mean()


def test_the_vae_rebuilds_digits_from_codes_that_are_nearly_standard_normal():
    model = trained("vae", epochs=40)
    pixels = np.loadtxt(SPECS / "digits.csv", delimiter=",", skiprows=1)[:, :64]
    values = model.activations(pixels, ["mean", "log_variance", "decoded", "kl"])
    mean, variance = values["mean"], np.exp(values["log_variance"])
    np.testing.assert_allclose(mean.var(axis=0) + variance.mean(axis=0), 1, atol=0.25)
    kl = (mean**2 + variance - 1 - np.log(variance)).sum(axis=1) / 2
    np.testing.assert_allclose(values["kl"].ravel(), kl, rtol=1e-3)
    error = np.mean((values["decoded"] - pixels / 16) ** 2)
    assert error < 0.4 * np.var(pixels / 16, axis=0).mean()


@pytest.fixture(scope="module")
def sums():
    x = np.random.default_rng(0).random((1200, 20))
    return x, x.sum(axis=1)


def test_the_recurrent_net_diverges_without_clip(sums):
    with pytest.raises(gn.DivergedError):
        gn.compile(example("recurrent").replace(passes=())).fit(*sums)


def test_the_recurrent_net_learns_with_clip(sums):
    x, y = sums
    model = trained("recurrent", x[:1000], y[:1000])
    assert model.evaluate(x[1000:], y[1000:])["r2"] > 0.98


def test_attention_reverses_a_sequence_by_looking_at_the_mirrored_place():
    tokens = np.random.default_rng(0).integers(10, size=(600, 8))
    model = trained("attention", tokens[:500], tokens[:500, ::-1])
    assert model.predict_label(tokens[500:]).tolist() == tokens[500:, ::-1].tolist()
    weights = model.activations(tokens[500:], ["attend/weights"])["attend/weights"]
    assert weights.mean(axis=0).argmax(axis=1).tolist() == [7, 6, 5, 4, 3, 2, 1, 0]


def test_two_inputs_feed_two_losses():
    rng = np.random.default_rng(0)

    def draw(rows):
        a, b = rng.normal(size=(rows, 4)), rng.normal(size=(rows, 2))
        return {"a": a, "b": b}, {"kind": a[:, 0] > b[:, 0], "amount": a[:, 1] + abs(b[:, 1])}

    model = trained("two_heads", *draw(1000))
    x, y = draw(200)
    answers = model.predict(x)
    assert np.mean(answers["kind"].argmax(axis=1) == y["kind"]) > 0.95
    assert np.mean((answers["amount"].ravel() - y["amount"]) ** 2) < 0.02
