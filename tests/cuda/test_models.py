"""Whole models on the GPU do what they do on the CPU."""

import gc
import pickle
import sys

import numpy as np
import pytest

import graphnet as gn
from graphnet.ir.dtypes import bfloat16_bits, bfloat16_values
from graphnet.model.inspection.costs import Costs
from graphnet.runtime import Backend, available_backends, gpu
from graphnet.runtime.cuda import blas, feeding
from graphnet.train import batches
from tests.cuda.emulation import cublas
from tests.cuda.emulation.machine import machine as emulated
from tests.schedule.agreement import assert_agree
from tests.schedule.machines import EMULATED, GPU_INTERPRETERS, GPUS, INTERPRETER, on
from tests.train.test_cross_validation import ensemble, noisy

SPEC = {
    "inputs": {"x": {"shape": [70]}},
    "nodes": [
        {"name": "hidden", "op": "dense", "units": 6, "activation": "tanh"},
        {"name": "drop", "op": "dropout", "rate": 0.3},
        {"name": "out", "op": "dense", "units": 3},
    ],
    "loss": {"op": "cross_entropy"},
    "train": {"optimizer": {"name": "adam", "lr": 0.01}, "batch_size": 8, "epochs": 2},
}
X = np.random.default_rng(0).normal(size=(45, 70))
Y = X[:, :3].argmax(1)

on_any_gpu = on(*GPUS, *GPU_INTERPRETERS)


class Foreign:
    """Another library's array, which shares its memory only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@gn.register("running_total")
class RunningTotal(gn.ArrayOp):
    def compute(self, xp, x):
        return xp.cumsum(x, 1)

    def gradient(self, xp, g, x):
        return xp.cumsum(g[:, ::-1], 1)[:, ::-1]


def to_gpu(array):
    return gpu.load_cupy().asarray(array)


def twins(machine, spec=SPEC):
    return [each.compile(spec, dtype="float64") for each in (machine, INTERPRETER)]


def assert_same_weights(model, reference):
    assert_agree(model.weights, reference.weights, 1e-9)


@on_any_gpu
def test_an_ensemble_is_cross_validated(machine):
    rule, mean = {"monitor": "cv_loss", "average": True}, {"cross_validate": True, "smoothing": 0.1}
    spec = ensemble(16, mean=mean, epochs=2, early_stopping=rule, optimizer={"name": "muon"})
    model, reference = twins(machine, spec)
    assert model.fit(*noisy(40)).cv_loss == pytest.approx(reference.fit(*noisy(40)).cv_loss)
    assert_same_weights(model, reference)


@on_any_gpu
def test_every_answer_is_numpys(machine):
    def answers(model):
        found = {"losses": np.array(model.fit(X, Y, validation=(X[:8], Y[:8])).val_loss)}
        found |= {"output": model.predict(X[:8]), "chances": model.predict_proba(X[:8])}
        found |= {f"{name} gradient": x for name, x in model.gradients(X[:8], Y[:8])[1].items()}
        return found | model.curvature(X[:8], Y[:8])

    actual, expected = map(answers, twins(machine))
    assert all(type(values) is np.ndarray for values in actual.values())
    assert_agree(actual, expected, 1e-9)


@on_any_gpu
@pytest.mark.parametrize("wrap", [lambda array: array, Foreign], ids=["cupy", "dlpack"])
def test_data_on_the_gpu_is_taken_and_answered_there(machine, wrap):
    model, reference = twins(machine)
    x, y = wrap(to_gpu(X)), wrap(to_gpu(Y))
    model.fit(x, y, validation=0.2)
    reference.fit(X, Y, validation=0.2)
    answer = model.predict(x)
    model.predict(wrap(to_gpu(-X)))  # The first answer is the caller's.
    assert_agree({"y": answer.get()}, {"y": reference.predict(X)}, 1e-9)
    assert model.predict_label(x).tolist() == reference.predict_label(X).tolist()
    assert model.evaluate(x, y) == pytest.approx(reference.evaluate(X, Y))
    assert reference.predict(x).tolist() == reference.predict(X).tolist()


@on(*GPUS)
def test_a_stream_may_come_from_the_gpu(machine):
    model, reference = twins(machine)
    items = [(X[:8], Y[:8]), (X[8], Y[8])]
    model.fit([(to_gpu(x), to_gpu(y)) for x, y in items])
    reference.fit(items)
    assert_same_weights(model, reference)


@on(*GPUS)
def test_bad_data_on_the_gpu_is_named(machine):
    bad = np.where(np.arange(45)[:, None] == 4, np.nan, X)
    with pytest.raises(gn.DataError, match="row 4, column 0: nan"):
        machine.compile(SPEC).fit(to_gpu(bad), Y)


@on(*GPUS)
def test_indices_on_the_gpu_are_checked_since_cupy_would_wrap_them_round(machine):
    nodes = [{"name": "table", "op": "embedding", "vocabulary": 5, "units": 2}]
    model = machine.compile({"inputs": {"x": {"shape": [2]}}, "nodes": nodes})
    found = model.predict(to_gpu([[4, 0]])).get()
    assert found.tolist() == [model.weights["table.weight"][[4, 0]].tolist()]
    with pytest.raises(gn.DataError, match="row 0, column 1: 5 is not an index"):
        model.predict(to_gpu([[4, 5]]))


@on(*GPUS)
def test_a_run_resumes_on_the_other_backend_with_the_same_dropout(machine, tmp_path):
    pytest.importorskip("safetensors")
    model, reference = twins(machine)
    reference.fit(X, Y, steps=12)
    for backend, jit in [("numpy", False), ("cupy", True), ("numpy", False)]:
        model.fit(X, Y, steps=4)
        model.save(tmp_path / "model.safetensors")
        model = gn.load(tmp_path / "model.safetensors", backend=backend, jit=jit)
    assert_same_weights(model, reference)


@on(*GPUS)
def test_pruning_cuts_the_same_weights(machine, monkeypatch):
    monkeypatch.setattr(Costs, "bytes", 1)  # A machine with a GPU may lack safetensors.
    options = {"remove": 0.5, "rounds": 1, "retrain_epochs": 1}
    model, reference = twins(machine)
    model, reference = (
        model.apply("obd", to_gpu(X), Y, **options),
        reference.apply("obd", X, Y, **options),
    )
    assert model.backend.name == "cupy"
    np.testing.assert_equal(model.masks, reference.masks)
    assert_same_weights(model, reference)


@on_any_gpu
def test_a_plugins_array_functions_get_cupy(machine):
    hidden, _, out = SPEC["nodes"]
    spec = SPEC | {"nodes": [hidden, {"name": "total", "op": "running_total"}, out]}
    model, reference = twins(machine, spec)
    assert model.fit(X, Y).loss == pytest.approx(reference.fit(X, Y).loss, rel=1e-9)


@on_any_gpu
def test_divergence_stops_at_the_same_step_and_changes_nothing(machine):
    huge = np.where(np.arange(45)[:, None] == 20, 1e308, np.abs(X))
    spec = SPEC | {"nodes": SPEC["nodes"][2:]}
    models = twins(machine, spec)
    for model in models:
        model.set_weights({"out.weight": np.ones((70, 3))})
        with pytest.raises(gn.DivergedError, match=r"at step 3: .* 'out'"):
            model.fit(huge, Y, shuffle=False)
    assert_same_weights(*models)


@on(*GPUS)
def test_data_that_does_not_fit_is_sent_a_stretch_at_a_time(machine, monkeypatch):
    monkeypatch.setattr(feeding, "_SHARE_FOR_DATA", 0)
    monkeypatch.setattr(feeding, "CHUNK_BYTES", 2 * 8 * 71 * 8)
    monkeypatch.setattr(batches, "CALL_SECONDS", 1e6)
    model, reference = twins(machine)
    assert model.fit(X, Y).loss == pytest.approx(reference.fit(X, Y).loss, rel=1e-9)


@on(*GPUS)
@pytest.mark.parametrize("data_fits", [True, False])
def test_the_steps_after_a_failed_one_do_not_hide_its_cause(machine, monkeypatch, data_fits):
    """They are queued already. Here the last has fewer rows, and other data if that is streamed."""
    monkeypatch.setattr(feeding, "_SHARE_FOR_DATA", 0.5 * data_fits)
    monkeypatch.setattr(feeding, "CHUNK_BYTES", 4 * 8 * 73 * 8)
    monkeypatch.setattr(batches, "CALL_SECONDS", 1e6)
    nodes = [
        {"name": "total", "op": "dense", "units": 2, "frozen": True},
        {"name": "table", "op": "embedding", "vocabulary": 3, "units": 80},
        {"name": "flat", "op": "flatten"},
        {"name": "out", "op": "dense", "units": 3},
    ]
    model = machine.compile(SPEC | {"nodes": nodes, "loss": {"op": "mse"}}, dtype="float64")
    x, y = np.zeros((42, 70)), np.zeros((42, 3))
    y[39] = 1e300
    with pytest.raises(gn.DivergedError, match="at step 5"):  # and no index is out of range
        model.fit(x, y, shuffle=False)


@on(EMULATED)
def test_batches_of_other_lengths_share_a_graph(machine):
    nodes = [{"name": "mean", "op": "global_avg_pool"}]
    model = machine.compile({"inputs": {"x": {"shape": ["time", 70]}}, "nodes": nodes})
    for length in range(2, 7):
        found = model.predict([X[:1], X[:length]])
        np.testing.assert_allclose(found, [X[0], X[:length].mean(0)], atol=1e-6)
    assert (emulated.counts["captures"], emulated.counts["graph launches"]) == (1, 4)


@on(*GPUS)
def test_compare_finds_that_all_steps_agree(machine):
    backends = [Backend("cupy", jit=False), Backend("cupy")]
    assert gn.compare(SPEC, backends=backends, show=False).agrees
    assert available_backends()[2:] == backends


@on(EMULATED)
def test_an_epoch_is_one_graph_a_step_with_no_waits_and_no_copies_of_the_data(machine, monkeypatch):
    monkeypatch.setattr(batches, "CALL_SECONDS", 1e6)
    model, x, y = machine.compile(SPEC), to_gpu(np.tile(X[:40], (8, 1))), np.tile(Y[:40], 8)
    model.fit(x, y, steps=2)
    emulated.counts.clear()
    model.fit(x, y, steps=38)
    counts = emulated.counts
    assert counts["graph launches"] == 38
    assert counts["kernel launches"] == counts["products"] == counts["captures"] == 0
    assert counts["waits"] <= 6
    assert counts["bytes to the device"] + counts["bytes to the host"] < x.nbytes / 10


@on_any_gpu
def test_an_int8_model_gives_the_answers_of_the_cpu(machine):
    model = INTERPRETER.compile(SPEC).apply("quantize", X)
    on_gpu = machine.compile(SPEC).rebuild(model.spec, model.weights)
    np.testing.assert_allclose(on_gpu.predict(X), model.predict(X), atol=1e-5)


@on(EMULATED)
def test_bfloat16_goes_through_cublas(machine):
    spec = {"inputs": SPEC["inputs"], "nodes": [{"name": "out", "op": "dense", "units": 30}]}
    model = machine.compile(spec, precision="bfloat16")
    x, w = (bfloat16_values(np, bfloat16_bits(np, v)) for v in (X, model.weights["out.weight"]))
    np.testing.assert_allclose(model.predict(X), x @ w, atol=1e-5)


@on(EMULATED)
def test_tf32_is_off_unless_asked_for(machine):
    machine.compile(SPEC).step(X[:8], Y[:8])
    assert emulated.math_modes == {cublas.Math.DEFAULT_MATH}
    emulated.math_modes.clear()
    pickle.loads(pickle.dumps(machine.compile(SPEC, tf32=True))).step(X[:8], Y[:8])
    assert emulated.math_modes == {cublas.Math.TF32_TENSOR_OP_MATH}
    with pytest.raises(gn.BackendError, match="tf32 needs backend='cupy'"):
        gn.compile(SPEC, tf32=True)


def test_without_cupy_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(gn.BackendError, match=r"pip install 'graphnet-compiler\[cuda12\]'"):
        gn.compile(SPEC, backend="cupy")
    assert {backend.name for backend in available_backends()} == {"numpy"}


@on(EMULATED)
def test_without_a_driver_the_error_says_what_to_check(machine):
    emulated.has_driver = False
    with pytest.raises(gn.BackendError, match=r"no GPU .*InsufficientDriver.*nvidia-smi"):
        machine.compile(SPEC)


@on(EMULATED, GPU_INTERPRETERS[0])
@pytest.mark.parametrize("room", [100, 8_000, 14_000])
def test_without_memory_the_error_says_what_to_shrink(machine, room):
    gc.collect()
    emulated.capacity = emulated.used + room
    with pytest.raises(gn.BackendError, match=r"too little free memory .* smaller batch size"):
        machine.compile(SPEC).step(X[:8], Y[:8])


@on(EMULATED)
def test_without_cublas_the_error_says_what_to_do(machine, monkeypatch):
    def fail():
        raise cublas.cuBLASError("NOT_INITIALIZED (1)")

    monkeypatch.setattr(cublas, "create", fail)
    blas._handle.cache_clear()
    deep = {"inputs": {"x": {"shape": [100]}}, "nodes": [{"name": "y", "op": "dense", "units": 2}]}
    with pytest.raises(gn.BackendError, match=r"cuBLAS cannot start .*nvidia-smi.*pip install"):
        machine.compile(deep).predict(np.ones((2, 100)))


@on(EMULATED)
def test_a_data_set_is_copied_in_slices(machine, monkeypatch):
    array_type, sizes = gpu.load_cupy().ndarray, []
    copy = array_type.set
    monkeypatch.setattr(array_type, "set", lambda to, x: (sizes.append(x.nbytes), copy(to, x)))
    monkeypatch.setattr(gpu, "_SLICE_BYTES", 2000)
    np.testing.assert_array_equal(gpu.copy_to_gpu(X[::-1], "f4").get(), np.float32(X[::-1]))
    assert max(sizes) <= 2000


@on_any_gpu
def test_accumulation_and_explanations(machine):
    model, reference = twins(machine, SPEC | {"train": SPEC["train"] | {"accumulate": 2}})
    for each in model, reference:
        each.fit(X, Y)
    assert_same_weights(model, reference)
    np.testing.assert_allclose(model.input_gradients(X), reference.input_gradients(X), atol=1e-10)
    assert model.evaluate(X, Y) == pytest.approx(reference.evaluate(X, Y))
