import numpy as np
import pytest
from PIL import Image

import graphnet as gn
from graphnet.data.images import read_images

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 4)).astype(np.float32)
LABELS = (X[:, 0] > 0).astype(int) + (X[:, 0] > 0.8)


def dense(name, units, **keys):
    return {"name": name, "op": "dense", "units": units} | keys


def net(*nodes, inputs=None, **keys):
    return gn.compile({"inputs": inputs or {"x": {"shape": [4]}}, "nodes": nodes} | keys)


def classifier(**keys):
    nodes = [dense("a", 8), {"name": "norm", "op": "batch_norm", "activation": "relu"}]
    nodes += [dense("b", 8, activation="tanh"), dense("out", 3, activation="softmax")]
    return net(*nodes, loss={"op": "cross_entropy"}, **keys)


def changed(before, model):
    return {n.split(".")[0] for n, x in model.weights.items() if not np.array_equal(x, before[n])}


def test_the_backbone_stays_and_a_head_of_the_same_size_is_new():
    old = classifier()
    old.set_masks({"a.weight": np.eye(4, 8), "out.weight": np.eye(8, 3)})
    new = old.with_head((X, LABELS))
    assert changed(old.weights, new) == {"out"}
    assert list(new.masks) == ["a.weight"]
    new.fit(X, LABELS)
    assert new.evaluate(X, LABELS)["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("y", "task", "loss", "units"),
    [
        (np.array(["x", "y", "z"])[LABELS], None, "cross_entropy", 3),
        (LABELS * 5, None, "cross_entropy", 3),
        (LABELS, "numbers", "mse", 1),
        (np.eye(3)[LABELS], None, "cross_entropy", 3),
        (X[:, :2] > 0, None, "binary_cross_entropy", 2),
        (X[:, :2] * 100, None, "mse", 2),
        (np.round(X[:, 0] * 1000), None, "mse", 1),
    ],
)
def test_the_head_suits_the_target(y, task, loss, units):
    new = classifier().with_head(X, y, task=task)
    assert (new.spec.losses[0].op, new.layers.shapes["out"]) == (loss, (units,))


def test_frozen_nodes_are_not_differentiated_but_can_be_pruned(tmp_path):
    new = classifier().with_head((X, LABELS), freeze=["*", "!b"], lr=0.01)
    before = new.weights
    new.fit(X, LABELS, epochs=2)
    assert changed(before, new) == {"b", "out"}
    assert set(new.gradients(X, LABELS)[1]) == {"b.weight", "b.bias", "out.weight", "out.bias"}
    new.save(tmp_path / "m")
    loaded, goal = gn.load(tmp_path / "m"), {"remove": 0.7, "rounds": 1}
    short, long = (loaded.apply("obd", X, LABELS, **goal, retrain_epochs=n) for n in (2, 5))
    assert changed(short.weights, long) == {"b", "out"}  # Only the Surgeon's refit changes "a".
    pruned = loaded.apply("obd", X, LABELS, **goal, criterion="obd")
    kept = pruned.masks["a.weight"]
    assert not kept.all()
    assert (pruned.weights["a.weight"] == before["a.weight"] * kept).all()
    thawed = new.copy(freeze=None)
    thawed.step(X, LABELS)
    assert "a" in changed(before, thawed)


@pytest.mark.parametrize(("freeze", "message"), [("c", "no node matches"), ("*", "nothing to")])
def test_a_freeze_that_makes_no_sense_is_refused(freeze, message):
    with pytest.raises(gn.SpecError, match=message):
        classifier(train={"freeze": [freeze]})


def encoder():
    row = {"shape": ["time"], "dtype": "int64"}
    words = {"name": "words", "op": "embedding", "vocabulary": 9, "units": 6, "inputs": ["ids"]}
    real = {"name": "real", "op": "cast", "to": "bool", "inputs": ["attention_mask"]}
    mixed = {"name": "mixed", "op": "attention", "heads": 2, "masked": "keep"}
    return net(
        words,
        real,
        mixed | {"inputs": ["words", "real"]},
        inputs={"ids": row, "attention_mask": row},
    )


def test_an_encoder_gets_a_mean_over_its_real_positions():
    ids = RNG.integers(1, 9, (20, 5))
    x = {"ids": ids, "attention_mask": np.ones_like(ids)}
    new = encoder().with_head(x, ids[:, 0] % 2)
    padded = {name: np.pad(each, [(0, 0), (0, 3)]) for name, each in x.items()}
    assert new.predict(x).shape == (20, 2)
    np.testing.assert_allclose(new.predict(padded), new.predict(x), atol=1e-8, rtol=1e-4)


def test_a_decoder_goes_on_classifying_by_one_position():
    score = dense("score", 2, inputs=["x"])
    last = {"name": "last", "op": "take", "inputs": ["score", "at"]}
    old = net(score, last, inputs={"x": {"shape": [5, 4]}, "at": {"shape": [], "dtype": "int64"}})
    x = {"x": RNG.normal(size=(90, 5, 4)), "at": RNG.integers(0, 5, 90)}
    new = old.with_head(x, LABELS)
    expected = x["x"][np.arange(90), x["at"]] @ new.weights["score.weight"]
    np.testing.assert_allclose(new.predict(x), expected, atol=1e-8, rtol=1e-4)


@pytest.mark.parametrize("lengths", [[4] * 12, [2, 3, 5] * 4])
def test_a_target_for_each_position_keeps_the_positions(lengths):
    ids = [RNG.integers(1, 9, length) for length in lengths]
    x = {"ids": ids, "attention_mask": [np.ones_like(row) for row in ids]}
    new = encoder().with_head(x, y := [row % 3 for row in ids])
    assert [row.shape for row in new.predict(x)] == [(length, 3) for length in lengths]
    assert np.isfinite(new.step(x, y))


@pytest.mark.parametrize("template", ["mlp", "tabular"])
def test_a_table_keeps_its_features_for_another_target(template):
    table = {"a": X[:, 0], "b": X[:, 1] * 50, "kind": np.array(["x", "y", "z"])[LABELS]}
    old = gn.compile(gn.template(template), data=table, target="kind")
    old.fit(table, epochs=1)
    other = {"b": table["b"][:60], "a": X[:60, 0], "kind": table["kind"][:60]}
    other["price"] = 1000 + other["b"]
    new = old.with_head(other, "price")
    assert new.encoding.features == old.encoding.features
    assert (new.classes, new.encoding.target) == (None, "price")
    new.fit(other, epochs=60)
    assert new.evaluate(other)["r2"] > 0.8
    with pytest.raises(gn.DataError, match="one of the model's features"):
        old.with_head(other, "a")


def test_a_text_model_keeps_its_tokenizer():
    table = {"message": ["win a prize now", "see you at home"] * 6, "kind": ["spam", "ham"] * 6}
    old = gn.compile(gn.template("text"), data=table, target="kind")
    other = {"line": ["win now", "at home", "a prize"] * 4, "topic": ["a", "b", "c"] * 4}
    new = old.with_head(other, "topic")
    assert new.encoding.tokenizer == old.encoding.tokenizer
    new.fit(other, epochs=30)
    assert list(new.predict_label(["at home", "win now"])) == ["b", "a"]


@pytest.fixture
def photos(tmp_path):
    for number in range(12):
        name, colour = [("red", (220, 9, 9)), ("green", (9, 220, 9))][number % 2]
        (folder := tmp_path / "photos" / name).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20 + number, 30 - number), colour).save(folder / f"{number}.jpg")
    return tmp_path / "photos"


def pretrained(shape):
    axes = [1, 2, 0] if shape[0] == 3 else [0, 1, 2]
    nodes = [{"name": "last", "op": "transpose", "axes": axes}]
    nodes += [{"name": "c", "op": "conv2d", "filters": 4, "kernel": 3, "activation": "relu"}]
    nodes += [{"name": "pool", "op": "global_avg_pool"}, dense("fc", 10)]
    return net(*nodes, inputs={"x": {"shape": shape}}, data={"crop": 0.875})


@pytest.mark.parametrize("shape", [[3, 16, 16], [16, 16, 3], [3, "height", "width"]])
def test_a_folder_fills_any_layout_at_a_new_size_with_imagenets_scaling(photos, shape):
    old = pretrained(shape)
    with pytest.warns(UserWarning, match="ImageNet"):
        new = old.with_head(photos, image_size=8, freeze="*")
    pixels = new.input_data(photos).inputs["x"]
    assert pixels.shape == ((12, 3, 8, 8) if shape[0] == 3 else (12, 8, 8, 3))
    assert pixels.flags.c_contiguous
    last = np.moveaxis(pixels, 1, -1) if shape[0] == 3 else pixels
    expected = (last / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(new.activations(photos, "last")["last"], expected, atol=1e-5)
    new.fit(epochs=20)
    assert new.classes == ["green", "red"]
    assert new.evaluate(photos)["accuracy"] == 1


def test_a_size_that_the_trunk_cannot_take_is_refused(photos):
    nodes = [{"name": "flat", "op": "flatten"}, dense("h", 4, activation="relu"), dense("fc", 2)]
    with pytest.raises(gn.SpecError, match=r"'h\.weight' is \[108, 4\]"):
        net(*nodes, inputs={"x": {"shape": [6, 6, 3]}}).with_head(photos, image_size=8)


@pytest.mark.parametrize(("height", "width"), [(32, 48), (40, 32), (28, 28), (28, 50)])
def test_a_crop_takes_the_middle_and_keeps_proportions(tmp_path, height, width):
    pixels = RNG.integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    [found] = read_images([tmp_path / "a.png"], (28, 28, 3), crop=0.875)
    top, left = (height - 28) // 2, (width - 28) // 2
    assert (found == pixels[top : top + 28, left : left + 28]).all()
