import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

import graphnet as gn
from graphnet.spec import json_schema, schema
from tests.spec.helpers import EVERY_KEY, dense, net, node

SCHEMA_FILE = Path(__file__).parents[2] / "specs" / "graphnet.schema.json"
EXAMPLES = sorted(set(SCHEMA_FILE.parent.glob("*.json")) - {SCHEMA_FILE})


@pytest.fixture(scope="module")
def validator():
    return Draft202012Validator(json_schema())


def test_it_is_a_schema(validator):
    Draft202012Validator.check_schema(validator.schema)


def test_good_specs_pass(validator):
    for spec in (EVERY_KEY, *(json.loads(file.read_bytes()) for file in EXAMPLES)):
        validator.validate(spec)


@pytest.mark.parametrize(
    "spec",
    [
        net(node("h", "dens")),
        net(node("h", "dense")),
        net(dense("h", unit=2)),
        net(dense("h", 0)),
        net(dense("h", "many")),
        net(dense("h", activation="rleu")),
        net(dense("h", activation={"op": "elu", "slope": 1})),
        net(dense("h", init="hee")),
        net(dense("h", init={"weight": {"name": "normal", "std": -1}})),
        net(dense("h", block="b")),
        net(loss={"op": "mse", "delta": 1}),
        net(passes=[{"pass": "clip", "norm": 1}]),
        net(train={"optimizer": {"name": "sgd", "learning_rate": 1}}),
        net(version=2),
    ],
)
def test_bad_specs_fail(validator, spec):
    assert not validator.is_valid(spec)


def test_the_file_is_current(monkeypatch):
    """To renew it: graphnet schema > specs/graphnet.schema.json"""
    everything = schema.registered

    def built_in(kind):
        ours = ("graphnet.", "graphnet_passes.")
        return {
            name: each
            for name, each in everything(kind).items()
            if each.__module__.startswith(ours)
        }

    monkeypatch.setattr(schema, "registered", built_in)
    assert json.loads(SCHEMA_FILE.read_bytes()) == json_schema()


def test_classes_that_are_alike_each_have_their_name():
    for name in "one", "other":

        @gn.register(name)
        class Twin(gn.Op):
            def forward(self, ctx, x):
                return x

    assert {"one", "other"} <= set(json_schema()["$defs"]["op.name"]["enum"])
