import gc
import os
import shutil
import sys
import tempfile
from collections import Counter, defaultdict

import pytest

import graphnet as gn
from graphnet.codegen.cuda import products, sweep
from graphnet.codegen.llvm import plan
from graphnet.plugin import registered, registry
from graphnet.spec.spec import Preview
from tests.manual.pages import PAGES, blocks_of

collect_ignore = ["mpi", "stress"] if sys.platform == "win32" else []  # They import `resource`.


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("Windows lacks what this test needs")


def pytest_configure(config):
    """Sets up what the run's workers and children share, such as one cache of machine code."""
    if not hasattr(config, "workerinput"):
        # Without bytecode, each child process would spend a second on compiling graphnet.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        # The workers fill the cores, so the threads of BLAS and OpenMP would only spin.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        if config.getoption("dist", None) == "load":  # That leaves one worker idle at the end.
            config.option.dist = "worksteal"
        folder = tempfile.TemporaryDirectory(prefix="graphnet-cache-", ignore_cleanup_errors=True)
        os.environ["GRAPHNET_CACHE"] = folder.name
        config.add_cleanup(folder.cleanup)


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection would sweep all the libraries' objects again.


def pytest_terminal_summary(terminalreporter):
    """One line for each reason that tests were skipped, with their folders."""
    places = defaultdict(list)
    for report in terminalreporter.stats.get("skipped", []):
        _, _, message = report.longrepr
        reason = message.removeprefix("Skipped: ").partition("\n")[0]
        places[reason].append("/".join(report.nodeid.partition("::")[0].split("/")[:2]))
    lines = [f"{len(at)} in {', '.join(sorted(set(at)))}: {why}" for why, at in places.items()]
    lines += [f"all of tests/{name}: Windows cannot import them" for name in collect_ignore]
    if any("test_the_samples_work" in x.nodeid for x in terminalreporter.stats.get("passed", [])):
        lines += _skipped_samples()
    if lines:
        terminalreporter.section("skipped")
        terminalreporter.line("\n".join(lines))


def _skipped_samples():
    flags = [block.flags for page in PAGES for block in blocks_of(page)]
    needs = Counter(each["needs"] for each in flags if "needs" in each)
    tools = (tool for each in flags if "tools" in each for tool in each["tools"].split(","))
    needs.update(tool for tool in tools if not shutil.which(tool))
    counts = ", ".join(f"{need} ({count})" for need, count in needs.most_common())
    return [f"samples in the manual that need: {counts}"] if needs else []


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    """What a test registers is gone afterwards, so that schemas and listings never show it."""
    for kind in gn.Op, gn.Optimizer, Preview:  # Plugins load once, into the lasting registry.
        registered(kind)
    copy = registry._plugins.copy()
    copy.update({kind: dict(plugins) for kind, plugins in copy.items()})
    monkeypatch.setattr(registry, "_plugins", copy)


@pytest.fixture
def eager_threads(monkeypatch):
    """Has even tiny kernels shared among all the threads asked for."""
    monkeypatch.setattr(plan, "WORK_PER_THREAD", 1)
    monkeypatch.setattr(plan, "WORK_TO_SHARE", 20)


@pytest.fixture
def machine(request, monkeypatch):
    """The machine that `on` has named, ready for use."""
    machine = request.param
    if machine.backend == "numpy":
        request.getfixturevalue("eager_threads")
    if machine.is_eager:
        monkeypatch.setattr(products, "SHALLOW_DEPTH", 0)
        monkeypatch.setattr(sweep, "LONGEST_LOOP", 4)
    with machine.ready():
        yield machine
