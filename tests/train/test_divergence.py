"""A step that is not finite changes nothing, and its error names the cause."""

import numpy as np
import pytest

import graphnet as gn
from graphnet.model.saving import saved
from tests.model.support import NORM, blobs, build, classifier, line


def everything(model):
    arrays, metadata = saved.pack(model._trainer)
    return {name: values.tobytes() for name, values in arrays.items()}, metadata


@pytest.mark.parametrize("jit", [False, True])
def test_a_refused_step_changes_nothing(jit):
    model, (x, y) = build(classifier([NORM], [{"pass": "clip", "max_norm": 1}]), jit=jit), blobs(8)
    model.step(x, y)
    before = everything(model)
    x[3, 1] = np.nan
    with pytest.raises(gn.DivergedError, match=r"step 2.*row 3, column 1"):
        model.step(x, y)
    assert everything(model) == before


@pytest.mark.parametrize("jit", [False, True])
def test_fit_stops_just_before_the_step_that_diverges(jit):
    spec, ones = line(lr=1e3, batch_size=1), np.ones(4)
    model, careful = (build(spec, jit=jit, dtype="float32") for _ in range(2))
    with pytest.raises(gn.DivergedError, match=r"step 7.*learning rate below 1e\+03"):
        model.fit(ones, ones)
    careful.fit(ones, ones, steps=6)
    assert everything(model) == everything(careful)


def test_the_first_bad_node_is_named():
    spec = classifier([{"name": "huge", "op": "dense", "units": 2, "init": 3e38}])
    model = build(spec, dtype="float32")
    model.set_weights({"h.bias": np.full(6, 10)})
    with pytest.raises(gn.DivergedError, match="first value that is not finite comes from 'huge'"):
        model.step(*blobs())


def test_a_gradient_that_is_not_finite_is_named():
    @gn.register("test_root")
    class Root(gn.Op):
        def forward(self, ctx, x):
            return gn.math.sqrt(x)

    spec = line()
    spec["nodes"].append({"name": "root", "op": "test_root"})
    with pytest.raises(
        gn.DivergedError, match="first gradient that is not finite comes from 'root'"
    ):
        build(spec).step([1.0], [1.0])
