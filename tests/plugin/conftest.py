import pytest

import graphnet as gn
from graphnet.plugin import registered, registry


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    """What a test registers is gone afterwards, so that schemas and listings never show it."""
    registered(gn.Op)  # Installed packages load only once, and must land in the lasting registry.
    copy = registry._plugins.copy()
    copy.update({kind: dict(plugins) for kind, plugins in copy.items()})
    monkeypatch.setattr(registry, "_plugins", copy)
