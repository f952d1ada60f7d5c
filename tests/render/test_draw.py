from xml.etree import ElementTree

import numpy as np
import pytest
from pygraphviz import AGraph

import graphnet as gn
from graphnet import GraphnetError
from graphnet.graph import build_graph
from graphnet.render import draw
from tests.spec.helpers import EVERY_KEY, dense, net, node


def texts(graph, folder):
    draw(graph, folder / "net.svg")
    return [each.text for each in ElementTree.parse(folder / "net.svg").findall(".//{*}text")]


def test_the_picture_tells_ops_shapes_parameters_and_losses(tmp_path):
    hidden = dense("h", 300, activation="relu")
    graph = build_graph(net(hidden, dense("out"), shape=[5, 4], name="tiny", loss={"op": "mse"}))
    expected = {"tiny", "2 nodes, 2,102 parameters", "dense → relu", "mse", "5 × 4", "5 × 300"}
    assert expected | {"units=300 · 1,500 parameters"} <= {
        text.strip() for text in texts(graph, tmp_path)
    }


def test_a_pruned_model_shows_what_is_left():
    model = gn.compile(net(dense("h", 3), dense("out", 2), shape=[4]))
    model.set_masks({"h.weight": np.eye(4, 3, dtype=bool)})
    assert all(text in gn.render(model) for text in ["6 of 15 param", "14 of 23 param", " 8 param"])


def test_inserted_nodes_are_set_apart():
    graph = build_graph(net(dense("h"), dense("out")))
    graph.insert_after("h", "drop", "dropout", rate=0.5, inserted_by="dropout")
    picture = AGraph(string=draw(graph))
    [dashed] = [each for each in picture if "dashed" in each.attr["style"]]
    assert "inserted by the dropout pass" in dashed.attr["label"]
    assert (picture.number_of_nodes(), picture.number_of_edges()) == (4, 3)


def test_names_are_drawn_as_typed(tmp_path):
    names = [
        "a:0",
        "b::c",
        'say "hi"',
        "{a|b}",
        "last\\",
        "\\N",
        "<b>&amp;",
        "]]>",
        "größe",
        "node",
    ]
    graph = build_graph(net(*(node(name, "relu") for name in [*names, "bell\a"]), name="<\\G>"))
    assert {*names, "bell\\x07", "<\\G>"} <= set(texts(graph, tmp_path))


@pytest.mark.parametrize(
    ("suffix", "start"),
    [("PNG", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml"), ("dot", b"digraph")],
)
def test_each_format_needs_no_graphviz_program(tmp_path, monkeypatch, suffix, start):
    monkeypatch.setenv("PATH", "")
    draw(build_graph(EVERY_KEY), tmp_path / f"net.{suffix}")
    assert (tmp_path / f"net.{suffix}").read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("name", "expected"), [("net.gif", "must end in one of"), ("no/net.dot", "cannot write")]
)
def test_a_bad_path_is_refused(tmp_path, name, expected):
    with pytest.raises(GraphnetError, match=expected):
        draw(build_graph(net()), tmp_path / name)
