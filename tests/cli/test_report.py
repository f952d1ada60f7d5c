from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.cli.conftest import SPEC, write_spec

HOSTILE = "</title><script>$a$ & \\"


class Page(HTMLParser):
    def __init__(self, name):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(Path(name).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += (value for key, value in attributes if key.endswith(("href", "src")))

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_page_stands_alone_and_keeps_users_text_as_text(run):
    Path("pets.csv").write_bytes(Path("pets.csv").read_bytes().replace(b"dog", "<img>犬".encode()))
    nodes = [SPEC["nodes"][0] | {"name": HOSTILE}, SPEC["nodes"][1]]
    write_spec(name=HOSTILE, nodes=nodes, passes=[{"pass": "obd", "retrain_epochs": 0}])
    result = run("train net.json pets.csv --epochs 2 --report run.html")
    assert result.status == 0 and "warning" not in result.err
    page = Page("run.html")
    assert not {"script", "img", "link"} & set(page.tags) and page.tags.count("svg") == 9
    assert all(link.startswith(("#", "data:")) for link in page.links)
    headings = [
        "Training",
        "Confusion matrix",
        "Probabilities",
        "Columns",
        "Gradient norms",
        "AUC",
        "F1",
        "baseline 50.00%",
        "Optimal Brain Damage",
    ]
    assert {*headings, "Graph", HOSTILE, f"{HOSTILE}.weight", "<img>犬"} <= set(page.texts)


def test_a_regression_has_residuals_and_trouble_is_pointed_out(run):
    dead = {"name": "hidden", "op": "dense", "units": 4, "activation": "relu", "init": 0}
    nodes = [dead, {"name": "out", "op": "dense", "units": 1}]
    data = {"target": "b", "ignore": ["id", "pet"]}
    write_spec(inputs={"x": {"shape": [1]}}, nodes=nodes, loss={"op": "mse"}, data=data)
    result = run("train net.json pets.csv --epochs 1 --report run.html --json")
    [finding] = result.json["findings"]
    assert "4 of 4 ReLU units are dead" in finding and f"warning: {finding}" in result.err
    assert {"Residuals", "predicted b", finding} <= set(Page("run.html").texts)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--report run.pdf", "must end in .html"),
        ("--report no/run.html", "cannot write"),
        ("--report m.html --out m.html", "both the model and the report"),
    ],
)
def test_a_bad_path_is_found_before_the_data_is_read(run, flags, cause):
    assert run(f"train net.json absent.csv {flags}").refused(cause)


def test_the_answers_are_charted_after_features_are_pruned(run):
    write_spec(passes=[{"pass": "obd", "level": "feature", "retrain_epochs": 0}])
    assert run("train net.json pets.csv --epochs 2 --report run.html").status == 0
    assert "Confusion matrix" in Page("run.html").texts


@pytest.mark.parametrize("dead", [0, 7])
def test_dead_relus_are_counted_even_where_a_penalty_excuses_them(run, dead):
    bias = [-99] * dead + [9] * (8 - dead)
    hidden = SPEC["nodes"][0] | {"units": 8, "activation": "relu", "init": {"bias": bias}}
    write_spec(nodes=[hidden, SPEC["nodes"][1]], train={"optimizer": {"name": "adam", "l1": 1e-4}})
    assert not run("train net.json pets.csv --epochs 1 --report run.html --json").json["findings"]
    text = " ".join(filter(None, Page("run.html").texts))
    assert ("No ReLU unit is dead" in text) == (not dead)
    assert ("ReLU units dead hidden 8 7" in text) == bool(dead)
