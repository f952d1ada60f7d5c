"""Users' losses, optimizers, initializers, criteria and passes."""

import numpy as np
import pytest

import graphnet as gn
from tests.ops.nets import around, assert_close
from tests.passes.nets import TWO_LAYERS, build, dense, names, rows

DATA = rows(8, 4), rows(8, 4, seed=1)


def test_an_elementwise_loss_gets_its_curvature_derived():
    @gn.register("poisson")
    class Poisson(gn.Loss):
        def forward(self, prediction, target):
            return gn.math.exp(prediction) - target * prediction

    model, (x, y) = around("identity", [[4]], loss={"op": "poisson"}), DATA
    assert_close(model.evaluate(x, y)["loss"], (np.exp(x) - y * x).mean())
    assert_close(model.curvature(x, y)["p0.value"], np.exp(x).mean(0) / 4)


def test_an_optimizer_with_state_gets_decay_for_free():
    @gn.register("signum")
    class Signum(gn.Optimizer):
        def update(self, ctx, weight, gradient):
            total = ctx.state("total", weight.shape)
            return weight - ctx.lr / ctx.step * gn.math.sign(ctx.update(total, total + gradient))

    optimizer = {"name": "signum", "lr": 0.5, "weight_decay": 1}
    nodes = [dense("y", units=1, bias=False, init=8)]
    model = build(nodes, shape=[1], loss={"op": "mae"}, train={"optimizer": optimizer})
    for gradient, expected in (3, 8 / 2 - 0.5), (-1, 3.5 / 2 - 0.25):
        model.step([[gradient]], [-100])
        assert model.weights["y.weight"].item() == expected


def test_an_initializer():
    @gn.register("diagonal")
    class Diagonal(gn.Initializer):
        value: float

        def sample(self, rng, shape):
            return self.value * np.eye(*shape)

    model = build([dense("y", init={"name": "diagonal", "value": 3})])
    assert_close(model.predict(DATA[0]), 3 * DATA[0])


def test_a_criterion():
    @gn.register("last_first")
    class LastFirst(gn.Criterion):
        def saliency(self, weight, curvature, rng):
            return -np.arange(weight.size).reshape(weight.shape)

    options = {"remove": 0.75, "retrain_epochs": 0, "criterion": "last_first"}
    pruned = build([dense("y")]).apply("obd", *DATA, **options)
    assert pruned.masks["y.weight"].sum(1).tolist() == [4, 0, 0, 0]


def test_a_pass_on_the_graph():
    @gn.register("squash")
    class Squash(gn.Pass):
        def edit_graph(self, graph):
            for node in graph.select(self.nodes):
                graph.insert_after(node.name, graph.free_name(f"{node.name}_tanh"), "tanh")

    plain, model = build(TWO_LAYERS), build(TWO_LAYERS, {"pass": "squash", "nodes": ["y"]})
    assert names(model) == [*names(plain), "y_tanh"]
    for each in model, plain.apply("squash", nodes=["y"]):
        assert_close(each.predict(DATA[0]), np.tanh(plain.predict(DATA[0])))


def test_a_pass_on_the_gradients():
    @gn.register("toward_zero")
    class TowardZero(gn.Pass):
        def edit_gradients(self, gradients, weights):
            return weights

    train = {"optimizer": {"name": "sgd", "lr": 0.25}}
    model = build([dense("y", init=4)], "toward_zero", train=train)
    model.step(*DATA)
    assert_close(model.weights["y.weight"], 3)


@pytest.mark.parametrize(("stage", "first_loss"), [("prepare_model", 0), ("edit_model", 25)])
def test_a_pass_on_a_model_before_or_after_training(stage, first_loss):
    def set_bias(self, model, data):
        model.set_weights({"y.bias": data.require().targets["y"].mean(0)})
        model.report = gn.Report(summary={"rows": data.train.rows})
        return model

    gn.register("mean_bias")(type("MeanBias", (gn.Pass,), {stage: set_bias}))
    model = build([dense("y")], "mean_bias", train={"epochs": 1})
    assert model.fit(np.zeros((6, 4)), np.full((6, 4), 5)).loss == [first_loss]
    assert model.weights["y.bias"].tolist() == [5] * 4
    assert (model.report.summary, model.spec.passes) == ({"rows": 6}, ())
