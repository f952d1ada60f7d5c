import signal
from contextlib import contextmanager
from itertools import count

import numpy as np
import pytest

import graphnet as gn
from graphnet.model.saving import files
from graphnet.train.loop import Loop
from graphnet.train.trainer import Trainer
from graphnet_passes.obd.loop import Pruning
from tests.model.support import DROP, NORM, bits, blobs, build, classifier, line

DATA, HELD_OUT = blobs(24), blobs(9, seed=1)
NADAM = {"name": "nadam", "lr": 0.02}
OBD = {"pass": "obd", "remove": 0.5, "rounds": 3, "retrain_epochs": 2}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def train(spec, path, data=DATA, resume=False, every=None, **options):
    model, checkpoints = build(spec), gn.Checkpoints(path, every, resume)
    return model, model.fit(*data, validation=HELD_OUT, checkpoints=checkpoints, **options)


@contextmanager
def interrupted(owner, method, call):
    """Ctrl-C is pressed as the method is entered for that time."""
    real, calls = getattr(owner, method), count(1)

    def spy(*arguments):
        if next(calls) == call:
            signal.raise_signal(signal.SIGINT)
        return real(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, method, spy)
        yield


@pytest.mark.parametrize(
    ("settings", "method", "call"),
    [
        ({"schedule": {"name": "cosine"}}, "_add_to_epoch", 1),  # within an epoch
        ({}, "_measure", 2),
        ({}, "close_epoch", 3),  # after the last epoch
        ({"steps": 4}, "_measure", 2),
        ({"settle": {"window": 2, "tolerance": 9}}, "_measure", 2),
        ({"early_stopping": {"patience": 1, "min_delta": 9}}, "close_epoch", 2),
        ({"early_stopping": {"patience": 5, "min_delta": 9}}, "close_epoch", 3),
    ],
)
def test_a_run_goes_on_to_the_same_bits_and_history(path, settings, method, call):
    spec = classifier([NORM, DROP], epochs=3, optimizer=NADAM, **settings)
    whole, expected = train(spec, path.with_name("whole"))
    with interrupted(Loop if method == "_measure" else Trainer, method, call):
        train(spec, path)
    for _ in range(2):  # The second time, nothing is left to do.
        resumed, history = train(spec, path, resume=True)
        assert (bits(resumed), history) == (bits(whole), expected)
    assert bits(gn.load(path)) == bits(whole)


def test_on_resuming_epochs_are_the_total(path):
    spec = classifier([DROP], optimizer=NADAM)
    whole, expected = train(spec, path, epochs=4)
    train(spec, path, epochs=2)
    resumed, history = train(spec, path, resume=True, epochs=4)
    assert (bits(resumed), history) == (bits(whole), expected)
    with pytest.raises(gn.SpecError, match="already reached epoch 4"):
        train(spec, path, resume=True, epochs=3)


@pytest.mark.parametrize(
    ("passes", "call", "rounds_left"),
    [
        ([OBD], 3, 1),
        ([OBD | {"level": "unit"}, OBD], 2, 5),
        ([OBD | {"level": "feature"}, OBD], 4, 2),
    ],
)
def test_pruning_goes_on_from_its_last_round(path, monkeypatch, passes, call, rounds_left):
    spec = classifier(passes=passes, epochs=1)
    whole, _ = train(spec, path.with_name("whole"))
    with interrupted(Pruning, "next_round", call):
        train(spec, path)
    assert gn.load(path).spec.passes[-1].name == "obd"

    real, rounds = Pruning.next_round, []
    monkeypatch.setattr(Pruning, "next_round", lambda *given: rounds.append(1) or real(*given))
    resumed, _ = train(spec, path, resume=True, before_pass=pytest.fail)
    assert (bits(resumed), len(rounds)) == (bits(whole), rounds_left)
    assert resumed.report.rows == whole.report.rows


def test_a_pruned_model_keeps_to_its_budget_of_bytes(path):
    spec = classifier(passes=[{"pass": "obd", "max_bytes": 5000, "retrain_epochs": 0}], epochs=9)
    spec["nodes"][0]["units"] = 100
    train(spec, path)
    assert 4000 < path.stat().st_size <= 5000


@pytest.mark.parametrize(
    ("changed", "data", "error", "cause"),
    [
        (classifier(epochs=1), (DATA[0], np.roll(DATA[1], 1)), gn.DataError, "the data"),
        (classifier([DROP], epochs=1), DATA, gn.SpecError, "the node 'drop'"),
        (classifier(epochs=1, seed=1), DATA, gn.SpecError, "train.seed"),
        (classifier(passes=[OBD], epochs=1), DATA, gn.SpecError, "the list of passes"),
    ],
)
def test_another_run_is_not_resumed(path, changed, data, error, cause):
    train(classifier(epochs=1), path)
    before = path.read_bytes()
    with pytest.raises(error, match=f"{cause} has changed"):
        train(changed, path, data, resume=True)
    assert path.read_bytes() == before


def test_other_settings_are_taken_up_with_a_warning(path):
    first, _ = train(classifier(epochs=1), path)
    slower = classifier(epochs=2, optimizer={"name": "adam", "lr": 1e-9})
    with pytest.warns(match="another optimizer"):
        model, history = train(slower, path, resume=True)
    assert len(history.loss) == 2
    np.testing.assert_allclose(model.weights["h.weight"], first.weights["h.weight"], atol=1e-7)


def test_faults_of_the_path_are_found_before_training(path):
    build(classifier()).save(path)
    with pytest.raises(gn.ModelFileError, match="no checkpoint of a run"):
        train(classifier(), path, resume=True)
    with pytest.raises(gn.ModelFileError, match="cannot write"):
        train(classifier(), path.parent / "no" / "such", callbacks=[pytest.fail])


def test_divergence_leaves_the_last_checkpoint(path):
    model, ones = build(line(lr=1e3, batch_size=1), dtype="float32"), np.ones(1)
    with pytest.raises(gn.DivergedError, match="step 7"):
        model.fit(ones, ones, checkpoints=gn.Checkpoints(path, every=0))
    assert gn.load(path).train_state.step == 6


def test_a_second_ctrl_c_does_not_spoil_the_save(path, monkeypatch):
    write = files.write
    monkeypatch.setattr(
        files, "write", lambda *given: signal.raise_signal(signal.SIGINT) or write(*given)
    )
    with interrupted(Trainer, "_add_to_epoch", 1):
        train(classifier(), path)
    assert gn.load(path).train_state.step == 1
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


@pytest.mark.parametrize("jit", [False, True])
def test_steps_before_a_plugins_error_are_counted(jit):
    calls = count(1)

    @gn.register(f"test_flaky_{jit}".lower())
    class Flaky(gn.ArrayOp):
        def compute(self, xp, x):
            if len(x) == 8 and next(calls) == 4:
                raise OSError("not now")
            return x

        def gradient(self, xp, dy, x):
            return dy

    spec = classifier([{"name": "flaky", "op": Flaky.registered_as}], epochs=1)
    model, whole = build(spec, jit=jit), build(spec, jit=jit)
    with pytest.raises(gn.PluginError, match="not now"):
        model.fit(*blobs())
    assert model.train_state.step == 3
    model.fit(*blobs())
    whole.fit(*blobs())
    assert bits(model) == bits(whole)


def test_a_pass_that_is_applied_goes_on_from_its_last_round(path):
    model, options = build(classifier()), {"remove": 0.5, "rounds": 3, "retrain_epochs": 2}
    whole = model.apply("obd", *DATA, **options)
    with interrupted(Pruning, "next_round", 3):
        model.apply("obd", *DATA, checkpoints=gn.Checkpoints(path), **options)
    checkpoints = gn.Checkpoints(path, resume=True)
    assert bits(model.apply("obd", *DATA, checkpoints=checkpoints, **options)) == bits(whole)
    with pytest.raises(gn.SpecError, match="another model, pass or options"):
        model.apply("obd", *DATA, checkpoints=checkpoints, **options | {"remove": 0.6})
