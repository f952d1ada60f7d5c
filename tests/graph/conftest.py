from collections import defaultdict

import pytest

from graphnet.plugin import Op, registered, registry


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    """What a test registers is gone after it."""
    registered(Op)
    copies = {kind: dict(plugins) for kind, plugins in registry._plugins.items()}
    monkeypatch.setattr(registry, "_plugins", defaultdict(dict, copies))
