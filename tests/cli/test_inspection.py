import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from llvmlite import binding

from graphnet.model.inspection import comparison
from graphnet.spec import json_schema
from tests.cli.conftest import write_spec

PLUGIN = """
import graphnet as gn

@gn.register("cli_double")
class Double(gn.Op):
    def forward(self, ctx, x):
        return 2 * x
"""


@pytest.fixture
def own_registry(monkeypatch):
    """What a test registers is gone after it."""
    from graphnet.plugin import registry

    monkeypatch.setitem(registry._plugins, "op", dict(registry._plugins["op"]))


def test_check_lists_shapes_and_parameters(run):
    assert run("check net.json").out.splitlines()[:6] == [
        "node    op           reads   shape  parameters",
        "x       input                [2]",
        "hidden  dense, tanh  x       [10]           30",
        "logits  dense        hidden  [2]            22",
        "",
        "net: 2 nodes, 52 parameters",
    ]


def test_a_model_stands_for_its_spec(run, model):
    assert (
        run("check m.safetensors --json").json["nodes"]
        == run("check net.json --json").json["nodes"]
    )


def test_a_name_is_printed_as_text(run):
    write_spec(nodes=[{"name": "[red]a\n", "op": "dense", "units": 2}])
    assert "[red]a\\n  dense" in run("check net.json").out


@pytest.mark.parametrize("command", ["check", "compile", "render", "compare", "train"])
def test_a_bad_spec_is_refused(run, command):
    write_spec(train={"epocs": 1})
    assert run(f"{command} net.json").refused("Did you mean 'epochs'")
    assert run(f"{command} absent.json").refused("absent.json")


def test_compile_prints_three_schedules(run):
    phases = run("compile net.json --json").json
    steps = [step for phase in ("forward", "reverse", "update") for step in phases[phase]]
    assert [step["step"] for step in steps] == list(range(len(steps)))
    assert f"update: {len(phases['update'])} steps" in run("compile net.json").out


def test_the_emitted_code_is_valid_llvm(run):
    module = binding.parse_assembly(run("compile net.json --emit llvm").out)
    module.verify()
    assert any(not function.is_declaration for function in module.functions)


def test_cuda_is_emitted_without_cupy_or_a_gpu(run):
    assert 'extern "C" __global__ void' in run("compile net.json --emit cuda").out


def test_render_prints_dot_or_writes_a_picture(run):
    assert "hidden" in run("render net.json").out
    assert run("render net.json --out net.svg").status == 0
    assert "<svg" in Path("net.svg").read_text()
    assert run("render net.json --out net.json").refused("is an input")


def test_compare_succeeds_when_backends_agree(run):
    assert run("compare net.json --json").json["agrees"]


def test_compare_fails_and_names_the_first_step_that_disagrees(run, monkeypatch):
    compare_kernels = comparison.compare_kernels

    def with_a_fault(*arguments):
        first, *others = compare_kernels(*arguments)
        return [first._replace(differences=[1.0]), *others]

    monkeypatch.setattr(comparison, "compare_kernels", with_a_fault)
    result = run("compare net.json")
    assert result.status == 1
    assert "The first to disagree is step 0 (forward, for hidden)" in result.out


@pytest.mark.parametrize("line", ["--plugin op.py check net.json", "check net.json --plugin op.py"])
def test_a_plugin_file_loads_before_or_after_the_command(run, own_registry, line):
    Path("op.py").write_text(PLUGIN)
    write_spec(nodes=[{"name": "twice", "op": "cli_double"}])
    assert run("check net.json").refused("unknown op 'cli_double'")
    assert "twice  cli_double" in run(line).out
    assert "cli_double  " in run("plugins").out
    assert "cli_double" in run("schema").out


def test_a_faulty_plugin_file_is_named(run):
    Path("op.py").write_text("1 / 0")
    assert run("plugins --plugin op.py").refused("op.py raised ZeroDivisionError")


def test_plugins_schema_and_version(run):
    passes = {entry["name"]: entry for entry in run("plugins --json").json["pass"]}
    assert "max_norm" in passes["clip"]["options"]
    assert run("schema").json == json.loads(json.dumps(json_schema()))
    assert run("--version").out == f"graphnet {version('graphnet-compiler')}\n"


def test_render_says_nothing_but_what_it_wrote(run):
    command = [sys.executable, "-m", "graphnet", "render", "net.json", "--out", "net.png"]
    assert subprocess.run(command, capture_output=True, text=True).stderr == "Wrote net.png.\n"
    assert "reverse" in run("render net.json --view schedule").out
    assert run("render net.json --view schedule --blocks open").refused("--view graph")


def test_compile_shows_what_a_spec_with_no_loss_prepares(run):
    write_spec(loss=None, nodes=[{"name": "norm", "op": "batch_norm"}])
    assert run("compile net.json").out.startswith("prepare: ")
