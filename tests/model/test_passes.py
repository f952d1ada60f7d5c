import pytest

import graphnet as gn
from tests.model.support import bits, blobs, build, classifier, line, reloaded, slope

TRAIN = [1.0], [1000.0]


@gn.register("test_times")
class Times(gn.Pass):
    by: float = 10

    def edit_model(self, model, data):
        assert not model.spec.passes
        model = model.copy(epochs=99)
        model.set_weights({"out.weight": self.by * model.weights["out.weight"]})
        model.report = gn.Report(summary={"rows": data.require().rows})
        return model


@gn.register("test_start")
class Start(gn.Pass):
    def prepare_model(self, model, data):
        model.set_weights({"out.weight": [[100]]})
        return model


@gn.register("test_faulty")
class Faulty(gn.Pass):
    crashes: bool

    def edit_model(self, model, data):
        model.set_weights({"out.weight": [[-1]]})
        return 1 / 0 if self.crashes else None


def climber(*passes, **train):
    """Its weight climbs by 1 an epoch."""
    return build(line(lr=1, loss="mae", **{"epochs": 3, **train}) | {"passes": list(passes)})


def test_a_pass_runs_once_when_training_ends():
    model, unedited = climber({"pass": "test_times"}), []
    model.fit(*TRAIN, before_pass=lambda model: unedited.append(slope(model)))
    assert (slope(model), unedited, model.report.summary) == (30, [3], {"rows": 1})
    assert (model.spec.passes, model.spec.train.epochs) == ((), 3)
    model.fit(*TRAIN)
    assert slope(model) == 33


def test_a_shorter_fit_says_that_the_pass_is_pending(tmp_path):
    model = climber({"pass": "test_times"})
    with pytest.warns(UserWarning, match="'test_times' is pending until.*3 epochs") as caught:
        assert model.fit(*TRAIN, epochs=2).pending == ["test_times"]
    assert caught[0].filename == __file__
    model = reloaded(model, tmp_path)
    assert model.fit(*TRAIN, epochs=1).pending == []
    assert slope(model) == 30


def test_a_longer_fit_goes_on_after_the_pass():
    model = climber({"pass": "test_times"})
    assert len(model.fit(*TRAIN, epochs=5).loss) == 5
    assert slope(model) == 32


def test_a_pass_gets_the_best_weights_when_a_rule_fires():
    model = climber({"pass": "test_times"}, epochs=50, early_stopping={"patience": 2})
    assert model.fit(*TRAIN, validation=([1.0], [2.0])).stopped_by == "early_stopping"
    assert slope(model) == 20


def test_a_checkpoint_from_the_last_epoch_has_only_the_pass_left():
    copies = []
    climber({"pass": "test_times"}).fit(*TRAIN, callbacks=[lambda m, _: copies.append(m.copy())])
    assert copies[-1].fit(*TRAIN).loss == []
    assert slope(copies[-1]) == 30


def test_passes_run_in_their_order_before_and_after_training():
    model = climber({"pass": "test_times", "by": 2}, {"pass": "test_start"}, {"pass": "test_times"})
    model.fit(*TRAIN)
    assert (slope(model), model.spec.passes) == (2060, ())


def test_apply_returns_a_new_model_and_leaves_the_rest_pending():
    model = climber({"pass": "test_start"})
    model.step(*TRAIN)
    new = model.apply("test_times", *TRAIN, by=7)
    assert (slope(model), model.report) == (1, None)
    assert (slope(new), new.report.summary, new.spec) == (7, {"rows": 1}, model.spec)
    with pytest.raises(gn.DataError, match="needs training data"):
        model.apply("test_times")


def test_apply_a_graph_pass_keeps_the_weights():
    model = build(classifier())
    model.fit(*blobs(), epochs=1)
    new = model.apply("dropout", rate=0.5)
    assert (len(new.spec.nodes), len(model.spec.nodes), bits(new)) == (3, 2, bits(model))


def test_apply_a_gradient_pass_adds_it_once():
    model = build(line(lr=1)).apply("clip", max_norm=0.5).apply("clip", max_norm=0.5)
    model.step(*TRAIN)
    assert (slope(model), len(model.spec.passes)) == (pytest.approx(0.5), 1)
    with pytest.raises(gn.SpecError, match="nowhere"):
        model.apply("clip", max_norm=1, nodes=["nowhere"])


@pytest.mark.parametrize(
    ("crashes", "message"), [(True, "ZeroDivision"), (False, "return a Model")]
)
def test_a_faulty_pass_is_named_and_harms_nothing(crashes, message):
    model = climber({"pass": "test_faulty", "crashes": crashes})
    with pytest.raises(gn.PluginError, match=f"pass 'test_faulty'.*{message}"):
        model.fit(*TRAIN)
    assert (slope(model), len(model.spec.passes)) == (3, 1)


def test_a_model_trained_with_row_weights_is_pruned_only_with_them(tmp_path):
    model, (x, y) = build(classifier(epochs=1)), blobs()
    weights, options = (y > 0).astype(float), {"remove": 0.5, "retrain_epochs": 1}
    model.fit(x, y, row_weights=weights)
    model = reloaded(model, tmp_path)
    with pytest.raises(gn.DataError, match="trained with row weights"):
        model.apply("obd", x, y, **options)
    weighted = model.apply("obd", x, y, row_weights=weights, **options)
    assert bits(weighted) != bits(model.apply("obd", x, y, row_weights=y >= 0, **options))
    assert weighted.train_state.row_weighted
    assert model.apply("dropout", rate=0.1).train_state.row_weighted


@pytest.mark.parametrize(("metric", "sign"), [("auc", 1), ("loss", -1)])
def test_max_drop_watches_the_metric_that_is_named(metric, sign):
    model, held_out = build(classifier()), blobs(seed=1)
    model.fit(*blobs())
    options = {"max_drop": 0.02, "metric": metric, "retrain_epochs": 0}
    pruned = model.apply("obd", *blobs(), validation=held_out, **options)
    before, after = (each.evaluate(*held_out)[metric] for each in (model, pruned))
    assert pruned.report.summary["reached"] == pytest.approx(sign * (before - after), abs=1e-6)
    assert sign * (before - after) <= 0.02 and pruned.costs.parameters < model.costs.parameters
