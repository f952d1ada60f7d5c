"""What deep cuts of single weights rest on: the recipe, and training without dead units."""

import numpy as np
import pytest

import graphnet as gn
from graphnet_passes.obd.dead_units import Compaction
from graphnet_passes.obd.recipe import Recipe
from tests.passes.nets import CONVOLUTIONAL, IMAGE, assert_same, build, dense, rows, scrambled

WIDE = [dense("a", units=24, activation="relu"), dense("b", units=12, activation="tanh")]


def kill(model, share, seed):
    """Masks all weights into and out of some units, and a few others."""
    units, rng, masks = gn.UnitMap(model.layers), np.random.default_rng(seed), {}
    is_live = np.append(rng.random(units.count) > share, True)
    for name in model.prunable:
        mask = model.masks.get(name, True) & (rng.random(model.weights[name].shape) > 0.1)
        for along in np.ix_(*units.along(name)):
            mask &= is_live[along]
        masks[name] = mask
    model.set_masks(masks)


@pytest.mark.parametrize(("nodes", "shape"), [([*WIDE, dense("y")], (4,)), (CONVOLUTIONAL, IMAGE)])
def test_dead_units_leave_and_return_without_changing_an_answer(nodes, shape):
    full, x = scrambled(build(nodes, "batch_norm", shape=shape)), rows(5, *shape)
    model, compaction, sizes = full.copy(), Compaction(), []
    for seed in range(2):
        kill(model, 0.5, seed)
        expected, left = model.predict(x), sum(mask.sum() for mask in model.masks.values())
        model, compaction = compaction.shrink(model)
        expanded = compaction.expand(model, full)
        assert_same(model.predict(x), expected)
        assert_same(expanded.predict(x), expected)
        assert sum(mask.sum() for mask in expanded.masks.values()) == left
        sizes.append(sum(array.size for array in model.weights.values()))
    assert sum(array.size for array in full.weights.values()) > sizes[0] >= sizes[1]
    assert expanded.spec == full.spec


def test_a_unit_stays_while_any_weight_touches_it():
    model = scrambled(build([WIDE[0], dense("y")]))
    model.set_masks({"a.weight": np.zeros((4, 24))})  # Its bias still reaches the output.
    assert Compaction().shrink(model)[0] is model


def labelled(count=300):
    x = rows(count, 4)
    return x, x[:, :3].argmax(1)


def test_a_deep_cut_keeps_the_spec_meets_its_budget_and_resumes_to_the_same_bits(tmp_path):
    model = build([*WIDE, dense("y", units=3)], loss={"op": "cross_entropy"})
    model.fit(*labelled())
    options, shrunk = {"max_params": 60, "rounds": 4, "retrain_epochs": 12}, []

    class Interrupted(gn.Checkpoints):
        def mark(self, number, student, notes):
            super().mark(number, student, notes)
            if number == 3:
                shrunk.append(student.layers.shapes["a"] < (24,))
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.apply("obd", *labelled(), checkpoints=Interrupted(tmp_path / "run"), **options)
    checkpoints = gn.Checkpoints(tmp_path / "run", resume=True)
    resumed = model.apply("obd", *labelled(), checkpoints=checkpoints, **options)
    straight = model.apply("obd", *labelled(), **options)
    np.testing.assert_equal(dict(resumed.weights), dict(straight.weights))
    assert (shrunk, resumed.spec, resumed.costs.parameters) == ([True], model.spec, 60)
    assert resumed.report.rows[-1]["loss"] == pytest.approx(
        resumed.evaluate(*labelled())["loss"], 1e-4
    )


def test_the_users_optimizer_has_no_part_in_retraining():
    model = build([WIDE[0], dense("y", units=3)], loss={"op": "cross_entropy"})
    model.fit(*labelled())
    slow, wild = (
        model.copy(optimizer={"name": "sgd", "lr": lr}).apply("obd", *labelled(), retrain_epochs=10)
        for lr in (1e-9, 100)
    )
    np.testing.assert_equal(dict(slow.weights), dict(wild.weights))
    assert slow.evaluate(*labelled())["accuracy"] > model.evaluate(*labelled())["accuracy"]


def test_with_few_rows_for_each_weight_retraining_stays_near_the_teacher():
    model = build([dense("h", units=800), dense("y")], shape=[800], loss={"op": "cross_entropy"})
    scarce, plentiful = (Recipe(model, count, 0.01, is_sparse=True) for count in (5, 10**5))
    assert scarce.rate == model.fine_tuning_rate < plentiful.rate / 100
    assert scarce.teachers_share > 0.5 > plentiful.teachers_share
    mild = Recipe(model, 10**5, 0.5, is_sparse=True)
    assert mild.l1 == mild.weight_decay == mild.added_dropout == 0 < plentiful.l1
