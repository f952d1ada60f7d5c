from pathlib import Path

import numpy as np

import graphnet as gn


def write_sizes():
    points = np.random.default_rng(1).normal(np.repeat([-3, 0, 3], 30)[:, None], 0.3, (90, 2))
    lines = [f"{a},{b},{'sml'[n // 30]}" for n, (a, b) in enumerate(points)]
    Path("sizes.csv").write_text("\n".join(["a,b,size", *lines]))


def test_a_new_head_on_a_frozen_trunk_and_then_all_layers(run, model):
    write_sizes()
    line = "train m.safetensors sizes.csv --target size --new-head --freeze hidden --out n.st"
    first = run(f"{line} --epochs 20")
    assert "33 of its 63 parameters are trained" in first.err
    assert "not trained with this split" not in first.err
    assert run(f"{line} --epochs 30 --resume").status == 0
    new = gn.load("n.st")
    assert (new.classes, new.train_state.epoch) == (["l", "m", "s"], 30)
    assert (new.weights["hidden.weight"] == model.weights["hidden.weight"]).all()
    assert run("evaluate n.st sizes.csv --json").json["accuracy"] > 0.9

    assert run("train n.st sizes.csv --freeze= --lr 0.001 --epochs 1 --out o.st").status == 0
    thawed = gn.load("o.st")
    assert thawed.spec.train.optimizers[0].plugin.lr == 0.001
    assert (thawed.weights["hidden.weight"] != model.weights["hidden.weight"]).all()


def test_a_handful_of_rows_is_enough_for_a_new_head(run, model):
    Path("few.csv").write_text("a,b,kind\n1,2,x\n2,1,y\n1,3,x\n3,1,y\n")
    assert run("train m.safetensors few.csv --target kind --new-head --epochs 1").status == 0


def test_flags_that_do_not_apply_are_refused(run, model):
    assert run("train net.json pets.csv --new-head").refused("needs a saved model")
    assert run("train m.safetensors pets.csv --image-size 8").refused("goes with --new-head")
    assert run("train m.safetensors pets.csv --freeze hiden").refused("'hidden'")
