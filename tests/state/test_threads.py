"""Threads that share a model, and children that are forked from among them."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphnet as gn
from tests.model.support import bits, blobs, build, classifier

PATIENCE = 20  # seconds; only a failing test waits this long


def pausing_model(pause):
    """It calls `pause` in the middle of each prediction."""

    @gn.register("test_pause")
    class Pause(gn.ArrayOp):
        def compute(self, xp, x):
            if x.size and x.flat[0] > 100:
                pause()
            return x

        def gradient(self, xp, dy, x):
            return dy

    nodes = [
        {"name": "pause", "op": "test_pause"},
        {"name": "out", "op": "dense", "units": 1, "init": 2},
    ]
    return build({"inputs": {"x": {"shape": [1]}}, "nodes": nodes}, jit=True)


def test_predictions_overlap_and_each_has_its_own_answer():
    all_inside = threading.Barrier(3, timeout=PATIENCE)
    model, rows = pausing_model(all_inside.wait), [np.full((1, 1), 101.0 + n) for n in range(6)]
    with ThreadPoolExecutor(3) as pool:
        assert [y.item() for y in pool.map(model.predict, rows)] == [2 * x.item() for x in rows]


def test_a_change_of_weights_waits_for_predictions_under_way():
    entered, released = threading.Event(), threading.Event()
    model = pausing_model(lambda: entered.set() or released.wait(PATIENCE))
    with ThreadPoolExecutor(2) as pool:
        answer = pool.submit(model.predict, [[101]])
        entered.wait(PATIENCE)
        change = pool.submit(model.set_weights, {"out.weight": [[3]]})
        with pytest.raises(TimeoutError):
            change.result(0.05)
        released.set()
    assert (answer.result().item(), model.predict([[1]]).item()) == (202, 3)


def test_predictions_during_a_fit_see_whole_steps_and_change_nothing():
    (x, y), expected, served = blobs(), set(), threading.Semaphore(0)
    model, alone = (build(classifier(epochs=20), jit=True) for _ in range(2))
    expected.add(alone.predict(x).tobytes())
    alone.fit(x, y, callbacks=[gn.Every(1, lambda m, _: expected.add(m.predict(x).tobytes()))])

    def serve():
        seen = set()
        while not fitting.done():
            seen.add(model.predict(x).tobytes())
            served.release()
        return seen

    def wait_for_an_answer(*_):
        assert served.acquire(timeout=PATIENCE)

    with ThreadPoolExecutor(3) as pool:
        fitting = pool.submit(model.fit, x, y, callbacks=[wait_for_an_answer])
        servers = [pool.submit(serve) for _ in range(2)]
    fitting.result()
    assert set.union(*(server.result() for server in servers)) <= expected
    assert bits(model) == bits(alone)


@pytest.mark.posix
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_prediction_can_predict_and_change_the_model():
    entered, released = threading.Event(), threading.Event()
    model = pausing_model(lambda: entered.set() or released.wait(PATIENCE))

    def in_child():
        model.set_weights({"out.weight": [[3]]})
        assert model.predict([[1]]).item() == 3

    with ThreadPoolExecutor(1) as pool:
        pool.submit(model.predict, [[101]])
        entered.wait(PATIENCE)
        child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
        child.start()
        child.join(PATIENCE)
        released.set()
    assert child.exitcode == 0
