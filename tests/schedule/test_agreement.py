"""Generated code, the interpreter and plain evaluation give the same values."""

import re
from dataclasses import replace
from zlib import crc32

import numpy as np
import pytest

from graphnet import load_spec
from graphnet.codegen.llvm.module import module_text, target_machine
from graphnet.codegen.llvm.plan import emit_llvm
from graphnet.codegen.llvm.step_loop import runtime_functions
from graphnet.graph import build_graph
from graphnet.ir import PRIMITIVES
from graphnet.schedule import build_schedule
from graphnet.system import YIELD_FUNCTION
from graphnet.transforms import lower_prediction
from tests.schedule.agreement import assert_agree
from tests.schedule.machines import (
    AVX512,
    EAGER_GPUS,
    GPU_INTERPRETERS,
    GPUS,
    HOST,
    INTERPRETER,
    NEON,
    PROCESSORS,
    on,
    outcome,
)
from tests.schedule.random_programs import evaluate, training_case
from tests.schedule.seeds import for_seeds


def expected_outcome(case):
    results = {f"result {name}": tensor for name, tensor in case.program.results.items()}
    return evaluate(results | dict(case.program.updates), case)


def test_random_programs_use_every_primitive():
    used = {x.op for seed in range(60) for x in training_case(seed).program.tensors}
    loops = {"element", "carry", "loop", "stack", "final"}
    tested_apart = {"attention", "attention_gradient", "dequantize", "quantize", "multiply_add"}
    made_later = {"all_reduce", "copy", "empty", "place", "after", "take_rows", "uniform_at"}
    made_later |= {"numbering", "put", "scatter_rows"}
    assert PRIMITIVES.keys() - used == {"host_call", "size", *tested_apart, *loops, *made_later}


@for_seeds(40)
def test_scheduling_changes_no_value(seed):
    assert_changes_no_value(INTERPRETER, seed)


@on(*GPU_INTERPRETERS)
@for_seeds(8)
def test_the_interpreter_runs_on_cupy(machine, seed):
    assert_changes_no_value(machine, seed)


def assert_changes_no_value(machine, seed):
    case = training_case(seed)
    interpreter = machine.build(
        build_schedule(case.program, "float64"), case.arrays, case.params.rows
    )
    assert_agree(outcome(interpreter, case), expected_outcome(case), 1e-10)


@on(*PROCESSORS, *GPUS, *EAGER_GPUS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 2e-4)])
@for_seeds(8)
def test_generated_code_agrees_with_the_interpreter(machine, dtype, tolerance, seed):
    # In float32, rounding could put the two on different sides of a kink.
    case = training_case(seed + crc32(machine.name.encode()), kinks=dtype == "float64")
    schedule = build_schedule(case.program, dtype)
    capacity, threads = case.params.rows + seed % 3 * 9, 1 + seed % 4
    native = machine.with_threads(threads).build(schedule, case.arrays, capacity)
    expected = outcome(INTERPRETER.build(schedule, case.arrays, capacity), case)
    assert_agree(outcome(native, case), expected, tolerance)


@on(HOST.with_threads(3), *GPUS)
@for_seeds(6)
def test_one_compilation_serves_any_number_of_rows(machine, seed):
    """With none, as on a rank that the last batch does not reach, sums over rows are zero."""
    case = training_case(seed, kinks=False)
    schedule = build_schedule(replace(case.program, guard=None, updates={}), "float64")
    native = machine.build(schedule, case.arrays, 300 if machine.is_emulated else 3000)
    for rows in (case.params.rows, 0, 1):
        inputs = {name: values[:rows] for name, values in case.inputs.items()}
        fewer = replace(case, inputs=inputs, params=case.params._replace(rows=rows))
        expected = outcome(INTERPRETER.build(schedule, case.arrays, 20), fewer)
        assert_agree(outcome(native, fewer), expected, 1e-10)


@on(HOST.with_threads(4), *EAGER_GPUS)
@for_seeds(4)
def test_threads_give_the_same_bits_each_time(machine, seed):
    case = training_case(seed)
    schedule = build_schedule(replace(case.program, updates={}), "float32")
    native = machine.build(schedule, case.arrays, case.params.rows)
    first = outcome(native, case)
    for _ in range(3 if machine.is_emulated else 50):
        np.testing.assert_equal(outcome(native, case), first)


def assembly(text, target):
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = llvm.parse_assembly(text)
    module.verify()
    return target_machine(target).emit_assembly(module)


@pytest.mark.parametrize(("target", "register"), [(NEON, ".4s"), (AVX512, "%zmm")])
def test_code_for_other_processors_compiles_to_their_vectors(eager_threads, target, register):
    assert YIELD_FUNCTION in assembly(module_text(runtime_functions(target), target), target)
    schedules = (build_schedule(training_case(seed).program, "float32") for seed in range(5))
    listings = [assembly(emit_llvm(schedule, 16, 2, target), target) for schedule in schedules]
    assert any(register in listing for listing in listings)


def test_on_arm_one_load_of_a_row_serves_four_terms():
    spec = {"inputs": {"x": {"shape": [64]}}, "nodes": [{"name": "y", "op": "dense", "units": 48}]}
    schedule = build_schedule(lower_prediction(build_graph(load_spec(spec))), "float32")
    listing = assembly(emit_llvm(schedule, 64, 1, NEON), NEON)
    assert set(re.findall(r"fmla.*\.s\[(\d)\]", listing)) == set("0123")
