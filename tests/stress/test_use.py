"""Models among threads and processes, with odd arrays, and in great numbers."""

import gc
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphnet as gn
from graphnet.runtime.cpu import MAX_THREADS
from tests.model.support import bits, blobs, classifier
from tests.stress.excesses import net
from tests.stress.growth import left_behind
from tests.stress.isolation import failures

X, Y = blobs(64)
X = X.round().astype(np.float32)


def trained(seed=0, threads=3):
    model = gn.compile(classifier(seed=seed), threads=threads)
    model.fit(X, Y, epochs=2)
    return model


def test_models_that_train_at_once_get_the_bits_that_they_get_alone(eager_threads):
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(trained, range(3)))
    assert list(map(bits, together)) == [bits(trained(seed)) for seed in range(3)]


def test_a_prediction_never_sees_half_a_step():
    model, twin = trained(threads=1), trained(threads=1)
    between_steps = {twin.predict(X).tobytes()}
    for _ in range(100):
        twin.step(X, Y)
        between_steps.add(twin.predict(X).tobytes())
    with ThreadPoolExecutor(4) as pool:
        calls = [(pool.submit(model.step, X, Y), pool.submit(model.predict, X)) for _ in range(100)]
    assert {answer.result().tobytes() for _, answer in calls} <= between_steps
    assert bits(model) == bits(twin)


class ColdStart:
    """The first use of graphnet in a process comes from many threads at once."""

    reached = ()

    def __init__(self, seed):
        self._gate = threading.Barrier(8)

    def run(self):
        with ThreadPoolExecutor(8) as pool:
            first, *others = pool.map(self._train, range(8))
        assert others == [first] * 7
        assert gc.isenabled()

    def _train(self, _):
        self._gate.wait()
        return bits(trained())


def test_threads_may_race_to_the_first_use():
    assert not failures(ColdStart, range(1))


def stepped(model):
    model.step(X, Y)
    return model


_inherited = []


def step_inherited():
    return stepped(_inherited[0])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_trains_its_own_copy(eager_threads, monkeypatch):
    model = trained()
    before = bits(model)
    monkeypatch.setattr(f"{__name__}._inherited", [model])
    with multiprocessing.get_context("fork").Pool(1) as child:
        theirs = child.apply_async(step_inherited).get(timeout=60)
    assert bits(model) == before
    assert bits(theirs) == bits(stepped(model))


def test_a_model_goes_to_a_spawned_child_and_back():
    model = trained(threads=1)
    with multiprocessing.get_context("spawn").Pool(1) as child:
        theirs = child.apply_async(stepped, [model]).get(timeout=60)
    assert bits(theirs) == bits(stepped(model))


def test_more_threads_than_cores(eager_threads):
    crowded = trained(threads=min(4 * os.cpu_count(), MAX_THREADS))
    assert_allclose(crowded.predict(X), trained(threads=1).predict(X), atol=1e-5)


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


FORMS = [
    read_only,
    misaligned,
    np.asfortranarray,
    lambda x: x[::-1].copy()[::-1],
    lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    lambda x: x.astype(x.dtype.newbyteorder()),
    *(lambda x, dtype=dtype: x.astype(dtype) for dtype in ("f2", "i1", "i8", "longdouble", "O")),
]


def test_the_form_of_an_array_changes_no_bit():
    """Large enough for generated code to read it where it lies."""
    x, y = np.tile(X, (1, 64)), Y
    start = gn.compile(classifier(batch_size=64) | {"inputs": {"x": {"shape": [256]}}}, threads=1)

    def use(x, y):
        model = start.copy()
        model.fit(x, y, epochs=1)
        model.step(x, y)
        return model, [model.predict(x).tobytes() for _ in range(2)]

    kept, expected = use(x, y)  # Its kernels serve the others.
    for form in FORMS:
        model, answers = use(form(x), form(y))
        assert (bits(model), answers) == (bits(kept), expected)


def test_zero_rows_disturb_nothing():
    model = trained(threads=1)
    before = model.predict(X)
    assert model.predict(X[:0]).shape == model.predict_proba(X[:0]).shape == (0, 3)
    assert model.predict_label(X[:0]).shape == (0,)
    for learn in (model.step, model.fit, model.evaluate, model.gradients, model.curvature):
        with pytest.raises(gn.DataError):
            learn(X[:0], Y[:0])
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(("row", "fault"), [([9, 0, 0], "column 0: 9"), ([0, 4, 0], "column 1: 4")])
def test_indices_among_numbers_are_checked(row, fault):
    def column(at):
        return {"op": "slice", "inputs": ["x"], "start": at, "stop": at + 1}

    tables = [{"op": "embedding", "vocabulary": size, "units": 2} for size in (9, 4)]
    nodes = column(0), tables[0], column(1), tables[1], column(2)
    model = gn.compile(net(*nodes, shape=[3], outputs=["n1", "n3", "n4"]), jit=False)
    assert model.predict(np.array([[8, 3, -99.5]]))["n4"] == -99.5
    with pytest.raises(gn.DataError, match=f"{fault} is not an index"):
        model.predict(np.array([row], float))


def test_float32_refuses_more_classes_than_it_can_count():
    spec = net({"op": "pad", "widths": [[0, 2**24]]}, loss={"op": "cross_entropy"})
    with pytest.raises(gn.SpecError, match="counts exactly only to 16,777,216"):
        gn.compile(spec).evaluate(X[:1], [2**24 + 1])


class Churn:
    reached = ()

    def __init__(self, models):
        self._models = models

    def run(self):
        kilobytes, threads = left_behind(self._models)
        assert (kilobytes < 2000, threads) == (True, 0), (kilobytes, threads)


def test_dropped_models_leave_nothing_behind():
    """Each holds 200 kB of weights."""
    assert not failures(Churn, range(40, 41))
