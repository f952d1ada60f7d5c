import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphnet as gn
from graphnet_passes.obd.loop import Pruning
from graphnet_passes.obd.report import Round
from graphnet_passes.obd.retraining import Retraining
from graphnet_passes.obd.schedule import Effort, Schedule
from tests.passes.nets import (
    CONVOLUTIONAL,
    IMAGE,
    TWO_LAYERS,
    assert_same,
    build,
    dense,
    node,
    rows,
    scrambled,
)

DATA = rows(40, 4), rows(40, 4, seed=1)
LABELLED = DATA[0], DATA[0][:, :3].argmax(1)
BRIEFLY = {"rounds": 3, "retrain_epochs": 3}


def left(model):
    return {name: np.count_nonzero(model.weights[name]) for name in model.prunable}


def cut(model, data=DATA, **options):
    return model.apply("obd", *data, retrain_epochs=0, **options)


def classifier(**last):
    nodes = [dense("h", units=16, activation="relu"), dense("y", units=3, **last)]
    train = {"optimizer": {"name": "adam", "lr": 0.05}, "epochs": 10}
    return build(nodes, "batch_norm", "dropout", loss={"op": "cross_entropy"}, train=train)


@pytest.fixture(scope="module")
def trained():
    model = classifier()
    model.fit(*LABELLED)
    return model


@pytest.mark.parametrize(("criterion", "kept"), [("obd", [1, 0]), ("magnitude", [0, 2])])
def test_a_small_weight_on_a_large_input_matters_more(criterion, kept):
    model = build([dense("y", units=1, init=[[1], [2]])], shape=[2])
    x = np.array([[10.0, 1], [-10, 1]])
    result = cut(model, (x, model.predict(x)), remove=0.5, criterion=criterion)
    assert result.weights["y.weight"].ravel().tolist() == kept
    row = result.report.rows[1]
    # For a linear model at its minimum the prediction is exact.
    expected = (4, 4, 4) if criterion == "obd" else (None, 100, 100)
    assert (row["predicted_rise"], row["rise"], row["loss"]) == expected


@pytest.mark.parametrize(("nodes", "shape"), [(TWO_LAYERS, (4,)), (CONVOLUTIONAL, IMAGE)])
def test_one_ranking_spans_all_layers(nodes, shape):
    model, data = scrambled(build(nodes, shape=shape)), (rows(40, *shape), DATA[1])
    curvature, result = model.curvature(*data), cut(model, data, remove=0.25, criterion="obd")
    saliency = np.concatenate([curvature[n] * model.weights[n] ** 2 for n in model.prunable], None)
    kept = np.concatenate([result.masks[name] for name in model.prunable], None)
    assert kept.mean() == 0.75
    assert saliency[kept].min() >= saliency[~kept].max()


def test_many_outputs_are_ranked_by_sampled_curvature():
    model, data = (
        build([dense("h", activation="tanh"), dense("y", units=17)]),
        (DATA[0], rows(40, 17)),
    )
    sampled, weight = model.curvature(*data, sampled=True)["h.weight"], model.weights["h.weight"]
    found = cut(model, data, remove=0).report.details["saliency"]["h.weight"]
    assert found["sum"] == pytest.approx((sampled * weight**2).sum() / 2, rel=1e-4)


def test_each_layer_keeps_a_path_and_the_report_says_what_was_reached():
    model = build([dense("h", units=2, init=1e-6), dense("y", units=1, init=[[1], [2]])], shape=[1])
    data = rows(3, 1), rows(3, 1)
    for share in 0.5, 0.9:
        result = cut(model, data, remove=share, criterion="magnitude")
        assert [result.masks[name].ravel().tolist() for name in model.prunable] == [[0, 1]] * 2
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


@pytest.mark.parametrize(("count", "steps"), [(1, 50), (7, 100), (20, 3)])
def test_the_schedule_spends_all_steps_and_slows_toward_the_end(count, steps):
    plan, rounds = Schedule(Effort(count, steps)), [Round(10**6, None, None, {})]
    while not plan.is_over(rounds):
        rounds.append(Round(plan.keep(rounds, lambda exact: 10**5), None, None, {}))
    spent = map(plan.steps, range(1, count + 1))
    assert (len(rounds), rounds[-1].left, sum(spent)) == (count + 1, 10**5, steps)
    assert (np.diff(np.log([each.left for each in rounds]), 2) > 0).all()


def test_a_deeper_cut_gets_more_rounds_and_more_training():
    efforts = [Effort.for_cut(halvings, 400) for halvings in (0.2, 1, 3, 7)]
    assert (np.diff(efforts, axis=0) > 0).all()


def test_in_a_spec_it_runs_when_training_ends_and_its_masks_hold():
    entry = {"pass": "obd", "remove": 0.75, "rounds": 2, "retrain_epochs": 2}
    model = build(TWO_LAYERS, entry, train={"epochs": 2, "early_stopping": {}})
    model.fit(*DATA, validation=DATA)
    assert [row["left"] for row in model.report.rows] == [48, 14, 12]
    assert (model.spec.passes, model.spec.train.epochs) == ((), 2)
    model.fit(*DATA, validation=DATA)
    assert sum(left(model).values()) == 12


def test_the_original_stays_as_it_was_and_the_result_has_its_settings(trained):
    before = trained.weights
    result = trained.apply("obd", *LABELLED, **BRIEFLY)
    np.testing.assert_equal(dict(trained.weights), dict(before))
    assert (trained.masks, trained.report) == ({}, None)
    assert result.spec == trained.spec
    assert result.report.rows[-1]["loss"] == pytest.approx(result.evaluate(*LABELLED)["loss"], 1e-4)


@pytest.mark.parametrize("last", [{}, {"activation": "softmax"}])
def test_the_teachers_answers_are_its_softened_logits(last):
    model = scrambled(classifier(**last))
    logits = model.activations(DATA[0], "y", before_activation=True)["y"]
    data = Retraining(model, model.dataset(*LABELLED), teaches=True).data
    powers = np.exp(logits / 2)
    assert_same(data.targets["(teacher) y"], powers / powers.sum(1, keepdims=True))


def test_distillation_is_cross_entropy_on_cooled_logits():
    loss = {"op": "distillation", "temperature": 2}
    model = build([dense("y", units=3)], loss=loss)
    nodes = [dense("y", units=3), node("cooled", "scale", factor=0.5)]
    plain = build(nodes, loss={"op": "cross_entropy", "weight": 4})
    assert_same(model.evaluate(*LABELLED)["loss"], plain.evaluate(*LABELLED)["loss"])
    assert_same(model.curvature(*LABELLED)["y.weight"], plain.curvature(*LABELLED)["y.weight"])


@pytest.mark.parametrize("goal", [{"remove": 0.8}, {"max_drop": 0.1}, {"level": "unit"}])
def test_a_run_goes_on_from_any_round_to_the_same_bits(trained, goal, tmp_path):
    examples = trained.dataset(*LABELLED)
    options, data = gn.PassSpec.of("obd", **goal, **BRIEFLY).plugin, gn.Examples(examples, examples)
    state = Pruning(options, trained, data).start()
    while not (pruning := Pruning(options, trained, data)).plan.is_over(state.rounds):
        state = pruning.next_round(state)
        state.student.save(tmp_path / "student")
        state = replace(state, student=gn.load(tmp_path / "student", jit=False))
    resumed, straight = pruning.finish(state), options.edit_model(trained, data)
    np.testing.assert_equal(dict(resumed.weights), dict(straight.weights))
    assert resumed.report.rows == straight.report.rows


@pytest.mark.parametrize("level", ["weight", "unit"])
@pytest.mark.parametrize(
    ("option", "cost", "limit"), [("max_params", "parameters", 90), ("max_flops", "flops", 90)]
)
def test_a_budget_is_met_and_used(trained, level, option, cost, limit):
    result = trained.apply("obd", *LABELLED, level=level, **{option: limit}, **BRIEFLY)
    reached = getattr(result.costs, cost)
    assert limit - (1 if level == "weight" else 14) < reached <= limit
    assert result.report.summary["reached"] == reached


def test_a_budget_of_bytes_counts_the_whole_file(tmp_path):
    model = build([dense("h", units=400), dense("y")], dtype="float32")
    result = model.apply("obd", *DATA, max_bytes=9000, **BRIEFLY)
    result.save(tmp_path / "small")
    size = (tmp_path / "small").stat().st_size
    assert 8000 < size <= 9000
    # The file's header is padded to a multiple of 8 bytes.
    assert result.report.summary["reached"] == pytest.approx(size, abs=8)


@pytest.mark.parametrize("goal", [{"max_params": 10**6}, {"remove": 0}])
def test_a_goal_that_is_met_already_changes_nothing(trained, goal):
    result = trained.apply("obd", *LABELLED, **goal)
    np.testing.assert_equal(dict(result.weights), dict(trained.weights))
    assert (len(result.report.rows), result.masks) == (1, {})


def test_max_drop_undoes_the_cuts_that_cost_too_much():
    # Each weight explains a known share of the target's variation: 1, 4, 9 and 86 in 100.
    model = build([dense("y", units=1, init=np.sqrt([[1], [4], [9], [86]]).tolist())])
    x = np.concatenate([np.eye(4), -np.eye(4)])
    data = x, model.predict(x)
    for max_drop, kept in (0, 4), (0.05, 2), (0.13, 2), (0.9, 1):
        result = cut(model, data, validation=data, max_drop=max_drop)
        assert left(result) == {"y.weight": kept}
        assert result.report.summary["reached"] == pytest.approx(1 - result.evaluate(*data)["r2"])


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"remove": 1}, gn.SpecError, "remove"),
        ({"criterion": "magnitud"}, gn.SpecError, "Did you mean 'magnitude'"),
        ({"remove": 0.5, "max_bytes": 10}, gn.SpecError, "remove and max_bytes .* only one"),
        ({"max_params": 36}, gn.SpecError, "out of reach: .* 37 parameters"),
        ({"max_flops": 3}, gn.SpecError, "out of reach: .* 4 flops"),
        ({"max_bytes": 100}, gn.SpecError, "out of reach"),
        ({"max_drop": 0.01}, gn.DataError, "needs validation data"),
    ],
)
def test_an_impossible_request_is_refused(trained, options, error, cause):
    with pytest.raises(error, match=cause):
        trained.apply("obd", *LABELLED, **options)


def test_the_report_as_json_and_as_a_table(trained):
    result = cut(trained, LABELLED, remove=0.5)
    summary = json.loads(result.report.model_dump_json())["summary"]
    before, after = summary["costs"]
    assert [(each["parameters"], each["flops"]) for each in (before, after)] == [
        (147, 224),
        (91, 112),
    ]
    assert before["bytes"] == pytest.approx(trained.costs.bytes, abs=32)
    assert before["latency_ms"] > 0 < after["latency_ms"]
    assert {row["name"]: row["after"] for row in summary["layers"]} == left(result)
    counted = {
        name: sum(each["counts"]) for name, each in result.report.details["saliency"].items()
    }
    assert counted == left(result)
    lines = [line.split() for line in str(result.report).splitlines()]
    assert lines[1] == ["round", "left", "predicted_rise", "rise", "loss", "accuracy"]
    assert ["h.weight", "64", str(left(result)["h.weight"])] in lines


def test_a_loss_with_no_curvature_is_pruned_as_squared_error_would_be():
    straight, squared = (cut(build(TWO_LAYERS, loss={"op": op})) for op in ("mae", "mse"))
    assert_array_equal(straight.masks["h1.weight"], squared.masks["h1.weight"])


def test_on_digits_the_defaults_cost_little_and_saliency_beats_chance():
    table = np.loadtxt(Path(__file__).parents[2] / "specs/digits.csv", delimiter=",", skiprows=1)
    spec = {
        "inputs": {"x": {"shape": [64], "divide": 16}},
        "nodes": [dense("h", units=64, activation="relu"), dense("y", units=10)],
        "loss": {"op": "cross_entropy"},
        "train": {"optimizer": {"name": "adam", "lr": 0.005}, "epochs": 20},
    }
    falls = []
    for seed in range(3):  # In one split, a point is only four rows.
        parts = np.split(np.random.default_rng(seed).permutation(table), [1400])
        train, held_out = ((part[:, :-1], part[:, -1]) for part in parts)
        model = gn.compile(spec)
        model.fit(*train)
        pruned = model.apply("obd", *train, validation=held_out)
        by_chance = model.apply("obd", *train, validation=held_out, criterion="random")
        first, *_, last = pruned.report.rows
        assert sum(left(pruned).values()) == last["left"] == round(0.2 * first["left"])
        assert last["loss"] < by_chance.report.rows[-1]["loss"] / 1.5
        falls.append(first["accuracy"] - last["accuracy"])
    assert np.mean(falls) <= 0.01


def test_a_rate_that_only_a_schedule_made_safe_does_not_wreck_retraining():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 4))
    y = (x @ rng.normal(size=(4, 3))).argmax(1)
    train = {"optimizer": {"name": "momentum", "lr": 0.5}, "schedule": {"name": "cosine"}}
    train |= {"epochs": 20, "batch_size": 32}
    nodes = [dense("h", units=16, activation="relu"), dense("y", units=3)]
    model = build(nodes, loss={"op": "cross_entropy"}, train=train)
    model.fit(x, y)
    assert model.apply("obd", x, y).evaluate(x, y)["accuracy"] > 0.95


def test_errors_beyond_hubers_delta_are_ranked_as_squared_ones():
    far = DATA[0], DATA[1] + 1000
    huber, mse = (
        cut(scrambled(build(TWO_LAYERS, loss={"op": op})), far, remove=0.5)
        for op in ("huber", "mse")
    )
    np.testing.assert_equal(huber.masks, mse.masks)


@pytest.mark.parametrize(
    "options",
    [
        {"max_params": 1},
        {"max_bytes": 10},
        {"level": "feature", "max_flops": 1},
        {"max_drop": 0.01},
        {"level": "unit", "nodes": ["y"]},
    ],
)
def test_what_cannot_succeed_is_refused_before_the_first_step(options):
    model = gn.compile(build(TWO_LAYERS).spec.replace(passes=[{"pass": "obd", **options}]))
    with pytest.raises(gn.GraphnetError):
        model.fit(*DATA)
    assert model.train_state.step == 0


@pytest.mark.parametrize("level", ["weight", "unit", "feature"])
def test_rows_count_by_their_weights(level):
    x, weights = rows(400, 4), np.tile([1.0, 0], 200)
    y = np.where(weights[:, None], x[:, :1], 50 * x[:, 1:2])  # The rows of no weight mislead.
    train = {"optimizer": {"name": "adam", "lr": 0.02}, "epochs": 20}
    model = build([dense("h", units=8), dense("y", units=1)], train=train)
    model.fit(x, y, row_weights=weights)
    with pytest.raises(gn.DataError, match="row_weights"):
        model.apply("obd", x, y, level=level)
    pruned = model.apply("obd", x, y, row_weights=weights, level=level, remove=0.5)
    assert pruned.evaluate(x, y, weights)["r2"] > 0.99 < pruned.report.rows[-1]["r2"]


def test_a_large_model_is_timed_on_few_rows(trained, monkeypatch):
    monkeypatch.setattr(gn.timing, "_MOST_FLOPS", 3 * trained.costs.flops)
    assert cut(trained, LABELLED).report.summary["timed_rows"] == 3
