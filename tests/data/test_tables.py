import numpy as np
import pytest

from graphnet.data import Encoding, Table
from graphnet.errors import DataError
from graphnet.spec import DataSpec
from tests.data.helpers import intake_for

PETS = "a,b,pet\n1,2.5,dog\n3,-4e1,cat\n5,6,dog\n"


@pytest.fixture
def trained(csv):
    """An intake that has seen PETS, as it is after saving and loading."""
    intake = intake_for()
    intake.examples(csv(PETS), "pet")
    return intake_for(encoding=Encoding.model_validate_json(intake.encoding.model_dump_json()))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PETS, "utf-8"),
        (PETS, "utf-8-sig"),
        (PETS, "utf-16"),
        (PETS.replace(",", ";"), "utf-8"),
        (PETS.replace(",", "\t"), "utf-8"),
        (PETS.replace(",", " , "), "utf-8"),
        (PETS.replace(",", "  ").replace("\n", " \n "), "utf-8"),
        (PETS.replace(",", ";").replace(".", ","), "utf-8"),
        (PETS.replace("\n", ",\n"), "utf-8"),
        (PETS.replace("\n", "\r\n", 2), "utf-8"),
        (PETS.replace("\n", "\n\n"), "utf-8"),
        (PETS.replace("\n", "\n  \n"), "utf-8"),
        ("\n" + PETS.rstrip(), "utf-8"),
        (PETS.replace("dog", '"dog"').replace("5,6", '"5","6"'), "utf-8"),
    ],
)
def test_each_way_to_save_a_table_reads_alike(csv, text, encoding):
    intake = intake_for()
    data = intake.examples(csv(text, encoding), "pet")
    assert data.inputs["x"].tolist() == [[1, 2.5], [3, -40], [5, 6]]
    assert data.targets["out"].tolist() == [1, 0, 1]
    assert (tuple(intake.encoding.feature_names), list(intake.encoding.classes["out"])) == (
        ("a", "b"),
        ["cat", "dog"],
    )


@pytest.mark.parametrize("label", ["Fuë Düdé-Soçsâsî", "航兰", "👨‍🎨 ✅", "№ 90"])
def test_utf8_is_never_taken_for_another_encoding(csv, label):
    intake = intake_for()
    intake.examples(csv("a,b,pet\n" + f"2.39,4374.5,{label}\n1.5,900.1,Chinstrap\n" * 12), "pet")
    assert label in intake.encoding.classes["out"]


@pytest.mark.parametrize(("label", "page"), [("größe €", 1252), ("собака", 1251), ("いぬ", 932)])
def test_a_windows_encoding_is_read_with_a_warning(csv, label, page):
    intake = intake_for()
    with pytest.warns(UserWarning, match=f"Windows-{page}"):
        intake.examples(csv(PETS.replace("dog", label), f"cp{page}"), "pet")
    assert intake.encoding.classes["out"] == ("cat", label)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("My pets\n\n" + PETS, "skipped line 1 above the table"),
        ("My pets,,\nDate:,today,\n" + PETS, "skipped lines 1 to 2"),
        (PETS.replace("\n3", "\n,,\n3"), "skipped 1 blank row"),
        (PETS + "Total,-31.5,\n", "skipped the last row"),
        (PETS.replace("\n3", "\n7,7,\n8,8,NA\n3"), "2 of 5 rows have no target.*line 3"),
    ],
)
def test_no_row_is_skipped_in_silence(csv, text, warning):
    with pytest.warns(UserWarning, match=warning):
        data = intake_for().examples(csv(text), "pet")
    assert data.inputs["x"].tolist() == [[1, 2.5], [3, -40], [5, 6]]
    assert data.targets["out"].tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("cells", "options", "numbers"),
    [
        (["1.234,5", "1.234", "−2"], {}, [1234.5, 1234, -2]),
        (["$1,234.50", "1,234", "(2)", "12%", "1 000"], {}, [1234.5, 1234, -2, 12, 1000]),
        (["12.5-", "3", "1,234.5-"], {}, [-12.5, 3, -1234.5]),
        (["1,234"], {"decimal": ","}, [1.234]),
        (["1,234"], {"decimal": "."}, [1234]),
        (["1.234"], {}, [1.234]),
        (["?", "NA", "", "#DIV/0!", "-99.0", "x"], {"missing": ["-99", "x"]}, [np.nan] * 6),
    ],
)
def test_numbers_as_people_write_them(cells, options, numbers):
    table = Table({"a": cells}, options=DataSpec(**options))
    np.testing.assert_array_equal(table.numbers("a"), numbers)


def test_other_columns_prove_the_decimal_mark():
    assert Table({"a": ["1.234"], "b": ["0,5"]}).numbers("a").tolist() == [1234]


def test_dates_as_people_write_them():
    forms = ["1970-01-31", "31/01/1970", "1/31/70", "31.01.1970", "31 Jan 1970", "1970/01/31"]
    table = Table({form: [form] for form in [*forms, "1970-01-31T02:00:00+02:00"]})
    assert [table.days(name, None)[0] for name in table.names] == [30] * 7


def test_day_or_month_first_is_never_guessed():
    with pytest.raises(DataError, match="row 0, column 'a': '01/02/1970' may have the day or"):
        Table({"a": ["01/02/1970"]}).days("a", None)
    assert Table({"a": ["01/02/1970"]}).days("a", "dmy").tolist() == [31]
    assert Table({"a": ["01/02/1970", "01/13/1970"]}).days("a", "dmy").tolist() == [1, 12]


def test_columns_match_by_name(csv, trained):
    assert trained.inputs(csv("b,a,id\n1,2,x\n")).inputs["x"].tolist() == [[2, 1]]
    assert trained.inputs(csv("B ,A\n1,2\n")).inputs["x"].tolist() == [[2, 1]]
    with pytest.raises(DataError, match=r"no column 'b'\. The model needs each"):
        trained.inputs(csv("a\n1\n"))


def test_with_no_header_the_first_row_is_data(csv):
    intake = intake_for()
    data = intake.examples(csv("dog,1,2\ncat,3,4\n"), "c1")
    assert data.inputs["x"].tolist() == [[1, 2], [3, 4]]
    assert intake.inputs(csv("5,6\n")).inputs["x"].tolist() == [[5, 6]]
    assert intake.inputs(csv("cat,5,6\n")).inputs["x"].tolist() == [[5, 6]]
    with pytest.raises(DataError, match="matched by position"):
        intake.inputs(csv("5,6,7,8\n"))


def test_a_bad_first_row_does_not_pass_for_a_header(csv):
    with pytest.raises(DataError, match=r"line 1, column 'c2': the value is missing"):
        intake_for().examples(csv("1,?,cat\n3,4,dog\n5,6,cat\n"), "c3")


def test_a_header_may_be_numbers(csv):
    intake = intake_for()
    assert intake.examples(csv("0,1,pet\n3,4,dog\n5,6,cat\n"), "pet").rows == 2
    assert intake.inputs(csv("1,0\n7,8\n")).inputs["x"].tolist() == [[8, 7]]


def test_names_and_labels_stay_text(csv):
    intake = intake_for()
    intake.examples(csv('"a"", b",{0},it\'s\n1,2,"x,""y"\n3,4,\'z\n'), "it's")
    assert (tuple(intake.encoding.feature_names), list(intake.encoding.classes["out"])) == (
        ('a", b', "{0}"),
        ["'z", 'x,"y'],
    )


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        ("1_2", "'1_2' is not a number"),
        ("#3", "'#3' is not a number"),
    ],
)
def test_a_bad_cell_is_placed_by_line(csv, cell, problem):
    text = f'a,b,pet\n1,2,"two\nlines"\n\n{cell},4,dog\n'
    with pytest.raises(DataError, match=f"line 5, column 'a': {problem}"):
        intake_for().examples(csv(text), "pet")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PETS + "7,8\n", "line 5: the number of cells is 2"),
        (PETS + "7,8,cat,9\n", "line 5: the number of cells is 4"),
        (PETS + "7,8,dogs\n", "3 different labels .*'dogs' ×1"),
        ("a,b,pet\n1,2,0\n3,4,1\n5,6,2\n", "line 4, column 'pet': 2 is not a class"),
        (PETS + '7,8,"cat\n9,1,dog\n', "quote"),
        ('a,b,pet\n1,"2,500",dog\n3,4,cat\n', "line 2, column 'b': '2,500' may hold a decimal"),
        ("a,b,pet\n1,inf,dog\n3,4,cat\n", "'inf' is not a number"),
        ("a,b,pet\n1,2,\n3,4,?\n", "missing, as it is in every row"),
        ("a,a,pet\n1,2,dog\n", "several columns named 'a'"),
        ("a,b,pets\n1,2,dog\n", "Did you mean 'pets'"),
        ("id,a,b,pet\n1,1,2,dog\n2,3,4,cat\n", r"3 feature columns \(id, a, b\).*--ignore"),
        ("a,b,pet\n", "no rows"),
        ("\n", "is empty"),
    ],
)
def test_a_faulty_table_is_refused(csv, text, message):
    with pytest.raises(DataError, match=message):
        intake_for().examples(csv(text), "pet")


def test_bare_values_are_no_row():
    with pytest.raises(DataError, match="For one row, put each value in a list"):
        Table({"a": 1, "b": "x"})


def test_the_target_is_never_guessed(csv):
    with pytest.raises(DataError, match="--target"):
        intake_for().examples(csv(PETS))


def test_the_spec_names_the_target_and_what_to_ignore(csv):
    intake = intake_for((1,), data={"path": "x", "target": "pet", "ignore": ["a"]})
    assert intake.examples(csv(PETS)).inputs["x"].tolist() == [[2.5], [-40], [6]]


def test_an_unseen_label_names_the_nearest(csv, trained):
    with pytest.raises(DataError, match=r"line 2, .*'dog\.'\. Did you mean 'dog'"):
        trained.examples(csv("a,b,pet\n1,2,dog.\n"), part="test")


@pytest.mark.parametrize(("units", "loss"), [(2, "cross_entropy"), (1, "binary_cross_entropy")])
def test_whole_numbers_may_be_labels(csv, units, loss):
    intake = intake_for(units=units, loss=loss)
    data = intake.examples(csv("a,b,y\n1,2,10\n3,4,2.0\n"), "y")
    assert (data.targets["out"].ravel().tolist(), list(intake.encoding.classes["out"])) == (
        [1, 0],
        [2, 10],
    )
    assert intake.examples(csv("a,b,y\n1,2,2\n")).targets["out"].ravel().tolist() == [0]


def test_a_numeric_target_is_taken_as_it_is(csv):
    intake = intake_for(units=1, loss="mse")
    assert intake.examples(csv("a,b,y\n1,2,0.1\n"), "y").targets["out"].tolist() == [[0.1]]
    assert intake.encoding.classes == {}


def test_a_feature_cannot_become_the_target(csv, trained):
    with pytest.raises(DataError, match="one of the model's features"):
        trained.examples(csv(PETS), "a")
