from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from graphnet.templates import TEMPLATES


@pytest.mark.parametrize("name", TEMPLATES)
def test_check_marks_what_the_data_will_tell(run, name):
    assert name in run("new").out
    Path("new.json").write_text(run(f"new {name}").out)
    assert "? parameters" in run("check new.json").out
    nodes = run("check new.json --json").json["nodes"]
    assert set(nodes[0]["shape"]) == {"time" if name == "text" else None}


def test_a_table_trains_from_the_unedited_template(run):
    Path("new.json").write_text(run("new tabular").out)
    trained = run("train new.json pets.csv --target pet --epochs 5 --json")
    assert trained.json["metrics"]["accuracy"] == 1
    lines = [line.split()[:4] for line in trained.err.splitlines()]
    assert ["id", "left", "out", "id"] in lines
    assert ["a", "number", "1", "mean"] in lines
    assert "'pet' has 2 classes ('cat', 'dog')" in trained.err
    assert run("train new.json pets.csv --target pet --task numbers").refused("'cat' is not a")


def test_predict_answers_in_the_units_of_the_target(run):
    Path("new.json").write_text(run("new linear").out)
    Path("t.csv").write_text("a,cost\n" + "".join(f"{n / 2},{5000 + 10 * n}\n" for n in range(40)))
    assert "is a number" in run("train new.json t.csv --target cost --epochs 300").err
    answers = [row["cost"] for row in run("predict new.safetensors t.csv --json").json]
    assert answers == pytest.approx(5000 + 10 * np.arange(40), abs=1)


def test_images_train_from_their_template_and_are_answered_by_file(run):
    for label, level in (("dark", 10), ("light", 240)):
        Path("pictures", label).mkdir(parents=True)
        for n in range(4):
            Image.new("L", (4, 4), level + n).save(f"pictures/{label}/{n}.png")
    Path("pictures").rename("images")  # A folder of a template's name does not hide the template.
    assert run("train images images --epochs 40").status == 0
    [answer] = run("predict images.safetensors images/light/0.png --json").json
    assert (Path(answer["file"]).name, answer["out"]) == ("0.png", "light")


def test_text_trains_from_its_template(run):
    lines = [
        f"{n}\ta {word} film, take {n}\t{word}\n" for n in range(30) for word in ("good", "bad")
    ]
    Path("t.tsv").write_text("id\treview\tverdict\n" + "".join(lines))
    Path("new.json").write_text(run("new text").out)
    assert "The text is 'review'" in run("train new.json t.tsv --target verdict").err
    assert run("evaluate new.safetensors t.tsv --json").json["accuracy"] == 1
    Path("other.csv").write_text("remark\nsuch a bad film\n")
    assert run("predict new.safetensors other.csv").refused("--text names another")
    [answer] = run("predict new.safetensors other.csv --text remark --json").json
    assert answer["verdict"] == "bad"


def test_a_forecast_goes_on_from_the_last_rows(run):
    days = np.arange("2020-01-01", "2021-01-01", dtype="datetime64[D]")
    Path("t.csv").write_text("day,sales\n" + "".join(f"{d},{n % 7}\n" for n, d in enumerate(days)))
    Path("new.json").write_text(run("new forecast").out)
    assert "the latest steps" in run("train new.json t.csv --window 14 --horizon 2").err
    future = run("predict new.safetensors t.csv --json").json
    assert [row["day"] for row in future] == ["2021-01-01", "2021-01-02"]
    assert [row["sales"] for row in future] == pytest.approx([366 % 7, 367 % 7], abs=0.2)


def test_a_template_is_named_in_place_of_a_spec_unless_a_file_has_that_name(run):
    assert run("check mlp --json").json["name"] == "mlp"
    assert "h1" in run("render mlp").out
    Path("net.json").rename("mlp")
    assert run("check mlp --json").json["parameters"] == 52


def test_an_unknown_template_names_the_nearest(run):
    assert run("new tabluar").refused("Did you mean 'tabular'")
