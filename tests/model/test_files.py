import json
import os

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import graphnet as gn
from graphnet.model import is_model_file
from graphnet.model.saving import files, provenance
from graphnet.plugin import registry
from tests.model.support import NORM, bits, blobs, build, classifier, line, slope


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def model(path):
    model = build(classifier([NORM]))
    x, y = blobs()
    model.fit(x, np.array(["a", "b", "c"])[y], epochs=1)
    model.report = gn.Report(title="Done", summary={"kept": np.int64(3)}, rows=[{"loss": np.inf}])
    model.save(path)
    return model


def rewrite(path, edit):
    """Changes a file as only a program that knows the checksum could."""
    contents = files.read(path)
    edit(contents)
    files.write(path, contents)


def test_a_model_comes_back_whole(model, path):
    loaded = gn.load(path, jit=False)
    assert bits(loaded) == bits(model)
    assert (loaded.spec, loaded.report, loaded.classes) == (
        model.spec,
        model.report,
        ["a", "b", "c"],
    )
    assert str(loaded.report) == "Done\nloss\ninf\nkept: 3"


def test_other_tools_can_read_the_file(model, path):
    np.testing.assert_array_equal(load_file(path)["h.weight"], model.weights["h.weight"])
    with safe_open(path, "np") as file:
        assert json.loads(file.metadata()["spec"])["name"] == "small"


def test_load_takes_another_backend(model, path):
    loaded, x = gn.load(path, dtype="float32", threads=1), blobs()[0]
    assert loaded.predict(x).dtype == np.float32 and loaded.backend.threads == 1
    np.testing.assert_allclose(loaded.predict(x), model.predict(x), atol=1e-5)
    loaded.step(x[:2], ["a", "b"])


def test_without_the_optimizer_training_starts_with_fresh_state(path):
    model = build(line(optimizer={"name": "adam", "lr": 0.1}))
    model.fit([1.0], [5.0], epochs=3)
    model.save(path, optimizer=False)
    assert list(load_file(path)) == ["out.weight"]
    loaded = gn.load(path, jit=False)
    loaded.step([1.0], [-5.0])
    assert slope(loaded) == pytest.approx(slope(model) - 0.1)


def test_a_save_that_dies_leaves_the_old_file(model, path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = bits(model)
    model.set_weights({"h.bias": np.ones(6)})
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(gn.ModelFileError, match=r"cannot write.*No space left"):
        model.save(path)
    assert bits(gn.load(path)) == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.posix
def test_saving_again_keeps_permissions_and_links(model, path):
    path.chmod(0o600)
    (link := path.with_name("link")).symlink_to(path)
    model.save(link, optimizer=False)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert set(load_file(path)) == set(model.weights)


def test_paths_that_cannot_be_used(model, path):
    for target in (path.parent / "missing" / "m.safetensors", path.parent, path / "below"):
        with pytest.raises(gn.ModelFileError, match="cannot write"):
            model.save(target)
        with pytest.raises(gn.ModelFileError, match="cannot read"):
            gn.load(target)


def test_every_cut_or_altered_file_is_refused(model, path):
    good = path.read_bytes()
    for position in range(0, len(good), 23):
        flipped = bytes([good[position] ^ 1])
        for bad in (good[:position], good[:position] + flipped + good[position + 1 :]):
            path.write_bytes(bad)
            with pytest.raises(gn.ModelFileError, match=path.name):
                gn.load(path)


def test_foreign_files_are_refused(path, tmp_path):
    save_file({"w": np.ones(2)}, path)
    with pytest.raises(gn.ModelFileError, match="not a graphnet model"):
        gn.load(path)
    (spec := tmp_path / "spec.json").write_text(json.dumps(line()))
    with pytest.raises(gn.ModelFileError, match="is no model file"):
        gn.load(spec)
    assert is_model_file(path.rename(tmp_path / "model")) and not is_model_file(spec)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda c: c.metadata.update(graphnet_format="3"), "format '3'.*Upgrade"),
        (lambda c: c.metadata.update(spec='"other.json"'), "a spec is an object"),
        (lambda c: c.metadata.update(state="{}"), "metadata"),
        (lambda c: c.arrays.pop("h.bias"), "lacks an array 'h.bias'"),
        (lambda c: c.arrays.update({"mask/h.bias": np.ones(2)}), "shape"),
        (lambda c: c.arrays.update({"shelf/h.bias": np.ones(2)}), "shape"),
    ],
)
def test_a_valid_checksum_is_not_enough(model, path, edit, message):
    rewrite(path, edit)
    with pytest.raises(gn.ModelFileError, match=message):
        gn.load(path)


def test_a_file_names_no_other_path(path):
    spec = line() | {"data": {"path": "private/data.csv", "target": "y"}}
    build(spec).save(path)
    assert b"private" not in path.read_bytes()
    rewrite(path, lambda contents: contents.metadata.update(spec=json.dumps(spec)))
    loaded = gn.load(path)
    assert (loaded.spec.data_path, loaded.spec.data.target) == (None, "y")


@pytest.mark.parametrize(
    ("package", "message"), [("acme-ops", "package 'acme-ops'"), (None, "test_files' defined")]
)
def test_a_missing_plugin_is_named_with_its_package(package, message, path, monkeypatch):
    @gn.register("test_twice")
    class Twice(gn.Op):
        def forward(self, ctx, x):
            return 2 * x

    monkeypatch.setattr(provenance, "_package", lambda module: package)
    spec = line()
    spec["nodes"][0]["activation"] = "test_twice"
    build(spec).save(path)
    del registry._plugins["op"]["test_twice"]
    with pytest.raises(gn.PluginError, match=f"op 'test_twice'.*{message}"):
        gn.load(path)


def test_a_module_is_traced_to_its_package():
    assert provenance._package("_pytest") == "pytest"


def test_a_file_of_another_kind_is_sent_to_its_own_function(model, path):
    model.save(path)
    (spec := path.with_suffix(".json")).write_text(model.spec.to_json())
    for slip, argument, advice in [
        (gn.compile, path, "gn.load"),
        (gn.load, spec, "gn.compile"),
        (gn.Model, spec, "gn.compile"),
        (model.save, path.with_suffix(".onnx"), "to_onnx"),
    ]:
        with pytest.raises(gn.GraphnetError, match=advice):
            slip(argument)
