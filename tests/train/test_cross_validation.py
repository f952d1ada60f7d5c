"""Ensembles: members train apart, and each is judged on the fold that it holds out."""

from math import comb

import numpy as np
import pytest

import graphnet as gn
from graphnet.train.cross_validation import CrossValidation

WATCH = {"monitor": "cv_loss", "patience": 3}


def ensemble(units=2, loss="cross_entropy", members=3, mean=None, **train):
    net = gn.Builder()
    copies = net.ensemble(net.input("x", [4]), members=members)
    hidden = net.ensemble_dense(copies, units=32, activation="tanh")
    votes = net.ensemble_dense(hidden, units=units, name="votes")
    net.ensemble_mean(votes, name="out", **{"cross_validate": True} if mean is None else mean)
    return net.spec(loss=loss, train={"optimizer": {"name": "adam", "lr": 0.05}} | train)


def noisy(rows=90):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 4))
    return x, (x[:, 0] + rng.normal(size=rows) > 0).astype(int)


def with_folds(model, *data):
    return CrossValidation(model._state, model.dataset(*data)).data


def log_losses(logits, y):
    return np.logaddexp.reduce(logits, axis=-1) - logits[np.arange(len(y)), ..., y]


def test_each_member_has_its_own_loss():
    model, (x, y) = gn.compile(ensemble(mean={}), jit=False), noisy()
    votes = model.activations(x, ["votes"])["votes"]
    assert model.gradients(x, y)[0] == pytest.approx(log_losses(votes, y).mean(), rel=1e-5)
    assert model.evaluate(x, y)["loss"] == pytest.approx(log_losses(votes.mean(1), y).mean())


@pytest.mark.parametrize("loss", ["mse", "huber"])
def test_a_member_never_learns_from_its_fold(loss):
    spec, (x, _) = ensemble(units=1, loss=loss, epochs=2), noisy()
    first, second = gn.compile(spec), gn.compile(spec)
    y = x[:, 1]
    first.fit(x, y)
    second.fit(x, np.where(with_folds(first, x, y).folds % 3 == 1, 100, y))
    same = (first.weights["votes.weight"] == second.weights["votes.weight"]).all(axis=(1, 2))
    assert same.tolist() == [False, True, False]


def test_every_fold_has_its_share_of_a_rare_class():
    x, _ = noisy()
    y = np.arange(90) % 15 == 0
    folds = with_folds(gn.compile(ensemble()), x, y).folds % 3
    assert np.bincount(folds[y]).tolist() == [2, 2, 2]


@pytest.mark.parametrize("key", ["group", "time"])
def test_folds_keep_groups_and_spans_of_time_together(key):
    x, y = noisy()
    day = np.random.default_rng(0).permutation(90) // 10
    table = dict(zip("abcd", x.T, strict=True)) | {"day": day, "y": y}
    spec = ensemble().replace(data={key: "day", "target": "y", "ignore": ["day"]})
    folds = with_folds(gn.compile(spec, data=table), table).folds
    assert np.bincount(folds).tolist() == [30, 30, 30]
    assert len(set(zip(day, folds, strict=True))) == 9
    assert key == "group" or (folds == day // 3).all()


def test_cv_loss_is_the_weighted_loss_of_held_out_rows_at_the_best_temperature():
    model, (x, y) = gn.compile(ensemble(epochs=30)), noisy()
    weights = np.random.default_rng(1).uniform(0, 2, 90)
    history = model.fit(x, y, row_weights=weights)
    votes = model.activations(x, ["votes"])["votes"]
    held_out, found = votes[np.arange(90), with_folds(model, x, y).folds % 3], model.weights
    temperature = found["out.temperature"]
    lower, best, higher = (
        (weights * log_losses(held_out / (temperature * step), y)).mean() for step in (0.9, 1, 1.1)
    )
    assert history.cv_loss[-1] == pytest.approx(best, rel=1e-4)
    assert temperature > 1.2
    assert best < min(lower, higher)
    np.testing.assert_allclose(model.predict(x), votes.mean(1) / temperature, atol=1e-5)


def test_smoothing_moves_targets_toward_the_weighted_shares_of_the_classes():
    spec = ensemble(mean={"cross_validate": True, "smoothing": 0.2}, epochs=1, batch_size=90)
    model, (x, y) = gn.compile(spec, jit=False), noisy()
    weights, votes = 1.0 + 3 * y, model.activations(x, ["votes"])["votes"]
    yes = (0.8 * y + 0.2 * np.average(y, weights=weights))[:, None]
    losses = yes * log_losses(votes, np.ones_like(y)) + (1 - yes) * log_losses(votes, 0 * y)
    learned = losses[with_folds(model, x, y).folds[:, None] != range(3)].reshape(90, 2)
    [loss] = model.fit(x, y, row_weights=weights).loss
    assert loss == pytest.approx((weights * learned.mean(axis=1)).mean(), rel=1e-5)


def test_rows_without_a_mistake_make_a_model_surer_only_if_they_are_many():
    def doubt(rows):
        y = np.arange(rows) % 2
        x = np.eye(4)[y]
        model = gn.compile(ensemble(mean={"cross_validate": True, "smoothing": 0.1}, steps=200))
        model.fit(x, y)
        return model.predict_proba(x[:1])[0, 1]

    assert doubt(30) > 0.01
    assert doubt(3000) < 0.002


def test_a_member_that_is_stuck_is_left_out():
    model, (x, _) = gn.compile(ensemble(units=1, loss="mse", members=5, epochs=5)), noisy(300)
    is_free = np.arange(5) != 2
    model.set_masks({"votes.weight": np.broadcast_to(is_free[:, None, None], (5, 32, 1))})
    model.fit(x, x[:, 0])
    assert model.weights["out.shares"].tolist() == is_free.tolist()
    votes = model.activations(x, ["votes"])["votes"]
    np.testing.assert_allclose(model.predict(x), votes[:, is_free].mean(axis=1), atol=1e-5)


@pytest.mark.parametrize("rare", [0, 1])
def test_a_rare_class_gets_back_what_the_mean_of_logits_takes_from_it(rare):
    x, _ = noisy(2000)
    is_rare = np.random.default_rng(1).random(2000) < 0.02
    model = gn.compile(ensemble(steps=1, optimizer={"name": "adam", "lr": 0}), jit=False)
    bias = np.outer([-6, -5, -4], np.arange(2) == rare)
    model.set_weights({"votes.weight": np.zeros((3, 32, 2)), "votes.bias": bias})
    model.fit(x, np.where(is_rare, rare, 1 - rare))
    members = 1 / (1 + np.exp(-bias[:, rare] / model.weights["out.temperature"]))
    assert model.predict_proba(x)[0, rare] == pytest.approx(members.mean(), rel=0.02)


def test_numbers_have_no_temperature():
    model, (x, y) = gn.compile(ensemble(units=1, loss="mse", epochs=5), jit=False), noisy()
    model.fit(x, y + x[:, 1])
    assert model.weights["out.temperature"] == 1


@pytest.mark.parametrize("average", [False, True])
def test_early_stopping_needs_no_validation_data_and_restores_the_best(average):
    rule = WATCH | {"average": average}
    model, (x, y) = gn.compile(ensemble(epochs=100, early_stopping=rule)), noisy()
    history = model.fit(x, y)
    assert history.stopped_by == "early_stopping"
    assert CrossValidation(model._state, model.dataset(x, y)).calibrate() == min(history.cv_loss)


@pytest.mark.parametrize("average", [False, True])
def test_a_run_in_two_parts_equals_a_run_in_one(tmp_path, average):
    rule = WATCH | {"patience": 20, "average": average}
    spec, data = ensemble(epochs=12, early_stopping=rule), noisy()
    whole, parts = gn.compile(spec), gn.compile(spec)
    whole.fit(*data)
    parts.fit(*data, epochs=8)
    parts.save(tmp_path / "model")
    parts = gn.load(tmp_path / "model")
    parts.fit(*data)
    np.testing.assert_equal(dict(parts.weights), dict(whole.weights))


def test_the_average_favours_recent_steps_and_leaves_training_as_it_is():
    rule, (x, _) = WATCH | {"average": True}, noisy()
    run = {"epochs": 6, "batch_size": 90, "optimizer": {"name": "sgd", "lr": 0.02}}
    steps = []

    def note(model, history):
        steps.append(model.weights["votes.weight"])

    plain = gn.compile(ensemble(1, "mse", **run), jit=False)
    expected = plain.fit(x, x[:, 0], callbacks=[note])
    model = gn.compile(ensemble(1, "mse", early_stopping=rule, **run), jit=False)
    assert model.fit(x, x[:, 0]).loss == expected.loss
    average = np.average(steps, axis=0, weights=[comb(t + 5, 6) for t in range(1, 7)])
    np.testing.assert_allclose(model.weights["votes.weight"], average, atol=1e-6)


def test_a_run_that_ends_within_an_epoch_keeps_its_last_weights_if_they_are_the_best():
    spec = ensemble(units=1, loss="mse", steps=5, early_stopping=WATCH, optimizer={"name": "adam"})
    model, (x, _) = gn.compile(spec, jit=False), noisy()
    first, last = model.fit(x, x[:, 0]).cv_loss
    assert CrossValidation(model._state, model.dataset(x, x[:, 0])).calibrate() == last < first


def test_one_logit_behind_a_sigmoid_is_calibrated_too():
    mean = {"cross_validate": True, "activation": "sigmoid"}
    model = gn.compile(ensemble(1, "binary_cross_entropy", mean=mean, epochs=30))
    model.fit(*noisy())
    assert model.weights["out.temperature"] > 1.2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"members": 1}, "two or more members"),
        ({"mean": {"cross_validate": True, "activation": "tanh"}}, "no activation in between"),
        ({"mean": {}, "early_stopping": WATCH}, "needs a node 'ensemble_mean'"),
    ],
)
def test_what_cannot_be_cross_validated_is_refused(options, words):
    with pytest.raises(gn.SpecError, match=words):
        gn.compile(ensemble(**options), jit=False).fit(*noisy())


def test_a_stream_has_no_folds():
    with pytest.raises(gn.DataError, match="a stream has no folds"):
        gn.compile(ensemble(early_stopping=WATCH), jit=False).fit(iter([noisy()]))


def test_the_templates_train_also_trains_a_single_network_that_was_compiled_without_data():
    net = gn.Builder()
    net.dense(net.input("x", [4]), units=2)
    train = gn.template("tabular").train
    train = train.replace(early_stopping=train.early_stopping.replace(patience=1))
    model = gn.compile(net.spec(loss="cross_entropy", train=train), jit=False)
    with pytest.warns(UserWarning, match="will not stop early"):
        history = model.fit(*noisy())
    assert (history.stopped_by, len(history.loss)) == ("epochs", 10)
    assert history.loss[-1] < history.loss[0]
