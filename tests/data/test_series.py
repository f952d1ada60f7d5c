import numpy as np
import pandas as pd
import pytest

import graphnet as gn

WINDOW, HORIZON = 6, 3


def spec(**data):
    template = gn.template("forecast")
    keys = {"window": WINDOW, "horizon": HORIZON} | data
    return template.replace(data=template.data.replace(**keys))


def series(rows=60, freq="D", start="2024-01-01"):
    rng = np.random.default_rng(0)
    days = pd.date_range(start, periods=rows, freq=freq)
    return pd.DataFrame({"day": days, "a": np.arange(rows) + 0.5, "b": rng.normal(50, 9, rows)})


def compiled(frame, target=None, validation=None, **data):
    model = gn.compile(spec(**data), data=frame, target=target, validation=validation, jit=False)
    rng = np.random.default_rng(0)  # The template's last layers start at zero.
    return model, {name: rng.normal(0, 0.1, x.shape) for name, x in model.weights.items()}


def random_model(frame, target=None, **data):
    model, weights = compiled(frame, target, **data)
    model.set_weights(weights)
    return model


def in_units(model, data):
    *_, mean, std = model.encoding.series.statistics
    [x], [y] = data.inputs.values(), data.targets.values()
    return x * std + mean, y * std[: y.shape[-1]] + mean[: y.shape[-1]]


def test_a_row_is_a_window_and_its_target_the_next_steps():
    model = random_model(frame := series(), "b")
    x, y = in_units(model, model.dataset(frame))
    values = frame[["b", "a"]].to_numpy()
    starts = range(60 - WINDOW - HORIZON + 1)
    np.testing.assert_allclose(x, [values[n : n + WINDOW] for n in starts], atol=1e-4)
    np.testing.assert_allclose(y, [values[n + WINDOW :][:HORIZON, :1] for n in starts])


def test_the_time_orders_the_rows_and_is_no_variable():
    model = random_model(frame := series())
    assert model.encoding.target_names == ["a", "b"]
    assert model.predict(frame).shape == (60 - WINDOW + 1, HORIZON, 2)
    shuffled = frame.sample(frac=1, random_state=0)
    np.testing.assert_array_equal(model.predict(shuffled), model.predict(frame))


def test_arrays_of_steps_or_of_windows_are_in_their_own_units():
    model = random_model(frame := series())
    values, wanted = frame[["a", "b"]].to_numpy(), model.predict(frame)
    np.testing.assert_array_equal(model.predict(values), wanted)
    for _ in range(2):  # The second call could take a fast path.
        np.testing.assert_allclose(model.predict(values[None, -WINDOW:]), wanted[-1:], rtol=1e-5)


def test_validation_is_the_end_and_shares_no_target_with_training():
    model, _ = compiled(frame := series())
    train, held = (in_units(model, x)[1][..., 0] for x in model.split(model.dataset(frame), 0.25))
    assert len(held) == 13
    assert (train.max() + 1, held.max()) == pytest.approx((held.min(), 59.5))


@pytest.mark.parametrize("share_at_compile", [0.25, None])
def test_the_held_out_steps_change_nothing_that_is_learned(share_at_compile):
    def trained(frame):
        model, _ = compiled(frame, validation=share_at_compile)
        model.fit(frame, validation=0.25, epochs=2)
        return model

    changed = series()
    changed.loc[45:, ["a", "b"]] *= 3
    first, second = trained(series()), trained(changed)
    assert first.encoding == second.encoding
    assert first.encoding.series.variables[0].mean == pytest.approx(22.5)
    for name, weight in first.weights.items():
        np.testing.assert_array_equal(second.weights[name], weight)


@pytest.mark.parametrize(
    ("freq", "start"), [("h", "2024-01-01"), ("MS", "2001-01-01"), ("QE", "2001-03-31")]
)
def test_the_future_follows_the_last_rows(freq, start):
    whole = series(60 + HORIZON, freq, start)
    model = random_model(frame := whole[:60])
    future = model.forecast(frame)
    assert list(future) == ["day", "step", "a", "b"]
    assert pd.to_datetime(future["day"]).tolist() == whole["day"][60:].tolist()
    np.testing.assert_allclose(future["b"], model.predict(frame[-WINDOW:])[0, :, 1])


def test_uneven_steps_are_counted_and_get_no_future_times():
    with pytest.warns(UserWarning, match="11 steps are not of the usual length"):
        future = random_model(frame := series(freq="B")).forecast(frame)
    assert list(future) == ["step", "a", "b"]


def test_no_window_spans_two_series():
    north, south = series().assign(shop="north"), series(40).assign(shop="south", a=-7.5)
    both = pd.concat([north, south]).sort_values("day")
    model = random_model(both, group="shop")
    apart = np.concatenate([model.predict(north), model.predict(south)])
    np.testing.assert_allclose(model.predict(both), apart, rtol=1e-5)
    assert model.forecast(both)["shop"].tolist() == ["north"] * HORIZON + ["south"] * HORIZON
    with pytest.raises(gn.DataError, match="'south' is shorter"):
        model.forecast(pd.concat([north, south[:2]]))
    with pytest.raises(gn.DataError, match=r"repeat another's time.*--group"):
        compiled(both.drop(columns="shop"))


@pytest.mark.filterwarnings("ignore:.*1 missing, read as the value before")
def test_a_gap_takes_the_value_before_and_is_never_judged():
    model = random_model(frame := series())
    filled, gapped = frame.copy(), frame.copy()
    filled.loc[30, "b"], gapped.loc[30, "b"] = frame["b"][29], np.nan
    np.testing.assert_array_equal(model.predict(gapped), model.predict(filled))
    with pytest.warns(UserWarning, match="3 of 52 windows lack their target"):
        assert model.dataset(gapped, part="test").rows == 49


def test_metrics_are_by_column_and_the_file_keeps_the_series(tmp_path):
    random_model(frame := series()).save(tmp_path / "model.safetensors")
    model = gn.load(tmp_path / "model.safetensors", jit=False)
    errors = model.predict(frame[:-HORIZON]) - in_units(model, model.dataset(frame))[1]
    metrics, deviations = model.evaluate(frame), frame[["a", "b"]].std(ddof=0).to_numpy()
    assert metrics["b_rmse"] == pytest.approx(np.sqrt(np.mean(errors[..., 1] ** 2)), 1e-4)
    assert metrics["loss"] == pytest.approx(np.mean((errors / deviations) ** 2), 1e-4)
    assert list(model.importance(frame, repeats=1)) == ["a", "b"]


def test_the_onnx_export_takes_windows_in_their_own_units(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model = random_model(frame := series(), "b")
    model.to_onnx(tmp_path / "model.onnx")
    window = frame[["b", "a"]].to_numpy(np.float32)[None, -WINDOW:]
    [found] = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": window})
    np.testing.assert_allclose(found, model.predict(frame)[-1:], rtol=1e-4)


def test_the_template_learns_from_a_column_that_leads_the_target():
    lead = np.random.default_rng(0).normal(size=1200)
    frame = pd.DataFrame({"lead": lead[HORIZON:], "y": 100 + 5 * lead[:-HORIZON]})
    model = gn.compile(spec(window=24), data=frame[:1000], target="y")
    model.fit(frame[:1000])
    assert model.evaluate(frame[1000:])["r2"] > 0.9


def test_bad_series_are_refused():
    model, frame = random_model(series(), "b"), series()
    for call, message in [
        (lambda: model.predict(frame[:5]), "no series of 6 rows"),
        (lambda: model.evaluate(frame[:8]), "no series of 9 rows"),
        (lambda: model.predict(frame.drop(columns="a")), "no column 'a'"),
        (lambda: model.evaluate(frame, "a"), "forecasts the columns"),
        (lambda: model.predict(frame.assign(day=frame["day"].where(frame["a"] > 1))), "the time"),
        (lambda: model.fit(frame[:11], validation=0.5), "no window is left"),
        (lambda: model.fit(np.ones((9, 6, 2)), np.ones((9, 3, 1)), validation=0.5), "its table"),
        (lambda: gn.compile(spec(), data=(np.ones((9, 6, 2)), np.ones((9, 3)))), "one table"),
    ]:
        with pytest.raises(gn.DataError, match=message):
            call()
    with pytest.raises(gn.SpecError, match="go together"):
        gn.DataSpec(window=3)
