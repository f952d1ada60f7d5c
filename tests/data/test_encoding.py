import pickle
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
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


@pytest.mark.parametrize(
    "codes",
    [
        ["1.1", "1.10", "1.2"],
        ["012", "12", "13"],
        ["EU", "NA", "AS", ""],
        ["Na", "K", "Cl", "NA"],
        [2**62 + 1, 2**62 + 2, 2**62 + 3],
        [str(2**70 + n) for n in range(3)],
        pd.Categorical([7, 10, 70]),
        pd.cut([1, 5, 9], 3),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*no target")
def test_different_values_stay_different(codes):
    column = pd.Series(codes).repeat(20)
    model = auto_model({"a": column, "y": np.arange(len(column)) / 7})
    assert len(np.unique(encoded(model, {"a": codes}), axis=0)) == len(codes)
    model = auto_model({"a": np.arange(len(column)) / 7, "y": column})
    assert len(model.classes) == sum(code != "" for code in codes)


def test_the_spec_can_make_a_value_of_any_mark():
    table = {"a": np.tile(["0", "1", "-"], 20), "y": np.tile(["yes", "no", "N/A"], 20)}
    model = auto_model(table, not_missing=["n/a", "-"])
    assert (model.classes, model.encoding.features[0].values) == (
        ["N/A", "no", "yes"],
        ("-", "0", "1"),
    )


def test_a_number_finds_the_code_that_it_was_read_from():
    model = auto_model({"a": np.tile(["02134", "10001"], 30), "y": LABELS})
    assert encoded(model, {"a": [2134, 10001.0]}).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("n", ROWS * 37 % 60),
        ("n", 5000 + ROWS * 37 % 60),
        ("Unnamed: 0", ROWS * 37 % 60 * 9 % 200),
        ("", ROWS * 37 % 30),
        ("order no", ROWS * 7919),
    ],
)
def test_counters_are_left_out_even_when_shuffled(name, column):
    with pytest.warns(UserWarning, match="left out"):
        assert list(auto_model({name: column, "a": ROWS / 7, "y": LABELS}).features) == ["a"]


@pytest.mark.parametrize("wild", [[9999999], [-999] * 40, [1e300, -1e300], [997, 998, 999]])
@pytest.mark.filterwarnings("ignore:.*clipped")
def test_wild_cells_neither_flatten_a_column_nor_reach_the_network(wild):
    column = np.r_[ROWS / 2, wild]
    x = encoded(auto_model({"a": column, "y": np.arange(len(column))}), {"a": column})
    assert np.ptp(x[:60]) > 1.5
    assert abs(x).max() < 4


def test_rounding_noise_is_no_signal():
    noisy = np.tile([0.1 + 0.2, 0.3], 30)
    with pytest.warns(UserWarning, match=r"'a' \(constant\)"):
        model = auto_model({"a": noisy, "b": np.r_[noisy[2:], 1, 2], "y": LABELS})
    assert np.diff(encoded(model, {"b": [0.3, 1, 2]})[:, 0]).min() > 1


def test_a_wild_target_does_not_spoil_the_others():
    table = {"a": ROWS / 7, "y": np.where(ROWS == 30, 9999999, 2.0 * ROWS)}
    model = auto_model(table)
    with pytest.warns(UserWarning, match="row 30, column 'y': the target 1e.07 lies far"):
        model.fit(table, epochs=100)
    assert abs(model.predict(table)[:, 0] - 2 * ROWS).max() < 5
    assert model.evaluate(table)["rmse"] > 1e6


@pytest.mark.filterwarnings("ignore:.*unseen or rare")
def test_no_training_row_sees_its_own_target():
    rng = np.random.default_rng(0)
    town = rng.integers(200, size=1500)
    table = {"town": [f"t{n}" for n in town], "y": rng.normal(size=200)[town]}
    other = table | {"y": table["y"] + (np.arange(1500) == 7)}
    models = auto_model(table), auto_model(other)
    trained = [model.dataset(table).inputs["x"][7, -1] for model in models]
    predicted = [encoded(model, table)[7, -1] for model in models]
    assert abs(np.diff(trained)) < 0.002 < 0.03 < abs(np.diff(predicted))


def test_each_of_several_targets_has_its_own_scale(csv):
    table = pd.DataFrame({"a": ROWS / 7, "small": ROWS / 1000, "large": 1e6 - 500 * ROWS})
    path = csv(table.to_csv(index=False))
    model = auto_model(path, target=["small", "large"])
    model.fit(path, epochs=100)
    errors = model.predict({"a": table["a"]}) - table[["small", "large"]]
    assert (abs(errors).max() < 0.02 * table[["small", "large"]].std()).all()


@pytest.mark.parametrize("target", [["price", "pet"], ["kind", "cost"]])
def test_columns_fill_several_heads_in_order_or_by_name(target):
    heads = [
        {"name": n, "op": "dense", "units": k, "inputs": ["x"]}
        for n, k in [("cost", 1), ("kind", 2)]
    ]
    losses = [{"op": "mse", "input": "cost"}, {"op": "cross_entropy", "input": "kind"}]
    number, label = sorted(target, key=lambda name: name in ("pet", "kind"))
    table = {"a": ROWS / 7, number: 1e6 + 700 * ROWS, label: LABELS}
    spec = AUTO | {"nodes": heads, "loss": losses, "outputs": ["cost", "kind"]}
    model = gn.compile(spec, data=table, target=target, jit=False)
    model.fit(table, epochs=100)
    assert abs(model.predict(table)["cost"][:, 0] - table[number]).max() < 300
    assert model.predict_label({"a": [0, 9]}).tolist() == ["cat", "dog"]


def test_a_record_is_a_row_and_each_warning_is_given_once(recwarn):
    model = auto_model(SMALL)
    for _ in range(3):
        assert encoded(model, {"B": "z", "a": None}).tolist() == [[0, 1, 0, 0]]
        assert encoded(model, [{"a": 3, "b": "x"}, {"b": "y"}]).tolist() == [
            [1, 0, 1, 0],
            [0, 1, 0, 1],
        ]
    assert len(recwarn) == 1
    with pytest.raises(gn.DataError, match="row 0, column 'a': 'big' is not a number"):
        encoded(model, {"a": "big", "b": "x"})


def test_a_label_that_training_lacked_counts_as_wrong():
    table = {"a": (LABELS == "cat") * 1.5, "y": LABELS}
    model = auto_model(table)
    model.fit(table, epochs=30)
    with pytest.warns(UserWarning, match="row 1, column 'y'.*'eel'"):
        assert model.evaluate({"a": [0, 0], "y": ["dog", "eel"]})["accuracy"] == 0.5


@pytest.mark.parametrize(
    "y", [np.where(ROWS < 40, 0, 1000 + ROWS), np.where(ROWS < 55, ROWS, ROWS**3)]
)
def test_a_target_keeps_values_that_are_far_but_not_rare(y):
    model = auto_model(table := {"a": ROWS / 7, "y": y})
    scaled = model.dataset(table).targets["out"]
    np.testing.assert_allclose(model.encoding.in_units("out", scaled)[:, 0], y, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*clipped")
@pytest.mark.parametrize("cell", [2, 16.0, "2"])
def test_a_count_that_was_only_0_or_1_in_training_may_be_higher_later(cell):
    table = {"claims": [0, 1, 0, 1], "y": [0.5, 2.5, 1.0, 3.0]}
    model = gn.compile(gn.template("linear"), data=table, target="y", jit=False)
    expected = model.predict({"claims": [1, 0]})
    np.testing.assert_array_equal(model.predict({"claims": [cell, 0]}), expected)
    np.testing.assert_array_equal(model.predict({"claims": cell}), expected[:1])
    with pytest.raises(gn.DataError, match="neither yes nor no"):
        model.predict({"claims": ["many", "0"]})


@pytest.mark.parametrize("small_file", [0, 2**18])
@pytest.mark.parametrize(("header", "mark"), [("size,colour,y", ""), ("a,b,y", "\ufeff")])
def test_joined_files_may_repeat_their_header(header, mark, small_file, tmp_path, monkeypatch):
    monkeypatch.setattr("graphnet.data.tables.table.SMALL_FILE", small_file)
    body = "".join(f"{n / 4},{'rgb'[n % 3]},{n * n}\n" for n in range(9))
    (clean := tmp_path / "clean.csv").write_text(f"{header}\n{body}{body}", "utf-8")
    (joined := tmp_path / "joined.csv").write_text(f"{mark}{header}\n{body}" * 2, "utf-8")

    with pytest.warns(UserWarning, match="skipped 1 repeated header"):
        table = gn.Table(joined)
    assert table.names == tuple(header.split(","))
    assert all((table.text(name) == gn.Table(clean).text(name)).all() for name in table.names)


def test_a_row_of_numbers_that_equals_the_header_is_data(tmp_path):
    (file := tmp_path / "t.csv").write_text("0,1\n1,0\n0,1\n")
    assert gn.Table(file, ["0", "1"]).rows == 2


@pytest.mark.parametrize("form", ["records", "list", "frame"])
def test_a_few_rows_need_no_table_and_give_the_same_inputs(form, monkeypatch):
    frame = pd.DataFrame({"a": np.arange(12) / 7, "b": list("uvw") * 4, "y": np.arange(12) % 5 / 3})
    model, few = auto_model(frame), frame if form == "frame" else frame.to_dict(form)
    expected = encoded(model, few)

    monkeypatch.setattr(gn.Encoding, "encode", None)
    np.testing.assert_array_equal(encoded(model, few), expected)


def test_a_few_rows_in_two_conventions_are_refused_each_time():
    model = auto_model({"a": ["1,5", "2,25", "1.000,5", "7,1"], "y": [0.1, 0.2, 0.4, 0.3]})
    model.predict({"a": ["1,5", "2,5"]})

    with pytest.raises(gn.DataError, match="two ways"):
        model.predict({"a": ["1.5", "2.250"]})


def test_a_cell_too_large_for_a_float_is_refused():
    table = {"a": [1.5, 2, 7], "wait": ["1:00", "2:10", "4:00"], "open": [True, False, True]}
    model = auto_model(table | {"y": [0.1, 0.2, 0.4]})
    cells = 10**400, 10**5000, Decimal("1e999"), "9" * 400 + ":00", "9" * 400 + " days"
    model.predict(record := {name: values[0] for name, values in table.items()})

    for column, cell in product(record, cells):
        with pytest.raises(gn.DataError, match=f"column '{column}'"):
            model.predict(record | {column: cell})
