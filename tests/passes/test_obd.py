from pathlib import Path

import numpy as np
import pytest

import graphnet as gn
from graphnet_passes.obd.plan import plan_rounds
from tests.passes.nets import CONVOLUTIONAL, IMAGE, TWO_LAYERS, build, dense, rows, scrambled

DATA = rows(40, 4), rows(40, 4, seed=1)


def left(model):
    return {name: np.count_nonzero(model.weights[name]) for name in model.prunable}


def cut(model, data=DATA, **options):
    return model.apply("obd", *data, retrain_epochs=0, **options)


@pytest.mark.parametrize(("criterion", "kept"), [("obd", [1, 0]), ("magnitude", [0, 2])])
def test_a_small_weight_on_a_large_input_matters_more(criterion, kept):
    model = build([dense("y", units=1, init=[[1], [2]])], shape=[2])
    x = np.array([[10.0, 1], [-10, 1]])
    result = cut(model, (x, model.predict(x)), remove=0.5, criterion=criterion)
    assert result.weights["y.weight"].ravel().tolist() == kept
    if criterion == "obd":  # For a linear model at its minimum the prediction is exact.
        assert result.report.rows[1]["predicted_rise"] == pytest.approx(4)
        assert result.report.rows[1]["loss"] == pytest.approx(4)


@pytest.mark.parametrize(("nodes", "shape"), [(TWO_LAYERS, (4,)), (CONVOLUTIONAL, IMAGE)])
def test_one_ranking_spans_all_layers(nodes, shape):
    model, data = scrambled(build(nodes, shape=shape)), (rows(40, *shape), DATA[1])
    curvature, result = model.curvature(*data), cut(model, data, remove=0.25)
    saliency = np.concatenate([curvature[n] * model.weights[n] ** 2 for n in model.prunable], None)
    kept = np.concatenate([result.masks[name] for name in model.prunable], None)
    assert kept.mean() == 0.75
    assert saliency[kept].min() >= saliency[~kept].max()
    assert not model.masks


def test_each_layer_keeps_a_weight_and_the_report_says_what_was_reached():
    model = build([dense("h", units=2, init=1e-6), dense("y", units=1, init=[[1], [2]])], shape=[1])
    data = rows(3, 1), rows(3, 1)
    for share in 0.5, 0.9:
        result = cut(model, data, remove=share, criterion="magnitude")
        assert left(result) == {"h.weight": 1, "y.weight": 1}
        assert (result.report.summary["asked"], result.report.summary["reached"]) == (share, 0.5)


def test_the_share_is_of_the_weights_still_present():
    model = build([dense("y", mask=np.tri(4).tolist())])
    once = cut(model, remove=0.4, criterion="random")
    twice = cut(once, remove=0.5, criterion="random")
    assert [left(each)["y.weight"] for each in (model, once, twice)] == [10, 6, 3]
    assert not (twice.masks["y.weight"] & ~once.masks["y.weight"]).any()


def test_nodes_narrows_it_and_frozen_layers_stay():
    model = build([dense("a", frozen=True), dense("b"), dense("y")])
    assert cut(model, remove=0.5).masks.keys() == {"b.weight", "y.weight"}
    assert left(cut(model, remove=0.5, nodes=["b"])) == {"b.weight": 8, "y.weight": 16}
    with pytest.raises(gn.SpecError, match="nothing to prune"):
        cut(model, nodes=["a"])


@pytest.mark.parametrize(("rounds", "steps"), [(1, 50), (7, 100), (20, 3)])
def test_the_plan_spends_all_steps_and_slows_toward_the_end(rounds, steps):
    plan = plan_rounds(10**6, 0.9, rounds, steps)
    kept = np.log([10**6, *(keep for keep, _ in plan)])
    assert (len(plan), plan[-1].keep, sum(each.steps for each in plan)) == (rounds, 10**5, steps)
    assert (np.diff(kept, 2) > 0).all()


def test_in_a_spec_it_runs_when_training_ends_and_its_masks_hold():
    entry = {"pass": "obd", "remove": 0.75, "rounds": 2, "retrain_epochs": 2}
    model = build(TWO_LAYERS, entry, train={"epochs": 2, "early_stopping": {}})
    model.fit(*DATA, validation=DATA)
    assert [row["weights"] for row in model.report.rows] == [48, 17, 12]
    assert (model.spec.passes, model.spec.train.epochs) == ((), 2)
    model.fit(*DATA, validation=DATA)
    assert sum(left(model).values()) == 12


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"remove": 1}, "remove"), ({"criterion": "magnitud"}, "Did you mean 'magnitude'")],
)
def test_bad_options(options, cause):
    with pytest.raises(gn.SpecError, match=cause):
        build(TWO_LAYERS, {"pass": "obd", **options})


def test_on_digits_the_defaults_cost_little_and_saliency_beats_chance():
    table = np.loadtxt(Path(__file__).parents[2] / "specs/digits.csv", delimiter=",", skiprows=1)
    table = np.random.default_rng(0).permutation(table)
    train, held_out = ((part[:, :-1], part[:, -1]) for part in np.split(table, [1400]))
    spec = {
        "inputs": {"x": {"shape": [64], "divide": 16}},
        "nodes": [dense("h", units=64, activation="relu"), dense("y", units=10)],
        "loss": {"op": "cross_entropy"},
        "train": {"optimizer": {"name": "adam", "lr": 0.005}, "epochs": 20},
    }
    model = gn.compile(spec)
    model.fit(*train)
    pruned = model.apply("obd", *train, validation=held_out)
    by_chance = model.apply("obd", *train, validation=held_out, criterion="random")
    first, *_, last = pruned.report.rows
    assert sum(left(pruned).values()) == last["weights"] == round(0.2 * first["weights"])
    assert last["accuracy"] == pruned.evaluate(*held_out)["accuracy"] >= first["accuracy"] - 0.01
    assert last["loss"] < by_chance.report.rows[-1]["loss"] / 1.5
