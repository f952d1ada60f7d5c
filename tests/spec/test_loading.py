import copy
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from graphnet import SpecError
from graphnet.graph import build_graph
from graphnet.spec import Block, Input, LossSpec, Node, PassSpec, Spec, Train, load_spec
from tests.spec.helpers import EVERY_KEY, dense, net, refusal


@pytest.fixture
def file(tmp_path):
    return tmp_path / "net.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_file_is_read_however_it_was_saved(file, encoding):
    text = json.dumps(EVERY_KEY, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    file.write_bytes(text.encode(encoding))
    assert load_spec(file) == load_spec(EVERY_KEY)


@pytest.mark.parametrize("keys", [EVERY_KEY, net(version=1)])
def test_json_keeps_only_what_was_written(keys):
    spec = load_spec(keys)
    assert spec.to_dict() == json.loads(spec.to_json()) == keys
    assert Spec.model_validate_json(spec.model_dump_json()) == spec
    assert pickle.loads(pickle.dumps(spec)) == copy.deepcopy(spec) == spec


def test_python_classes_build_the_same_spec():
    spec = Spec(
        inputs={"x": Input(shape=np.zeros((5, 2)).shape[1:], mean=np.array([1.0, 2.0]))},
        blocks={"b": Block(params=["n"], nodes=[Node(name="h", op="dense", units="$n")])},
        nodes=[Node(name="h", op="dense", units=np.int64(2), init=np.eye(2))],
        loss=LossSpec(op="mse"),
        passes=[PassSpec.of("clip", max_norm=2)],
    )
    assert load_spec(json.loads(spec.to_json())) == spec
    assert spec.nodes[0].plugin.units == 2
    assert spec.nodes[0].init == [[1, 0], [0, 1]]
    assert spec.passes[0].plugin.max_norm == 2
    assert spec.losses == (LossSpec(op="mse"),)


def test_training_defaults():
    train = load_spec(net()).train
    assert (train.batch_size, train.epochs, train.seed, train.shuffle) == (32, 10, 0, True)
    assert [each.name for each in train.optimizers] == ["adam"]


def test_replace_checks_and_removes_keys():
    node = Node(**dense("h", activation="relu"))
    assert node.replace(activation=None, bias=False).to_dict() == dense("h", bias=False)
    with pytest.raises(SpecError, match="batch_size: must be more than 0, not 0"):
        Train().replace(batch_size=0)


def test_data_lies_beside_the_spec_wherever_the_process_goes(file, monkeypatch):
    file.write_text(json.dumps(EVERY_KEY))
    monkeypatch.chdir(file.parent)
    spec = load_spec(file.name)
    monkeypatch.chdir(file.parent.parent)
    assert spec.replace(name="other").data_path == file.parent / "table.csv"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{\n  "name": "a",\n}', r"line \d, column \d+: .* Remove the comma"),
        ('{\n  // mine\n  "name": "a"}', "line 2, column 3: .* JSON has no comments"),
        ("{'name': 'a'}", "line 1, column 2: .* double quotes"),
        ('{"name": True}', "line 1, column 10: .* true, false and null"),
        ("```json\n{}\n```", "Markdown fence"),
        ('{"nodes": [', "ends too soon"),
        ("", "ends too soon"),
        ("[1]", "a spec is an object"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(9),
)
def test_bad_syntax_is_placed_and_explained(file, text, expected):
    file.write_text(text)
    assert re.match(f"{re.escape(str(file))}: .*{expected}", refusal(file))


def test_a_repeated_key_is_reported_with_the_other_mistakes(file):
    file.write_text(json.dumps(net(nam="a")).replace('"units": 2', '"units": 2, "units": 3'))
    assert refusal(file).splitlines() == [
        f"{file}: nodes[0].units (node 'h'): the key 'units' is repeated. Keep one.",
        f"{file}: nam: unknown key 'nam'. Did you mean 'name'?",
    ]


def test_errors_of_the_graph_name_the_file_too(file):
    file.write_text(json.dumps(net(dense("h", 2, "y"))))
    assert refusal(file).startswith(f"{file}: nodes[0].inputs[0] (node 'h'): there is no input")


def test_what_is_no_spec_file(file):
    assert "cannot read the spec: No such file" in refusal(file)
    file.write_bytes('{"name": "größe"}'.encode("cp1252"))
    assert "Save the spec as UTF-8" in refusal(file)
    assert "a path, a dict or a Spec, not a list" in refusal([])


def test_the_specs_in_the_manual_build():
    page = (Path(__file__).parents[2] / "docs" / "spec.md").read_text("utf-8")
    graphs = [
        build_graph(json.loads(text)) for text in re.findall(r"```json\n(.*?)```", page, re.S)
    ]
    assert [sum(name.endswith(".weight") for name in g.arrays) for g in graphs] == [3, 50, 2]


def test_habits_from_other_frameworks_are_corrected():
    nodes = [{"name": "out", "op": "linear", "units": 3}]
    with pytest.raises(SpecError, match=r"""'dense'.\n.*such as {"name": "cosine"}"""):
        load_spec(
            {"inputs": {"x": {"shape": [2]}}, "nodes": nodes, "train": {"schedule": "cosine"}}
        )
