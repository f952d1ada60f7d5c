"""`fit` on arrays: batches, the length of a run, resuming, and bad arguments."""

import pickle
import signal

import numpy as np
import pytest

import graphnet as gn
from graphnet.train import batches
from tests.model.support import DROP, NORM, bits, blobs, build, classifier, line, reloaded, slope

# Every kind of state that a run can carry.
EVERYTHING = {
    "optimizer": [{"name": "nadam", "lr": 0.05}, {"name": "momentum", "lr": 0.3}],
    "stall": {"patience": 1, "min_delta": 0.3},
    "schedule": {"name": "plateau", "patience": 1, "factor": 0.7, "min_delta": 0.2, "warmup": 1.5},
    "settle": {"window": 4, "tolerance": 1e-9},
    "early_stopping": {"patience": 9, "min_delta": 0.05},
}


@pytest.mark.parametrize("jit", [False, True])
def test_fit_learns(jit):
    model = build(classifier([NORM, DROP]), jit=jit, dtype="float32")
    history = model.fit(*blobs(120), validation=blobs(60, seed=1))
    assert len(history.loss) == len(history.val_loss) == 10
    assert history.loss[-1] < history.loss[0] / 2
    assert history.val_accuracy[-1] == model.evaluate(*blobs(60, seed=1))["accuracy"] > 0.9
    assert history.stopped_by == "epochs"


@pytest.mark.parametrize("jit", [False, True])
def test_an_epoch_is_the_steps_on_its_batches(jit):
    fitted, stepped = (build(classifier([NORM, DROP]), jit=jit) for _ in range(2))
    x, y = blobs(20)
    weights = np.linspace(0, 2, 20)
    history = fitted.fit(x, y, row_weights=weights, epochs=1, shuffle=False)
    losses = [stepped.step(*(part[at : at + 8] for part in (x, y, weights))) for at in (0, 8, 16)]
    assert bits(fitted) == bits(stepped)
    assert history.loss == pytest.approx([np.average(losses, weights=[8, 8, 4])], rel=1e-14)


def test_a_lone_last_row_joins_the_batch_before_it():
    fitted, stepped = build(classifier([NORM])), build(classifier([NORM]))
    x, y = blobs(5)
    fitted.fit(x, y, epochs=1, batch_size=4, shuffle=False)
    stepped.step(x, y)
    assert bits(fitted) == bits(stepped)


def test_a_lone_last_row_joins_its_batch_in_an_epoch_that_began_with_another_batch_size():
    model, (x, y) = build(classifier([NORM], batch_size=4)), blobs(12)
    model.fit(x, y, steps=1, batch_size=3)
    model.fit(x, y, epochs=1)
    assert (model.train_state.epoch, model.train_state.step) == (1, 3)  # of 3, 4 and 5 rows


def test_a_lone_last_row_stays_alone_where_it_can():
    model = build(classifier())
    model.fit(*blobs(5), epochs=1, batch_size=4)
    assert model.train_state.step == 2


def test_batches_of_one_are_refused_for_batch_norm():
    model, (x, y) = build(classifier([NORM])), blobs()
    for call in (lambda: model.fit(x, y, batch_size=1), lambda: model.step(x[:1], y[:1])):
        with pytest.raises(gn.DataError, match=r"node 'norm'.*at least 2 rows"):
            call()


def test_shuffling_depends_on_the_seed_and_the_epoch():
    def losses(seed, **options):
        model, rows = build(line(lr=0, batch_size=1, seed=seed)), np.arange(8.0)
        seen = []
        for _ in range(16):
            model.fit(rows, rows, steps=1, **options)
            seen.append(model.train_state.loss_sum)
        return seen

    assert losses(0) == losses(0) != losses(1)
    assert losses(0)[:8] != losses(0)[8:]
    assert losses(0, shuffle=False)[:3] == [0, 1, 5]


@pytest.mark.parametrize("jit", [False, True])
def test_results_do_not_depend_on_how_steps_are_grouped(jit, monkeypatch):
    def trained(seconds):
        monkeypatch.setattr(batches, "CALL_SECONDS", seconds)
        model = build(classifier([NORM, DROP], schedule={"name": "cosine", "warmup": 0.7}), jit=jit)
        return model.fit(*blobs(97), epochs=3).loss, bits(model)

    assert trained(0) == trained(1000)


@pytest.mark.parametrize("jit", [False, True])
def test_resuming_gives_the_same_bits(jit, tmp_path):
    spec = classifier([DROP], optimizer={"name": "nadam"})
    whole, halves = build(spec, jit=jit, dtype="float32"), build(spec, jit=jit, dtype="float32")
    expected = whole.fit(*blobs(), epochs=4).loss
    first = halves.fit(*blobs(), epochs=2).loss
    halves = reloaded(halves, tmp_path)
    assert first + halves.fit(*blobs(), epochs=2).loss == expected
    assert bits(halves) == bits(whole)


@pytest.mark.parametrize("steps", [3, 5, 18, 32, 44])
def test_resuming_in_mid_epoch_with_every_kind_of_state(steps, tmp_path):
    whole, parts = (build(classifier([NORM, DROP], **EVERYTHING)) for _ in range(2))
    data = {"x": blobs(41)[0], "y": blobs(41)[1], "validation": blobs(20, seed=1)}
    expected = whole.fit(**data)
    assert whole.train_state.optimizer == 1 and whole.train_state.plateau_scale < 1
    parts.fit(**data, steps=steps)
    parts = reloaded(parts, tmp_path)
    assert parts.fit(**data).loss == expected.loss[steps // 5 :]
    assert bits(parts) == bits(whole)
    assert parts.train_state == whole.train_state


def test_fit_goes_to_the_end_of_the_run_and_then_makes_another():
    model = build(classifier(epochs=5))
    assert len(model.fit(*blobs(), epochs=2).loss) == 2
    assert len(model.fit(*blobs()).loss) == 3
    assert len(model.fit(*blobs()).loss) == 5
    assert model.fit(*blobs(), epochs=0).loss == []


@pytest.mark.parametrize(
    ("train", "steps", "reason"),
    [
        ({"steps": 57}, 57, "steps"),
        ({"steps": 57, "epochs": 2}, 10, "epochs"),
        ({"steps": 3, "epochs": 2}, 3, "steps"),
    ],
)
def test_the_length_of_a_run(train, steps, reason):
    model = build(classifier(**train))
    history = model.fit(*blobs())
    assert (model.train_state.step, history.stopped_by) == (steps, reason)
    assert len(history.loss) == -(-steps // 5)


def test_a_callback_sees_each_epoch_and_can_stop_the_run():
    model, seen = build(classifier()), []

    def watch(model, history):
        seen.append(model.evaluate(*blobs())["loss"])
        return seen  # Only True stops the run.

    history = model.fit(
        *blobs(), validation=blobs(), callbacks=[lambda _, h: len(h.loss) == 3, watch]
    )
    assert seen == history.val_loss and len(seen) == 3
    assert history.stopped_by == "callback"


def test_ctrl_c_leaves_a_model_that_resumes_to_the_same_bits(monkeypatch):
    whole, interrupted = build(classifier([DROP])), build(classifier([DROP]))
    whole.fit(*blobs())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(batches.Batches, "_pace", lambda *_: signal.raise_signal(signal.SIGINT))
        interrupted.fit(*blobs())
    assert interrupted.train_state.step == 1
    interrupted.fit(*blobs())
    assert bits(interrupted) == bits(whole)


def test_an_epoch_that_was_interrupted_after_its_last_step_is_only_closed(monkeypatch):
    model = build(line(lr=0.25))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(batches.Batches, "_pace", lambda *_: signal.raise_signal(signal.SIGINT))
        model.fit([1.0], [1.0])
    assert model.fit([1.0], [1.0], epochs=1, progress=True).loss == [1]
    assert slope(model) == 0.5


def test_a_share_is_held_out_and_saved(tmp_path):
    model, (x, y) = build(classifier()), blobs()
    history = model.fit(x, y, validation=0.25, epochs=1)
    train, held_out = reloaded(model, tmp_path).split(
        gn.Dataset({"x": x}, {"out": y}, frozenset({"out"}))
    )
    assert (train.rows, held_out.rows) == (30, 10)
    assert model.evaluate(held_out)["loss"] == history.val_loss[0]


def test_the_specs_own_data(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.ones((1, 1)), y=np.ones(1))
    model = build(line(lr=0.5, epochs=1) | {"data": {"path": str(tmp_path / "data.npz")}})
    model.fit()
    assert slope(model) == 1
    with pytest.raises(gn.DataError, match="there is no data"):
        build(line()).fit()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": -1}, "epochs must be a whole number"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"batch_size": 0}, "batch_size must be a whole number, 1 or more"),
        ({"callbacks": print}, "list of functions"),
        ({"validation": 1.5}, "between 0 and 1"),
        ({"validation": (np.zeros((2, 5)), [0, 1])}, "in the validation data"),
        ({"x": np.full((40, 4), np.nan)}, "row 0, column 0"),
        ({"y": None}, "y"),
    ],
)
def test_bad_arguments_are_refused_before_any_step(options, message):
    model, (x, y) = build(classifier()), blobs()
    with pytest.raises(gn.GraphnetError, match=message):
        model.fit(**{"x": x, "y": y, **options})
    assert model.train_state.step == 0


def test_the_progress_bar_goes_to_standard_error_on_request(capsys):
    model = build(classifier() | {"name": "[/bold]"})
    model.fit(*blobs(), epochs=1)
    assert capsys.readouterr() == ("", "")
    history = model.fit(*blobs(), epochs=1, progress=True)
    out, err = capsys.readouterr()
    assert out == "" and "[/bold]" in err and f"epoch 2  loss {history.loss[0]:.4g}" in err


def test_a_history_prints_pickles_and_explains_itself():
    history = build(line(lr=0.25)).fit([1.0], [1.0], epochs=2)
    assert str(history) == "epoch  loss\n1      1\n2      0.25"
    assert pickle.loads(pickle.dumps(history)) == history
    assert history.val_loss == []
    with pytest.raises(AttributeError, match="no 'val_accuracy'"):
        _ = history.val_accuracy
