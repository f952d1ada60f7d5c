"""When callbacks are called, what they can stop, and the CSV log."""

import csv

import numpy as np
import pytest

import graphnet as gn
from tests.model.support import DROP, bits, blobs, build, classifier, line


def logged(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("jit", [False, True])
def test_a_callback_runs_every_so_many_steps_and_changes_no_result(jit):
    model, plain, seen = build(classifier([DROP]), jit=jit), build(classifier([DROP]), jit=jit), []
    callbacks = [
        gn.Every(n, lambda m, _, n=n: seen.append((n, m.train_state.step))) for n in (4, 7)
    ]
    history = model.fit(*blobs(), epochs=3, callbacks=callbacks)
    assert seen == [(4, 4), (7, 7), (4, 8), (4, 12), (7, 14)]
    assert history == plain.fit(*blobs(), epochs=3) and bits(model) == bits(plain)


def test_hooks_come_in_order_and_one_can_stop_within_an_epoch():
    class Recorder(gn.Callback):
        every_steps, events = 3, ""

        def on_start(self, model, history):
            self.events += "("

        def on_steps(self, model, history):
            self.events += "s"
            return model.train_state.step == 6

        def on_epoch(self, model, history):
            self.events += "e"

        def on_end(self, model, history):
            self.events += ")"

    recorder = Recorder()
    history = build(classifier()).fit(*blobs(), callbacks=[recorder])
    assert (recorder.events, history.stopped_by, len(history.loss)) == ("(ses)", "callback", 2)


def test_the_log_holds_each_epoch_as_soon_as_it_ends(tmp_path):
    model, path, lengths = build(classifier()), tmp_path / "log.csv", []
    log = gn.CsvLog(path)
    first = model.fit(
        *blobs(), steps=12, callbacks=[log, lambda *_: lengths.append(len(logged(path)))]
    )
    second = model.fit(*blobs(), validation=blobs(), epochs=1, callbacks=[log])
    rows = logged(path)
    assert lengths == [1, 2] and [row["epoch"] for row in rows] == list("1234")
    assert [float(row["loss"]) for row in rows] == first.loss + second.loss
    assert [row["val_auc"] for row in rows] == ["", "", "", repr(second.val_auc[0])]


def test_a_resumed_run_logs_its_earlier_epochs_once(tmp_path):
    for epochs in 2, 3:
        checkpoints = gn.Checkpoints(tmp_path / "run", resume=epochs == 3)
        callbacks = [gn.CsvLog(tmp_path / "log.csv")]
        history = build(classifier()).fit(
            *blobs(), epochs=epochs, checkpoints=checkpoints, callbacks=callbacks
        )
    assert [float(row["loss"]) for row in logged(tmp_path / "log.csv")] == history.loss


def test_a_metric_that_an_epoch_leaves_undefined_is_nan_there():
    model = build(line(lr=0.5, weight=-0.4, loss="binary_cross_entropy", epochs=3))
    history = model.fit([1.0], [1], validation=([1.0, 2.0], [1, 1]))
    np.testing.assert_array_equal(history.val_precision, [np.nan, 1, 1])
    assert "val_auc" not in history.series and "every row" in history.undefined["val_auc"]


def test_faulty_callbacks_are_refused_before_training(tmp_path):
    model = build(classifier())
    with pytest.raises(gn.SpecError, match="1 or more"):
        model.fit(*blobs(), callbacks=[gn.Every(0, print)])
    with pytest.raises(gn.GraphnetError, match="cannot write"):
        model.fit(*blobs(), callbacks=[gn.CsvLog(tmp_path / "no" / "log.csv")])
    assert model.train_state.step == 0
