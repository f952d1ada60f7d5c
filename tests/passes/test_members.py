from itertools import combinations

import numpy as np
import pytest

import graphnet as gn

X = np.random.default_rng(0).normal(size=(60, 3))
Y = X[:, 0] + X[:, 1] * X[:, 2] > 0


@pytest.fixture(scope="module")
def model():
    model = gn.compile(gn.template("tabular"), data=(X, Y), jit=False)
    model.fit(X, Y, epochs=3)
    model.set_weights({"out.temperature": 2, "out.shares": np.ones(12)})
    model.set_masks({"h2.weight": np.random.default_rng(0).random((12, 64, 64)) < 0.9})
    return model


@pytest.mark.parametrize("count", [1, 3, 12])
def test_the_kept_members_answer_as_they_did(model, count):
    thinned = model.apply("keep_members", X, count=count)
    votes, kept = model.activations(X, ["votes"])["votes"], thinned.report.summary["kept"]
    np.testing.assert_allclose(thinned.predict(X), votes[:, kept].mean(axis=1) / 2, atol=1e-5)
    np.testing.assert_equal(thinned.masks["h2.weight"], model.masks["h2.weight"][kept])

    def distance(members):
        return np.square(votes[:, list(members)].mean(axis=1) - votes.mean(axis=1)).sum()

    assert distance(kept) <= np.quantile(list(map(distance, combinations(range(12), count))), 0.2)


def test_one_member_trains_on_at_its_temperature(model):
    thinned = model.apply("keep_members", X)
    nodes = [node.replace(rate=0) if node.op == "dropout" else node for node in thinned.spec.nodes]
    thinned = thinned.rebuild(thinned.spec.replace(nodes=nodes))
    assert thinned.gradients(X, Y)[0] == pytest.approx(thinned.evaluate(X, Y)["loss"], rel=1e-5)
    assert list(thinned.fit(X, Y, epochs=1).series) == ["loss"]


def test_a_member_without_a_share_is_kept_last(model):
    model = model.copy()
    model.set_weights({"out.shares": np.arange(12) >= 9})
    assert model.apply("keep_members", X, count=3).report.summary["kept"] == [9, 10, 11]


def test_what_cannot_be_kept_is_refused(model):
    with pytest.raises(gn.SpecError, match="has 12 members"):
        model.apply("keep_members", X, count=13)
    with pytest.raises(gn.SpecError, match="one node 'ensemble'"):
        gn.compile(gn.template("mlp"), data=(X, Y)).apply("keep_members", X)
