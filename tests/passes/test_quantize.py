import pickle

import numpy as np
import pytest

import graphnet as gn
from graphnet.codegen.llvm.plan import CpuPlan
from graphnet.codegen.llvm.target import Target, host_target
from graphnet.runtime.cpu import native
from graphnet.runtime.cpu.survey import survey
from graphnet.schedule.memory import plan_memory
from graphnet_passes.quantize.rounding import compensated, damped_cholesky, nearest

OUT = {"op": "dense", "units": 5}
POOL = {"op": "global_avg_pool"}


def conv(filters, kernel=3, **keys):
    return {"op": "conv2d", "filters": filters, "kernel": kernel, "padding": "same", **keys}


NETWORKS = {
    "dense": ([37], [{"op": "dense", "units": 70, "activation": "gelu"}, OUT]),
    "convolutions": (
        [9, 7, 3],
        [conv(32, activation="relu"), conv(32, groups=32), conv(20, groups=4, stride=2), POOL, OUT],
    ),
    "channels first": (
        [3, 8, 7],
        [
            {"op": "transpose", "axes": [1, 2, 0]},
            conv(12, activation="relu"),
            {"op": "max_pool", "size": 3, "stride": 2, "padding": 1},
            conv(7),
        ],
    ),
    "inverted residual": (
        [9, 10, 8],
        [
            conv(40, 1, activation={"op": "clamp", "min": 0, "max": 1.5}),
            conv(40, groups=40, stride=2, activation="relu"),
            {"op": "max_pool", "size": 2},
            conv(40, activation="silu"),
            conv(40, 5, groups=40),
            {"op": "add", "inputs": ["n2", "n4"]},
        ],
    ),
    "normalized": (
        ["time", 6],
        [
            {"op": "conv1d", "filters": 16, "kernel": 3, "padding": "same"},
            {"op": "layer_norm"},
            {"op": "conv1d", "filters": 16, "kernel": 3, "padding": "same", "activation": "tanh"},
            {"op": "conv1d", "filters": 16, "kernel": 3, "padding": "same"},
            POOL,
        ],
    ),
    "pooled in time": (
        ["time", 6],
        [
            {"op": "conv1d", "filters": 16, "kernel": 3, "padding": "same", "activation": "relu"},
            {"op": "max_pool", "size": 3, "stride": 2, "padding": 1},
            {"op": "conv1d", "filters": 16, "kernel": 3, "padding": "same", "groups": 16},
            {"op": "conv1d", "filters": 16, "kernel": 3, "padding": "same"},
            POOL,
        ],
    ),
    "attention": (
        ["time", 24],
        [{"op": "attention", "heads": 3}, {"op": "dense", "units": 21}, POOL, OUT],
    ),
    "lstm": (["time", 10], [{"op": "lstm", "units": 18, "bidirectional": True}, OUT]),
    "narrow lstm": (["time", 16], [{"op": "lstm", "units": 64}, OUT]),
    "ensemble": (
        [21],
        [
            {"op": "ensemble", "members": 3},
            {"op": "ensemble_dense", "units": 37},
            {"op": "ensemble_dense", "units": 6},
        ],
    ),
    "gru": ([6, 40], [{"op": "gru", "units": 17}, OUT]),
    "transposed": (
        [4, 5, 12],
        [{"op": "conv_transpose2d", "filters": 9, "kernel": 3, "stride": 2}],
    ),
}


def spec_of(shape, nodes, **keys):
    named = [{"name": f"n{number}", **node} for number, node in enumerate(nodes)]
    return {"inputs": {"x": {"shape": shape}}, "nodes": named, **keys}


def rows_of(shape, count=48, seed=0):
    rng = np.random.default_rng(seed)
    if shape[0] == "time":
        return [rng.normal(size=(rng.integers(1, 9), *shape[1:])) for _ in range(count)]
    return rng.normal(size=(count, *shape)).astype(np.float32)


def change(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.fixture(scope="module")
def dense():
    model = gn.compile(spec_of(*NETWORKS["dense"], loss={"op": "cross_entropy"}))
    x = rows_of([37], 200)
    return model, model.apply("quantize", x), x


@pytest.mark.parametrize("name", NETWORKS)
def test_every_kind_of_layer_multiplies_in_int8(name, tmp_path):
    shape, nodes = NETWORKS[name]
    model = gn.compile(spec_of(shape, nodes))
    small, x = model.apply("quantize", rows_of(shape)), rows_of(shape, 7, seed=1)
    found = small.predict(x)

    assert 1e-4 < change(found, model.predict(x)) < 0.03
    assert {row["products"] for row in small.report.rows} == {"int8"}
    integer = {x.origin for k in small.schedule.kernels for x in k.tensors if x.dtype == "uint8"}
    assert integer == {row["array"].partition(".")[0] for row in small.report.rows}
    assert not [
        x
        for k in small.schedule.prepare
        for x in k.tensors
        if x.op == "divide" and x.row_size > 200
    ]

    small.save(tmp_path / "small.safetensors")
    interpreted = gn.load(tmp_path / "small.safetensors", jit=False)
    assert change(interpreted.predict(x), found) < 2e-3  # A value may round the other way.
    np.testing.assert_allclose(small.predict(x[2:3])[0], found[2], atol=1e-5)


@pytest.mark.parametrize("gains", [False, True])
def test_wide_heads_attend_in_bfloat16_where_that_is_faster(monkeypatch, gains):
    monkeypatch.setattr(Target, "gains_by_bfloat16", gains)
    shape, nodes = NETWORKS["attention"]
    model = gn.compile(spec_of(shape, [{"op": "attention", "heads": 1}, *nodes[1:]]), jit=False)
    small, x = model.apply("quantize", rows_of(shape)), rows_of(shape, 7, seed=1)
    found = gn.compile(model.spec).rebuild(small.spec, small.weights).predict(x)
    assert (change(found, small.predict(x)) > 2e-3) == gains
    assert change(found, model.predict(x)) < 0.03


@pytest.mark.parametrize("name", ["narrow lstm", "ensemble"])
def test_all_weights_are_int8_and_packed_once(name):
    shape, nodes = NETWORKS[name]
    model = gn.compile(spec_of(shape, nodes), jit=False)
    small = model.apply("quantize", rows_of(shape))
    assert {row["array"] for row in small.report.rows} == set(model.prunable)
    schedule = gn.compile(small.spec).schedule
    plan = CpuPlan(schedule, plan_memory(schedule, 1), 1, host_target())
    assert len(plan.packings) == len(model.prunable)


@pytest.mark.parametrize("name", ["attention", "narrow lstm", "ensemble", "channels first"])
def test_the_rounded_weights_allow_the_fast_instruction_of_avx2(name, monkeypatch):
    avx2, found = Target.of("x86_64", "", "+avx,+avx2"), []

    def record(values, matrix, target):
        if values.dtype == np.int8:
            found.append(survey(values, matrix, avx2))

    monkeypatch.setattr(native, "survey", record)
    shape, nodes = NETWORKS[name]
    small = gn.compile(spec_of(shape, nodes)).apply("quantize", rows_of(shape))
    found.clear()
    small.copy().predict(rows_of(shape, 1))
    assert found and all(result and result.small_pairs for result in found)


def test_no_two_neighbours_of_a_first_layer_can_saturate_another_runtime():
    model = gn.compile(spec_of([8, 8, 3], [conv(16, 5)]))
    model.set_weights({"n0.weight": abs(model.weights["n0.weight"])})
    levels = model.apply("quantize", rows_of([8, 8, 3])).weights["n0.weight"].reshape(75, 16)
    assert 120 < (levels[:-1].astype(int) + levels[1:]).max() <= 128


def test_new_weights_whose_pairs_are_too_large_still_give_exact_sums():
    model = gn.compile(spec_of([64], [{"op": "dense", "units": 32}]))
    small, x = model.apply("quantize", rows_of([64])), 1 - np.eye(4, 64)
    small.predict(x)
    small.set_weights({"n0.weight": np.full((64, 32), 127, np.int8)})
    interpreted = gn.compile(small.spec, jit=False)
    interpreted.set_weights(small)
    np.testing.assert_allclose(small.predict(x), interpreted.predict(x), rtol=1e-5)


def test_a_table_and_the_head_that_is_tied_to_it():
    nodes = [
        {"op": "embedding", "vocabulary": 50, "units": 24},
        {"op": "dense", "units": 50, "share": {"weight": "n0.weight", "transpose": True}},
    ]
    model, x = gn.compile(spec_of([6], nodes)), np.random.default_rng(0).integers(50, size=(20, 6))
    small = model.apply("quantize", x)
    assert small.weights["n0.weight"].dtype == np.int8
    assert 1e-4 < change(small.predict(x), model.predict(x)) < 0.02


@pytest.mark.parametrize("name", ["dense", "convolutions", "normalized"])
def test_inputs_far_beyond_the_calibrated_range(name):
    shape, nodes = NETWORKS[name]
    model = gn.compile(spec_of(shape, nodes))
    small = model.apply("quantize", [abs(row) for row in rows_of(shape)])
    x = [100 * row for row in rows_of(shape, 5, seed=1)]
    assert change(small.predict(x), model.predict(x)) < 0.05


def test_an_outlier_channel_costs_little():
    model, x = gn.compile(spec_of([37], [{"op": "dense", "units": 30}])), rows_of([37], 300)
    weight = np.array(model.weights["n0.weight"])
    x[:, 3], weight[3] = x[:, 3] * 60, weight[3] / 60
    model.set_weights({"n0.weight": weight})
    assert change(model.apply("quantize", x).predict(x), model.predict(x)) < 0.02


def test_compensation_beats_nearest_rounding_on_correlated_inputs():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 10)) @ rng.normal(size=(10, 150)) + 0.1 * rng.normal(size=(500, 150))
    exact = rng.normal(0, 20, size=(1, 150, 8))
    better = compensated(exact, damped_cholesky((x.T @ x)[None]))
    assert change(x @ better, x @ exact) < 0.3 * change(x @ nearest(exact), x @ exact)


def test_the_blocked_factor_is_that_of_the_damped_matrix():
    x = np.random.default_rng(0).normal(size=(2, 40, 600))  # far too few rows for full rank
    x[1, :, 7] *= 1e3
    gram = (x.swapaxes(1, 2) @ x).astype("f4")
    for found, exact in zip(damped_cholesky(gram), gram.astype(float), strict=True):
        expected = np.linalg.cholesky(exact + 0.02 * exact.diagonal().mean() * np.eye(600))
        assert change(found, expected) < 1e-4


def test_the_moments_are_those_of_the_real_positions():
    shape, nodes = NETWORKS["attention"]
    model, x = gn.compile(spec_of(shape, nodes)), rows_of(shape)
    [moments], tokens = model.input_moments(x, ["n0.key"]), np.concatenate(x)
    assert moments.count == len(tokens)
    np.testing.assert_allclose(moments.gram[0], tokens.T @ tokens / len(tokens), atol=1e-5)
    np.testing.assert_allclose(moments.mean[0], tokens.mean(0), atol=1e-5)
    np.testing.assert_allclose(moments.peak, abs(tokens).max(0), rtol=1e-6)


@pytest.mark.parametrize(("kept", "products"), [(0.5, "int8"), (0.05, "float")])
def test_pruned_weights_stay_zero(dense, kept, products):
    model, _, x = dense
    model, mask = model.copy(), np.random.default_rng(0).random((37, 70)) < kept
    model.set_masks({"n0.weight": mask})
    small = pickle.loads(pickle.dumps(model.apply("quantize", x)))
    assert not small.weights["n0.weight"][~mask].any()
    assert small.report.rows[0]["products"] == products
    assert change(small.predict(x), model.predict(x)) < 0.03


def test_a_layer_that_loses_too_much_stays_float(dense):
    model, small, x = dense
    errors = sorted(row["error"] for row in small.report.rows)
    mixed = model.apply("quantize", x, max_layer_error=sum(errors) / 2)
    assert sorted(row["stored"] for row in mixed.report.rows) == ["float", "int8"]
    exact = model.apply("quantize", x, max_error=1e-6)
    np.testing.assert_array_equal(exact.predict(x), model.predict(x))


def test_labels_give_the_metrics_before_and_after(dense):
    model, _, x = dense
    summary = model.apply("quantize", x, model.predict(x).argmax(1)).report.summary
    assert summary["before"]["accuracy"] == 1
    assert summary["after"]["accuracy"] == pytest.approx(summary["same class"])


def test_it_cannot_be_trained_or_edited(dense):
    model, small, x = dense
    y = np.zeros(len(x), int)
    assert model.weights["n0.weight"].dtype == np.float32
    for call in small.fit, small.step, small.gradients, small.curvature:
        with pytest.raises(gn.SpecError, match="an int8 model cannot be"):
            call(x, y)
    with pytest.raises(gn.SpecError, match="an int8 model cannot be"):
        small.apply("quantize", x)
    with pytest.raises(gn.DataError, match="whole numbers"):
        small.set_weights(model)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (None, "needs training data"),
        (np.zeros((0, 37)), "no rows"),
        (np.full((4, 37), np.nan), "finite"),
        (np.full((4, 37), 1e30), "not finite"),
        (np.zeros((4, 36)), "shape"),
    ],
)
def test_bad_calibration_data(dense, x, message):
    with pytest.raises(gn.DataError, match=message):
        dense[0].apply("quantize", x)


def test_a_small_weight_is_not_measured_against_an_array_that_stays_float():
    net = gn.Builder()
    net.position_embedding(net.dense(net.input("x", ["time", 5]), units=17), max_length=200)
    x = np.random.default_rng(0).normal(size=(9, 4, 5))
    small = gn.compile(net.spec(), jit=False).apply("quantize", x)
    assert sum(array.dtype == np.int8 for array in small.weights.values()) == 1
