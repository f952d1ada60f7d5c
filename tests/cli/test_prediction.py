import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphnet as gn
from tests.cli.conftest import SPEC, write_spec


def test_evaluate_agrees_with_python(run, model):
    result = run("evaluate m.safetensors pets.csv --json").json
    assert result.pop("baseline") == model.baseline("pets.csv") and not result.pop("undefined")
    assert result == pytest.approx({"rows": 100, **model.evaluate("pets.csv")}, rel=1e-4)


def test_a_model_that_never_finds_the_rare_class_is_shown_up(run, model):
    Path("rare.csv").write_text("a,b,pet\n" + "-3,-3,cat\n" * 199 + "-3,-3,dog\n")
    result = run("evaluate m.safetensors rare.csv")
    table = {line.split()[0]: line.split()[1:] for line in result.out.splitlines()}
    assert "always the commonest class" in result.out
    assert table["accuracy"] == ["99.50%"] * 2 and table["auc"] == ["0.5"] * 2
    assert table["f1"] == ["0"] * 2
    assert "precision" not in table and "undefined: precision" in result.err


def test_explain_ranks_the_columns(run, model):
    model.set_weights({"hidden.weight": model.weights["hidden.weight"] * [[0], [1]]})
    model.save("m.safetensors")
    first, second = run("explain m.safetensors pets.csv --json").json["importance"]
    assert first == {"column": "b", "rise": pytest.approx(model.importance("pets.csv")["b"])}
    assert first["rise"] > 0.1 and second == {"column": "a", "rise": pytest.approx(0, abs=1e-6)}
    lines = run("explain m.safetensors pets.csv --repeats 1").out.splitlines()
    assert [line.count("█") for line in lines] == [0, 30, 0]


def test_several_targets_are_answered_under_their_names(run):
    nodes = [{"name": "y", "op": "dense", "units": "auto"}]
    write_spec(inputs={"x": {"shape": "auto"}}, nodes=nodes, loss="auto", data={"ignore": ["id"]})
    trained = run("train net.json pets.csv --target b --target a --report run.html")
    assert "The targets 'b', 'a' are numbers" in trained.err
    assert all(f"predicted {name}" in Path("run.html").read_text() for name in "ab")
    assert run("predict net.safetensors pets.csv").out.startswith("b,a\n")


@pytest.mark.parametrize(
    "line",
    [
        "train net.json pets.csv",
        "train m.safetensors pets.csv",
        "evaluate m.safetensors pets.csv",
        "predict m.safetensors pets.csv",
        "prune m.safetensors pets.csv",
        "compare net.json",
        "profile m.safetensors",
    ],
)
def test_the_number_of_threads_reaches_the_backend(run, model, line):
    assert run(f"{line} --threads 99999").refused("threads must be from 1 to")


def test_predict_gives_labels_and_then_probabilities(run, model):
    Path("new.csv").write_text("b,id,a\n3,007,2\n-3,008,-2\n")
    header, *rows = csv.reader(run("predict m.safetensors new.csv --keep id").out.splitlines())
    assert header == ["id", "pet", "p_cat", "p_dog"]
    assert [row[:2] for row in rows] == [["007", "dog"], ["008", "cat"]]
    chances = np.array([row[2:] for row in rows], float)
    np.testing.assert_allclose(
        chances, model.predict_proba({"a": [2, -2], "b": [3, -3]}), rtol=1e-4
    )


def test_a_kept_target_stands_beside_the_answer(run, model):
    first = run("predict m.safetensors pets.csv --keep pet --json").json[0]
    assert list(first) == ["pet", "predicted_pet", "p_cat", "p_dog"]


def test_text_does_not_become_a_formula(run, model):
    Path("new.csv").write_text("id,a,b\n=1+1,0,0\n-2.5,0,0\n-A1,0,0\n@x,0,0\n")
    run("predict m.safetensors new.csv --keep id --out p.csv")
    kept = [line.split(",")[0] for line in Path("p.csv").read_text().splitlines()]
    assert kept == ["id", "'=1+1", "-2.5", "'-A1", "'@x"]


def test_output_is_utf8_whatever_the_locale(run, model):
    Path("new.csv").write_text("id,a,b\n航,0,0\n", encoding="utf-8")
    command = [
        sys.executable,
        "-m",
        "graphnet",
        "predict",
        "m.safetensors",
        "new.csv",
        "--keep",
        "id",
    ]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert "航," in subprocess.check_output(command, env=environment).decode()


def test_numbers_are_answered_with_a_column_each(run):
    node = {"name": "y", "op": "dense", "units": 2, "init": [[1, 0], [1, 2]]}
    write_spec(nodes=[node], loss={"op": "mse"})
    gn.compile("net.json").save("m.safetensors")
    np.savez("new.npz", x=[[1, 2]])
    assert run("predict m.safetensors new.npz").out == "y_0,y_1\n3.0,4.0\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("predict m.safetensors pets.csv --out pets.csv", "is an input"),
        ("predict m.safetensors pets.csv --keep name", "no column 'name'"),
        ("predict m.safetensors nan.npz", "trained on a table"),
        ("predict m.safetensors nan.npz --keep id", "not a table"),
        ("render net.json --out m.safetensors", "is a model"),
        ("evaluate net.json pets.csv", "is a spec, not a model"),
        ("evaluate m.safetensors m.safetensors", "not UTF-8 text"),
    ],
)
def test_a_mistake_gets_a_short_message(run, model, line, cause):
    np.savez("nan.npz", x=[[1, np.nan]])
    assert run(line).refused(cause)


def test_a_model_with_a_named_size_answers_with_a_line_for_each_row(run):
    nodes = [SPEC["nodes"][0] | {"activation": "relu"}, SPEC["nodes"][1]]
    write_spec(inputs={"x": {"shape": ["time", 3]}}, nodes=nodes, data=None)
    x = np.random.default_rng(0).normal(size=(20, 2, 3))
    np.savez("rows.npz", x=x, y=(x[..., 0] > 0) * 1)
    assert run("check net.json --json").json["nodes"][-1]["shape"] == ["time", 2]
    assert run("train net.json rows.npz --epochs 1 --report run.html").status == 0
    lines = run("predict net.safetensors rows.npz --json").json
    labels = gn.load("net.safetensors").predict_label(x)
    assert [[line["logits_0"], line["logits_1"]] for line in lines] == labels.tolist()
