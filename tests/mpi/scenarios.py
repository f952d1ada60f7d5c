"""Checks that run inside a job, on every rank. Starting one is slow, so they share it."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphnet as gn
from graphnet.codegen.llvm import plan
from graphnet.ir.ragged import LENGTHS, Ragged
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime import Backend
from graphnet.runtime.mpi import shares
from graphnet.schedule import build_schedule
from graphnet.system import usable_cores
from graphnet.transforms.binding import Binding
from tests.schedule.random_graphs import random_data, random_spec
from tests.train.test_cross_validation import ensemble, noisy
from tests.transforms import test_named_sizes as named
from tests.transforms.support import random_arrays, run

SPEC = {
    "inputs": {"x": {"shape": [5]}},
    "nodes": [
        {"name": "h", "op": "dense", "units": 12, "bias": False},
        {"name": "norm", "op": "batch_norm"},
        {"name": "relu", "op": "relu"},
        {"name": "drop", "op": "dropout", "rate": 0.3},
        {"name": "out", "op": "dense", "units": 3},
    ],
    "loss": {"op": "cross_entropy"},
    "passes": [{"pass": "clip", "max_norm": 0.1}],
    "train": {"optimizer": {"name": "adam", "lr": 0.02, "l2": 0.01}, "batch_size": 7, "epochs": 2},
}
PLAIN = SPEC | {"nodes": [SPEC["nodes"][0], *SPEC["nodes"][2:]]}
# In batches of 7, two rows are left over.
X = np.random.default_rng(0).normal(size=(23, 5))
Y = X[:, :3].argmax(1)

SCENARIOS = {}


def scenario(*sizes):
    def register(check):
        SCENARIOS[check.__name__] = check, sizes
        return check

    return register


class OverTheLargest(gn.Op):
    def forward(self, ctx, x):
        return x - x.max(0) if ctx.training else x


def pair(comm, spec=SPEC, jit=False, **options):
    """A model on all ranks, and the same on this one alone."""
    shared = gn.compile(spec, dtype="float64", jit=jit, comm=comm, **options)
    return shared, gn.compile(spec, dtype="float64", jit=False)


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        assert_allclose(found[name], expected[name], rtol=1e-7, atol=1e-9, err_msg=name)


def assert_same_on_all_ranks(comm, model):
    bits = [array.tobytes() for array in model.weights.values()]
    assert all(other == bits for other in comm.allgather(bits))


def assert_trains_alike(comm, shared, alone, *data, **options):
    assert_close(*(model.fit(*data, **options).series for model in (shared, alone)))
    assert_close(shared.weights, alone.weights)
    assert_same_on_all_ranks(comm, shared)


@scenario(2)
def an_ensemble_is_cross_validated(comm):
    rule, mean = {"monitor": "cv_loss", "average": True}, {"cross_validate": True, "smoothing": 0.1}
    spec = ensemble(mean=mean, epochs=2, batch_size=7, early_stopping=rule)
    assert_trains_alike(comm, *pair(comm, spec), *noisy(23))


@scenario(2)
def batch_norm_is_synchronised(comm):
    """The ranks hold [0, 0, 0] and [4]."""
    spec = {
        "inputs": {"x": {"shape": [1]}},
        "nodes": [{"name": "norm", "op": "batch_norm", "decay": 0}],
        "loss": {"op": "mse"},
        "train": {"batch_size": 8},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("graphnet.runtime.mpi.executable.edges", lambda *_: np.array([0, 3, 4]))
        model, x = gn.compile(spec, dtype="float64", comm=comm), np.array([[0.0], [0], [0], [4]])
        assert_allclose(model.trace(x, x)["norm"].value, (x - 1) / np.sqrt(3 + 1e-5))
        model.step(x, x)
    assert model.weights["norm.running_mean"] == 1
    assert model.weights["norm.running_var"] == pytest.approx(3 * 4 / 3)  # stored unbiased


@scenario(2, 3)
def dropout_clipping_and_a_short_last_batch(comm):
    shared, alone = pair(comm, jit=True)
    assert_trains_alike(comm, shared, alone, X, Y, row_weights=np.arange(23) % 3)


@scenario(2)
def threads_within_each_rank(comm):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "WORK_PER_THREAD", 1)
        patch.setattr(plan, "WORK_TO_SHARE", 20)
        assert_trains_alike(comm, *pair(comm, jit=True, threads=2), X, Y, epochs=1)


@scenario(3)
def fewer_rows_than_ranks(comm):
    for jit in False, True:
        shared, alone = pair(comm, PLAIN, jit)
        assert_trains_alike(comm, shared, alone, X[:4], Y[:4], batch_size=1)
        assert_trains_alike(comm, shared, alone, [(X[:2], Y[:2]), (X[2], Y[2])], epochs=1)


@scenario(3)
def random_graphs(comm):
    for seed in range(6):
        spec = random_spec(seed)
        assert_trains_alike(comm, *pair(comm, spec), *random_data(spec, 9), epochs=1, batch_size=7)


@scenario(2, 3)
def every_measurement(comm):
    def measure(model):
        loss, gradients = model.gradients(X, Y)
        return [
            model.evaluate(X, Y) | {"training loss": loss},
            model.evaluate(X[:1], Y[:1]),
            model.evaluate(X, Y, np.arange(len(X)) % 4),
            model.importance(X, Y, repeats=1),
            gradients,
            model.trace(X, Y),
            model.curvature(X, Y),
            model.curvature(X, Y, sampled=True),
        ]

    for found, expected in zip(*map(measure, pair(comm)), strict=True):
        assert_close(found, expected)


@scenario(2)
def a_shared_step_is_not_profiled(comm):
    with pytest.raises(gn.BackendError, match="Leave out comm"):
        gn.profile(gn.compile(SPEC, jit=False, comm=comm))


@scenario(3)
def a_maximum_over_rows_and_its_nan(comm):
    gn.register("over_the_largest")(OverTheLargest)
    nodes = [PLAIN["nodes"][0], {"name": "top", "op": "over_the_largest"}, PLAIN["nodes"][-1]]
    shared, alone = pair(comm, SPEC | {"nodes": nodes})
    assert_trains_alike(comm, shared, alone, X, Y)
    for row in range(3):
        x = np.where(np.arange(3)[:, None] == row, np.nan, X[:3])
        assert np.isnan(shared.trace(x, Y[:3])["top"].value).all()


@scenario(2)
def every_rank_refuses_a_step_that_diverges_on_one(comm):
    x, messages = np.vstack([X[:5], np.full(5, np.inf)]), []
    for model in pair(comm, PLAIN, jit=True):
        before = model.weights
        with pytest.raises(gn.DivergedError) as error:
            model.step(x, Y[:6])
        messages.append(str(error.value))
        assert_close(model.weights, before)
        model.step(X[:6], Y[:6])
    assert messages[0] == messages[1]


@scenario(2)
def pruning_and_pretraining(comm):
    passes = [
        {"pass": "pretrain", "epochs": 1},
        {"pass": "obd", "remove": 0.5, "rounds": 2, "retrain_epochs": 1},
    ]
    shared, alone = pair(comm, SPEC | {"passes": passes})
    assert_trains_alike(comm, shared, alone, X, Y, validation=0.2)
    assert_close(shared.masks, alone.masks)
    options = {"level": "unit", "remove": 0.25, "rounds": 1, "retrain_epochs": 1}
    shared, alone = (model.apply("obd", X, Y, **options) for model in (shared, alone))
    assert shared.backend.ranks.size == 2
    assert_close(shared.weights, alone.weights)


@scenario(2)
def ranks_share_the_kronecker_factors_and_compress_alike(comm):
    shared, alone = pair(comm, PLAIN)
    [ours], [theirs] = (
        model.kronecker_factors(model.dataset(X, Y), ["out.weight"]) for model in (shared, alone)
    )
    for name in ("mean", "covariance", "outputs"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-4, atol=1e-6)
    # Its decisions follow the clock, so the ranks can be compared only with one another.
    small = shared.apply("compress", X, speedup=50, time_limit=2, quantize=False)
    assert small.layers.shapes["h"] < (12,)
    for weights in comm.allgather(dict(small.weights)):
        assert_close(small.weights, weights)


@scenario(2, 3)
def a_rank_reads_only_its_block_of_large_data(comm):
    """All other rows are spoilt for it, but for those by which ranks compare their data."""
    shared, alone = pair(comm)
    start, stop = shares.edges(len(X), comm.size)[comm.rank : comm.rank + 2]
    x = np.full_like(X, 1e9)
    x[start:stop], x[::6] = X[start:stop], X[::6]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shares, "LARGEST_REPLICATED", 0)
        patch.setattr(shares, "CHUNK_BYTES", 400)
        assert_allclose(shared.fit(x, Y, epochs=3).loss, alone.fit(X, Y, epochs=3).loss)
    assert_close(shared.weights, alone.weights)


@scenario(3)
def a_run_resumes_on_another_number_of_ranks(comm):
    two = comm.Split(comm.rank // 2)
    if two.size == 2:
        pair(two)[0].fit(X, Y, steps=3, checkpoints=gn.Checkpoints("run.safetensors"))
    shared, alone = pair(comm)
    shared.fit(X, Y, checkpoints=gn.Checkpoints("run.safetensors", resume=True))
    alone.fit(X, Y)
    assert shared.backend.ranks.size == 3
    assert_close(shared.weights, alone.weights)
    assert_close(gn.load("run.safetensors", comm=comm).weights, alone.weights)


@scenario(2)
def the_first_rank_alone_saves(comm):
    model, _ = pair(comm)
    model.save(f"{comm.rank}.safetensors")
    assert_close(gn.load("0.safetensors", comm=comm).weights, model.weights)
    assert not Path("1.safetensors").exists()
    with pytest.raises(gn.ModelFileError, match="no such file"):
        gn.load("1.safetensors", comm=comm)
    if comm.rank == 1:
        assert model.predict(X).shape == (23, 3)


@scenario(2)
def training_starts_from_the_first_ranks_weights(comm):
    shared, alone = pair(comm)
    if comm.rank:
        shared.set_weights({"out.bias": np.ones(3)})
    assert_trains_alike(comm, shared, alone, X, Y)


@scenario(2)
def one_rank_can_stop_them_all(comm):
    def interrupt(model, history):
        if comm.rank == 1:
            os.kill(os.getpid(), signal.SIGINT)

    model, _ = pair(comm)
    assert model.fit(X, Y, callbacks=[lambda *_: comm.rank == 1]).stopped_by == "callback"
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, epochs=5, callbacks=[interrupt])
    assert_same_on_all_ranks(comm, model)


@scenario(2)
def ranks_that_disagree_are_told_so(comm):
    model, _ = pair(comm)
    with pytest.raises(gn.RanksError, match="ranks 0 and 1 want to train with different data"):
        model.fit(X[comm.rank :: 2][:11], Y[:11])
    with pytest.raises(gn.RanksError, match="does something else"):
        model.evaluate(X, Y) if comm.rank else model.step(X, Y)


@scenario(2, 3)
def ranks_share_the_cores(comm):
    assert pair(comm)[0].backend.threads == max(1, usable_cores() // comm.size)


@scenario(2)
def each_rank_takes_a_gpu_and_reduces_through_nccl(comm):
    from tests.mpi.nccl import Device, emulated_gpus

    with emulated_gpus(1), pytest.raises(gn.BackendError, match="a GPU of its own"):
        pair(comm, backend="cupy")
    with emulated_gpus(2, has_nccl=False), pytest.raises(gn.BackendError, match="needs NCCL"):
        pair(comm, backend="cupy")
    with emulated_gpus(2) as gpu:
        shared, alone = pair(comm, PLAIN, jit=True, backend="cupy")
        assert Device.current == comm.rank
        assert_trains_alike(comm, shared, alone, X[:8], Y[:8])
        assert gpu.counts["all-reduces"] == 4
        shared, alone = pair(comm, backend="cupy")
        assert_trains_alike(comm, shared, alone, X, Y, validation=0.2)


@scenario(2, 3)
def loops_over_rows_of_different_lengths(comm):
    """With three ranks, one of them has no rows."""
    program = named.program_of(named.CASES["recurrence"])
    arrays, binding = random_arrays(program), Binding(capacities=(("time", 8),), packs=True)
    rows = Ragged.of([X[:7, :4], X[7:9, :4]])
    inputs = {"x": rows, LENGTHS + "time": rows.lengths}
    expected = run(program, inputs, arrays, Backend(jit=False, dtype="float64"), binding)

    backend = Backend(dtype="float64", comm=comm)
    schedule = build_schedule(program, "float64", shares_rows=True, binding=binding)
    shared = backend.build(schedule, {k: backend.allocate(x) for k, x in arrays.items()}, 2)
    assert shared.run(inputs, RuntimeParams(2, 2))
    for name, values in expected.items():
        for found, wanted in zip(shared.result(name), values, strict=True):
            assert_allclose(found, wanted, atol=1e-12)


def main(names):
    """A failure ends the job, so the checks after it do not run."""
    from mpi4py.MPI import COMM_WORLD as comm

    for name, (check, sizes) in SCENARIOS.items():
        if comm.size in sizes and name in (names or SCENARIOS):
            try:
                check(comm)
                outcome = "passed"
            except pytest.skip.Exception:
                outcome = "skipped"
            print(f"{name} {outcome}\n", end="", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
