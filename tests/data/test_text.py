import warnings

import numpy as np
import pandas as pd
import pytest

import graphnet as gn

tokenizers = pytest.importorskip("tokenizers")

WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "good", "bad", "film", "a", "very", "na"]
TEXTS = ["a good film", "bad", "a very very bad film", "good good"]
LABELS = ["up", "down", "down", "up"]


def word_tokenizer(marks=True):
    model = tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "[UNK]")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    if marks:
        tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer


def bag(vocabulary="auto", max_length=None, length="time"):
    placed = [{"name": "placed", "op": "position_embedding", "max_length": max_length}]
    return {
        "inputs": {"x": {"shape": [length]}},
        "nodes": [
            {"name": "words", "op": "embedding", "vocabulary": vocabulary, "units": 4},
            *(placed if max_length else []),
            {"name": "mean", "op": "global_avg_pool"},
            {"name": "out", "op": "dense", "units": 2},
        ],
        "loss": {"op": "cross_entropy"},
        "train": {"optimizer": {"name": "adam", "lr": 0.1}, "epochs": 30},
    }


def like_bert(length="time"):
    names = ["input_ids", "attention_mask", "token_type_ids"]
    table = {"op": "embedding", "vocabulary": 10, "units": 4}
    return {
        "inputs": {name: {"shape": [length], "dtype": "int64"} for name in names},
        "nodes": [
            *({"name": f"{name}_vectors", "inputs": [name], **table} for name in names),
            {"name": "sum", "op": "add", "inputs": [f"{name}_vectors" for name in names]},
            {"name": "mean", "op": "global_avg_pool"},
        ],
    }


def compiled(spec, **options):
    return gn.compile(spec, jit=False, **options)


def rows(model, x):
    return {name: [row.tolist() for row in x] for name, x in model.input_data(x).inputs.items()}


def test_strings_are_unpadded_rows_whatever_the_tokenizer_pads_to():
    tokenizer = word_tokenizer()
    tokenizer.enable_padding(length=9, pad_id=1)
    model = compiled(bag(), tokenizer=tokenizer)
    assert rows(model, ["a good film", "Bad"]) == {"x": [[2, 7, 4, 6, 3], [2, 5, 3]]}
    assert tokenizer.padding["length"] == 9


@pytest.mark.parametrize(
    "form", [list, tuple, np.array, pd.Series, lambda x: {"t": x}, lambda x: pd.DataFrame({"t": x})]
)
def test_each_form_of_text_gives_the_answers_of_its_ids(form):
    tokenizer = word_tokenizer()
    model = compiled(bag(), tokenizer=tokenizer)
    ids = [tokenizer.encode(text).ids for text in TEXTS]
    np.testing.assert_array_equal(model.predict(form(TEXTS)), model.predict(ids))


def test_a_pair_fills_ids_mask_and_types():
    model = compiled(like_bert(), tokenizer=word_tokenizer())
    wanted = {
        "input_ids": [[2, 7, 4, 6, 3, 8, 8, 5, 3]],
        "attention_mask": [[1] * 9],
        "token_type_ids": [[0] * 5 + [1] * 4],
    }
    assert rows(model, [("a good film", "very very bad")]) == wanted
    with pytest.warns(UserWarning, match="read as a pair"):
        assert rows(model, {"id": 7, "a": "a good film", "b": "very very bad"}) == wanted


def test_only_a_fixed_length_is_padded():
    found = rows(compiled(like_bert(5), tokenizer=word_tokenizer()), ["bad"])
    assert found["input_ids"] == [[2, 5, 3, 1, 1]]
    assert found["attention_mask"] == [[1, 1, 1, 0, 0]]


def test_text_is_cut_to_the_models_length_and_counted():
    tokenizer = word_tokenizer()
    tokenizer.enable_truncation(3)
    model = compiled(bag(max_length=4), tokenizer=tokenizer)
    with pytest.warns(UserWarning, match="2 of 4 texts .* cut to 4 tokens. The first is at row 0"):
        assert rows(model, TEXTS)["x"] == [[2, 7, 4, 3], [2, 5, 3], [2, 7, 8, 3], [2, 4, 4, 3]]


def test_text_is_cut_to_an_embedding_of_counted_positions():
    spec = bag()
    spec["nodes"][1:1] = [
        {"name": "numbers", "op": "range", "inputs": [], "start": 2, "stop": "time + 2"},
        {"name": "places", "op": "embedding", "vocabulary": 6, "units": 4},
        {"name": "placed", "op": "add", "inputs": ["words", "places"]},
    ]
    model = compiled(spec, tokenizer=word_tokenizer())
    with pytest.warns(UserWarning, match="cut to 4 tokens"):
        assert model.predict(TEXTS).shape == (4, 2)


def test_a_table_trains_and_the_file_holds_the_tokenizer(tmp_path):
    word_tokenizer().save(str(tmp_path / "tokenizer.json"))
    table = tmp_path / "reviews.tsv"
    frame = pd.DataFrame({"id": range(4), "review": TEXTS, "label": LABELS})
    frame.to_csv(table, sep="\t", index=False)
    model = compiled(bag(), data=table, target="label", tokenizer=tmp_path)
    model.fit()
    model.save(tmp_path / "model.safetensors")
    (tmp_path / "tokenizer.json").unlink()
    loaded = gn.load(tmp_path / "model.safetensors", jit=False)
    assert loaded.evaluate(table)["accuracy"] == 1
    assert loaded.predict_label(TEXTS).tolist() == LABELS
    assert loaded.predict_label({"other": "a very good film", "Review": "bad"}).tolist() == ["down"]
    assert loaded.tokenizer.decode([4, 6]) == "good film"


def test_a_missing_cell_is_empty_text_and_na_is_a_word():
    model = compiled(bag(), tokenizer=word_tokenizer())
    assert rows(model, pd.DataFrame({"t": ["NA", None]})) == {"x": [[2, 9, 3], [2, 3]]}


def test_a_row_without_a_target_is_left_out_with_its_text():
    frame = pd.DataFrame({"t": TEXTS, "y": ["up", None, "down", "up"]})
    with pytest.warns(UserWarning, match="no target"):
        data = compiled(bag(), tokenizer=word_tokenizer()).dataset(frame, "y")
    assert data.inputs["x"].lengths.tolist() == data.sizes["time"].tolist() == [5, 7, 4]


@pytest.mark.parametrize("vocabulary", ["auto", 300])
def test_a_learned_vocabulary_spells_any_text(vocabulary):
    model = compiled(bag(vocabulary), data=(TEXTS * 5, LABELS * 5))
    model.fit(TEXTS * 5, LABELS * 5)
    assert model.predict_label(TEXTS).tolist() == LABELS
    good, strange, empty = rows(model, ["GOOD", "größe 中文 42", ""])["x"]
    assert (len(good), len(empty)) == (2, 1)
    assert model.tokenizer.decode(strange).strip() == "größe 中文 42"


def test_a_vocabulary_is_learned_at_the_first_fit_and_alike_each_time():
    models = [compiled(bag(300)) for _ in range(2)]
    for model in models:
        model.fit(TEXTS * 5, LABELS * 5, epochs=1)
    assert models[0].encoding.tokenizer.is_learned
    assert models[0].encoding == models[1].encoding


@pytest.mark.parametrize("share_at_compile", [0.25, None])
def test_held_out_rows_teach_the_vocabulary_nothing(share_at_compile):
    frame = pd.DataFrame({"t": ["a good film"] * 30 + ["zebra zebra zebra"] * 10})
    frame["day"], frame["y"] = range(40), LABELS * 10
    spec = bag() | {"data": {"time": "day"}}
    model = compiled(spec, data=frame, target="y", validation=share_at_compile)
    model.fit(frame, validation=0.25, epochs=1)
    assert [len(row) for row in rows(model, ["good", "zebra"])["x"]] == [2, 7]


def test_an_auto_vocabulary_holds_rows_of_ids():
    model = compiled(bag(), data=([[1, 2], [40]], [0, 1]))
    assert model.weights["words.weight"].shape == (41, 4)
    assert model.tokenizer is None


def test_a_stream_may_hold_batches_of_text_and_single_texts():
    model = compiled(bag(), tokenizer=word_tokenizer())
    model.fit([(TEXTS[:2], [0, 1]), ("a film", 1)], epochs=1)
    assert model.train_state.step == 2


def test_data_text_names_the_column():
    frame = {"a": ["a good film"], "b": ["a bad film"], "c": ["very good film"]}
    with pytest.raises(gn.DataError, match=r"which column .* --text or data\.text"):
        compiled(bag(), tokenizer=word_tokenizer()).predict(frame)
    model = compiled(bag() | {"data": {"text": "b"}}, tokenizer=word_tokenizer())
    with warnings.catch_warnings(action="error"):
        assert rows(model, frame) == {"x": [[2, 7, 5, 6, 3]]}


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (["good", " "], "row 1: the text is empty"),
        (["good", None], "row 1 is not a string"),
        ([("a", "b"), "c"], "row 1 is not a pair"),
        ("a good film", "put it in a list"),
        ({"n": [1, 2], "t": ["x", "y"], "u": ["v", "w"]}, "which column"),
    ],
)
def test_bad_text_is_refused(x, message):
    with pytest.raises(gn.DataError, match=message):
        compiled(bag(), tokenizer=word_tokenizer(marks=False)).predict(x)


def test_a_tokenizer_that_does_not_suit_is_refused(tmp_path):
    (tmp_path / "vocab.txt").write_text("good\nbad\n")
    flat = {"inputs": {"x": {"shape": [3, 3]}}, "nodes": [{"name": "y", "op": "relu"}]}
    for spec, tokenizer, message in [
        (bag(5), word_tokenizer(), "has 10 tokens"),
        (flat, word_tokenizer(), "one input of indices"),
        (bag(), tmp_path / "vocab.txt", "is not a tokenizer.json"),
        (bag(), tmp_path, "cannot read"),
        (bag(), 3, "not a int"),
    ]:
        with pytest.raises(gn.DataError, match=message):
            compiled(spec, tokenizer=tokenizer)


def test_a_tokenizer_that_would_end_the_process_is_refused():
    sparse = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 2**31}, "a"))
    with pytest.raises(gn.DataError, match="the limit is 4,194,304 tokens"):
        compiled(bag(), tokenizer=sparse)
    marked = word_tokenizer()
    marked.post_processor = tokenizers.processors.TemplateProcessing(
        "[CLS] $A", special_tokens=[("[CLS]", 2)]
    )
    panicking = tokenizers.Tokenizer.from_str(marked.to_str().replace('"id":"[CLS]"', '"id":"x"'))
    with pytest.raises(gn.DataError, match="cannot take this text"):
        compiled(bag(10), tokenizer=panicking).predict(TEXTS)


def test_a_saved_model_takes_a_tokenizer_once(tmp_path):
    compiled(bag(10)).save(path := tmp_path / "model.safetensors")
    with pytest.raises(gn.DataError, match="needs a tokenizer"):
        gn.load(path).predict(TEXTS)
    gn.load(path, tokenizer=word_tokenizer()).save(path)
    assert gn.load(path, jit=False, tokenizer=word_tokenizer()).predict(TEXTS).shape == (4, 2)
    with pytest.raises(gn.DataError, match="another tokenizer"):
        gn.load(path, tokenizer=word_tokenizer(marks=False))


def test_a_tokenizer_of_transformers_pads_and_cuts_as_it_does_there():
    transformers = pytest.importorskip("transformers")
    sides = {"padding_side": "left", "truncation_side": "left"}
    wrapper = transformers.PreTrainedTokenizerFast(
        tokenizer_object=word_tokenizer(), pad_token="na", **sides
    )
    expected = wrapper(TEXTS, padding="max_length", truncation=True, max_length=5)

    with pytest.warns(UserWarning, match="cut to 5"):
        found = rows(compiled(like_bert(5), tokenizer=wrapper), TEXTS)
    assert all(found[name] == expected[name] for name in ("input_ids", "attention_mask"))
    # The length of the wrapper's last call is no limit of the model.
    assert len(rows(compiled(bag(), tokenizer=wrapper), TEXTS)["x"][2]) == 7


def test_a_large_file_gives_the_tokens_of_a_small_one(tmp_path, monkeypatch):
    model = compiled(bag(), data=(TEXTS, LABELS))
    spaces = tokenizers.Tokenizer.from_str(model.tokenizer.to_str())
    spaces.normalizer = tokenizers.normalizers.Sequence([])
    model = compiled(bag(), tokenizer=spaces)
    (file := tmp_path / "t.csv").write_bytes(
        b'id,t\r\n1, a good film \r\n2,"a very\r\nbad film"\r\n'
    )

    small = rows(model, file)
    monkeypatch.setattr("graphnet.data.tables.table.SMALL_FILE", 0)
    assert rows(model, file) == small


@pytest.mark.parametrize("spec", [bag(), like_bert(8)])
def test_importance_finds_the_words_that_decide(spec):
    if "loss" not in spec:
        head = [{"name": "out", "op": "dense", "units": 2}]
        spec = bag() | {"inputs": spec["inputs"], "nodes": spec["nodes"] + head}
    texts = [f"{start} {word} film" for start in ("a", "a very", "na") for word in ("good", "bad")]
    model = compiled(spec, tokenizer=word_tokenizer())
    model.fit(texts, labels := ["up", "down"] * 3)

    rises = model.importance(texts, labels, repeats=20)
    assert rises.keys() == {"a", "very", "na", "good", "bad", "film"}
    assert set(sorted(rises, key=rises.get)[-2:]) == {"good", "bad"}
