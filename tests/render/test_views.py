from xml.etree import ElementTree

import numpy as np
import pytest
from pygraphviz import AGraph

import graphnet as gn
from graphnet.render.evaluation import confusion
from graphnet.render.files import lay_out
from tests.model.support import blobs, build, classifier

RESIDUAL = {
    "inputs": {"x": {"shape": [4]}},
    "blocks": {
        "skip": {
            "nodes": [
                {"name": "a", "op": "dense", "units": 4},
                {"name": "sum", "op": "add", "inputs": ["x", "a"], "activation": "relu"},
            ]
        }
    },
    "nodes": [
        {"name": "body", "block": "skip", "repeat": 3},
        {"name": "no/block", "op": "dense", "units": 2},
    ],
    "passes": [{"pass": "dropout", "rate": 0.1}],
}


def texts(svg):
    lines = (each.text for each in ElementTree.fromstring(svg).findall(".//{*}text"))
    return {note.strip() for line in lines for note in line.split(" · ")}


def test_a_folded_block_is_one_box_even_of_a_model():
    picture = AGraph(string=gn.render(build(RESIDUAL), blocks="folded"))
    assert (picture.number_of_nodes(), picture.number_of_edges()) == (3, 2)
    [label] = [each.attr["label"] for each in picture if "block × 3" in each.attr["label"]]
    assert "3 dense, 3 add" in label and "60 parameters" in label


def test_an_open_block_has_a_frame_for_each_repeat():
    picture = AGraph(string=gn.render(RESIDUAL))
    frames = picture.subgraphs()
    assert len(frames) == 3
    assert sum(map(len, frames)) == len(build(RESIDUAL).spec.nodes) - 1
    with pytest.raises(gn.GraphnetError, match='"folded" or "open"'):
        gn.render(RESIDUAL, blocks="shut")


def test_what_the_data_will_tell_is_a_question_mark():
    spec = classifier() | {"inputs": {"x": {"shape": "auto"}}, "loss": "auto"}
    found = texts(gn.load_spec(spec)._repr_svg_())
    assert {"?", "? parameters", "21 parameters"} <= found and "mse" not in found


def test_the_schedules_run_down_and_up_side_by_side(tmp_path):
    model = build(classifier())
    gn.render(model, tmp_path / "steps.svg", view="schedule")
    boxes = ElementTree.parse(tmp_path / "steps.svg").findall(".//{*}g[@class='node']")
    places = {
        box.findtext("{*}title"): [float(box.find("{*}text").get(axis)) for axis in "xy"]
        for box in boxes
    }
    count, total = len(model.schedule.forward), len(model.schedule.reverse)
    forward = np.array([places[f"s{number}"] for number in range(count)])
    reverse = np.array([places[f"s{count + number}"] for number in range(total)])
    assert forward[:, 0].max() < reverse[:, 0].min()
    assert (np.diff(forward[:, 1]) > 0).all() and (np.diff(reverse[:, 1]) < 0).all()
    assert "rows × 6:  contract, add, tanh" in gn.render(model, view="schedule")


def test_specs_models_and_histories_show_themselves():
    model = build(classifier())
    history = model.fit(*blobs(), validation=0.2, epochs=2)
    assert "dense → tanh" in texts(model._repr_svg_()) & texts(model.spec._repr_svg_())
    assert {"loss", "validation accuracy", "epoch"} <= texts(history._repr_svg_())
    faulty = gn.load_spec(classifier() | {"outputs": ["absent"]})
    assert faulty._repr_svg_() is None and gn.History()._repr_svg_() is None


def test_the_bars_of_a_saliency_histogram_stand_on_one_line():
    ranked = build(classifier()).apply("obd", *blobs(), remove=0)
    svg = ElementTree.fromstring(lay_out(gn.render(ranked, view="saliency"), "svg"))
    layer = svg.find(".//{*}g[@class='node']/{*}polygon[@fill='#8c2d04']/..")
    bars = [bar.get("points").split() for bar in layer.findall("{*}polygon[@fill='#8c2d04']")]
    tops, feet = zip(*(sorted({float(p.split(",")[1]) for p in bar}) for bar in bars), strict=True)
    assert len(set(feet)) == 1 < len(set(tops))


def test_of_many_classes_the_most_mistaken_are_shown():
    truth = np.arange(50)
    axes = confusion(truth, np.where(truth == 49, 0, truth), [f"c{n}" for n in truth]).axes[0]
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert labels[-2:] == ["c49", "(31 others)"]
    assert sum(int(text.get_text()) for text in axes.texts) == 50
