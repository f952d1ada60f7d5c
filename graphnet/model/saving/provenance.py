"""Where a spec's plugins come from, so that a model file can say what to install."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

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
    plugins = dict.fromkeys(type(plugin) for plugin in _plugins_of(spec))
    return [
        Origin(x.kind, x.registered_as, x.__module__, _package(x.__module__.partition(".")[0]))
        for x in plugins
        if not _is_built_in(x)
    ]


def resolve_plugins(spec_text: bytes, needed: Sequence[Origin], source: str) -> bytes:
    """A saved spec's JSON, with its plugins under the names that they are registered by now.

    A built-in that has since taken a plugin's name does not stand in for it. If a plugin is
    missing, the error says what to install: nothing that a file names is imported.
    """
    if not needed:
        return spec_text
    plugins = [x for kind in KINDS for x in registered(kind).values()]
    own = [x for x in plugins if not _is_built_in(x)]
    names = {(x.kind, x.former_name): x.registered_as for x in own}
    names |= {(x.kind, x.registered_as): x.registered_as for x in own}
    missing: dict[str, list[Origin]] = {}
    for origin in needed:
        if origin[:2] not in names:
            missing.setdefault(origin.module, []).append(origin)
    if missing:
        message = f"{source} needs {'; and '.join(map(_advice, missing.values()))}."
        taken = {(x.kind, x.registered_as) for x in plugins} - names.keys()
        for name in (origin.name for origin in needed if origin[:2] in taken):
            message += (
                f" graphnet now has its own {name!r}, so register yours under another name, with "
                f"formerly={name!r}."
            )
        raise PluginError(message)
    renamed = {x[:2]: names[x[:2]] for x in needed if names[x[:2]] != x.name}
    return _with_names(spec_text, renamed) if renamed else spec_text


def _is_built_in(plugin: type[Plugin]) -> bool:
    return plugin.__module__.partition(".")[0] in _BUILT_IN


def _with_names(spec_text: bytes, names: Mapping[tuple[str, str], str]) -> bytes:
    """Renames plugins in a saved spec. `names` has each new name by kind and old name."""

    def renamed(entry: Any, kind: str, key: str) -> Any:
        if isinstance(entry, list):
            return [renamed(each, kind, key) for each in entry]
        if isinstance(entry, dict) and key in entry:
            return entry | {key: renamed(entry[key], kind, key)}
        if isinstance(entry, dict):  # an `init` by array
            return {name: renamed(each, kind, key) for name, each in entry.items()}
        return names.get((kind, entry), entry)

    def rename(holder: dict[str, Any], place: str, kind: str, key: str) -> None:
        if place in holder:
            holder[place] = renamed(holder[place], kind, key)

    try:
        spec = json.loads(spec_text)
        for node in spec["nodes"]:
            rename(node, "op", "op", "op")
            rename(node, "activation", "op", "op")
            rename(node, "init", "initializer", "name")
        rename(spec, "loss", "loss", "op")
        rename(spec, "passes", "pass", "pass")
        rename(spec.get("train", {}), "optimizer", "optimizer", "name")
    except (ValueError, LookupError, TypeError, RecursionError):
        return spec_text  # Parsing it will say what is wrong.
    return json.dumps(spec).encode()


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
