"""Under `mae` and far from the target, each step moves the weight by exactly its rate."""

import numpy as np
import pytest

from tests.model.support import build, line, slope

X, Y = np.ones(2), np.full(2, 1e6)


def model_with(schedule, **train):
    return build(line(lr=1, loss="mae", batch_size=1, schedule=schedule, **train))


def rates(model, steps, advance):
    weights = [slope(model)]
    for _ in range(steps):
        advance()
        weights.append(slope(model))
    return pytest.approx(np.diff(weights).tolist())


def cosine(shares):
    return [(1 + np.cos(np.pi * share)) / 2 for share in shares]


@pytest.mark.parametrize(
    ("schedule", "train", "expected"),
    [
        ({"warmup": 2}, {}, [0.25, 0.5, 0.75, 1, 1]),
        ({"warmup": 0.75}, {}, [2 / 3, 1, 1]),
        ({"name": "step", "every": 2, "factor": 0.5}, {}, [1] * 4 + [0.5] * 4 + [0.25]),
        ({"name": "cosine"}, {"epochs": 2}, cosine([0, 0.25, 0.5, 0.75, 0, 0.25])),
        ({"name": "cosine"}, {"steps": 3}, cosine([0, 1 / 3, 2 / 3])),
        ({"name": "cosine", "floor": 0.2}, {"epochs": 1}, [1, 0.6]),
        ({"name": "cosine", "warmup": 1}, {"epochs": 2}, [0.5, *cosine([0.25, 0.5])]),
        ({"name": "plateau", "patience": 2, "factor": 0.5}, {}, [1] * 6 + [0.5] * 4 + [0.25]),
    ],
)
def test_schedules(schedule, train, expected):
    stepwise, at_once = model_with(schedule, **train), model_with(schedule, **train)
    assert rates(stepwise, len(expected), lambda: stepwise.fit(X, Y, steps=1)) == expected
    at_once.fit(X, Y, steps=len(expected))
    assert slope(at_once) == slope(stepwise)


def test_plateau_watches_the_validation_loss():
    model = model_with({"name": "plateau", "patience": 1, "min_delta": 0})
    model.fit(X, Y, validation=(X, -Y), epochs=3)
    assert slope(model) == pytest.approx(2 + 2 + 0.2)


def test_plateau_watches_a_validation_loss_of_zero():
    model = model_with({"name": "plateau", "patience": 1, "min_delta": 0})
    model.fit(X, Y, validation=(0 * X, 0 * Y), epochs=3)
    assert slope(model) == pytest.approx(2 + 2 + 0.2)


def test_step_follows_a_cosine_over_steps():
    model = model_with({"name": "cosine"}, steps=4)
    assert rates(model, 3, lambda: model.step(X, Y)) == cosine([0, 0.25, 0.5])


def test_step_follows_epochs_once_a_fit_has_shown_their_length():
    model = model_with({"name": "step", "every": 2, "warmup": 1})
    assert rates(model, 5, lambda: model.step(X[:1], Y[:1])) == [1] * 5
    model.fit(X, Y, epochs=1)
    assert rates(model, 4, lambda: model.step(X[:1], Y[:1])) == [1, 1, 0.1, 0.1]
