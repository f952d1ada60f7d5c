"""On a machine with a GPU: runs the tests that need one, then the benchmark, within 8 minutes.

`python -m tests.cuda` works in a checkout that is not installed. It needs graphnet's dependencies,
CuPy, pytest and hypothesis, and races whichever of PyTorch and JAX are installed.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from graphnet import BackendError
from graphnet.runtime import Backend

ROOT = Path(__file__).parents[2]
TEST_SECONDS, ALL_SECONDS = 210, 470
TESTS = [  # side by side, since they spend their time compiling
    "tests/cuda/test_kernels.py",
    "tests/cuda/test_models.py -k interpreter",
    "tests/cuda/test_models.py -k not(interpreter)",
    "tests/cuda/test_layers.py",
    "tests/runtime",
    "tests/schedule/test_agreement.py -k gpu-interpreter",
    "tests/schedule/test_agreement.py -k not(gpu-interpreter)",
    "tests/schedule/test_models.py",
    "tests/schedule/test_products.py",
]


def register_passes(folder: Path) -> None:
    """Writes the entry points that installing the package would."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (info := folder / f"graphnet_compiler-{project['version']}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    lines = [f"{name} = {x}" for name, x in project["entry-points"]["graphnet.plugins"].items()]
    (info / "entry_points.txt").write_text("\n".join(["[graphnet.plugins]", *lines]))


def run(arguments: str, deadline: float, output: int | None = None) -> bool:
    command = [sys.executable, "-m", *arguments.split()]
    process = subprocess.Popen(command, cwd=ROOT, stdout=output, text=True, start_new_session=True)
    try:
        printed, _ = process.communicate(timeout=deadline - time.monotonic())
    except (subprocess.TimeoutExpired, KeyboardInterrupt):
        os.killpg(process.pid, signal.SIGKILL)  # with the processes that it started
        printed = f"{process.communicate()[0] or ''}\nStopped before its end."
    print(f"{arguments}\n{printed}" if printed else "", flush=True)
    return process.returncode == 0


def main() -> None:
    start = time.monotonic()
    try:
        Backend("cupy")  # Or else every test would be skipped, and seem to pass.
    except BackendError as error:
        sys.exit(str(error))

    def passes(tests: str) -> bool:
        return run(f"pytest -q --tb=short -m gpu {tests}", start + TEST_SECONDS, subprocess.PIPE)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(TESTS)) as threads:
        register_passes(Path(folder))
        paths = [folder, str(ROOT / "plugins"), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        results = list(threads.map(passes, TESTS))
        results.append(run("tests.benchmarks.gpu", start + ALL_SECONDS))
    sys.exit(0 if all(results) else "Something above failed or ran out of time.")


if __name__ == "__main__":
    main()
