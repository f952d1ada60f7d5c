"""Finds plugins by name: those registered by decorator, and those of installed packages."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import TypeVar, cast

from graphnet.errors import PluginError, SpecError, blamed_on, suggest
from graphnet.plugin.base import Plugin

P = TypeVar("P", bound=Plugin)

# By kind, the package or module that registers the built-ins.
_BUILT_IN = {
    "op": "graphnet.ops",
    "loss": "graphnet.ops",
    "initializer": "graphnet.ops",
    "optimizer": "graphnet.optimizers",
    "preview": "graphnet.render.drawing",
}
# Defining all the built-ins takes longer than loading a small model, so these modules go first.
_USUAL = (
    *("layers", "activations", "losses", "normalization", "noise", "initializers"),
    *("convolution", "pooling", "arithmetic", "shaping", "attention"),
)

_plugins: defaultdict[str, dict[str, type[Plugin]]] = defaultdict(dict)


def register(name: str, formerly: str | None = None) -> Callable[[type[P]], type[P]]:
    """A class decorator that makes a plugin available to specs under `name`.

    `formerly` is a name that the plugin had before. Model files that were saved then still open.
    """
    if not isinstance(name, str) or not name:
        raise PluginError('a plugin needs a name, as in @gn.register("swish")')

    def add(plugin: type[P]) -> type[P]:
        if problem := _problem(plugin, name):
            raise PluginError(f"cannot register {name!r}: {_source(plugin)} {problem}")
        plugin.registered_as, plugin.former_name = name, formerly
        _plugins[plugin.kind][name] = plugin
        return plugin

    return add


def registered(kind: type[P]) -> dict[str, type[P]]:
    """Returns all plugins of a kind, such as `gn.Op`, by name."""
    _load_installed()
    return cast(dict[str, type[P]], dict(sorted(_of_kind(kind.kind).items())))


def lookup(kind: type[P], name: str) -> type[P]:
    """Returns the plugin class of this kind and name. An unknown name is a SpecError."""
    known = _of_kind(kind.kind, until=name)
    # Finding the installed packages takes longer than a small model needs to load.
    failures = [] if name in known else _load_installed()
    if name not in known:
        raise SpecError(
            " ".join([f"unknown {kind.kind} {name!r}.", suggest(name, known), *failures])
        )
    return cast(type[P], known[name])


def load_plugins(path: str | Path) -> None:
    """Runs the Python file at `path`, so that its plugins are registered."""
    import runpy

    with blamed_on(f"plugin file {path}"):
        runpy.run_path(str(path), run_name=Path(path).name)


def _of_kind(kind: str, until: str | None = None) -> dict[str, type[Plugin]]:
    """Imports the kind's built-ins: all of them, or as many as it takes to find one name."""
    known = _plugins[kind]
    if kind in _BUILT_IN and until not in known:
        for module in _modules_of(_BUILT_IN[kind]):
            import_module(module)
            if until in known:
                break
    return known


@cache
def _modules_of(name: str) -> list[str]:
    """A module itself, or those of a package with the usual ones first."""
    found = [each.name for each in iter_modules(getattr(import_module(name), "__path__", []))]
    ordered = dict.fromkeys([*(each for each in _USUAL if each in found), *found])
    return [f"{name}.{each}" for each in ordered] or [name]


@cache
def _load_installed() -> list[str]:
    """Loads the installed plugin packages, and returns a message for each that fails.

    Those messages are shown only when a name cannot be found.
    """
    from importlib.metadata import entry_points

    failures = []
    for entry in entry_points(group="graphnet.plugins"):
        try:
            entry.load()
        except Exception as error:
            failures.append(f"The plugin package {entry.value} failed to load: {error!r}.")
    return failures


def _problem(plugin: type[Plugin], name: str) -> str | None:
    if not (isinstance(plugin, type) and issubclass(plugin, Plugin) and hasattr(plugin, "kind")):
        return "must subclass Op, Loss, Optimizer, Initializer, Pass or another kind of plugin"
    if missing := plugin.missing_methods():
        return f"must define {', '.join(missing)}"
    if clashes := sorted(plugin.reserved_keys & plugin.model_fields.keys()):
        return f"has the field {clashes[0]!r}, a key that specs use for something else"
    # The same class may come again, as when a notebook cell is rerun.
    is_built_in = plugin.__module__.startswith("graphnet.")
    holder = (_plugins[plugin.kind] if is_built_in else _of_kind(plugin.kind)).get(name, plugin)
    if _source(holder) != _source(plugin):
        advice = f"Choose another, and if saved models use this one, add formerly={name!r}"
        return f"wants a name that {_source(holder)} already has. {advice}"
    return None


def _source(plugin: type) -> str:
    return f"{plugin.__module__}.{plugin.__qualname__}"
