import pytest

from graphnet.backends.llvm import calls


@pytest.fixture
def eager_threads(monkeypatch):
    """Has even tiny steps shared among all the threads asked for."""
    monkeypatch.setattr(calls, "WORK_A_THREAD", 1)
    monkeypatch.setattr(calls, "WORK_TO_SHARE", 20)
