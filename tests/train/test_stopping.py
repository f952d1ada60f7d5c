"""The rules that stop a run or change its optimizer."""

import numpy as np
import pytest

import graphnet as gn
from tests.model.support import build, line, slope

# The weight climbs by 1 an epoch, and on the validation row is best at 3.
TRAIN, VALIDATION = ([1.0], [100.0]), ([1.0], [3.0])


def climber(**train):
    return build(line(lr=1, loss="mae", **train))


def test_early_stopping_restores_the_best_weights():
    model = climber(early_stopping={"patience": 2})
    history = model.fit(*TRAIN, validation=VALIDATION)
    assert (history.val_loss, history.stopped_by) == ([2, 1, 0, 1, 2], "early_stopping")
    assert slope(model) == 3


@pytest.mark.parametrize(("train", "options"), [({"epochs": 5}, {}), ({}, {"epochs": 5})])
def test_the_best_weights_are_restored_when_the_epoch_limit_comes_first(train, options):
    model = climber(early_stopping={"patience": 9}, **train)
    assert model.fit(*TRAIN, validation=VALIDATION, **options).stopped_by == "epochs"
    assert slope(model) == 3


def test_a_fall_within_min_delta_is_no_progress():
    model = climber(early_stopping={"patience": 1, "min_delta": 1.5})
    assert len(model.fit(*TRAIN, validation=VALIDATION).loss) == 2
    assert slope(model) == 1


def test_a_further_fit_goes_on_from_the_latest_weights():
    model = climber(early_stopping={"patience": 3})
    model.fit(*TRAIN, validation=VALIDATION, epochs=4)
    history = model.fit(*TRAIN, validation=VALIDATION)
    assert (history.val_loss, slope(model)) == ([2, 3], 3)


def test_the_old_best_does_not_undo_fine_tuning():
    model = climber(early_stopping={"patience": 9})
    model.fit(*TRAIN, validation=VALIDATION, epochs=5)
    model.fit(*TRAIN, validation=([1.0], [50.0]), epochs=1)
    assert slope(model) == 4
    model.set_weights({"out.weight": [[-20]]})
    model.fit(*TRAIN, validation=([1.0], [50.0]), epochs=1)
    assert slope(model) == -19


def test_early_stopping_needs_validation_data():
    with pytest.raises(gn.DataError, match="needs validation data"):
        climber(early_stopping={}).fit(*TRAIN)


def test_training_stops_when_the_moving_average_settles():
    model = build(line(lr=0.25, batch_size=1, settle={"window": 2, "tolerance": 1e-3}))
    # The losses are 1, 1/4, 1/16...: the 4th and 5th windows are the first to lie close enough.
    assert model.fit(np.ones(7), np.ones(7)).stopped_by == "settle"
    assert slope(model) == 1 - 2**-10


def test_the_next_optimizer_takes_over_with_fresh_state():
    optimizers = [{"name": "momentum", "lr": 1e-9}, {"name": "momentum", "lr": 1}]
    model = climber(optimizer=optimizers, stall={"patience": 2})
    model.fit(*TRAIN, epochs=3)
    assert slope(model) < 1e-8
    model.fit(*TRAIN, epochs=2)
    assert slope(model) == pytest.approx(1 + 1.9)


def test_a_falling_loss_keeps_the_first_optimizer():
    model = climber(optimizer=[{"name": "sgd", "lr": 1}, {"name": "sgd", "lr": 0}])
    model.fit(*TRAIN)
    assert slope(model) == 10
