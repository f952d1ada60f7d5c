import numpy as np
import pytest

from graphnet.errors import DataError
from tests.data.helpers import preprocessor_for, preprocessor_of

X = np.zeros((3, 2))
PAIR = {
    "inputs": {"a": {"shape": [2]}, "words": {"shape": [2]}},
    "nodes": [
        {"name": "embedded", "op": "embedding", "inputs": ["words"], "vocabulary": 5, "units": 3},
        {"name": "flat", "op": "flatten"},
        {"name": "both", "op": "concat", "inputs": ["a", "flat"]},
    ],
}


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", ">f4", "f8"])
def test_any_dtype_and_stride_is_taken_without_a_copy(dtype):
    x = np.asfortranarray(np.arange(24).reshape(6, 4).astype(dtype))[::-2, ::2]
    assert preprocessor_for().inputs(x).inputs["x"] is x


@pytest.mark.parametrize("x", [[[1, 2.5]], np.array([[1, 2.5]], object), {"x": [(1, 2.5)]}])
def test_lists_objects_and_dicts_are_taken(x):
    assert preprocessor_for().inputs(x).inputs["x"].tolist() == [[1, 2.5]]


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ((4, 5), (20,)),
        ((4, 5), (4, 5, 1)),
        ((1, 4, 5), (4, 5, 1)),
        ((20,), (4, 5, 1)),
        ((), (1,)),
    ],
)
def test_rows_are_reshaped_when_the_layout_is_clear(given, wanted):
    x = np.random.default_rng(0).random((2, *given))
    np.testing.assert_array_equal(
        preprocessor_for(wanted).inputs(x).inputs["x"], x.reshape(2, *wanted)
    )


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((2, 3, 4, 5), "Channels come last"),
        ((2, 5, 4, 3), "Reshape or transpose"),
        ((2, 60), "Reshape or transpose"),
        ((4, 5, 3), r"array\[None\]"),
        ((2, 7), r"has shape \[2, 7\], but the model needs \[rows, 4, 5, 3\]"),
    ],
)
def test_a_layout_that_would_be_misread_is_refused(shape, message):
    with pytest.raises(DataError, match=message):
        preprocessor_for((4, 5, 3)).inputs(np.zeros(shape))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([["1", "2"]], "not text"),
        ([[1j, 2]], "not complex128"),
        ([[1, 2], [3]], "cannot be made into an array"),
        (np.ma.masked_equal([[1, 2]], 2), "masked entries"),
        (3.0, "a row for each example"),
        (None, "x must be an array"),
        ({"z": X}, r"the inputs are \['x'\]"),
    ],
)
def test_what_is_not_real_numbers_is_refused(x, message):
    with pytest.raises(DataError, match=message):
        preprocessor_for().inputs(x)


def test_several_inputs_need_a_dict_of_equal_lengths():
    with pytest.raises(DataError, match="a dict with an array for each input 'a', 'words'"):
        preprocessor_of(PAIR).inputs(X)
    with pytest.raises(DataError, match="input 'a' has 3, input 'words' has 2"):
        preprocessor_of(PAIR).inputs({"a": X, "words": X[:2]})


@pytest.mark.parametrize("index", [5, -1, 0.5, np.nan])
def test_embedding_indices_are_checked(index):
    with pytest.raises(DataError, match=f"row 1, column 0: {index} is not an index from 0 to 4"):
        preprocessor_of(PAIR).inputs({"a": X[:2], "words": [[0, 4], [index, 0]]})


@pytest.mark.parametrize("label", [3, -1, 0.5, np.nan, np.inf])
def test_labels_are_checked(label):
    with pytest.raises(DataError, match=f"row 1: {label} is not a class .* 0 to 2"):
        preprocessor_for(units=3).examples(X, [0, label, 2])


def test_byte_labels_suit_more_classes_than_a_byte_counts():
    data = preprocessor_for(units=300).examples(X, np.array([[0], [255], [7]], np.uint8))
    assert data.targets["out"].tolist() == [0, 255, 7]
    assert data.labels == {"out"}


def test_probabilities_are_checked():
    assert preprocessor_for().examples(X, [[1, 0], [0.5, 0.5], [0, 1]]).labels == set()
    with pytest.raises(DataError, match=r"row 1: 1\.1 is the sum"):
        preprocessor_for().examples(X, [[1, 0], [0.5, 0.6], [0, 1]])
    with pytest.raises(DataError, match="row 2, column 0: -1 is not a probability"):
        preprocessor_for().examples(X, [[1, 0], [0, 1], [-1, 2]])


def test_a_flat_target_matches_one_output_and_never_broadcasts():
    assert preprocessor_for(units=1, loss="mse").examples(X, [1, 2, 3]).targets["out"].shape == (
        3,
        1,
    )
    for y in ([1, 2, 3], [[1], [2], [3]], [[1, 2, 3]]):
        with pytest.raises(DataError, match=r"shape|rows differ"):
            preprocessor_for(units=3, loss="mse").examples(X, y)


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("binary_cross_entropy", [0, 0.5, 2], "row 2: 2 is not a binary target"),
        ("binary_cross_entropy", [1, -1, 1], "row 1: -1 is not a binary target"),
        ("hinge", [0, 0.5, 1], r"row 1: 0\.5 is not a target of a margin loss"),
        ("hinge", [-1, 0, 1], "row 1: the model does not know the label 0"),
    ],
)
def test_binary_targets_are_checked(loss, y, message):
    with pytest.raises(DataError, match=message):
        preprocessor_for(units=1, loss=loss).examples(X, y)


def test_signs_are_remembered_as_labels():
    preprocessor = preprocessor_for(units=1, loss="hinge")
    assert preprocessor.examples(X, [1, -1, 1]).targets["out"].tolist() == [[1], [0], [1]]
    assert list(preprocessor.encoding.classes["out"]) == [-1, 1]


@pytest.mark.parametrize("dtype", [str, object, bytes, np.dtypes.StringDType()])
def test_text_labels_are_numbered_once(dtype):
    preprocessor = preprocessor_for()
    first = preprocessor.examples(X, np.array(["yes", "no", "yes"], dtype))
    assert first.targets["out"].tolist() == [1, 0, 1]
    assert preprocessor.examples(X, ["yes"] * 3).targets["out"].tolist() == [1, 1, 1]
    assert list(preprocessor.encoding.classes["out"]) == ["no", "yes"]


def test_a_missing_text_label_is_no_class():
    with pytest.raises(DataError, match="row 1: None stands among labels"):
        preprocessor_for().examples(X, ["yes", None, "yes"])


def test_refused_data_leaves_no_encoding():
    preprocessor = preprocessor_for()
    with pytest.raises(DataError, match="rows differ"):
        preprocessor.examples(X, ["a", "b"])
    assert preprocessor.encoding is None


def test_row_weights_are_checked():
    feeds = preprocessor_for().examples(X, [0, 1, 0], [1, 2, 0]).feeds()
    assert list(feeds) == ["input/x", "target/out", "row_weights"]
    with pytest.raises(DataError, match="row_weights, row 1: -2"):
        preprocessor_for().examples(X, [0, 1, 0], [1, -2, 0])


def test_no_rows_can_be_predicted_for_but_not_learnt_from():
    assert preprocessor_for().inputs(X[:0]).rows == 0
    with pytest.raises(DataError, match="no rows"):
        preprocessor_for().examples(X[:0], [])


@pytest.mark.parametrize("rows", [3, 100])
@pytest.mark.parametrize(
    ("units", "loss", "bad"),
    [(3, "cross_entropy", 3), (3, "cross_entropy", -1), (1, "hinge", 2), (1, "logistic", -2)],
)
def test_later_batches_are_checked_as_the_first(rows, units, loss, bad):
    preprocessor, x, y = (
        preprocessor_for(units=units, loss=loss),
        np.ones((rows, 2, 1)),
        np.arange(rows) % 2,
    )
    first, second = preprocessor.examples(x, y), preprocessor.examples(x, y)
    assert first.labels == second.labels
    for name, array in first.feeds().items():
        np.testing.assert_array_equal(second.feeds()[name], array, strict=True)
    with pytest.raises(DataError, match="rows differ"):
        preprocessor.examples(x, y[1:])
    y[2] = bad
    with pytest.raises(DataError, match=f"row 2: {bad} is not"):
        preprocessor.examples(x, y)


def test_a_dataset_takes_no_second_targets():
    data = preprocessor_for().examples(X, [0, 1, 0])
    assert preprocessor_for().examples(data) is data
    with pytest.raises(DataError, match="Pass it alone"):
        preprocessor_for().examples(data, row_weights=[1, 1, 1])
