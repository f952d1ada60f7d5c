import pickle

import numpy as np
import pytest

import graphnet as gn
from tests.data.helpers import AUTO, auto_model, encoded

ROWS = np.arange(60)
LABELS = np.repeat(["cat", "dog"], [45, 15])
SMALL = {"a": [1.0, 3.0, None], "b": ["x", "y", "y"], "y": ["cat", "dog", "dog"]}


def stated(shape, **keys):
    nodes = [{"name": "out", "op": "dense", "units": 1}]
    spec = AUTO | {"inputs": {"x": {"shape": shape, **keys}}, "nodes": nodes, "loss": {"op": "mse"}}
    return gn.compile(spec, jit=False)


def test_each_column_is_read_as_what_it_is():
    columns = {
        "number": ROWS % 7 * 1.5,
        "years": 1950 + ROWS,
        "codes": 1 + ROWS % 3,
        "zip": [f"0213{n % 4}" for n in ROWS],
        "children": np.tile(["0", "1", "2", "3+"], 15),
        "truth": np.tile(["Yes", "no"], 30),
        "day": [f"2024-03-{1 + n % 28:02}" for n in ROWS],
        "row": ROWS + 1,
        "userId": ROWS * 37 % 101,
        "ticket": [f"T{n}" for n in ROWS],
        "note": [f"seen {n} times" for n in ROWS],
        "same": ["x"] * 60,
        "blank": [""] * 60,
        "y": LABELS,
    }
    with pytest.warns(UserWarning, match=r"left out: 'row' \(id\)"):
        encoding = auto_model(columns).encoding
    assert [rule.kind for rule in encoding.features] == [
        *("number", "number", "category", "category", "category", "boolean", "date")
    ]
    assert list(encoding.left_out.values()) == ["id", "id", "id", "free text", "constant", "empty"]


def test_the_spec_overrules_the_types():
    table = {"row": ROWS, "a": ROWS % 7, "b": ROWS % 2, "y": LABELS}
    model = auto_model(table, columns={"row": "number", "a": "category"}, ignore=["b"])
    assert model.features == {"row": ("x", range(1)), "a": ("x", range(1, 8))}
    with pytest.raises(gn.DataError, match="no column 'rows'"):
        auto_model(table, columns={"rows": "number"})


def test_gaps_and_unseen_categories_follow_a_saved_rule_and_are_counted(csv):
    model = pickle.loads(pickle.dumps(auto_model(SMALL)))
    with pytest.warns(UserWarning, match=r"'a' has 3 missing, read as 2; 'b' has 2 unseen"):
        x = encoded(model, csv("a,b\n4, X\n,y\nNA,z\n?,\n"))
    assert x.tolist() == [[2, 0, 1, 0], [0, 1, 0, 1], [0, 1, 0, 0], [0, 1, 0, 0]]


def test_types_are_never_guessed_again(csv):
    with pytest.raises(gn.DataError, match="line 2, column 'a': 'big' is not a number"):
        auto_model(SMALL).predict(csv("a,b\nbig,x\n"))


def test_a_stray_word_among_numbers_is_refused():
    with pytest.raises(gn.DataError, match="row 59, column 'a': '6o' is not a number"):
        auto_model({"a": [*map(str, ROWS[1:] / 2), "6o"], "y": LABELS})


@pytest.mark.parametrize("form", ["{} kg", "{}kg", "{} °C", "{} m/s2"])
def test_a_unit_beside_each_number_is_kept_and_never_converted(form):
    cells = [form.format(f"{n},5") for n in ROWS]
    model = pickle.loads(pickle.dumps(auto_model({"a": cells, "y": LABELS})))
    plain = auto_model({"a": ROWS + 0.5, "y": LABELS})
    expected = encoded(plain, {"a": [7, 8]})
    np.testing.assert_array_equal(encoded(model, {"a": [form.format(7), "8"]}), expected)
    with pytest.raises(gn.DataError, match="'7 lb' is not a number of"):
        encoded(model, {"a": ["7 lb"]})


def test_spellings_of_a_value_are_one_value():
    table = {"a": ["Oslo", "Oslo", "OSLO ", "3.0", "3", "a", "A"], "y": ["no"] * 5 + ["No", "yes"]}
    model = auto_model(table)
    assert model.encoding.features[0].values == ("3", "A", "a", "Oslo")
    assert model.classes == ["no", "yes"]


def test_a_date_gives_its_place_in_time_and_in_the_week():
    model = auto_model({"a": ["1970-01-01", "1970-01-11"], "y": [0, 1]})
    turn = 2 * np.pi * 3 / 7
    np.testing.assert_allclose(
        encoded(model, {"a": ["11 Jan 1970"]}), [[1, np.sin(turn), np.cos(turn)]], rtol=1e-6
    )


@pytest.mark.filterwarnings("ignore:.*unseen or rare")
def test_a_many_valued_category_keeps_its_signal_but_not_its_noise():
    rng = np.random.default_rng(0)
    town, street = rng.integers(200, size=(2, 3000))
    price = rng.normal(size=200)[town] + rng.normal(0, 0.1, 3000)
    table = {"town": [f"t{n}" for n in town], "street": [f"s{n}" for n in street], "y": price}
    model = auto_model(table)
    assert [rule.width for rule in model.encoding.features] == [33, 32]
    assert np.corrcoef(encoded(model, table)[:, 32], price)[0, 1] > 0.98


@pytest.mark.parametrize("known_ahead", [True, False])
def test_only_training_rows_are_learnt_from_and_the_split_is_stratified(known_ahead):
    table = {"a": ROWS**2, "y": LABELS}
    model = auto_model(table, validation=0.2 if known_ahead else None)
    model.fit(table, validation=0.2, epochs=30)
    train, held_out = model.split(model.dataset(table))
    assert (train.inputs["x"].mean(), train.inputs["x"].std()) == pytest.approx((0, 1), abs=1e-6)
    assert np.bincount(held_out.targets["out"]).tolist() == [9, 3]
    assert model.predict_label({"a": [0, 4000]}).tolist() == ["cat", "dog"]


def test_numbers_are_answered_in_their_own_units():
    table = {"a": ROWS / 7, "y": 1e6 + 700 * ROWS}
    model = auto_model(table)
    model.fit(table, epochs=100)
    errors = model.predict(table)[:, 0] - table["y"]
    assert abs(errors).max() < 200
    assert model.evaluate(table)["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), abs=0.01)


@pytest.mark.parametrize(
    ("y", "options", "classes"),
    [
        (ROWS % 2 * 2 + 2, {}, [2, 4]),
        (ROWS % 2 == 0, {}, [False, True]),
        (ROWS % 3, {}, None),
        (ROWS % 3, {"task": "classes"}, [0, 1, 2]),
        (ROWS % 2, {"task": "numbers"}, None),
    ],
)
def test_the_target_tells_the_task(y, options, classes):
    model = auto_model({"a": ROWS / 7, "y": y}, **options)
    assert repr(model.classes) == repr(classes)
    assert model.spec.loss.op == ("cross_entropy" if classes else "mse")
    assert model.spec.nodes[0].options["units"] == len(classes or [0])


def test_auto_takes_shapes_from_arrays_and_needs_data():
    model = gn.compile(AUTO, data=(np.ones((60, 5)), LABELS))
    assert model.weights["out.weight"].shape == (5, 2)
    with pytest.raises(gn.SpecError, match=r'inputs\.x\.shape: "auto" is taken from the data'):
        gn.compile(AUTO)


def test_a_stated_shape_is_standardised_and_then_refuses_arrays():
    model, table = stated([2]), {"id": ROWS, "b": ROWS % 3, "y": ROWS}
    model.fit(table, "y", epochs=1)
    assert encoded(model, table).std(axis=0) == pytest.approx([1, 1])
    with pytest.raises(gn.DataError, match="bare array"):
        model.predict(np.ones((1, 2)))


def test_an_input_that_scales_itself_takes_files_and_arrays_alike():
    model, table = stated([2], divide=16), {"a": ROWS / 3, "b": ROWS * 0, "y": ROWS}
    model.fit(table, "y", epochs=1)
    np.testing.assert_array_equal(model.predict(table), model.predict(np.c_[ROWS / 3, ROWS * 0]))


def test_weights_from_elsewhere_keep_their_inputs():
    model, table = stated([1]), {"a": [1.0, 5.0], "y": [2.0, 10.0]}
    model.set_weights({"out.weight": [[2.0]]})
    assert model.fit(table, "y", epochs=1).loss == [0]


def test_an_encoding_without_a_column_no_longer_needs_it():
    encoding = auto_model(SMALL).encoding.without(["a"])
    assert encoding.positions({"x": (2,)}) == {"b": ("x", range(2))}
    assert encoding.left_out == {"a": "pruned"}
