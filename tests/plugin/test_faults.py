"""A faulty plugin is refused or blamed by name."""

import numpy as np
import pytest

import graphnet as gn
from graphnet.plugin import load_plugins, registry
from tests.passes.nets import build, dense, node, rows

DATA = rows(8, 4), rows(8, 4, seed=1)


def define(base, name="mine", **members):
    return gn.register(name)(type("Mine", (base,), {"__module__": __name__, **members}))


def crash(*_):
    return 1 / 0


def unchanged(self, ctx, x):
    return x


@pytest.mark.parametrize(
    ("base", "members", "cause"),
    [
        (object, {}, "must subclass Op"),
        (gn.Op, {}, "must define forward"),
        (gn.ArrayOp, {}, "must define compute"),
        (gn.Optimizer, {}, "must define update"),
        (gn.Pass, {}, "must define edit_graph or"),
        (gn.Op, {"forward": unchanged, "__annotations__": {"mask": int}}, "the field 'mask'"),
        (gn.Op, {"forward": unchanged, "name": "relu"}, "graphnet.ops.activations.Relu already"),
    ],
)
def test_refused_at_registration(base, members, cause):
    with pytest.raises(gn.PluginError, match=f"Mine .*{cause}"):
        define(base, **members)


def test_a_class_may_be_defined_again_as_in_a_notebook():
    define(gn.Op, forward=crash)
    assert define(gn.Op, forward=unchanged) is gn.lookup(gn.Op, "mine")


def as_op():
    build([dense("h"), node("n", "mine")]).step(*DATA)


def as_loss():
    model = build([dense("y")], loss={"op": "mine"})
    model.curvature(*DATA)


def as_optimizer():
    build([dense("y")], train={"optimizer": {"name": "mine"}}).step(*DATA)


def as_initializer():
    build([dense("y", init="mine")])


def as_criterion():
    build([dense("y")]).apply("obd", *DATA, criterion="mine")


def as_pass():
    build([dense("h"), dense("y")], "mine", train={"epochs": 1}).fit(*DATA)


USES = {
    gn.Op: as_op,
    gn.ArrayOp: as_op,
    gn.Loss: as_loss,
    gn.Optimizer: as_optimizer,
    gn.Initializer: as_initializer,
    gn.Criterion: as_criterion,
    gn.Pass: as_pass,
}


@pytest.mark.parametrize(
    ("base", "method", "code", "cause"),
    [
        (gn.Op, "forward", lambda self, ctx, x: 1 / 0, "ZeroDivisionError"),
        (gn.Op, "forward", lambda self, ctx, x: x if x > 0 else -x, "gn.math.where"),
        (gn.Op, "forward", lambda self, ctx, x: np.asarray(x), "subclass gn.ArrayOp"),
        (gn.Op, "forward", lambda self, ctx, x: gn.math.where(x == 0, 1, x), "gn.math.equal"),
        (gn.Op, "forward", lambda self, ctx, x: None, "must return a Tensor"),
        (gn.ArrayOp, "compute", lambda self, xp, x: x, "define `gradient`"),
        (gn.ArrayOp, "compute", lambda self, xp, x: xp.fft.fft(x), "not real numbers"),
        (gn.ArrayOp, "compute", lambda self, xp, x: x[:2], "of shape"),
        (gn.Loss, "forward", crash, "ZeroDivisionError"),
        (gn.Loss, "forward", lambda self, p, t: (p - t).sum(), "keeps the rows"),
        (gn.Loss, "forward", lambda self, p, t: gn.math.norm(p - t, 1), "hessian_root"),
        (gn.Optimizer, "update", crash, "ZeroDivisionError"),
        (gn.Optimizer, "update", lambda self, ctx, w, g: g.sum(), "for an array of shape"),
        (gn.Initializer, "sample", crash, "ZeroDivisionError"),
        (gn.Initializer, "sample", lambda self, rng, shape: np.ones(3), "of shape"),
        (gn.Criterion, "saliency", crash, "ZeroDivisionError"),
        (gn.Criterion, "saliency", lambda self, w, *_: w * np.nan, "not NaN"),
        (gn.Criterion, "saliency", lambda self, w, *_: w[0], "in shape"),
        (gn.Pass, "edit_graph", crash, "ZeroDivisionError"),
        (gn.Pass, "edit_graph", lambda self, g: g.update("h", inputs=["y"]), "broke the graph"),
        (gn.Pass, "edit_gradients", lambda self, gradients, weights: {}, "gave None"),
        (gn.Pass, "prepare_model", crash, "ZeroDivisionError"),
        (gn.Pass, "edit_model", lambda self, model, data: None, "must return a Model"),
    ],
)
def test_blamed_when_used(base, method, code, cause):
    define(base, **{method: code})
    with pytest.raises(gn.PluginError, match=f"(?s)'mine'.*{cause}"):
        USES[base]()


def test_a_plugin_file_registers_or_is_named(tmp_path):
    path = tmp_path / "extra.py"
    path.write_text(
        "import graphnet as gn\n"
        "@gn.register('twice')\n"
        "class Twice(gn.Op):\n"
        "    def forward(self, ctx, x):\n"
        "        return 2 * x\n"
    )
    load_plugins(path)
    assert build([node("y", "twice")], shape=[1]).predict([[4]]) == 8
    path.write_text("import graphnet as gn; gn.Opp")
    with pytest.raises(gn.PluginError, match=r"extra\.py raised AttributeError"):
        load_plugins(path)


def test_a_built_in_never_stands_in_for_a_saved_plugin_of_its_name(tmp_path, monkeypatch):
    def doubled(self, ctx, x):
        return 2 * x

    gn.registered(gn.Op)
    with monkeypatch.context() as earlier:  # a release that had no `sin`
        earlier.setitem(registry._plugins, "op", dict(registry._plugins["op"]))
        del registry._plugins["op"]["sin"]
        define(gn.Op, "sin", forward=doubled)
        model = build([dense("h") | {"activation": "sin"}, node("y", "sin")])
        model.save(file := tmp_path / "m.safetensors")
        expected = model.predict(DATA[0])

    with pytest.raises(gn.PluginError, match="formerly='sin'"):
        gn.load(file)
    monkeypatch.setitem(registry._plugins, "op", dict(registry._plugins["op"]))
    gn.register("twice", formerly="sin")(
        type("Twice", (gn.Op,), {"forward": doubled, "__module__": __name__})
    )
    loaded = gn.load(file, jit=False)
    assert loaded.layers["y"].op == "twice"
    np.testing.assert_allclose(loaded.predict(DATA[0]), expected, 1e-6)
