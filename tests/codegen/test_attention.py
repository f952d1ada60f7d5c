"""The fused kernel beside the decomposition, and the decomposition beside PyTorch."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from graphnet import math
from graphnet.codegen.llvm.plan import CpuPlan
from graphnet.codegen.llvm.target import Target, host_target
from graphnet.ir import Size, apply, constant
from graphnet.ir.ragged import LENGTHS, Ragged
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime import on_host
from graphnet.schedule import build_schedule
from graphnet.schedule.memory import plan_memory
from graphnet.transforms import Program
from graphnet.transforms.autodiff import backpropagate
from graphnet.transforms.binding import Binding
from tests.schedule.machines import EMULATED, HOST, INTERPRETER, NARROW, PROCESSORS, on
from tests.stress.guards import guarded
from tests.transforms.support import BACKENDS, assert_close, run

TIME, SOURCE = Size.named("time"), Size.named("source")


class Case(NamedTuple):
    queries: int
    keys: int
    heads: int = 2
    key_heads: int = 2
    size: int = 8
    value_size: int = 8
    causal: bool = False
    mask: tuple | None = None
    dropout: float = 0.0

    def program(self, wanted="qkv"):
        shapes = {
            "q": (self.queries, self.heads, self.size),
            "k": (self.keys, self.key_heads, self.size),
            "v": (self.keys, self.key_heads, self.value_size),
        } | ({"m": self.mask} if self.mask else {})
        x = {name: apply("input", name=name, dims=s, batched=True) for name, s in shapes.items()}
        noise = apply("uniform", dims=shapes["q"][:2], stream=5, batched=True)
        y = math.attention(*x.values(), causal=self.causal, dropout=self.dropout, noise=noise)
        found = backpropagate({math.sin(y).sum(): constant(1)}, {x[name] for name in wanted})
        return Program({"y": y}, {name: found[x[name]] for name in wanted})


def random_inputs(program, rows):
    rng = np.random.default_rng(0)
    leaves = [x for x in program.tensors if x.op == "input"]
    return {x.attrs["name"]: rng.normal(size=(rows, *x.dims)) for x in leaves}


def results(machine, program, inputs, fused, dtype="float64", binding=None, **options):
    rows = len(inputs["q"])
    schedule = build_schedule(program, dtype, binding=binding, native=fused, **options)
    assert any(kernel.attends for kernel in schedule.kernels) == fused
    executable = machine.build(schedule, {}, rows)
    assert executable.run(inputs, RuntimeParams(rows, rows, row_offset=3, seed=7, step=2))
    found = {name: executable.result(name) for name in schedule.results}
    return {k: list(x) if isinstance(x, Ragged | list) else on_host(x) for k, x in found.items()}


AWKWARD = Case(70, 133, 4, 2, 5, 19, causal=True, mask=(4, 70, 133), dropout=0.2)
CASES = [
    Case(1, 1, 1, 1, 1, 1),
    Case(32, 32, size=32, value_size=32, mask=(32,)),
    Case(131, 40, 3, 1, 24, 2, causal=True),
    Case(33, 65, mask=(33, 1)),
    AWKWARD,
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_kernel_gives_what_the_decomposition_gives(case):
    inputs = random_inputs(program := case.program(), rows=3)
    expected = results(INTERPRETER, program, inputs, fused=False)
    assert_close(results(HOST.with_threads(2), program, inputs, fused=True), expected)


@on(*PROCESSORS[1:], EMULATED, INTERPRETER)
def test_every_machine_agrees_in_float32(machine):
    inputs = random_inputs(program := AWKWARD.program(), rows=2)
    expected = results(INTERPRETER, program, inputs, fused=False)
    fused = machine.backend == "numpy"
    for name, values in results(machine, program, inputs, fused, "float32").items():
        np.testing.assert_allclose(values, expected[name], atol=2e-5)


@pytest.mark.parametrize("threads", [2, 5])
def test_threads_share_one_head_and_change_no_bit(threads):
    program = Case(300, 300, 1, 1, 16, 16, causal=True).program()
    inputs = random_inputs(program, rows=1)
    schedule = build_schedule(program, "float32", native=True)
    assert CpuPlan(schedule, plan_memory(schedule, 1), threads, host_target()).threads == threads
    alone, shared = (
        results(HOST.with_threads(n), program, inputs, True, "float32") for n in (1, threads)
    )
    np.testing.assert_equal(shared, alone)


@pytest.mark.parametrize("wanted", ["q", "v", "km"])
def test_some_gradients_alone(wanted):
    program = Case(9, 12, mask=(2, 1, 12), dropout=0.3).program(wanted)
    inputs = random_inputs(program, rows=2)
    expected = results(INTERPRETER, program, inputs, fused=False)
    assert_close(results(HOST, program, inputs, fused=True), expected)


@pytest.mark.parametrize("fused", [False, True])
def test_extreme_masks_as_in_pytorch(fused):
    """One query sees nothing, one only keys of the lowest score, and one only a late block."""
    torch = pytest.importorskip("torch")
    program = Case(4, 70, mask=(1, 4, 70)).program("qkvm")
    inputs = random_inputs(program, rows=2)
    inputs["m"][:, :, 0], inputs["m"][:, :, 1] = -np.inf, np.finfo(float).min
    inputs["m"][:, :, 2, :66] = -np.inf
    leaves = {name: torch.tensor(x, requires_grad=True) for name, x in inputs.items()}
    heads_first = (leaves[name].transpose(1, 2) for name in "qkv")
    y = torch.nn.functional.scaled_dot_product_attention(*heads_first, leaves["m"]).transpose(1, 2)
    y.sin().sum().backward()
    expected = {name: x.grad.numpy() for name, x in leaves.items()} | {"y": y.detach().numpy()}
    assert not expected["y"][:, 0].any()
    assert_close(results(HOST, program, inputs, fused), expected)


def test_operands_with_other_strides_and_a_boolean_mask():
    q = apply("input", name="q", dims=(3, 6, 20), batched=True)
    x = q.transpose(0, 3, 1, 2)
    y = math.attention(x, x[:, ::-1], math.broadcast_to(x[:, :, :, :1], x.shape), q[:, 0, 0] > 0)
    program = Program({"y": y}, {"q": backpropagate({y.sum(): constant(1)}, {q})[q]})
    inputs = random_inputs(program, rows=2)
    expected = results(INTERPRETER, program, inputs, fused=False)
    assert_close(results(HOST, program, inputs, fused=True), expected)


def test_in_the_body_of_a_scan():
    q = apply("input", name="q", dims=(5, 2, 4), batched=True)

    def body(state, entry):
        return math.attention((state + entry)[:, None], q, q)[:, 0], None

    unrolled = start = q[:, 0]
    for turn in range(5):
        unrolled, _ = body(unrolled, q[:, turn])
    looped, plain = (
        Program({"y": y}, {"q": backpropagate({(y * y).sum(): constant(1)}, {q})[q]})
        for y in (math.scan(body, start, q)[0], unrolled)
    )
    inputs = random_inputs(plain, rows=2)
    assert_close(run(looped, inputs, {}, BACKENDS[1]), run(plain, inputs, {}, BACKENDS[0]))


RAGGED = Case(TIME, SOURCE, 2, 1, 3, 5, causal=True, mask=(SOURCE,), dropout=0.2)


def ragged_results(machine, lengths, fused, packs):
    rng = np.random.default_rng(0)
    queries, keys = (np.array(each) for each in zip(*lengths, strict=True))
    shapes = {"q": (queries, 2, 3), "k": (keys, 1, 3), "v": (keys, 1, 5), "m": (keys,)}
    inputs = {k: Ragged(rng.normal(size=(n.sum(), *rest)), n) for k, (n, *rest) in shapes.items()}
    inputs |= {LENGTHS + "time": queries, LENGTHS + "source": keys}
    binding = Binding(capacities=(("time", 70), ("source", 70)), packs=packs)
    return results(machine, RAGGED.program(), inputs, fused, binding=binding)


@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(1, 70), st.integers(1, 70)), min_size=1, max_size=4))
def test_rows_of_any_lengths_packed_or_padded(lengths):
    expected = ragged_results(INTERPRETER, lengths, fused=False, packs=False)
    for machine in (HOST.with_threads(3), INTERPRETER):
        for packs in (False, True):
            assert_close(ragged_results(machine, lengths, True, packs), expected)


def test_a_row_of_nan_harms_no_other():
    inputs = random_inputs(program := Case(5, 7, size=3).program(), rows=2)
    for values in inputs.values():
        values[0] = np.nan
    for values in results(NARROW, program, inputs, fused=True).values():
        assert np.isnan(values[0]).all()
        assert np.isfinite(values[1]).all()


def test_memory_is_linear_in_the_length():
    def needed(length):
        program = Case(length, length, 4, 4, 32, 32, causal=True, dropout=0.1).program()
        schedule = build_schedule(program, "float32", native=True)
        memory = plan_memory(schedule, 1)
        return memory.size + 2 * CpuPlan(schedule, memory, 2, host_target()).scratch_size

    assert needed(8192) <= 8 * needed(1024) < 8192**2


@pytest.mark.parametrize(
    "case", [CASES[1], AWKWARD._replace(size=25, value_size=24), Case(7, 9, size=80, value_size=33)]
)
def test_bfloat16_products_are_close_to_the_exact_ones(monkeypatch, case):
    monkeypatch.setattr(Target, "gains_by_bfloat16", True)  # Any processor can run the kernel.
    program = case.program()
    inputs = random_inputs(program, 2)
    with guarded(at_start=False, splits_arena=True):
        found = results(HOST, program, inputs, fused=True, dtype="float32", bfloat16_rows=2)
    for name, exact in results(INTERPRETER, program, inputs, fused=False).items():
        assert 1e-4 < np.linalg.norm(found[name] - exact) / np.linalg.norm(exact) < 0.02
