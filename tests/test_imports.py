"""What a new process imports. Each heavy package would delay its first answer."""

import subprocess
import sys

import graphnet as gn
from tests.model.support import classifier

HEAVY = {"networkx", "duckdb", "matplotlib", "PIL", "rich", "onnx", "graphnet_passes"}


def modules_after(code):
    script = f"import sys, graphnet as gn; {code}; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    return set(done.stdout.decode().split())


def test_importing_graphnet_imports_no_dependency():
    assert not modules_after("pass") & {"numpy", "pydantic"}


def test_a_first_prediction_needs_no_heavy_package(tmp_path):
    gn.compile(classifier(passes=[{"pass": "clip", "max_norm": 1}])).save(tmp_path / "m")
    found = modules_after(f"gn.load({str(tmp_path / 'm')!r}).predict([[1, 2, 3, 4]])")
    assert not found & {*HEAVY, "graphnet.render", "graphnet.ops.recurrent"}


def test_render_stays_the_function_when_its_package_is_imported():
    modules_after("import graphnet.render.drawing; assert callable(gn.render)")


def test_every_public_name_is_there():
    assert all(hasattr(gn, name) for name in gn.__all__) and "compile" in dir(gn)
