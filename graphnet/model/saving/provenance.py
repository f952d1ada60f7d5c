"""Where a spec's plugins come from, so that a model file can say what to install."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from graphnet.errors import PluginError
from graphnet.plugin import Initializer, Plugin, registered
from graphnet.plugin.kinds import KINDS
from graphnet.spec import Spec
from graphnet.spec.arrays import is_by_array, read_init

_BUILT_IN = ("graphnet", "graphnet_passes")


class Origin(NamedTuple):
    """The module and the package that define a plugin."""

    kind: str
    name: str
    module: str
    package: str | None  # None for a script or a loose file


def origins(spec: Spec) -> list[Origin]:
    """The origins of the spec's plugins that do not come with graphnet."""
    found = []
    for plugin in dict.fromkeys(type(plugin) for plugin in _plugins_of(spec)):
        root = plugin.__module__.partition(".")[0]
        if root not in _BUILT_IN:
            found.append(
                Origin(plugin.kind, plugin.registered_as, plugin.__module__, _package(root))
            )
    return found


def require_installed(needed: Sequence[Origin], source: str) -> None:
    """Raises an error that says what to install. Nothing that a file names is imported."""
    known = {(kind.kind, name) for kind in KINDS if needed for name in registered(kind)}
    missing: dict[str, list[Origin]] = {}
    for origin in needed:
        if (origin.kind, origin.name) not in known:
            missing.setdefault(origin.module, []).append(origin)
    if missing:
        raise PluginError(f"{source} needs {'; and '.join(map(_advice, missing.values()))}.")


def _plugins_of(spec: Spec) -> Iterator[Plugin]:
    for entries in (spec.nodes, spec.losses, spec.passes, spec.train.optimizers):
        yield from (entry.plugin for entry in entries)
    for node in spec.nodes:
        if activation := node.activation_plugin:
            yield activation
        for init in node.init.values() if is_by_array(node.init) else [node.init]:
            if isinstance(init, str | dict) and isinstance(found := read_init(init), Initializer):
                yield found


@cache
def _package(module: str) -> str | None:
    from importlib.metadata import entry_points, packages_distributions

    for entry in entry_points(group="graphnet.plugins"):
        if entry.dist and entry.module.partition(".")[0] == module:
            return entry.dist.name
    return next(iter(packages_distributions().get(module, ())), None)


def _advice(of_one_module: Sequence[Origin]) -> str:
    what = " and ".join(f"the {each.kind} {each.name!r}" for each in of_one_module)
    origin = of_one_module[0]
    if origin.package:
        return f"{what} of the package {origin.package!r}: install it, and import {origin.module!r}"
    return f"{what}, which {origin.module!r} defined: import that first, or name it with --plugin"
