import copy
import pickle
import random
from math import inf, nan

import pytest

from graphnet import GraphnetError, SpecError
from graphnet.graph import build_graph
from graphnet.spec import Node, OptimizerSpec, Spec
from tests.spec.helpers import EVERY_KEY, dense, net, node, refusal

BAD_NODES = [
    (node("h", "dens"), ".op", "unknown op 'dens'. Did you mean 'dense'?"),
    (node("h", "dense", unit=2), ".unit", "unknown key 'unit'. Did you mean 'units'?"),
    (dense("h", activaton="relu"), ".activaton", "Did you mean 'activation'?"),
    (node("h", "dense"), "", "the key 'units' is missing."),
    (dense("h", 2.5), ".units", "must be a whole number, not 2.5."),
    (dense("h", 0), ".units", "must be more than 0, not 0."),
    (dense("h", "$n"), ".units", "unknown parameter 'n'. Only blocks have parameters."),
    (node("h", "dropout", rate=1), ".rate", "must be less than 1, not 1."),
    (node("h", "dropout", rate=nan), ".rate", "must be a finite number, not NaN."),
    (node("h", "elu", alpha=True), ".alpha", "must be a number, not true."),
    (node("h", "conv1d", filters=1, kernel=["a"]), ".kernel[0]", 'a whole number, not "a".'),
    (node("h", "conv1d", filters=1, kernel={}), ".kernel", "a whole number or a list, not {}."),
    (dense("h", activation="rleu"), ".activation", "Did you mean 'relu'?"),
    (dense("h", activation={"op": "elu", "alfa": 1}), ".activation.alfa", "mean 'alpha'?"),
    (dense("h", init="hee"), ".init", "Did you mean 'he'?"),
    (dense("h", init={"bias": [1, inf]}), ".init.bias", "finite numbers, not [1, Infinity]."),
    (dense("h", init=[[1], [1, 2]]), ".init", "its lists must be of equal length."),
    (dense("h", mask=[0.5]), ".mask", "must hold only 0 and 1."),
    (dense("h", share={"weight": "a"}), ".share.weight", 'must be "NODE.ARRAY", not "a".'),
    (dense("h", repeat=2), ".repeat", "only blocks repeat. Put this node in one."),
    (dense("h", inputs="x"), ".inputs", 'must be a list, not "x".'),
    ({"name": "h"}, "", "needs either an 'op' or a 'block'."),
]
BAD_KEYS = [
    ({"version": 2, "other": 1}, "version: this graphnet reads version 1, not 2. Upgrade"),
    ({"epochs": 3}, "epochs: unknown key 'epochs'. Did you mean 'epochs', inside 'train'?"),
    ({"loss": "mse"}, 'loss: must be an object, such as {"op": "mse"}.'),
    ({"loss": [{"op": "mse", "wieght": 1}]}, "loss[0].wieght: unknown key 'wieght'. Did you"),
    ({"passes": [{"pass": "clpi"}]}, "passes[0].pass: unknown pass 'clpi'. Did you mean 'clip'?"),
    ({"nodes": []}, "nodes: must be of length 1 or more, not []."),
    ({"train": {"seed": 2**32}}, "train.seed: must be less than 4294967296"),
    ({"train": {"schedule": {"name": "step"}}}, "train.schedule: the key 'every' is missing"),
    ({"train": {"schedule": {"floor": 0.1}}}, "train.schedule.floor: the schedule 'constant' has"),
    ({"inputs": {"a b": {"shape": [None]}}}, 'inputs["a b"].shape[0]: must be a whole number'),
    ({"inputs": {"x": {"shape": [2], "std": [1, 0]}}}, "inputs.x.std: cannot divide by 0"),
    ({"inputs": {"x": {"shape": [3], "mean": [1, 2]}}}, "inputs.x.mean: has 2 numbers, but"),
]


@pytest.mark.parametrize(("keys", "place", "ending"), BAD_NODES)
def test_a_bad_node_gets_one_line(keys, place, ending):
    [line] = refusal(net(keys)).splitlines()
    assert line.startswith(f"nodes[0]{place} (node 'h'): ")
    assert line.endswith(ending)


@pytest.mark.parametrize(("keys", "start"), BAD_KEYS)
def test_a_bad_key_gets_one_line(keys, start):
    [line] = refusal(net(**keys)).splitlines()
    assert line.startswith(start)


def test_the_nearest_key_may_be_an_abbreviation_or_lie_one_level_down():
    train = {"learing_rate": 0.1, "optimizer": {"name": "sgd", "learing_rate": 0.1}}
    assert refusal(net(train=train)).splitlines() == [
        "train.learing_rate: unknown key 'learing_rate'. Did you mean 'lr', inside 'optimizer'?",
        "train.optimizer.learing_rate: unknown key 'learing_rate'. Did you mean 'lr'?",
    ]


def test_every_mistake_is_reported_up_to_a_screenful():
    assert len(refusal(net(dense("a", 0, frozen=3), dense("b", -1), nam=1)).splitlines()) == 4
    lines = refusal(net(*(dense(f"h{i}", 0) for i in range(100)))).splitlines()
    assert (len(lines), lines[-1]) == (31, "and more.")


def test_python_classes_raise_the_same_errors():
    with pytest.raises(SpecError, match=r"^unit \(node 'h'\): unknown key") as caught:
        Node(name="h", op="dense", unit=3)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with pytest.raises(SpecError, match=r"^lr: must be at least 0, not -1"):
        OptimizerSpec(name="sgd", lr=-1)
    with pytest.raises(SpecError, match=r"^the key 'nodes' is missing"):
        Spec(inputs={"x": {"shape": [1]}})


def slots(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


ODD_VALUES = [None, True, -1, 0, 1.5, nan, 10**30, "", "a", "x", "$units", "$a +", [], [[]], ["a"]]
ODD_VALUES += [{}, {"a": 1}, {"name": 1}, {"op": []}, [{}], [1, None], "\ud800"]


def test_a_mutated_spec_builds_or_is_refused_in_plain_words():
    rng = random.Random(0)
    for _ in range(600):
        spec = copy.deepcopy(EVERY_KEY)
        holder, key = rng.choice(list(slots(spec)))
        holder[key] = rng.choice(ODD_VALUES)
        try:
            build_graph(spec).spec.to_json().encode()
        except GraphnetError as error:
            assert isinstance(error, SpecError)
            assert not any(word in str(error) for word in ("pydantic", "Input should", "tuple"))
