"""`compress`: its cuts, its two goals, resuming, and its command.

A model's time is taken as its operations here, so that no test depends on the machine's load.
"""

import json
import weakref

import numpy as np
import pytest

import graphnet as gn
from graphnet.cli import main
from graphnet.collector import collector_paused
from graphnet_passes.compress import retraining
from graphnet_passes.compress.cost_model import CostModel
from graphnet_passes.compress.cuts import Cuts
from graphnet_passes.compress.hints import hint_nodes
from graphnet_passes.compress.search import Search
from graphnet_passes.compress.student import Student
from graphnet_passes.compress.teacher import Teacher
from tests.passes.nets import build, dense, node, rows, scrambled


@pytest.fixture(autouse=True)
def steady_and_short(monkeypatch):
    def milliseconds(model, rows):
        return (model.costs.flops + 200) / (2000 if model.layers.is_quantized else 1000)

    monkeypatch.setattr(gn.timing, "latency_ms", milliseconds)
    monkeypatch.setattr(retraining, "_LEAST_STEPS", 1)
    monkeypatch.setattr(retraining, "_EPOCHS", 4)


def examples(count=600, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 6))
    return x, (x[:, 0] * x[:, 1] > 0) * 1


@pytest.fixture(scope="module")
def trained():
    nodes = [dense("a", units=128, activation="relu"), node("drop", "dropout", rate=0.1)]
    nodes += [dense("b", units=64, activation="relu"), dense("y", units=2)]
    train = {"optimizer": {"name": "adam", "lr": 0.01}, "epochs": 10}
    model = build(nodes, shape=[6], dtype="float32", loss={"op": "cross_entropy"}, train=train)
    model.fit(*examples(), progress=False)
    return model


def transformer(blocks=2, pooling=None):
    nodes, stream = [dense("stem", units=8)], "stem"
    for n in range(blocks):
        nodes += [
            node(f"norm{n}", "layer_norm", stream),
            node(f"attend{n}", "attention", heads=4),
            node(f"mixed{n}", "add", stream, f"attend{n}"),
            dense(f"wide{n}", units=64, activation="gelu"),
            dense(f"back{n}", units=8),
            node(stream := f"block{n}", "add", f"mixed{n}", f"back{n}"),
        ]
    nodes += [pooling or node("mean", "global_avg_pool"), dense("y")]
    return build(nodes, shape=["time", 4])


def sequences(count):
    rng = np.random.default_rng(count)
    return [rng.normal(size=(rng.integers(1, 6), 4)) for _ in range(count)]


def test_a_speedup_is_met_in_widths_that_fill_vectors(trained):
    small = trained.apply("compress", *examples(), validation=examples(300, 1), speedup=10)
    summary = small.report.summary
    assert summary["met"] and 10 <= summary["reached"] < 16 and "caution" not in summary
    assert small.layers.is_quantized
    assert all(small.layers.shapes[name][0] % 16 == 0 for name in "ab")
    assert (small.spec.loss, small.spec.train) == (trained.spec.loss, trained.spec.train)
    assert small.layers["drop"].options == {"rate": 0.1}
    before, after = (x.evaluate(*examples(300, 1))["accuracy"] for x in (trained, small))
    assert summary["drop"] == pytest.approx(before - after, abs=1e-4) and after > before - 0.03


def test_a_goal_out_of_reach_is_said_plainly(trained):
    summary = trained.apply("compress", *examples(), speedup=500).report.summary
    assert not summary["met"] and 10 < summary["reached"] < 500
    assert "NOT met" in summary["outcome"] and "--validation" in summary["caution"]


def test_without_labels_the_drop_is_the_share_of_changed_classes(trained):
    x, unseen = examples()[0], examples(400, 1)[0]
    small = trained.apply("compress", x, validation=unseen, max_drop=0.02, quantize=False)
    changed = np.mean(small.predict_label(unseen) != trained.predict_label(unseen))
    assert small.report.summary["reached"] == pytest.approx(changed) and changed <= 0.02
    assert small.costs.flops < trained.costs.flops / 2 and not small.layers.is_quantized


def test_if_no_cut_keeps_the_answers_the_original_stays():
    model = scrambled(build([dense("h", units=3, activation="tanh"), dense("y")]))
    same = model.apply("compress", rows(100, 4), max_drop=0)
    assert "this is the original" in same.report.summary["outcome"]
    np.testing.assert_array_equal(same.predict(rows(5, 4)), model.predict(rows(5, 4)))


def test_blocks_that_add_a_constant_become_that_constant():
    model, x = transformer(), sequences(100)
    idle = {name: model.weights[name] * 0 for name in ("attend0.output", "back1.weight")}
    model.set_weights(idle | {"back1.bias": np.arange(8), "attend0.output_bias": np.ones(8)})
    cuts = Cuts(
        Student(model, {}), model.dataset(x, model.predict(x)), {x.name for x in model.spec.nodes}
    )
    cuts.steps_to(0)
    small = cuts.after(8).model  # four heads, and four vectors of neurons
    assert {"norm0", "wide1"}.isdisjoint(x.name for x in small.spec.nodes)
    assert small.layers["attend0"].op == small.layers["back1"].op == "parameter"
    np.testing.assert_allclose(small.predict(sequences(7)), model.predict(sequences(7)), atol=1e-9)
    least = cuts.after(cuts.steps_to(0)).model.layers
    assert (least["attend1"].plugin.heads, least["wide0"].plugin.units) == (1, 16)


@pytest.mark.parametrize("kind", ["transformer", "lstm", "binary"])
def test_other_models_and_losses(kind):
    recurrent = [node("r", "lstm", units=12, output="all"), dense("y", units=3)]
    binary = [dense("h", units=20), node("mean", "global_avg_pool"), dense("y", units=1)]
    model = {
        "transformer": transformer,
        "lstm": lambda: build(recurrent, shape=["time", 4], loss={"op": "cross_entropy"}),
        "binary": lambda: build(binary, shape=["time", 4], loss={"op": "binary_cross_entropy"}),
    }[kind]()
    small = model.apply("compress", sequences(100), speedup=1.5, quantize=False)
    assert small.report.summary["met"] and small.report.summary["drop"] < 0.5
    assert small.costs.flops < model.costs.flops / 1.5


@pytest.mark.parametrize("goal", [{"speedup": 10}, {"max_drop": 0.03}])
def test_it_goes_on_after_ctrl_c(trained, goal, tmp_path, monkeypatch):
    path, mark, ranked, rank = tmp_path / "run", Search._mark, [], Search._rank

    def interrupt(self, student):
        mark(self, student)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Search, "_mark", interrupt)
        trained.apply("compress", *examples(), checkpoints=gn.Checkpoints(path), **goal)
    monkeypatch.setattr(
        Search, "_rank", lambda x: ranked.append(x._student.model.costs.flops) or rank(x)
    )
    resumed = gn.Checkpoints(path, resume=True)
    small = trained.apply("compress", *examples(), checkpoints=resumed, **goal)
    assert small.report.summary["met"] and max(ranked) < trained.costs.flops


@pytest.mark.parametrize(
    ("count", "options", "cause"),
    [
        (50, {"speedup": 2, "max_drop": 0.1}, "give only one"),
        (50, {"speedup": 0.5}, "speedup"),
        (50, {"nodes": ["absent"]}, "no node matches"),
        (5, {}, "at least 10 rows"),
    ],
)
def test_a_wrong_request_is_refused(trained, count, options, cause):
    with pytest.raises(gn.GraphnetError, match=cause):
        trained.apply("compress", *examples(count), **options)


def test_the_command_saves_the_model_and_a_page(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    trained.save("model.safetensors")
    np.savez("data.npz", **dict(zip("xy", examples(), strict=True)))
    command = "compress model.safetensors data.npz --speedup 4 --report page.html --json"
    with pytest.raises(SystemExit):
        main(command.split())
    out, log = capsys.readouterr()
    assert json.loads(out)["report"]["summary"]["met"]
    stages = [
        line.split(", ")[1] for line in log.splitlines() if line.startswith("compress: up to")
    ]
    assert stages[-3:] == ["timing a cut", "retraining", "quantizing and verifying"]
    assert gn.load("model.compressed.safetensors").costs.flops < trained.costs.flops
    page = (tmp_path / "page.html").read_text()
    assert "<svg" in page and "was met" in page


@pytest.mark.parametrize("goal", [{"speedup": 8}, {"max_drop": 0.1}])
def test_an_ensemble_is_first_thinned_to_one_member(goal):
    nodes = [node("all", "ensemble", members=3), node("h", "ensemble_dense", units=32)]
    nodes += [node("votes", "ensemble_dense", units=2), node("y", "ensemble_mean")]
    x = examples()[0]
    model = build(nodes, shape=[6], dtype="float32", loss={"op": "cross_entropy"})
    model.fit(x, x[:, 0] > 0, epochs=3, progress=False)
    small = model.apply("compress", x, x[:, 0] > 0, **goal)
    assert small.layers["all"].options["members"] == 1 and small.report.summary["drop"] <= 0.1


def residual_convolutions():
    nodes, stream = [node("stem", "conv2d", filters=6, kernel=1, activation="relu")], "stem"
    for n in range(2):
        nodes += [
            node(f"first{n}", "conv2d", stream, filters=5, kernel=1, activation="relu"),
            node(f"second{n}", "conv2d", filters=6, kernel=1),
            node(f"sum{n}", "add", stream, f"second{n}"),
            node(stream := f"stream{n}", "relu"),
        ]
    return build([*nodes, node("mean", "global_avg_pool"), dense("y")], shape=[8, 8, 2])


def test_hints_are_the_teachers_values_in_the_channels_that_stay():
    model = scrambled(residual_convolutions())
    weights = model.weights
    for name in ("first0.weight", "first1.weight", "y.weight"):
        weights[name][..., [1, 4], :] = 0  # Nothing reads these channels.
    model.set_weights(weights)
    teacher = Teacher(model, model.input_data(rows(80, 8, 8, 2)))
    cuts = Cuts(teacher.student(), teacher.lessons(64), {"stem", "second0", "second1"})
    cuts.steps_to(0)
    student = cuts.after(2)
    assert student.channels == {"stream0": [0, 2, 3, 5], "stream1": [0, 2, 3, 5]}
    lessons = teacher.lessons(8, student.channels)
    for loss in teacher.hint_losses(student):
        found = student.model.activations(lessons, loss.input)[loss.input]
        np.testing.assert_allclose(found, lessons.targets[loss.target], atol=1e-9)


def test_a_ranking_frees_its_covariances_without_the_collector():
    model = residual_convolutions()
    teacher = Teacher(model, model.input_data(rows(80, 8, 8, 2)))
    cuts = Cuts(teacher.student(), teacher.lessons(64), {"stem"})
    with collector_paused():
        alive = weakref.ref(cuts)
        del cuts
        assert alive() is None


def test_no_hint_makes_work_at_positions_that_nothing_reads():
    model = transformer(pooling=node("first", "slice", axis=0, stop=1))
    assert hint_nodes(model.layers) == ["mixed0", "block0", "first"]


def test_augmented_texts_keep_their_ends_and_their_masks():
    spec = {
        "inputs": {name: {"shape": ["time"], "dtype": "int64"} for name in ("ids", "mask")},
        "nodes": [
            node("words", "embedding", "ids", vocabulary=2000, units=2),
            node("kinds", "embedding", "mask", vocabulary=40, units=2),
            node("both", "add", "words", "kinds"),
        ],
    }
    model = gn.compile(spec, jit=False)
    ids = [np.array([50, *[n] * (n + 1), 60]) for n in range(40)]
    data = model.input_data({"ids": ids, "mask": [row % 50 % 40 for row in ids]})
    lessons = Teacher(model, data).lessons(200)
    texts, masks = (list(lessons.inputs[name]) for name in ("ids", "mask"))
    assert all(row[0] == 50 and row[-1] == 60 for row in texts)
    assert 80 < sum(len(set(row[1:-1])) > 1 for row in texts) < 160
    is_kept = np.concatenate(texts) % 50 % 40 == np.concatenate(masks)
    assert 0.95 < is_kept.mean() < 1  # A few tokens are swapped for others of the vocabulary.
    np.testing.assert_array_equal(np.concatenate(list(data.inputs["ids"])), np.concatenate(ids))


def test_the_cost_model_predicts_the_compilers_estimate_of_a_cut():
    nodes = [dense("a", units=96, activation="gelu"), dense("b", units=64), dense("y")]
    model = build(nodes, shape=[48])
    units = gn.UnitMap(model.layers)
    removed = np.concatenate([units.layers["a"][:64], units.layers["b"][:16]])
    small = model.rebuild(units.without(removed))
    before, after = (sum(map(sum, each.costs.work(16).values())) for each in (model, small))
    share = CostModel(model, units, 16, in_int8=False).share_left(removed)
    assert share == pytest.approx(after / before, rel=0.01) and share < 0.4
