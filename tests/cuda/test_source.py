"""The generated source: NVRTC takes it, and it is packed and laid out as a GPU needs."""

import re
from pathlib import Path

import numpy as np
import pytest

import graphnet as gn
from graphnet.codegen.cuda.plan import emit_cuda
from graphnet.codegen.cuda.source import Source
from graphnet.codegen.cuda.step_tasks import gather_task, params_task
from graphnet.ir import apply
from graphnet.ir.sizes import size_names
from graphnet.model.summary import emit
from graphnet.schedule import build_schedule
from graphnet.schedule.plan import ORDER
from graphnet.transforms import Program, lower_prediction
from graphnet.transforms.binding import Binding
from tests.cuda.nvrtc import compiled
from tests.schedule.random_programs import BINARY, KINKED, SMOOTH, Builder, training_case

SPECS = Path(__file__).parents[2] / "specs"
EXAMPLES = sorted({*SPECS.glob("*.json")} - {SPECS / "graphnet.schema.json"})
QUICKLY = "--Ofast-compile=max"


def training_source(model):
    return emit(model, "cuda")


def source_of(capacity, dtype="float32", **results):
    return emit_cuda(build_schedule(Program(results), dtype), capacity)


def batch(*dims):
    return apply("input", name="x", dims=dims, batched=True)


def blocks(source):
    return [int(count) for count in re.findall(r"// kernel\d+, blocks: (\d+)", source)]


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_every_example_compiles_for_sm_90(path, tmp_path):
    data = None
    if path.stem == "monks":  # It takes its sizes from a table that the user supplies.
        data = tmp_path / "monks.train"
        data.write_text("".join(f"{n % 2} {f'{n % 3 + 1} ' * 6}data_{n}\n" for n in range(24)))
    if path.stem == "bilstm":
        data = tmp_path / "texts.csv"
        data.write_text("text,label\n" + "a good film,yes\nnot one to see again,no\n" * 12)
    model = gn.compile(
        path, data=data, target="label" if path.stem == "bilstm" else None, jit=False
    )
    compiled(training_source(model), QUICKLY)
    sizes = size_names(size for name in model.spec.inputs for size in model.layers.shapes[name])
    binding = Binding.of(dict.fromkeys(sizes, 16), ragged=(), packs=False)
    prediction = build_schedule(lower_prediction(model.layers), "float32", binding=binding)
    compiled(emit_cuda(prediction, 256), QUICKLY)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_primitive_compiles_in_its_own_precision(dtype):
    builder = Builder(0)
    x = builder.input((5, 3))
    values = [f(x) for f in SMOOTH + KINKED] + [f(x, -x) for f in BINARY]
    values += [builder.drop(x), builder.embed(x), x * 1e300 + np.nan, x.max(1)]
    values += [
        apply("scatter_add", x, builder.indices((5,), 4).astype("int32"), size=4, over_rows=True)
    ]
    ptx, _ = compiled(source_of(8, dtype, **{str(at): x for at, x in enumerate(values)}), QUICKLY)
    assert bool(re.search(r"(add|div|fma)\.rn\.f64", ptx)) == (dtype == "float64")


def test_gathers_compile_for_every_type():
    source = Source(np.dtype("float32"))
    gathers = [
        gather_task(batch(3), np.dtype("f"), ORDER, np.dtype(code), 8) for code in "?bhiqBHIfd"
    ]
    source.add([[task] for task in (params_task(), *gathers)])
    compiled(source.text(), QUICKLY)


def test_optimised_kernels_use_registers_and_global_memory_alone():
    source = training_source(gn.compile(SPECS / "digits.json", jit=False))
    ptx, log = compiled(source, "--ptxas-options=-v")
    assert set(re.findall(r"(\d+) bytes spill", log)) <= {"0"}
    assert "ld.global.f32" in ptx and "shfl.sync" in ptx
    # A generic address costs a look-up; `nc` could miss what the task before wrote.
    assert not re.search(r"\b(ld\.f32|st\.f32|ld\.global\.nc\.f32|atom\.|red\.)", ptx)


def test_a_step_takes_far_fewer_launches_than_it_has_kernels():
    model = gn.compile(SPECS / "digits.json", jit=False)
    assert len(blocks(training_source(model))) < len(model.schedule.kernels) / 2


@pytest.mark.parametrize("axes", [(0, 1), None], ids=["columns", "all"])
def test_a_long_sum_is_shared_among_hundreds_of_blocks(axes):
    first, second = blocks(source_of(64, y=batch(1024, 32).sum(axes)))
    assert first >= 256 and second <= 4


def test_neighbouring_threads_read_neighbouring_elements():
    assert "k = tile * 32 + thread % 32" in source_of(4096, y=batch(64).sum(0))
    assert "lane = thread / 1 % 256" in source_of(64, y=batch(4096).sum(1))


def test_indices_take_64_bits_only_when_they_must():
    y = -batch(2**16)
    assert "typedef int index" in source_of(2**10, y=y)
    assert "typedef long long index" in source_of(2**16, y=y)


def test_no_name_reaches_the_source():
    source = emit_cuda(build_schedule(training_case(1).program, "float32"), 4)
    assert "weight" not in source and "input" not in source
