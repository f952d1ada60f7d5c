import signal
import threading

import pytest

from graphnet.data import Encoding
from graphnet.data.tables import table
from graphnet.errors import DataError, SpecError
from tests.data.helpers import preprocessor_for

PETS = "a,b,pet\n1,2.5,dog\n3,-4e1,cat\n5,6,dog\n"


@pytest.fixture(autouse=True, params=["Python", "DuckDB"])
def splitter(request, monkeypatch):
    """Small files and large ones are split by different code, and must read alike."""
    if request.param == "DuckDB":
        monkeypatch.setattr(table, "SMALL_FILE", 0)


@pytest.fixture
def trained(csv):
    """An preprocessor that has seen PETS, as it is after saving and loading."""
    preprocessor = preprocessor_for()
    preprocessor.examples(csv(PETS), "pet")
    return preprocessor_for(
        encoding=Encoding.model_validate_json(preprocessor.encoding.model_dump_json())
    )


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
        (PETS.replace(",", "   ").replace("   dog", "\tdog").replace("   p", "\tp"), "utf-8"),
        (PETS.replace(",", "   ").replace("   dog", "\tdog").replace("   ca", "\tca"), "utf-8"),
        (PETS.replace("\n", "\r\n", 2), "utf-8"),
        (PETS.replace("\n", "\n\n"), "utf-8"),
        (PETS.replace("\n", "\n  \n"), "utf-8"),
        ("\n" + PETS.rstrip(), "utf-8"),
        (PETS.replace("dog", '"dog"').replace("5,6", '"5","6"'), "utf-8"),
    ],
)
def test_each_way_to_save_a_table_reads_alike(csv, text, encoding):
    preprocessor = preprocessor_for()
    data = preprocessor.examples(csv(text, encoding), "pet")
    assert data.inputs["x"].tolist() == [[1, 2.5], [3, -40], [5, 6]]
    assert data.targets["out"].tolist() == [1, 0, 1]
    assert (
        tuple(preprocessor.encoding.feature_names),
        list(preprocessor.encoding.classes["out"]),
    ) == (
        ("a", "b"),
        ["cat", "dog"],
    )


@pytest.mark.parametrize("label", ["Fuë Düdé-Soçsâsî", "航兰", "👨‍🎨 ✅", "№ 90"])
def test_utf8_is_never_taken_for_another_encoding(csv, label):
    preprocessor = preprocessor_for()
    preprocessor.examples(
        csv("a,b,pet\n" + f"2.39,4374.5,{label}\n1.5,900.1,Chinstrap\n" * 12), "pet"
    )
    assert label in preprocessor.encoding.classes["out"]


@pytest.mark.parametrize(("label", "page"), [("São €", 1252), ("Моя собака", 1251), ("いぬ", 932)])
def test_a_windows_encoding_is_read_with_a_warning(csv, label, page):
    preprocessor = preprocessor_for()
    with pytest.warns(UserWarning, match=f"Windows-{page}"):
        preprocessor.examples(csv(PETS.replace("dog", label), f"cp{page}"), "pet")
    assert preprocessor.encoding.classes["out"] == ("cat", label)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("My pets\n\n" + PETS, "skipped line 1 above the table"),
        ("My pets,,\nDate:,today,\n" + PETS, "skipped lines 1 to 2"),
        (PETS.replace("\n3", "\n,,\n3"), "skipped 1 blank row"),
        (PETS + "Total,-31.5,\n", "skipped the last row"),
        (PETS + "Total,-31.5,\n\nSource: a survey,,\n", "skipped the last 2 rows"),
        (PETS + "Total,-31.5,\nMean,-10.5,dog\nNotes:,none\n", "skipped the last 3 rows"),
        ("# for each, a, pet\n" + PETS, "skipped line 1"),
        (PETS + "Made by the office\n", "skipped the last row"),
        (PETS.replace("\n3", "\n7,7,\n8,8,NA\n3"), "2 of 5 rows have no target.*line 3"),
    ],
)
def test_no_row_is_skipped_in_silence(csv, text, warning):
    with pytest.warns(UserWarning, match=warning):
        data = preprocessor_for().examples(csv(text), "pet")
    assert data.inputs["x"].tolist() == [[1, 2.5], [3, -40], [5, 6]]
    assert data.targets["out"].tolist() == [1, 0, 1]


def test_columns_match_by_name(csv, trained):
    assert trained.inputs(csv("b,a,id\n1,2,x\n")).inputs["x"].tolist() == [[2, 1]]
    assert trained.inputs(csv("B ,A\n1,2\n")).inputs["x"].tolist() == [[2, 1]]
    with pytest.raises(DataError, match=r"no column 'b'\. The model needs each"):
        trained.inputs(csv("a\n1\n"))


def test_with_no_header_the_first_row_is_data(csv):
    preprocessor = preprocessor_for()
    data = preprocessor.examples(csv("dog,1,2\ncat,3,4\n"), "c1")
    assert data.inputs["x"].tolist() == [[1, 2], [3, 4]]
    assert preprocessor.inputs(csv("5,6\n")).inputs["x"].tolist() == [[5, 6]]
    assert preprocessor.inputs(csv("cat,5,6\n")).inputs["x"].tolist() == [[5, 6]]
    with pytest.raises(DataError, match="matched by position"):
        preprocessor.inputs(csv("5,6,7,8\n"))


def test_a_bad_first_row_does_not_pass_for_a_header(csv):
    with pytest.raises(DataError, match=r"line 1, column 'c2': the value is missing"):
        preprocessor_for().examples(csv("1,?,cat\n3,4,dog\n5,6,cat\n"), "c3")


def test_a_header_may_be_numbers(csv):
    preprocessor = preprocessor_for()
    assert preprocessor.examples(csv("0,1,pet\n3,4,dog\n5,6,cat\n"), "pet").rows == 2
    assert preprocessor.inputs(csv("1,0\n7,8\n")).inputs["x"].tolist() == [[8, 7]]


def test_names_and_labels_stay_text(csv):
    preprocessor = preprocessor_for()
    preprocessor.examples(csv('"a"", b",{0},it\'s\n1,2,"x,""y"\n3,4,\'z\n'), "it's")
    assert (
        tuple(preprocessor.encoding.feature_names),
        list(preprocessor.encoding.classes["out"]),
    ) == (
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
        preprocessor_for().examples(csv(text), "pet")


@pytest.mark.parametrize(
    ("text", "message"),
    [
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
        preprocessor_for().examples(csv(text), "pet")


def test_the_target_is_never_guessed(csv):
    with pytest.raises(DataError, match="--target"):
        preprocessor_for().examples(csv(PETS))


def test_the_spec_names_the_target_and_what_to_ignore(csv):
    preprocessor = preprocessor_for((1,), data={"path": "x", "target": "pet", "ignore": ["a"]})
    assert preprocessor.examples(csv(PETS)).inputs["x"].tolist() == [[2.5], [-40], [6]]


def test_an_unseen_label_names_the_nearest(csv, trained):
    with pytest.raises(DataError, match=r"line 3, .*'eel'"):
        trained.examples(csv("a,b,pet\n1,2,dog\n1,2,eel\n"))
    with pytest.raises(DataError, match=r"line 2, .*'dog\.'\. Did you mean 'dog'"):
        trained.examples(csv("a,b,pet\n1,2,dog.\n"), part="test")


@pytest.mark.parametrize(("units", "loss"), [(2, "cross_entropy"), (1, "binary_cross_entropy")])
def test_whole_numbers_may_be_labels(csv, units, loss):
    preprocessor = preprocessor_for(units=units, loss=loss)
    data = preprocessor.examples(csv("a,b,y\n1,2,10\n3,4,2.0\n"), "y")
    assert (data.targets["out"].ravel().tolist(), list(preprocessor.encoding.classes["out"])) == (
        [1, 0],
        [2, 10],
    )
    assert preprocessor.examples(csv("a,b,y\n1,2,2\n")).targets["out"].ravel().tolist() == [0]


def test_a_numeric_target_is_taken_as_it_is(csv):
    preprocessor = preprocessor_for(units=1, loss="mse")
    assert preprocessor.examples(csv("a,b,y\n1,2,0.1\n"), "y").targets["out"].tolist() == [[0.1]]
    assert preprocessor.encoding.classes == {}


def test_a_feature_cannot_become_the_target(csv, trained):
    with pytest.raises(DataError, match="one of the model's features"):
        trained.examples(csv(PETS), "a")


def test_rows_may_leave_off_their_last_cells(csv):
    with pytest.warns(UserWarning, match="2 of its lines end early, first line 2"):
        read = table.Table(csv("a;b;note\n1;2\n3;4;x\n5;6\n"))
    assert [read.text(name).tolist() for name in "ab"] == [["1", "3", "5"], ["2", "4", "6"]]
    assert read.text("note").tolist() == ["", "x", ""]


def test_a_cell_may_be_megabytes_long(csv):
    long = "word, " * 400_000
    assert table.Table(csv(f'a,b\n1,"{long}."\n2,x\n')).text("b").tolist() == [f"{long}.", "x"]


def test_quotes_between_tabs_may_be_plain_characters(csv):
    read = table.Table(csv('text\tn\nso "so\t1\n"quite right\t2\nand "so" on\t3\n'))
    assert read.text("n").tolist() == ["1", "2", "3"]
    read = table.Table(csv('text\tn\n" it opens\t1\nit goes on\t2\nit ends "\t3\n"a\nb"\t4\n'))
    assert read.text("n").tolist() == ["1", "2", "3", "4"]


def test_a_label_spelt_like_its_column_is_no_header(csv):
    read = table.Table(csv(",a,fraud\n0,0.5,legit\n1,1.5,fraud\n"), ["fraud"])
    assert (read.names, read.rows) == (("c1", "a", "fraud"), 2)


def test_the_spec_states_the_encoding(csv):
    preprocessor = preprocessor_for(data={"encoding": "cp1250"})
    preprocessor.examples(csv(PETS.replace("dog", "Łódź"), "cp1250"), "pet")
    assert preprocessor.encoding.classes["out"] == ("cat", "Łódź")
    with pytest.raises(SpecError, match="no text encoding"):
        preprocessor_for(data={"encoding": "rot13"})


def test_a_cut_character_leaves_the_rest_utf8(csv):
    path = csv("a,name\n" + "1,東京の店\n" * 9)
    path.write_bytes(path.read_bytes() + "2,東".encode()[:-1] + b"\n")
    with pytest.warns(UserWarning, match="line 11"):
        assert table.Table(path).text("name")[0] == "東京の店"


def test_a_warning_about_a_file_is_given_once(csv, recwarn):
    path = csv("My pets\n" + PETS)
    table.Table(path), table.Table(path)
    assert len(recwarn) == 1


def test_ctrl_c_during_a_query_stays_an_interruption(csv):
    database = table.Database(csv(PETS))
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        database.query("SELECT sum(hash(range)) FROM range(5e9::BIGINT)")
    signal.signal(signal.SIGINT, before)


def test_a_wide_table_keeps_each_column_apart(csv):
    lines = [[f"g{n}" for n in range(70)], *([str(n + k) for n in range(70)] for k in range(40))]
    read = table.Table(csv("\n".join(map(",".join, lines))))
    assert [read.text(f"g{n}")[-1] for n in (0, 63, 64, 69)] == ["39", "102", "103", "108"]
