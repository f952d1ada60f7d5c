"""What a schedule leaves out: unneeded gradients, repeated work and trips through memory."""

import graphnet as gn
from graphnet import math
from graphnet.ir import apply, constant
from graphnet.schedule import build_schedule
from graphnet.transforms import BatchFormat, Program, lower_curvature

X = apply("input", name="x", dims=(8,), batched=True)


def model_of(*layers, passes=()):
    nodes = [{"name": f"n{number}", **layer} for number, layer in enumerate(layers)]
    spec = {"version": 1, "inputs": {"x": {"shape": [30]}}, "nodes": nodes, "passes": list(passes)}
    return gn.compile(spec | {"loss": {"op": "cross_entropy"}})


def dense(units, **keys):
    return {"op": "dense", "units": units, **keys}


def products(kernels):
    return sorted(x.dims for kernel in kernels for x in kernel.tensors if x.op == "contract")


def ops_of(result):
    kernels = build_schedule(Program({"y": result}), "float32").kernels
    return [[x.op for x in kernel.tensors] for kernel in kernels]


def test_the_input_gets_no_gradient():
    reverse = model_of(dense(20), dense(3)).schedule.reverse
    assert products(reverse) == [(20,), (20, 3), (30, 20)]


def test_a_frozen_first_layer_needs_no_reverse_pass():
    schedule = model_of(dense(20, frozen=True), dense(3)).schedule
    assert products(schedule.reverse) == [(20, 3)]
    assert not any("n0." in name for kernel in schedule.update for name in kernel.writes)


def test_bias_and_activation_fuse_with_their_product():
    first = model_of(dense(20, activation="relu"), dense(3)).schedule.forward[0]
    assert [x.op for x in first.tensors] == ["contract", "add", "maximum"]
    assert [x.op for x in first.stores] == ["maximum"]


def test_norm_activation_and_dropout_store_only_their_result():
    passes = [{"pass": "batch_norm"}, {"pass": "dropout", "rate": 0.5}]
    forward = model_of(dense(20, activation="relu"), dense(3), passes=passes).schedule.forward
    stored = [x.op for kernel in forward for x in kernel.stores if x.shape == (gn.ROWS, 20)]
    assert stored == ["contract", "where"]


def test_each_weight_is_updated_with_its_moments_in_one_kernel():
    update = model_of(
        dense(30), dense(30), passes=[{"pass": "clip", "max_norm": 1}]
    ).schedule.update
    assert [len(kernel.writes) for kernel in update if kernel.writes] == [3, 3, 3, 3]


def test_the_curvature_of_a_dense_layer_is_one_product():
    graph = model_of(dense(20, activation="tanh"), dense(3)).layers
    kernels = build_schedule(lower_curvature(graph, BatchFormat()), "float32").kernels
    assert products(kernels).count((30, 20)) == 1
    assert not any(kernel.shape == (gn.ROWS, 30, 20) for kernel in kernels)


def test_equal_work_is_done_once():
    assert ops_of(math.exp(X) * math.exp(X)) == [["exp", "multiply"]]


def test_neutral_operands_and_constant_arithmetic_vanish():
    assert ops_of(math.exp((X * math.exp(0) + 0).reshape(gn.ROWS, 2, 4).reshape(-1, 8))) == [
        ["exp"]
    ]


def test_constant_integers_wrap_around_as_computed_ones_do():
    total = X.astype("int32") + constant(2**30, (), "int32") * 6
    [kernel] = build_schedule(Program({"y": total}), "float32").kernels
    assert kernel.tensors[-1].operands[1].attrs["value"] == -(2**31)


def test_a_product_with_zero_stays_since_it_may_be_nan():
    assert ops_of(X * 0) == [["multiply"]]


def test_a_long_chain_needs_no_recursion():
    y = X
    for _ in range(1500):
        y = math.tanh(y - y.max(1, keepdims=True))
    assert len(ops_of(y)) == 1501
