"""The passes on attention and recurrent layers, with rows of different lengths."""

import numpy as np
import pytest

import graphnet as gn

MIXERS = {
    "attention": {"op": "attention", "heads": 2},
    "lstm": {"op": "lstm", "units": 8, "output": "all", "bidirectional": True},
}


def spec_of(mixer, passes=(), per_position=False):
    nodes = [
        {"name": "words", "op": "embedding", "vocabulary": 6, "units": 8},
        {"name": "mixed", **MIXERS[mixer]},
        {"name": "hidden", "op": "dense", "units": 12, "activation": "relu"},
        *[{"name": "mean", "op": "global_avg_pool"}] * (not per_position),
        {"name": "logits", "op": "dense", "units": 2},
    ]
    train = {"optimizer": {"name": "adam", "lr": 0.03}, "epochs": 8, "batch_size": 20}
    keys = {"loss": {"op": "cross_entropy"}, "passes": passes, "train": train}
    return {"inputs": {"x": {"shape": ["time"]}}, "nodes": nodes, **keys}


def sentences(per_position=False):
    """The class says whether a row has the word 5."""
    rng = np.random.default_rng(0)
    x = [rng.integers(6, size=rng.integers(1, 8)) for _ in range(80)]
    return x, [(row == 5) * 1 if per_position else int(5 in row) for row in x]


@pytest.mark.parametrize("mixer", MIXERS)
def test_dropout_follows_the_layer_and_training_clips(mixer):
    passes = [{"pass": "dropout", "rate": 0.1}, {"pass": "clip", "max_norm": 1e-3}]
    spec = spec_of(mixer, passes) | {"train": {"optimizer": {"name": "sgd", "lr": 1.0}}}
    model = gn.compile(spec, jit=False, dtype="float64")
    assert {x.inputs[0] for x in model.spec.nodes if x.op == "dropout"} == {"mixed", "hidden"}
    before = dict(model.weights)
    model.step(*sentences())
    moved = np.sqrt(sum(((model.weights[name] - x) ** 2).sum() for name, x in before.items()))
    assert moved == pytest.approx(1e-3, rel=1e-3)


def test_a_new_batch_norm_starts_from_the_statistics_of_real_positions():
    model, (x, y) = gn.compile(spec_of("lstm"), jit=False, dtype="float64"), sentences()
    real = np.concatenate(model.activations(x, "hidden", before_activation=True)["hidden"])
    normed = model.apply("batch_norm", x, y)
    for each in (normed, normed.apply("recalibrate_batch_norm", x, y)):
        np.testing.assert_allclose(each.weights["hidden_norm.running_var"], real.var(0, ddof=1))
        np.testing.assert_allclose(each.predict(x), model.predict(x), atol=1e-9)


@pytest.mark.parametrize(("mixer", "per_position"), [("attention", False), ("lstm", True)])
def test_obd_prunes_the_weights_of_every_layer(mixer, per_position):
    x, y = sentences(per_position)
    model = gn.compile(spec_of(mixer, per_position=per_position), jit=False)
    model.fit(x, y, progress=False)
    pruned = model.apply("obd", x, y, remove=0.5, rounds=2)
    assert {name.partition(".")[0] for name in pruned.masks} >= {"words", "mixed", "hidden"}
    kept = np.concatenate([mask.ravel() for mask in pruned.masks.values()]).mean()
    assert kept == pytest.approx(0.5, abs=0.02)
    assert pruned.evaluate(x, y, metrics=["accuracy"])["accuracy"] > 0.95


def test_a_graph_with_named_sizes_is_drawn_and_profiled(tmp_path):
    model = gn.compile(spec_of("lstm"))
    gn.render(model, tmp_path / "net.dot")
    assert "time × 16" in (tmp_path / "net.dot").read_text()
    gn.render(model, tmp_path / "kernels.dot", view="schedule")
    assert gn.profile(model, seconds=0).rows and gn.compare(model, *sentences()).agrees
