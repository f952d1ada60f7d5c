import pytest

import graphnet as gn
from graphnet.codegen.cuda import products, sweep
from graphnet.plugin import registered, registry
from graphnet.runtime.cpu import calls
from graphnet.spec.spec import Preview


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
    """Has even tiny steps shared among all the threads asked for."""
    monkeypatch.setattr(calls, "WORK_A_THREAD", 1)
    monkeypatch.setattr(calls, "WORK_TO_SHARE", 20)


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
