"""Whole models on random graphs: generated code against the interpreter."""

import numpy as np

import graphnet as gn
from tests.schedules.random_graphs import random_data, random_spec
from tests.schedules.seeds import for_seeds


@for_seeds(12)
def test_training_and_prediction_agree(eager_threads, seed):
    spec = random_spec(seed)
    x, y = random_data(spec, rows=23)
    native = gn.compile(spec, dtype="float64", threads=1 + seed % 4)
    interpreted = gn.compile(spec, dtype="float64", jit=False)
    losses = [model.fit(x, y, epochs=2, batch_size=7).loss for model in (native, interpreted)]
    np.testing.assert_allclose(*losses, rtol=1e-8)
    np.testing.assert_allclose(native.predict(x), interpreted.predict(x), rtol=0, atol=1e-7)
